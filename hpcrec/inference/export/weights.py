"""What there is to export, and a checkpoint's changed rows as whole tables in the order of ids."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.checkpoints.manager import Checkpoint
from hpcrec.comm.world import World
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.keys import ID_BITS, pack_keys
from hpcrec.embedding.table import Table
from hpcrec.errors import InputError, JobError
from hpcrec.inference.description import Description
from hpcrec.inference.sparse import TrainedKeys
from hpcrec.inference.tables import id_ranges, range_rows
from hpcrec.schema import MAX_TABLE_SIZE
from hpcrec.storage.spill import Spill
from hpcrec.training.replica import BUFFERS, WEIGHTS
from hpcrec.training.state.fingerprint import RunFingerprint

OWN_DATASET = "Give the dataset that it trained on in --dataset-dir."


@dataclass(frozen=True)
class Weights:
    """All that a task hands to the writer of an exported model."""

    description: Description
    dense: dict[str, Array]
    # Takes a folder for temporary files. Gives each table's rows in pieces, to be taken in order.
    tables: Callable[[Path], Iterator[Iterable[Array]]]
    vocabularies: dict[str, tuple[Path, int]] = field(default_factory=dict)  # With their sizes.
    # The name of some held-out samples, and them.
    held_out: Callable[[], tuple[str, Iterable[Array]]] = lambda: ("", ())
    write_more: Callable[[Path], None] = lambda folder: None


def refuse_other_data(
    identity: RunFingerprint, found: RunFingerprint, run: Path, dataset: object
) -> None:
    if any(identity.get(name, value) != value for name, value in found.items()):
        raise InputError(f"{dataset} is not the dataset of {run}, or has changed. {OWN_DATASET}")


def dense_weights(checkpoint: Checkpoint) -> dict[str, Array]:
    """With rank 0's buffers. The format has one type for whole numbers and truth values."""
    stored = {n: v for n, v in checkpoint.tensors().items() if n.startswith((WEIGHTS, BUFFERS))}
    for name, value in stored.items():
        if name.startswith(WEIGHTS):  # A buffer may be a mask with infinities.
            finite(value)
    return {
        name.partition(".")[2]: value if value.dtype.kind == "f" else value.astype(np.int64)
        for name, value in stored.items()
    }


def finite(weights: Array) -> Array:
    if not np.isfinite(weights).all():
        raise JobError("some weights are NaN or infinite. Train with a lower --learning-rate.")
    return weights


def whole_tables(
    checkpoint: Checkpoint,
    tables: Sequence[Table],
    seed: int,
    scratch: Path,
    trained: TrainedKeys | None = None,
) -> Iterator[Iterable[Array]]:
    """Rows are sorted into ranges on disk first, since scattered writes would each read a page."""
    if not tables:
        return
    widest = max(table.width for table in tables)
    step = range_rows(widest)
    sizes = trained.stored_rows(tables) if trained else [table.rows for table in tables]
    firsts = np.cumsum([0, *(-(-size // step) for size in sizes)])
    record = np.dtype([("id", np.int64), ("row", np.float32, (widest,))])
    capacities = np.repeat(np.minimum(step, sizes), np.diff(firsts))
    with closing(Spill(scratch, record, capacities)) as spill:
        for keys, rows in checkpoint.rows(World.alone()):
            keys = trained.stored(keys)[1] if trained else keys
            records, width = np.zeros(len(keys), record), min(widest, rows.shape[1])
            records["id"], records["row"][:, :width] = keys % MAX_TABLE_SIZE, rows[:, :width]
            spill.add(firsts[keys >> ID_BITS] + records["id"] // step, records)

        def pieces(number: int, table: Table) -> Iterator[Array]:
            first_values = RowInitializer.of(tables, RowLayout(table.width, "sgd"), seed)
            for range_, ids in enumerate(id_ranges(sizes[number], widest), firsts[number]):
                rows, changed = (
                    first_values.make(pack_keys(np.array(number), ids)),
                    spill.read(range_),
                )
                rows[changed["id"] - ids[0]] = changed["row"][:, : table.width]
                yield rows

        yield from (pieces(number, table) for number, table in enumerate(tables))
