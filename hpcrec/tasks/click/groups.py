"""AUROCs within groups, such as users, in memory that grows with neither their number nor size.

A group's hash puts it in one of some ranges, whose number follows from the rows alone. A range
belongs to one rank, which keeps its scores on disk and works through one range at a time.
"""

import tempfile
from collections.abc import Iterator

import numpy as np

from hpcrec.arrays import Array
from hpcrec.batch import join_samples
from hpcrec.comm.merging import merged
from hpcrec.comm.world import World
from hpcrec.errors import JobError
from hpcrec.metrics import GroupAucs, ScoreCounts
from hpcrec.schema import GROUP, NO_GROUP, SEGMENT, Schema
from hpcrec.tasks.click.scores import labelled, score_dtype

RANGE_ROWS = 1 << 19
_BYTES_IN_MEMORY = 16 << 20


class GroupScores:
    def __init__(self, schema: Schema, rows: int, world: World) -> None:
        """`rows` are those of all ranks."""
        self._labels, self._segments = len(schema.labels), len(schema.segments)
        self._dtype, self._world = score_dtype(schema), world
        self._ranges = max(1, -(-rows // RANGE_ROWS))
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._borders: list[Array] = []  # Of the ranges in each stretch of the file, in bytes.

    def add(self, scores: Array) -> None:
        """Collective. Give it many at a time."""
        scores = scores[scores[GROUP] != NO_GROUP]
        (scores,) = self._world.send_to(scores[GROUP] % self._ranges % self._world.size, scores)
        ranges = scores[GROUP] % self._ranges
        borders = np.append(0, np.bincount(ranges, minlength=self._ranges).cumsum())
        self._borders.append(self._file.tell() + borders * self._dtype.itemsize)
        try:
            self._file.write(scores.take(np.argsort(ranges, kind="stable")).tobytes())
            self._file.flush()
        except OSError as error:
            raise JobError(
                f"GAUC cannot keep its scores in {tempfile.gettempdir()} "
                f"({error.strerror}). Set TMPDIR to a local disk with more room."
            ) from error

    def finish(self) -> list[list[GroupAucs]]:
        """Collective. Rank 0 gets, for each label, the sums of all rows and of each segment."""
        sums = np.zeros((self._labels, 1 + self._segments, len(GroupAucs._fields)))
        with self._file:
            for range_ in range(self._world.rank, self._ranges, self._world.size):
                self._add_range(range_, sums)
                self._world.meter.beat()
        return [[*map(GroupAucs._make, own)] for own in merged(sums, np.add, self._world).tolist()]

    def _add_range(self, range_: int, sums: Array) -> None:
        groups = np.empty(0, np.int64)
        for scores in self._pieces(range_):
            groups = np.sort(np.append(groups, scores[GROUP]))
            groups = groups[np.diff(groups, prepend=NO_GROUP) != 0]
        for label, own in enumerate(sums):
            self._add_label(range_, groups, label, own[:1], by_segment=False)
            if self._segments:
                self._add_label(range_, groups, label, own[1:], by_segment=True)

    def _add_label(
        self, range_: int, groups: Array, label: int, sums: Array, by_segment: bool
    ) -> None:
        """By segment, a group's samples in each segment count as a group of their own."""
        counts = ScoreCounts(4 * RANGE_ROWS)  # Only a group larger than a range can fill it.
        for scores in self._pieces(range_):
            samples, has = labelled(scores, label)
            numbers = np.searchsorted(groups, scores[GROUP][has]) * len(sums)
            counts.add(*samples, numbers + scores[SEGMENT][has] if by_segment else numbers)
        numbers, aucs, weights = counts.aucs_by_group()
        for column, values in zip(sums.T, (None, aucs, weights, aucs * weights), strict=True):
            column += np.bincount(numbers % len(sums), values, len(sums))

    def _pieces(self, range_: int) -> Iterator[Array]:
        waiting: list[Array] = []
        for number, borders in enumerate(self._borders, 1):
            start, end = borders[range_ : range_ + 2].tolist()
            self._file.seek(start)
            waiting.append(np.frombuffer(self._file.read(end - start), self._dtype))
            if number == len(self._borders) or sum(map(len, waiting)) > 1.1 * RANGE_ROWS:
                yield join_samples(waiting, self._dtype)
                waiting = []
