"""Rank 0's output: lines, and on a terminal a bar below them."""

import shutil
import sys
import time

from hpcrec.comm.launcher import output_is_terminal

_REDRAW_SECONDS = 0.1
_BAR_CELLS = 20
_ERASE_LINE = "\r\033[K"


class Console:
    def __init__(self, is_root: bool) -> None:
        self._speaks = is_root
        self._has_bar = is_root and output_is_terminal()
        self._drawn_at: float | None = None

    def say(self, line: str) -> None:
        if self._speaks:
            self.clear()
            print(line, flush=True)

    def log(self, line: str) -> None:
        """A line of progress, for which a terminal has the bar."""
        if not self._has_bar:
            self.say(line)

    def bar(self, done: float, text: str) -> None:
        now = time.monotonic()
        if self._has_bar and (self._drawn_at is None or now - self._drawn_at > _REDRAW_SECONDS):
            columns = shutil.get_terminal_size().columns - 1
            cells = max(0, min(_BAR_CELLS, columns - len(text) - 3))
            line = f"[{'#' * int(done * cells):<{cells}}] {text}"
            print(_ERASE_LINE + line[:columns], end="", flush=True)
            self._drawn_at = now

    def clear(self) -> None:
        if self._drawn_at is not None:
            sys.stdout.write(_ERASE_LINE)
            sys.stdout.flush()
            self._drawn_at = None
