"""The table and bag sizes that Parquet files need, from their footers where those tell."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.data.clicks.columns import Columns, is_list
from hpcrec.data.clicks.parquet import open_parquet, reading
from hpcrec.data.clicks.parquet_layout import Features
from hpcrec.data.config import MAX_BAG_SIZE
from hpcrec.errors import InputError
from hpcrec.schema import MAX_TABLE_SIZE, Schema


def has_bags(path: Path, features: Features) -> bool:
    with reading(path), open_parquet(path) as file:
        found = file.schema_arrow
    return any(is_list(found.field(name).type) for name in _stored_names(path, file, features))


def find_sizes(paths: list[Path], features: Features, world: World) -> list[list[int]]:
    """Collective. Each table's size, and each feature's longest list or 0 if it has no lists."""
    by_file = world.share(partial(_of_file, features, world.meter.beat), paths)
    return np.max(by_file, axis=0).T.tolist()


def _stored_names(path: Path, file: pq.ParquetFile, features: Features) -> list[str]:
    ones = (1,) * len(features[1])
    columns = Columns(Schema(*features, ones, ones), path, file.schema_arrow)
    return [columns.names[name] for name in features[1]]


def _of_file(features: Features, beat: Callable[[], None], path: Path) -> Array:
    sizes = []
    with reading(path), open_parquet(path) as file:
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        places = {file.schema.column(i).path: i for i in range(len(file.schema))}
        for name in _stored_names(path, file, features):
            statistics = [g.column(places[name]).statistics for g in groups if name in places]
            if name in places and all(s is not None and s.has_min_max for s in statistics):
                highest, longest = max((s.max for s in statistics), default=0), 0
            else:
                highest, longest = _of_values(file, name)
            if longest > MAX_BAG_SIZE:
                raise InputError(
                    f"{path}: {name} has a list of {longest} ids. Cut lists to {MAX_BAG_SIZE}."
                )
            # Ids that no table holds are reported, with their row, when they are read.
            sizes.append((int(min(max(highest, 0), MAX_TABLE_SIZE - 1)) + 1, longest))
            beat()
    return np.array(sizes, np.int64).reshape(-1, 2)


def _of_values(file: pq.ParquetFile, name: str) -> tuple[float, int]:
    highest, longest = 0.0, 0
    for batch in file.iter_batches(columns=[name]):
        column = batch.column(0)
        if is_list(column.type):
            longest = max(longest, column.value_lengths().fill_null(0).to_numpy().max(initial=1))
            column = column.flatten()
        values = column.drop_null().to_numpy(zero_copy_only=False).astype(np.float64)
        highest = np.fmax.reduce(values, initial=highest)
    return highest, longest
