"""The settings of `train`, from its flags, a recipe and the run in --init-from."""

import argparse
import re
from collections.abc import Callable, Mapping
from dataclasses import Field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from hpcrec.cli.cached_embedding import add_spellings, translate
from hpcrec.cli.command import Values
from hpcrec.cli.flags import Parser, add_flags, as_path, as_text, help_with_default, listing
from hpcrec.cli.layering import location_in, merged_config
from hpcrec.cli.recipe_files import recipe_file, recipe_values
from hpcrec.comm import launcher
from hpcrec.data.clicks.manifest import MANIFEST
from hpcrec.data.sessions import folders
from hpcrec.data.sessions.config import DaysConfig
from hpcrec.data.sessions.manifest import read_session_manifest
from hpcrec.errors import InputError, JobError
from hpcrec.models.registry import MODELS
from hpcrec.options import defaults_of, flag
from hpcrec.recipes import description, shipped_recipes
from hpcrec.tasks.registry import DEFAULT_TASK, TASKS, task_of
from hpcrec.training.config import (
    SECTIONS,
    DeviceConfig,
    TrainConfig,
    flag_groups,
    settings_of,
    task_named_by,
)

Config = TypeVar("Config")
COMMON = {
    "dataset_dir", "global_batch_size", "shuffle_batches", "model", "model_args", "embedding_dim",
    "optimizer", "learning_rate", "cache_ratio", "store_dir", "epochs", "max_steps", "eval_every",
    "early_stopping_patience", "seed", "time_limit", "device", "precision", "days", "init_from",
}  # fmt: skip
# On sessions, the first of each is not what counts: their recipe sets the others.
_SET_THROUGH = {
    "optimizer": ("dense_optimizer", "sparse_optimizer"),
    "learning_rate": ("dense_learning_rate", "sparse_learning_rate"),
    "cache_ratio": ("cache_rows",),
    "lr_decay_steps": ("lr_decay_to_end",),
}
_SECTIONS = ("tables", "sessions", "optimizer", "schedule")
_OTHERS = (
    "seed", "global_batch_size", "shuffle_batches", "item_column", "side_columns",
    "multi_hot_sizes", "multi_hot_distribution_type", "unseen_rate", "exclude_seen", "cutoffs",
    "label_weights", "watch",
)  # fmt: skip
_SCHEDULE = tuple(defaults_of(SECTIONS["schedule"]))
_KINDS = ("optimizer", "dense_optimizer", "sparse_optimizer")


def add_train_flags(parser: Parser) -> None:
    parser.add_argument(
        "--out", type=as_path, metavar="RUN", help="folder for the results (default: runs/TIME)"
    )
    parser.add_argument("--overwrite", action="store_true", help="start again, not resume")
    add_settings(parser)


def add_settings(parser: Parser) -> None:
    parser.add_argument(
        "--help-all", action="help", help="show every flag, and other tools' names for them"
    )
    parser.add_argument(
        "--recipe",
        type=recipe_file,
        metavar="NAME|FILE.toml",
        help="settings, which flags override; the names are listed below",
    )
    models = {name: f"for {TASKS[spec.task].data}" for name, spec in MODELS.items()}
    recipes = {name: description(path) for name, path in shipped_recipes().items()}
    parser.epilog = f"{listing('Models', models)}\n\n{listing('Recipes', recipes)}"
    others = (_task_defaults(task, {}) for task in TASKS)
    session_defaults = {name: value for one in others for name, value in one.items()}
    for group in flag_groups():
        help_of = partial(
            train_help,
            session_defaults=session_defaults,
            only_sessions=not defaults_of(group).keys() <= settings_of(DEFAULT_TASK),
            everything=parser.shows_all,
        )
        add_flags(parser, group, booleans_take_values=True, help_of=help_of)
    add_spellings(parser)


def on_every_rank(configure: Callable[[Values], Config], values: Values) -> Config:
    from hpcrec.comm.job import mpi_job

    try:
        return configure(values)
    except JobError:
        if launcher.launched_size() == 1:
            raise
        with mpi_job():  # Other nodes may have read the recipe, and be waiting for this rank.
            raise


def train_config(values: Values, notify: Callable[[str], None] = lambda line: None) -> TrainConfig:
    recipe = recipe_values(values["recipe"]) if values["recipe"] else {}
    translation = translate(values, recipe)
    for line in translation.lines:  # First, as errors name the flags that it gives.
        notify(line)
    earlier = inherited(recipe | values)
    defaults = {} if earlier else _task_defaults(task_of(location_in(recipe | values)), values)
    config = merged_config([defaults, translation.defaults, earlier], recipe, translation.values)
    return _with_enough_steps(config, translation.values) if config.days.min_epoch_steps else config


def _with_enough_steps(config: TrainConfig, flags: Values) -> TrainConfig:
    """Settles --min-epoch-steps, so that a run stores only the batch that it took."""
    reader, folder = config.reader, config.dataset.location
    is_free = reader.global_batch_size is not None and "global_batch_size" not in flags
    is_histories = isinstance(folder, Path) and folders.holds_histories(folder)
    if is_free and is_histories and (manifest := read_session_manifest(Path(str(folder)))):
        users, events = (manifest.statistics[f"{name}_by_split"][0] for name in ("users", "events"))
        windows = max(users, events // (config.sessions.max_session_length - 1))
        batch = min(reader.global_batch(1), max(1, windows // config.days.min_epoch_steps))
        reader = replace(reader, global_batch_size=batch)
    return replace(config, reader=reader, days=replace(config.days, min_epoch_steps=0))


def evaluate_config(values: Values) -> TrainConfig:
    """The run's own settings, but for those that belong to the machine that it ran on."""
    path = values["run"] / "config.toml"
    if not path.exists():
        raise InputError(f"{values['run']} has no config.toml. Give the --out of `hpcrec train`.")
    local = {"store_dir", "host_memory", *vars(DeviceConfig())}
    stored = {name: value for name, value in recipe_values(path).items() if name not in local}
    if values.get("dataset_dir") and _lacks_days(values["dataset_dir"], stored.get("days")):
        del stored["days"]  # An extension holds only its new days.
    return merged_config([], stored, values)


def _lacks_days(folder: Path | str, days: str | None) -> bool:
    if days is None or not (isinstance(folder, Path) and (folder / folders.MANIFEST).exists()):
        return False
    first = min(start for start, _ in DaysConfig(days=days).ranges())
    return all(day > first for day, _ in folders.day_folders(folder))


def _task_defaults(task: str | None, values: Values) -> Values:
    """The fields' defaults suit clicks. Another task has a recipe, unless one is named."""
    shipped, own = shipped_recipes(), task and TASKS[task].recipe
    if task and not values.get("recipe") and (location := location_in(values)):
        own = TASKS[task].suited_recipe(location) or own
    applies = own in shipped and values.get("recipe") not in shipped.values()
    return recipe_values(shipped[str(own)]) if applies else {}


def train_help(
    field: Field[Any], session_defaults: Mapping[str, Any], only_sessions: bool, everything: bool
) -> str:
    if not (everything or field.name in COMMON):
        return argparse.SUPPRESS
    on_sessions = session_defaults.get(field.name, field.default)
    if only_sessions:
        return help_with_default(field, on_sessions)
    instead = [
        f"{flag(name)} {as_text(session_defaults[name])}"
        for name in _SET_THROUGH.get(field.name, ())
        if name in session_defaults
    ]
    text = help_with_default(field, field.default)
    if not instead and (on_sessions == field.default or f"(default: {on_sessions})" in text):
        return text
    note = f"for sessions: {' '.join(instead) or as_text(on_sessions)}"
    merged, count = re.subn(r"(\(default: .*)\)$", rf"\1; {note})", text)
    return merged if count else f"{text} (default {note})"


def inherited(given: Values) -> Values:
    """A run that resumes has them in its own config.toml, so the earlier one may be gone."""
    if (source := given.get("init_from")) is None:
        return {}
    runs = [source] if given.get("overwrite") else [source, given.get("out")]
    paths = [run / "config.toml" for run in runs if run and (run / "config.toml").exists()]
    if not paths:
        return {}
    stored, sections = recipe_values(paths[0]), set(_SECTIONS)
    kinds = [given[name] for name in _KINDS if name in given] + ["adagrad"] * given.get(
        "adagrad", False
    )
    if any(kind != stored.get("optimizer") for kind in kinds):
        sections.remove("optimizer")  # Its learning rate would not suit another.
    models = [group for group in flag_groups() if issubclass(group, SECTIONS["model"])]
    names = set(_OTHERS).union(*map(defaults_of, [*models, *map(SECTIONS.get, sections)]))
    if TASKS[task_named_by(stored)].epochs_per_day:
        names.add("epochs")
    if not _is_prepared(given.get("dataset_dir")):
        names |= {"num_embeddings", "num_embeddings_per_feature"}  # .npy ids are taken modulo them.
    own = given.get("out") and not given.get("overwrite") and given["out"] / "config.toml"
    if own and own.exists():
        schedule = {name: v for name, v in recipe_values(own).items() if name in _SCHEDULE}
    else:
        schedule = _schedule_for_going_on(stored, given)
    stored = {name: value for name, value in stored.items() if name not in _SCHEDULE} | schedule
    return {name: value for name, value in stored.items() if name in names}


def _schedule_for_going_on(earlier: Values, given: Values) -> Values:
    """A fall that was timed for a long run would never begin in a short one.

    That run would end at the full rates, and so be worse than the one that it goes on from.
    """
    schedule = {name: value for name, value in earlier.items() if name in _SCHEDULE}
    has_plateaus = schedule.get("lr_plateau_factor", 1) < 1
    falls = schedule.get("lr_decay_steps") or schedule.get("lr_decay_to_end") or has_plateaus
    if falls and given.keys().isdisjoint(_SCHEDULE):
        for name in ("lr_warmup_steps", "lr_decay_start", "lr_decay_steps"):
            schedule.pop(name, None)
        schedule |= {"lr_decay_to_end": True, "lr_decay_power": 1.0}
    return schedule


def _is_prepared(folder: Path | str | None) -> bool:
    names = MANIFEST, folders.MANIFEST
    return isinstance(folder, Path) and any((folder / name).exists() for name in names)
