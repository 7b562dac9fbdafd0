"""Whether a dataset's ids mean what they meant to an earlier run."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hpcrec.data.clicks.manifest import VOCABULARY, read_manifest
from hpcrec.data.clicks.parquet import open_parquet, reading
from hpcrec.data.digests import encoding_of, session_encoding_of
from hpcrec.data.location import folder_at
from hpcrec.data.sessions.manifest import read_session_manifest
from hpcrec.errors import InputError
from hpcrec.training.config import TrainConfig
from hpcrec.training.state.config_file import read_recipe
from hpcrec.training.state.fingerprint import RunFingerprint

_COMPARED_VALUES = 1000


def check_lineage(
    config: TrainConfig, own: RunFingerprint, run: Path, stored: RunFingerprint
) -> None:
    given = config.dataset
    folder = None if given.location is None else folder_at(given.location, given.reader)
    sizes, earlier = own["table_sizes"], stored["table_sizes"]
    if given.multi_hot_sizes and sizes != earlier:
        raise InputError(
            "--multi-hot-sizes makes its bags from the table sizes, so they cannot grow. Give a "
            f"dataset that is encoded like that of {run}."
        )
    related = stored["encoding"] in [own["encoding"], *(_extended(folder) if folder else ())]
    if not related and folder is None:
        raise InputError(f"--init-from takes no data from {run}. Name the rows in --dataset-dir.")
    if not related or len(sizes) != len(earlier) or (folder and _values_differ(folder, run)):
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


def _extended(folder: Path) -> Iterator[str]:
    """The encodings of the datasets that this one extends."""
    if (clicks := read_manifest(folder)) is not None:
        yield from (encoding_of(clicks, sizes) for sizes in clicks.extends)
    elif (sessions := read_session_manifest(folder)) is not None:
        yield from (session_encoding_of(sessions, sizes) for sizes in sessions.extends)


def _values_differ(folder: Path, run: Path) -> bool:
    """Digests know only sizes and scaling, which unrelated datasets can share under --max-size."""
    with suppress(InputError):  # The run's own dataset need not be there any more.
        earlier = Path(read_recipe(run / "config.toml").get("dataset_dir", run)) / VOCABULARY
        for path in earlier.glob("*.parquet"):
            old, new = _first_values(path), _first_values(folder / VOCABULARY / path.name)
            if old[: len(new)] != new[: len(old)]:
                return True
    return False


def _first_values(path: Path) -> list[str | None]:
    with reading(path), open_parquet(path) as file:
        return list(next(file.iter_batches(_COMPARED_VALUES, columns=["value"]))[0].to_pylist())
