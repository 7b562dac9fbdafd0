"""Runs that differ only in their seed, and what tells such groups apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from hpcrec.embedding.config import DEFAULT_CACHE_RATIO
from hpcrec.models.arguments import as_pairs
from hpcrec.models.registry import MODELS, default_model
from hpcrec.tools.report.runs import Json, Run, mean_of
from hpcrec.training.config import settings_of
from hpcrec.training.logs.overview import idle_settings

# These are in every table. Others appear where they differ.
ALWAYS_SHOWN = ("dataset", "ranks", "global batch", "learning rate", "cache")

_DATASET = ("dataset_dir", "in_memory_binary_criteo_path")
_CACHE = ("cache_ratio", "cache_rows", "no_cache")
_ONLY_OUTPUT = ("profile_dir", "tensorboard", "save_predictions", "log_every")
_NO_TRAIT = {*_DATASET, *_CACHE, *_ONLY_OUTPUT}
_NO_TRAIT |= {"dataset_name", "global_batch_size", "learning_rate", "seed", "model_args"}


@dataclass(frozen=True)
class Group:
    runs: list[Run]
    traits: Json

    def mean(self, figure: Callable[[Run], Any]) -> float | None:
        return mean_of([figure(run) for run in self.runs])


def group_by_seed(runs: list[Run]) -> list[Group]:
    """An unfinished run stays alone, and a repeated seed starts another group."""
    groups: dict[Any, Group] = {}
    repeats: Counter[Any] = Counter()
    names = _dataset_names(runs)
    for run in runs:
        traits = {"dataset": names[_dataset(run)], **_traits(run)}
        key = (repr(sorted(traits.items())), None if run.summary else run.path)
        repeats[key, run.settings["seed"]] += 1
        group = groups.setdefault((key, repeats[key, run.settings["seed"]]), Group([], traits))
        group.runs.append(run)
    return sorted(groups.values(), key=_place)


def _place(group: Group) -> tuple[Any, ...]:
    """By the numbers that are always shown. Groups that tie stay in the order given."""
    traits, run = group.traits, group.runs[0]
    numbers = [traits[name] or 0 for name in ("ranks", "global batch", "learning rate")]
    return traits["dataset"], *numbers, cache_ratio(run), run.settings["cache_rows"] or 0


def differing(rows: Iterable[Json]) -> list[str]:
    """The names whose values differ among the rows that have them."""
    values = defaultdict(set)
    for row in rows:
        for name, value in row.items():
            values[name].add(repr(value))
    return [name for name in values if len(values[name]) > 1]


def cache_ratio(run: Run) -> float:
    """Of a run without --cache-rows."""
    given = 1 if run.settings["no_cache"] else run.settings["cache_ratio"]
    if given is not None and given != "auto":
        return float(given)
    slots, sizes = run.fact("cache", "rows"), run.fact("identity", "table_sizes")
    return min(1, slots / sum(sizes)) if _is_auto(run) and slots and sizes else DEFAULT_CACHE_RATIO


def _is_auto(run: Run) -> bool:
    """No size is `auto` too, but on a CPU and in earlier releases that is the default ratio."""
    fitted = run.fact("cache_sized_by") not in (None, "setting", "default")
    return fitted or run.settings["cache_ratio"] == "auto"


def _traits(run: Run) -> Json:
    settings = run.settings
    cache = "auto" if _is_auto(run) else f"{100 * cache_ratio(run):g}%"
    if settings["no_cache"] or settings["cache_rows"] is not None:
        cache = "no cache" if settings["no_cache"] else f"{settings['cache_rows']} rows"
    model = settings["model"] or default_model(run.task)
    left_out = _NO_TRAIT | _unused(run)
    return {
        "ranks": run.fact("ranks"),
        "global batch": settings["global_batch_size"],
        "learning rate": settings["learning_rate"],
        "cache": cache,
        **{k.replace("_", " "): v for k, v in settings.items() if k not in left_out},
        # The class, and for a file the start of its digest. Each argument is a trait of its own.
        "model": re.sub(r"^code/(\w{6}).*:(.*)", r"\2 (\1)", model),
        **{f"model {k}": v for k, v in as_pairs(settings["model_args"] or ()).items()},
        # Each Slurm job may have a scratch folder of its own.
        "store dir": settings["store_dir"] is not None,
    }


def _unused(run: Run) -> set[str]:
    """The settings of other tasks and models, and of features that are off."""
    settings, model = run.settings, run.settings["model"]
    is_known = model is None or model in MODELS or ":" in model  # A later release has others.
    conditions = [
        (is_known, settings.keys() - settings_of(run.task, model if is_known else None)),
        (settings["no_cache"], {"eviction", "warmup_ratio"}),
        (settings["softmax"] == "full", {"negatives"}),
        (settings["objective"] == "causal", {"mask_probability"}),
    ]
    return set(idle_settings(settings)).union(*(names for holds, names in conditions if holds))


def _dataset(run: Run) -> tuple[str, str | None]:
    place = next((run.settings[key] for key in _DATASET if run.settings.get(key)), "random")
    return run.settings["dataset_name"] or PurePath(place).name, run.dataset_fingerprint


def _dataset_names(runs: list[Run]) -> dict[tuple[str, str | None], str]:
    """Different data under one name also shows its fingerprint."""
    datasets = {_dataset(run) for run in runs}
    uses = Counter(name for name, fingerprint in datasets if fingerprint)
    return {
        (name, fingerprint): f"{name} {fingerprint[:6]}" if fingerprint and uses[name] > 1 else name
        for name, fingerprint in datasets
    }
