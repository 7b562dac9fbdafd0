"""Settings whose defaults have changed since a release, whose runs keep what they had."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from hpcrec.embedding.config import ADAMS
from hpcrec.training.config import SECTIONS, TrainConfig

Settings = Mapping[str, Any]


class OldDefault(NamedTuple):
    """One without a `value` changes no result, so that a run may go on with today's."""

    value: Any = None
    marker: str = ""  # A run that has the newer behaviour has this key in its identity.
    matters: Callable[[Settings], bool] = lambda settings: True
    in_recipes: bool = False  # Recipes have today's value, so it looks like one that was given.
    of_the_model: bool = False  # A run that starts from an old run's weights keeps it too.


OLD_DEFAULTS = {
    "unseen_rate": OldDefault(0.0, "unseen_rate"),
    "correct_undersampling": OldDefault(
        False, "logit_offset", lambda settings: settings.get("undersampling_rate") not in (None, 1)
    ),
    "replicate_below": OldDefault(
        0, "replicate_below", lambda settings: settings.get("optimizer") in ADAMS, in_recipes=True
    ),
    "successor_rule": OldDefault(
        "near",
        "successor_rule",
        lambda settings: "successor_boost" in settings,
        in_recipes=True,
        of_the_model=True,
    ),
    "negative_pool": OldDefault(
        0, "negative_pool", lambda settings: "negatives" in settings, in_recipes=True
    ),
    "item_dropout": OldDefault(
        0.0, "item_dropout", lambda settings: "negatives" in settings, in_recipes=True
    ),
    "cache_ratio": OldDefault(in_recipes=True),
    "cache_rows": OldDefault(in_recipes=True),
    "num_workers": OldDefault(),
    "row_transport": OldDefault(),
}


def old_values(settings: Settings) -> dict[str, Any]:
    """Those that a released run with these settings had, where none was given."""
    return {
        name: old.value
        for name, old in OLD_DEFAULTS.items()
        if old.value is not None and old.matters(settings)
    }


def settings_of(config: TrainConfig) -> dict[str, Any]:
    return {k: v for name in SECTIONS for k, v in vars(getattr(config, name)).items()}


def kept_values(config: TrainConfig, identity: Settings, is_parent: bool) -> dict[str, Any]:
    """The old values of the run with this identity, for going on with it or from its weights."""
    settings = settings_of(config)
    return {
        name: value
        for name, value in old_values({**settings, **identity}).items()
        if (old := OLD_DEFAULTS[name]).marker not in identity
        and (old.in_recipes or settings[name] is None)
        and (old.of_the_model or not is_parent)
    }


def with_values(config: TrainConfig, values: Settings) -> TrainConfig:
    sections = {name: getattr(config, name) for name in SECTIONS}
    for name, value in values.items():
        home = next(key for key, section in sections.items() if name in vars(section))
        sections[home] = replace(sections[home], **{name: value})
    return replace(config, **sections)


def unmarked(identity: Settings, kept: Iterable[str]) -> dict[str, Any]:
    """Without the markers of kept values, or the next launch would take the run for a newer one."""
    markers = {OLD_DEFAULTS[name].marker for name in kept}
    return {name: value for name, value in identity.items() if name not in markers}


def left_to_the_run(wanted: Settings, identity: Settings, recipe_is_newer: bool) -> set[str]:
    """Settings in which a finished run may differ from those wanted, and be the same run."""
    return {
        name
        for name, old in OLD_DEFAULTS.items()
        if (recipe_is_newer if old.in_recipes else wanted.get(name) is None)
        or (old.in_recipes and old.marker and old.marker not in identity and old.matters(identity))
    }
