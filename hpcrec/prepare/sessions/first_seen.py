"""When each item with an id was first clicked in any session, by ranges of ids."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.clicks.parquet import reading
from hpcrec.data.sessions.manifest import FIRST_SEEN
from hpcrec.data.vocabulary_history import assigned_after
from hpcrec.prepare.pack import Pack, PackWriter
from hpcrec.prepare.sessions.groups import Group
from hpcrec.prepare.vocabulary.stages import Vocabulary
from hpcrec.prepare.work import Work, WorkItem
from hpcrec.storage.arrow_files import ParquetReader, ParquetWriter

_TYPE = pa.timestamp("ns", "UTC")
_BYTES_PER_ID = 32


class FirstSeen:
    def __init__(self, groups: Sequence[Group], items: Vocabulary, work: Work) -> None:
        self._groups, self._items, self._work = groups, items, work
        self._starts = range(0, items.size, work.budget.bytes // _BYTES_PER_ID)

    def find(self, share: float) -> None:
        """Collective."""
        task = self._work.pack_task
        sorts = [
            task(group.beside("seen"), 1, partial(self._sort, i))
            for i, group in enumerate(self._groups)
        ]
        self._work.run("Dating items", share / 2, sorts)
        merges = [task(self._path(start), 1, partial(self._merge, start)) for start in self._starts]
        self._work.run("Dating items", share / 2, merges)

    def of(self, ids: Array) -> Array:
        times, ranges = np.empty(len(ids), np.int64), ids // self._starts.step
        for number in np.unique(ranges).tolist():
            places = ids[own := ranges == number] - self._starts[number]
            with Pack(self._path(self._starts[number])) as pack:
                low, high = int(places.min()), int(places.max())
                times[own] = pack.read("times", 0, low, high + 1)[places - low]
        return times

    def storing(self, plain: Path, path: Path) -> WorkItem:
        """Copies the items' vocabulary, with the times as one more column."""

        def write() -> None:
            with ParquetReader(plain) as file, self._work.writing(path) as temporary:
                schema, first = file.schema_arrow.append(pa.field(FIRST_SEEN, _TYPE)), 0
                with ParquetWriter(temporary, schema, use_dictionary=["count"]) as writer:
                    for table in map(file.read_row_group, range(file.num_row_groups)):
                        ids = np.arange(first, first := first + len(table))
                        is_unused = table["value"].is_null().to_numpy()  # Reserved or retired.
                        times = pa.array(self.of(ids), _TYPE, mask=is_unused)
                        writer.write_table(table.append_column(FIRST_SEEN, times))

        return WorkItem(path, self._items.size, write)

    def _sort(self, number: int, out: PackWriter) -> None:
        order = np.argsort(ids := self._items.ids_of(number))
        with Pack(self._groups[number].path) as pack:
            out.add("times", pack.read("first seen")[order])
        out.add("ids", ids := ids[order])
        out.add("cuts", np.searchsorted(ids, [*self._starts, self._items.size]))

    def _merge(self, first: int, out: PackWriter) -> None:
        number, step = self._starts.index(first), self._starts.step
        times = np.full(min(step, self._items.size - first), np.iinfo(np.int64).max)
        for group in self._groups:
            with Pack(group.beside("seen")) as pack:
                place = 0, *pack.read("cuts", 0, number, number + 2).tolist()
                np.minimum.at(times, pack.read("ids", *place) - first, pack.read("times", *place))
        feature = self._items.feature
        if feature.earlier is not None and feature.out is not None:
            renewed = assigned_after(feature.out, feature.extension.number - 1, first + len(times))
            own = times[places := renewed[renewed >= first] - first]
            _keep_earlier(feature.earlier, first, times)
            times[places] = own
        out.add("times", times)

    def _path(self, start: int) -> Path:
        return self._work.folder / f"first_seen.{start}"


def _keep_earlier(path: Path, first: int, times: Array) -> None:
    """A trained model knows these items' ages."""
    with reading(path), ParquetReader(path) as file:
        end = -first
        for group in range(file.num_row_groups):
            start, end = end, end + file.metadata.row_group(group).num_rows
            if (low := max(start, 0)) < (high := min(end, len(times))):
                stored = file.read_row_group(group, [FIRST_SEEN])[0].cast(pa.int64()).fill_null(0)
                times[low:high] = stored.to_numpy()[low - start : high - start]
