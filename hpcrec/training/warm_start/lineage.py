"""Whether a dataset's ids mean what they meant to an earlier run."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from hpcrec.comm.world import World
from hpcrec.data.clicks.manifest import VOCABULARY, read_manifest
from hpcrec.data.clicks.parquet import open_parquet, reading
from hpcrec.data.digests import encodings
from hpcrec.data.location import folder_at
from hpcrec.data.sessions.item_features import ITEM_FEATURES
from hpcrec.data.sessions.manifest import read_session_manifest
from hpcrec.data.unseen import KnownIds
from hpcrec.data.vocabulary_history import assigned_after
from hpcrec.errors import InputError
from hpcrec.training.config import TrainConfig
from hpcrec.training.state import kept_data
from hpcrec.training.state.config_file import read_recipe
from hpcrec.training.state.fingerprint import RunFingerprint
from hpcrec.training.training_plan import TrainingPlan

_COMPARED_VALUES = 1000


def check_lineage(
    config: TrainConfig, own: RunFingerprint, run: Path, stored: RunFingerprint
) -> None:
    given, folder = config.dataset, _folder(config)
    sizes, earlier = own["table_sizes"], stored["table_sizes"]
    if given.multi_hot_sizes and sizes != earlier:
        raise InputError(
            "--multi-hot-sizes makes its bags from the table sizes, so they cannot grow. Give a "
            f"dataset that is encoded like that of {run}."
        )
    extension = _extension_of(stored, folder)
    related = extension is not None or stored["encoding"] == own["encoding"]
    if not related and folder is None:
        raise InputError(f"--init-from takes no data from {run}. Name the rows in --dataset-dir.")
    differs = folder and extension is not None and _values_differ(folder, run, extension)
    if not related or len(sizes) != len(earlier) or differs:
        raise InputError(
            f"the ids in {given.location or 'random data'} mean something else than in the "
            f"dataset of {run}. Add the new logs to that one: `hpcrec prepare LOGS --extend "
            "DATASET --out NEW`."
        )
    for table, (size, before) in enumerate(zip(sizes, earlier, strict=True)):
        if size < before:
            raise InputError(
                f"table {table} has {before:,} rows in {run}, and cannot shrink to {size:,}. "
                "Give that size or more in --num-embeddings-per-feature."
            )


def known_ids(
    config: TrainConfig, plan: TrainingPlan, earlier: RunFingerprint, world: World
) -> KnownIds:
    """Collective. For a dataset that has passed `check_lineage`."""
    sizes = earlier["table_sizes"]

    def find() -> KnownIds:
        renewed = [np.empty(0, np.int64) for _ in sizes]
        if (extension := _extension_of(earlier, _folder(config))) is not None:
            for table, path in plan.vocabularies.items():
                renewed[table] = assigned_after(path, extension, sizes[table])
        return KnownIds(sizes, renewed)

    return world.from_root(find)


def _folder(config: TrainConfig) -> Path | None:
    given = config.dataset
    return None if given.location is None else folder_at(given.location, given.reader)


def _extension_of(earlier: RunFingerprint, folder: Path | None) -> int | None:
    """Where that run's dataset stands in the line that leads to this one, if it does."""
    manifest = folder and (read_manifest(folder) or read_session_manifest(folder))
    line = encodings(manifest) if manifest else []
    return max((i for i, one in enumerate(line) if one == earlier["encoding"]), default=None)


def _values_differ(folder: Path, run: Path, extension: int) -> bool:
    """Digests know only sizes and scaling, which unrelated datasets can share under --max-size."""
    with suppress(InputError):  # The run's own dataset need not be there any more.
        earlier = run / kept_data.FOLDER
        if not kept_data.has_kept_data(run):
            earlier = Path(read_recipe(run / "config.toml").get("dataset_dir", run))
        for path in {*(earlier / VOCABULARY).glob("*.parquet")} - {earlier / ITEM_FEATURES}:
            own = folder / VOCABULARY / path.name
            pairs = zip(_first_values(path), _first_values(own), strict=False)
            renewed = set(assigned_after(own, extension, _COMPARED_VALUES).tolist())
            if any(old != new for id_, (old, new) in enumerate(pairs) if id_ not in renewed):
                return True
    return False


def _first_values(path: Path) -> list[str | None]:
    with reading(path), open_parquet(path) as file:
        return list(next(file.iter_batches(_COMPARED_VALUES, columns=["value"]))[0].to_pylist())
