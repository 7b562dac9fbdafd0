"""How often ids occur in the training split. This steers the cache, never the result."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.data.clicks.manifest import RESERVED_IDS, CategoricalFeature, Manifest, vocabulary_path
from hpcrec.data.clicks.parquet import open_parquet, reading
from hpcrec.data.config import DEFAULT_COUNTED_ROWS
from hpcrec.data.loader.source import FileSource
from hpcrec.data.location import is_local
from hpcrec.data.remembered import fingerprint
from hpcrec.data.tally import Tally
from hpcrec.schema import NO_ID
from hpcrec.storage.arrow_files import ParquetReader, write_parquet
from hpcrec.storage.atomic import atomic_path

SAVED_COUNTS = "hpcrec_counts.parquet"
_SAVED_VERSION = 1
_UNORDERED_ROWS = 1 << 20


class Frequencies(NamedTuple):
    tables: Array
    ids: Array
    counts: Array

    def joined(self, table: int, ids: Array, counts: Array) -> "Frequencies":
        more = (np.full(len(ids), table), ids, counts)
        return Frequencies(*map(np.concatenate, zip(self, more, strict=True)))

    def top(self, limit: int) -> "Frequencies":
        order = np.argsort(-self.counts, kind="stable")[:limit]
        order = order[self.counts[order] > 0]
        return Frequencies(*(column[order] for column in self))


NONE = Frequencies(*np.empty((3, 0), np.int64))


def merge_tables(tables: Iterable[tuple[Array, Array]], limit: int) -> Frequencies:
    """The overall top of each table's (ids, counts)."""
    best = NONE
    for table, (ids, counts) in enumerate(tables):
        best = best.joined(table, ids, counts)
        if len(best.ids) > 2 * limit:
            best = best.top(limit)
    return best.top(limit)


def from_vocabularies(folder: Path, manifest: Manifest, world: World, limit: int) -> Frequencies:
    def top(feature: CategoricalFeature) -> tuple[Array, Array]:
        path, best, first = vocabulary_path(folder, feature.name), NONE, 0
        # Unless the vocabulary was extended, ids fall in frequency after the reserved ones.
        rows = limit + (_UNORDERED_ROWS if manifest.extends else RESERVED_IDS)
        with reading(path), open_parquet(path) as file:
            batches = file.iter_batches(min(rows, file.metadata.num_rows), columns=["count"])
            for batch in batches if manifest.extends else islice(batches, 1):
                counts = batch["count"].to_numpy()
                used = np.flatnonzero(counts)
                best = best.joined(0, first + used, counts[used]).top(limit)
                first += len(counts)
                world.meter.beat()
        return best.ids, best.counts

    return merge_tables(map(top, manifest.categorical), limit) if world.is_root else NONE


def from_sample(
    folder: Path,
    train: FileSource,
    fraction: float | None,
    world: World,
    limit: int,
    moduli: tuple[int, ...] = (),
) -> Frequencies:
    """Counts ids in a sample of the rows, or takes the counts that an earlier run saved.

    `moduli` are the table sizes, if the ids depend on them.
    """
    rows = int(train.group_rows.sum())
    wanted = min(rows, DEFAULT_COUNTED_ROWS) if fraction is None else math.ceil(fraction * rows)
    if wanted == 0:
        return NONE
    saved, keeps = None, world.is_root and is_local(folder)
    if keeps:
        saved = _load(folder / SAVED_COUNTS, _fingerprint(train.paths, wanted, moduli), limit)
    if world.from_root(lambda: saved is not None):
        return saved or NONE

    tables = _count(train, wanted, world)
    counted = merge_tables(tables, wanted * train.dtype["ids"].shape[0])
    if keeps:
        with contextlib.suppress(OSError):  # The dataset may be read-only.
            save_counts(folder, train.paths, wanted, counted, moduli)
    return Frequencies(*(column[:limit] for column in counted))


def save_counts(
    folder: Path, paths: list[Path], rows: int, counted: Frequencies, moduli: tuple[int, ...] = ()
) -> None:
    """For later runs that would count so many rows of these files."""
    table = pa.table(counted._asdict(), metadata={"fingerprint": _fingerprint(paths, rows, moduli)})
    with atomic_path(folder / SAVED_COUNTS) as temporary:
        write_parquet(table, temporary)


def _count(train: FileSource, wanted: int, world: World) -> Iterator[tuple[Array, Array]]:
    """Each table's (ids, counts) on rank 0, from evenly spaced groups that the ranks share."""
    before = np.cumsum([0, *train.group_rows])
    groups = math.ceil(wanted / before[-1] * len(train.group_rows))
    borders = np.linspace(0, len(train.group_rows), groups + 1).astype(np.int64)
    quotas = np.diff(np.round(before[borders] * (wanted / before[-1])).astype(np.int64))
    tallies = [Tally() for _ in train.schema.categorical]
    for i in range(world.rank, groups, world.size):
        left = quotas[i]
        pieces = (p for group in range(borders[i], borders[i + 1]) for p in train.read(group))
        while left > 0:
            ids = np.ascontiguousarray(next(pieces)["ids"][:left].T, np.int64)
            for tally, columns in zip(tallies, train.schema.id_columns, strict=True):
                bags = ids[columns].reshape(-1)
                tally.add(bags[bags != NO_ID])
            left -= ids.shape[1]
            world.meter.beat()
    for tally in tallies:
        # Each id is added up on one rank, so that rank 0 does not get it from all of them.
        total = Tally()
        ids, counts = tally.totals()
        total.add(*world.send_to(ids % world.size, ids, counts))
        ids, counts = total.totals()
        yield world.gather(ids), world.gather(counts)


def _fingerprint(paths: list[Path], rows: int, moduli: tuple[int, ...]) -> bytes:
    return fingerprint(paths, _SAVED_VERSION, rows, *moduli).encode()


def _load(path: Path, expected: bytes, limit: int) -> Frequencies | None:
    """None if the file is absent, stale or damaged: counting again is always right."""
    with contextlib.suppress(OSError, pa.ArrowException), ParquetReader(path) as file:
        if (file.schema_arrow.metadata or {}).get(b"fingerprint") == expected:
            if file.metadata.num_rows == 0:
                return NONE
            head = next(file.iter_batches(max(1, min(limit, file.metadata.num_rows))))
            return Frequencies(*(head[name].to_numpy()[:limit] for name in Frequencies._fields))
    return None
