"""A thread that loads a large job's next rows into the page cache.

The kernel reads only a little ahead, so a rank would wait whenever the disk is busy with writing.
"""

import sys
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hpcrec.data.raw.pieces import Piece, RawBlock
from hpcrec.runtime.host_memory import available_bytes
from hpcrec.storage.page_cache import forget, load

_HINTS_PER_WINDOW = 12  # Each opens the file.


def is_large(text_bytes: int) -> bool:
    """Then the logs would push the scratch files out of the page cache."""
    return sys.platform == "linux" and text_bytes > available_bytes() // 4


class ReadAhead:
    """Stays `window` bytes ahead."""

    def __init__(self, window: int) -> None:
        self._window = window
        self._loader = ThreadPoolExecutor(1, thread_name_prefix="read ahead")
        self._last_end: tuple[Path, int | None] | None = None
        self._files = range(0)

    def along(self, piece: Piece, blocks: Iterator[RawBlock]) -> Iterator[RawBlock]:
        """Passes on the blocks of a plain text file, and forgets them, as they are read only once.

        It reads past the piece's end only while this rank's pieces follow each other.
        """
        path, hinted, loaded = piece.layout.path, -self._window, 0
        limit = sys.maxsize if self._last_end == (path, piece.start) else piece.end or 0
        self._last_end = path, piece.end
        for block in blocks:
            if block.end - hinted > self._window // _HINTS_PER_WINDOW:
                forget(path, piece.start, hinted := block.end)
                start, loaded = max(loaded, block.end), min(block.end + self._window, limit)
                if start < loaded:
                    self._loader.submit(load, path, start, loaded)
            yield block
        forget(path, piece.start, piece.end or 0)

    def reach(self, number: int, paths: Sequence[Path], borders: Sequence[int]) -> None:
        """Loads this file and at least one more. `borders` add up the bytes wanted of each."""
        end = bisect_left(borders, borders[number + 1] + self._window)
        earlier, self._files = self._files, range(number, min(end, len(paths)))
        for i in self._files:
            if i not in earlier:
                self._loader.submit(load, paths[i], 0, borders[i + 1] - borders[i])

    def close(self) -> None:
        self._loader.shutdown(cancel_futures=True)
