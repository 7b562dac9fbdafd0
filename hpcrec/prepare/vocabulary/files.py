"""A stored vocabulary: row i has the `value` of id i and its `count` in the training rows.

An extension also notes in which one each value was last seen, and each id was last assigned.
The values that have no id yet are kept in a file of their own, so that their counts add up.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import RESERVED_IDS, UNKNOWN_ID
from hpcrec.data.clicks.parquet import reading
from hpcrec.data.vocabulary_history import ASSIGNED_IN, RETIRED, SEEN_IN
from hpcrec.prepare.pack import Pack, PackWriter, read_json
from hpcrec.prepare.vocabulary.sorting import sorted_distinct
from hpcrec.storage.arrow_files import ParquetReader, ParquetWriter

_SCHEMA = pa.schema({"value": pa.large_string(), "count": pa.int64()})
_RARE_SCHEMA = _SCHEMA.append(pa.field(SEEN_IN, pa.int32()))
_EXTENDED_SCHEMA = _RARE_SCHEMA.append(pa.field(ASSIGNED_IN, pa.int32()))
_FORGOTTEN = b"forgotten"  # In the metadata: the summed counts of all retired values.
_GROUP_ROWS, _GROUP_BYTES = 1 << 16, 1 << 22
_BYTES_PER_SORTED_VALUE = 120


def rare_path(vocabulary: Path) -> Path:
    return vocabulary.parent / "rare" / vocabulary.name


def write(
    numbered: Sequence[Path], size: int, figures: Mapping[str, int], extension: int, path: Path
) -> None:
    """Merges the ranges, each of which lists its values by id. A retired id has no value."""
    borders = [*range(0, size, _group_rows("longest", numbered)), size]
    cuts = np.empty((len(borders), len(numbered)), np.int32)
    for i, range_ in enumerate(numbered):
        with Pack(range_) as pack:
            cuts[:, i] = np.searchsorted(pack.read("ids"), borders)
    reserved_counts, schema = [figures["nulls"], figures["rare"]], _SCHEMA
    if extension:
        schema = _EXTENDED_SCHEMA.with_metadata({_FORGOTTEN: str(figures["forgotten"])})
    with _writer(path, schema) as writer:
        for (low, high), (starts, ends) in zip(pairwise(borders), pairwise(cuts), strict=True):
            columns = {"count": np.zeros(high - low, np.int64)}
            for name, of_retired in ((SEEN_IN, RETIRED), (ASSIGNED_IN, extension)):
                if name in schema.names:
                    columns[name] = np.full(high - low, of_retired, np.int32)
            if low == 0:
                for name, column in columns.items():
                    column[:RESERVED_IDS] = reserved_counts if name == "count" else 0
            values, order = [pa.nulls(1, pa.large_binary())], np.zeros(high - low, np.int64)
            for i in np.flatnonzero(starts < ends).tolist():
                with Pack(numbered[i]) as pack:
                    place = 0, int(starts[i]), int(ends[i])
                    rows = pack.read("ids", *place) - low
                    order[rows] = sum(map(len, values)) + np.arange(len(rows))
                    values.append(pack.strings("values", *place))
                    for name, column in columns.items():
                        column[rows] = pack.read(name, *place)
            text = pa.concat_arrays(values).take(order).cast(pa.large_string())
            writer.write_table(pa.table([text, *columns.values()], schema=schema))


def write_rare(numbered: Sequence[Path], path: Path) -> None:
    """In order of value, and in row groups that do not depend on the ranges."""
    rows, waiting = _group_rows("longest rare", numbered), _RARE_SCHEMA.empty_table()
    with _writer(path, _RARE_SCHEMA) as writer:
        for range_ in numbered:
            with Pack(range_) as pack:
                text = pack.strings("rare values").cast(pa.large_string())
                counts, seen_in = pack.read("rare count"), pack.read(f"rare {SEEN_IN}")
            numbers = counts.astype(np.int64), seen_in.astype(np.int32)
            waiting = pa.concat_tables([waiting, pa.table([text, *numbers], schema=_RARE_SCHEMA)])
            while len(waiting) >= rows or (len(waiting) and range_ == numbered[-1]):
                writer.write_table(waiting.slice(0, rows).combine_chunks())
                waiting = waiting.slice(min(rows, len(waiting)))


def sort_into_runs(path: Path, extension: int, run_bytes: int, pack: PackWriter) -> None:
    """So that the values of this extension are counted along with those of new logs."""
    sizes, first, reserved, forgotten = [], 0, [], 0

    def add_run(batch: pa.RecordBatch, ids: Array) -> None:
        values, places = sorted_distinct(batch["value"].cast(pa.large_binary()))
        order = np.argsort(places)
        pack.add_strings("values", values)
        pack.add("ids", ids[order])
        pack.add("counts", batch["count"].to_numpy()[order])
        # Without these columns, the values count as just seen, and the ids were never reused.
        for name, default in ((SEEN_IN, extension), (ASSIGNED_IN, 0)):
            found = name in batch.schema.names
            pack.add(name, batch[name].to_numpy()[order] if found else np.full(len(ids), default))
        sizes.append((len(values), values.nbytes))

    for batch in _batches(path, run_bytes):
        skipped = max(0, RESERVED_IDS - first)
        reserved += batch["count"][:skipped].to_pylist()
        ids, own = first + np.arange(skipped, len(batch)), batch[skipped:]
        has_value = own["value"].is_valid().to_numpy(zero_copy_only=False)
        add_run(own.filter(pa.array(has_value)), ids[has_value])
        pack.add("retired", ids[~has_value])
        first, forgotten = first + len(batch), int((batch.schema.metadata or {}).get(_FORGOTTEN, 0))
    for batch in _batches(rare, run_bytes) if (rare := rare_path(path)).exists() else ():
        add_run(batch, np.full(len(batch), UNKNOWN_ID))
        reserved[UNKNOWN_ID] -= int(batch["count"].to_numpy().sum())  # They are counted again.
    pack.add_json("runs", sizes)
    pack.add_json("reserved", reserved)
    pack.add_json("size", first)
    pack.add_json("forgotten", forgotten)


def _batches(path: Path, run_bytes: int) -> Iterator[pa.RecordBatch]:
    with reading(path), ParquetReader(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        longest = max(group.total_byte_size // group.num_rows for group in groups)
        rows = run_bytes // (4 * longest + _BYTES_PER_SORTED_VALUE) + RESERVED_IDS
        yield from file.iter_batches(rows, use_threads=False)


def _group_rows(longest: str, numbered: Sequence[Path]) -> int:
    length: int = max(read_json(longest, range_) for range_ in numbered)
    return min(_GROUP_ROWS, _GROUP_BYTES // (length + 1) + RESERVED_IDS)


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    return ParquetWriter(path, schema, use_dictionary=schema.names[1:], write_statistics=False)
