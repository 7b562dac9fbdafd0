"""The settings that a run takes over from the one in --init-from, below its recipe and flags."""

from pathlib import Path

from hpcrec.cli.command import Values
from hpcrec.cli.recipe_files import recipe_values
from hpcrec.data.manifest import MANIFEST
from hpcrec.data.sessions import folders
from hpcrec.options import defaults_of
from hpcrec.tasks.registry import TASKS
from hpcrec.training.config import SECTIONS, flag_groups, task_named_by

_SECTIONS = ("tables", "sessions", "optimizer", "schedule")
_OTHERS = (
    "seed", "global_batch_size", "shuffle_batches", "item_column", "side_columns",
    "multi_hot_sizes", "multi_hot_distribution_type",
)  # fmt: skip
_KINDS = ("optimizer", "dense_optimizer", "sparse_optimizer")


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
    return {name: value for name, value in stored.items() if name in names}


def _is_prepared(folder: Path | str | None) -> bool:
    names = MANIFEST, folders.MANIFEST
    return isinstance(folder, Path) and any((folder / name).exists() for name in names)
