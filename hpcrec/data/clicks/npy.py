"""TorchRec's .npy files as a source. Ids are taken modulo their table's size, as it does."""

from collections.abc import Iterator

import numpy as np

from hpcrec.arrays import Array
from hpcrec.batch import sample_dtype
from hpcrec.comm.world import World
from hpcrec.data.clicks.npy_layout import NpyFile, Span
from hpcrec.data.clicks.values import first_fault
from hpcrec.data.loader.source import PIECE_ROWS
from hpcrec.errors import InputError
from hpcrec.jit import kernel
from hpcrec.schema import LABEL, MAX_TABLE_SIZE, Schema
from hpcrec.storage.watching import WatchedFiles

GROUP_ROWS = 1 << 15
_HASHES = 1 << 32


class NpySource:
    def __init__(self, spans: list[Span], schema: Schema, mapped: bool, world: World) -> None:
        """Collective. A file of the wrong kind fails now, not when its turn comes."""
        self.dtype = sample_dtype(schema)
        self.schema = schema
        self.paths = [file.path for span in spans for file in span.part]
        self._mapped, self._watched = mapped, WatchedFiles(self.paths)
        self._groups = _divide(spans, GROUP_ROWS)
        self.group_rows: Array = np.array([s.stop - s.start for s in self._groups], np.int64)
        world.share(lambda span: len(self._decode(span._replace(stop=span.start + 1))), spans)

    def read(self, group: int) -> Iterator[Array]:
        span = self._groups[group]
        pieces = map(self._decode, _divide([span], PIECE_ROWS))
        return self._watched.checked(pieces, *(file.path for file in span.part))

    def labels(self, group: int) -> Iterator[Array]:
        part, start, stop = self._groups[group]
        with self._watched.checking(part.labels.path):
            labels = self._checked(part.labels, start, stop, LABEL, 2)[:, 0].copy()
        yield labels

    def _decode(self, span: Span) -> Array:
        part, start, stop = span
        samples = np.empty(stop - start, self.dtype)
        samples["label"] = self._checked(part.labels, start, stop, LABEL, 2)[:, 0]
        samples["dense"] = self._checked(part.dense, start, stop, "a numeric value", None)
        ids = read_ids(part.sparse, start, stop, self._mapped)
        _wrap(ids, np.array(self.schema.table_sizes, f"{ids.dtype.kind}8"), samples["ids"])
        return samples

    def _checked(self, file: NpyFile, start: int, stop: int, name: str, limit: int | None) -> Array:
        values = file.read(start, stop, self._mapped)
        if fault := first_fault(name, values, limit):
            raise InputError(f"{file.path}, row {start + fault[0] // file.width + 1}: {fault[1]}")
        return values


def find_sizes(spans: list[Span], world: World) -> list[int]:
    """Collective. The smallest tables in which no two ids share a row."""
    sizes = np.ones(spans[0].part.sparse.width if spans else 0, np.int64)
    for group in _divide(spans, GROUP_ROWS)[world.rank :: world.size]:
        ids = read_ids(group.part.sparse, group.start, group.stop)
        lowest, highest = (one.astype(f"{ids.dtype.kind}8") for one in (ids.min(0), ids.max(0)))
        if (lowest < -_HASHES // 2).any() or (highest >= MAX_TABLE_SIZE).any():
            raise InputError(
                f"{group.part.sparse.path} has ids from {lowest.min()} to {highest.max()}, more "
                "than a table holds. Give --num-embeddings, and they are taken modulo that."
            )
        # TorchRec once stored Criteo's 32-bit hashes as int32, which made half of them negative.
        sizes = np.maximum(sizes, np.where(lowest < 0, _HASHES, highest.astype(np.int64) + 1))
        world.meter.beat()
    return np.max(world.allgather(sizes), axis=0).tolist()


def read_ids(file: NpyFile, start: int, stop: int, mapped: bool = False) -> Array:
    """As int32, or in 64 bits."""
    ids = file.read(start, stop, mapped)
    if ids.dtype.kind == "f":
        exact = (ids == np.floor(ids)) & (np.abs(ids) <= 2.0 ** (np.finfo(ids.dtype).nmant + 1))
        if not exact.all():
            row, column = np.argwhere(~exact)[0]
            raise InputError(
                f"{file.path}, row {start + row + 1}: cat_{column} has id {ids[row, column]}, "
                f"not a whole number that {ids.dtype} holds exactly. Save the ids as integers."
            )
    if ids.dtype == np.int32:
        return ids
    return ids.astype(np.uint64 if ids.dtype.kind == "u" else np.int64, copy=False)


@kernel
def _wrap(ids: Array, sizes: Array, wrapped: Array) -> None:
    for row in range(len(ids)):
        for table in range(len(sizes)):
            value, size = ids[row, table], sizes[table]
            wrapped[row, table] = value if 0 <= value < size else value % size  # Seldom divides.


def _divide(spans: list[Span], rows: int) -> list[Span]:
    return [
        Span(part, first, min(first + rows, stop))
        for part, start, stop in spans
        for first in range(start, stop, rows)
    ]
