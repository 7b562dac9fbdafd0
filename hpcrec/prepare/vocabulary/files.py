"""A stored vocabulary: row i has the `value` of id i and its `count` in the training rows."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hpcrec.data.clicks.manifest import RESERVED_IDS
from hpcrec.data.clicks.parquet import reading
from hpcrec.prepare.pack import Pack, PackWriter, read_json
from hpcrec.prepare.vocabulary.sorting import sorted_distinct

_SCHEMA = pa.schema({"value": pa.large_string(), "count": pa.int64()})
_GROUP_ROWS, _GROUP_BYTES = 1 << 16, 1 << 22
_BYTES_PER_SORTED_VALUE = 100


def write(numbered: Sequence[Path], size: int, reserved_counts: list[int], path: Path) -> None:
    """Merges the ranges, each of which lists its values by id."""
    longest = max(read_json("longest", range_) for range_ in numbered)
    rows = min(_GROUP_ROWS, _GROUP_BYTES // (longest + 1) + RESERVED_IDS)
    borders = [*range(0, size, rows), size]
    cuts = np.empty((len(borders), len(numbered)), np.int32)
    for i, range_ in enumerate(numbered):
        with Pack(range_) as pack:
            cuts[:, i] = np.searchsorted(pack.read("ids"), borders)
    with pq.ParquetWriter(
        path, _SCHEMA, use_dictionary=["count"], write_statistics=False
    ) as writer:
        for group, (starts, ends) in enumerate(pairwise(cuts)):
            ids, counts, values = [], [], []
            if group == 0:
                ids, counts = [np.arange(RESERVED_IDS)], [np.array(reserved_counts)]
                values = [pa.nulls(RESERVED_IDS, pa.large_binary())]
            for i in np.flatnonzero(starts < ends).tolist():
                with Pack(numbered[i]) as pack:
                    place = 0, int(starts[i]), int(ends[i])
                    ids.append(pack.read("ids", *place))
                    counts.append(pack.read("counts", *place))
                    values.append(pack.strings("values", *place))
            order = np.argsort(np.concatenate(ids), kind="stable")
            text = pa.concat_arrays(values).take(order).cast(pa.large_string())
            writer.write_table(pa.table([text, np.concatenate(counts)[order]], schema=_SCHEMA))


def sort_into_runs(path: Path, run_bytes: int, pack: PackWriter) -> None:
    """So that a dataset's values are counted along with those of new logs."""
    sizes, first, reserved = [], 0, []
    with reading(path), pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        longest = max(group.total_byte_size // group.num_rows for group in groups)
        rows = run_bytes // (4 * longest + _BYTES_PER_SORTED_VALUE) + RESERVED_IDS
        for batch in file.iter_batches(rows, use_threads=False):
            skipped = max(0, RESERVED_IDS - first)
            reserved += batch["count"][:skipped].to_pylist()
            values, places = sorted_distinct(batch["value"][skipped:].cast(pa.large_binary()))
            order = np.argsort(places)
            pack.add_strings("values", values)
            pack.add("ids", first + skipped + order)
            pack.add("counts", batch["count"][skipped:].to_numpy()[order])
            sizes.append((len(values), values.nbytes))
            first += len(batch)
    pack.add_json("runs", sizes)
    pack.add_json("reserved", reserved)
