"""Decodes pieces in threads before they are needed, and hands them out in order."""

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain

from hpcrec.data.loader.order import Piece
from hpcrec.data.loader.source import BURST_PIECES, PIECE_ROWS

_FEWEST_AHEAD = 4  # Pieces, which are decoded whatever the pace and the limit say.


@dataclass
class _Group:
    pieces: Iterator[Piece]
    ready: deque[Piece] = field(default_factory=deque)
    error: BaseException | None = None
    busy: bool = False
    ended: bool = False


class ReadAhead:
    """A group's pieces are decoded one after the other, and several groups side by side.

    Ranks take turns to use up their pieces, but refill them at one even pace. If each decoded in
    its own turn, ranks with no spare core would wait for each other.
    """

    def __init__(
        self, groups: Iterator[Iterator[Piece]], threads: int, lead: int, most_rows: int
    ) -> None:
        """Stays `lead` rows ahead of the pace, but holds no more than about `most_rows`.

        Without threads, iterating decodes.
        """
        self._groups = groups
        self._open: deque[_Group] = deque()
        self._threads = self._idle = threads
        self._lead, self._most_rows = lead, most_rows
        self._started = self._taken = self._due = 0  # Rows.
        self._closed = False
        self._changed = threading.Condition()
        self._pool = ThreadPoolExecutor(max(threads, 1), thread_name_prefix="reader")

    def __iter__(self) -> Iterator[Piece]:
        """An error is raised in its piece's turn, so it is the same with any number of threads."""
        return iter(self._take, None) if self._threads else chain.from_iterable(self._groups)

    def pace(self, rows: int) -> None:
        """So many would have been taken by now, if all ranks took theirs evenly."""
        with self._changed:
            self._due = rows - rows % (BURST_PIECES * PIECE_ROWS)
            self._dispatch()

    def close(self) -> None:
        with self._changed:
            self._closed = True
        self._pool.shutdown()

    def _take(self) -> Piece | None:
        with self._changed:
            while True:
                self._dispatch()
                if not self._open:
                    return None
                if (first := self._open[0]).ready:
                    piece = first.ready.popleft()
                    self._taken += piece.rows
                    return piece
                if first.error is not None:
                    raise first.error
                if first.ended:
                    self._open.popleft()
                else:
                    self._changed.wait()

    def _dispatch(self) -> None:
        while self._idle and (group := self._choose()):
            self._idle -= 1
            self._pool.submit(self._work, group)

    def _choose(self) -> _Group | None:
        """Reserves the earliest piece that may be decoded now."""
        if self._closed:
            return None
        allowed = self._started < min(self._due + self._lead, self._taken + self._most_rows)
        ahead = 0
        for group in self._open:
            ahead += len(group.ready) if group.ended or not group.busy else _FEWEST_AHEAD
            if not allowed and ahead >= _FEWEST_AHEAD:
                return None
            if not (group.busy or group.ended):
                break
        else:
            if (pieces := next(self._groups, None)) is None:
                return None
            self._open.append(group := _Group(pieces))
        group.busy = True
        self._started += PIECE_ROWS
        return group

    def _work(self, group: _Group | None) -> None:
        while group:
            piece, error = None, None
            try:
                piece = next(group.pieces, None)
            except BaseException as raised:
                error = raised
            with self._changed:
                self._started -= PIECE_ROWS - (piece.rows if piece else 0)
                group.busy, group.ended, group.error = False, piece is None, error
                if piece:
                    group.ready.append(piece)
                self._changed.notify()
                group = self._choose()
                self._idle += group is None
                self._dispatch()
