"""Training's progress: a bar on a terminal that has tqdm, and otherwise lines of the log."""

import importlib.util
import logging
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from hpcrec.comm.launcher import output_is_terminal

logger = logging.getLogger(__name__)


@contextmanager
def quiet() -> Iterator[None]:
    """Keeps the package's log from printing."""
    package = logging.getLogger("hpcrec")
    level = package.level
    package.setLevel(logging.ERROR)
    try:
        yield
    finally:
        package.setLevel(level)


class Console:
    """Shows progress on rank 0."""

    def __init__(self, is_root: bool) -> None:
        self.has_bar = is_root and output_is_terminal() and bool(importlib.util.find_spec("tqdm"))
        self._bar: Any = None
        self._open = ExitStack()

    def log(self, line: str) -> None:
        """A line of progress, for which a terminal has the bar."""
        if not self.has_bar:
            logger.info(line)

    def bar(self, done: float, text: str) -> None:
        """Only if it `has_bar`. `done` goes from 0 to 1."""
        if self._bar is None:
            self._bar = self._open_bar(done, text)
        self._bar.set_description_str(text, refresh=False)
        self._bar.update(done - self._bar.n)

    def clear(self) -> None:
        self._open.close()
        self._bar = None

    def _open_bar(self, done: float, text: str) -> Any:
        from tqdm import tqdm
        from tqdm.contrib.logging import logging_redirect_tqdm

        # The terminal that mpirun gives a rank has no size, which tqdm takes for no room.
        columns, lines = shutil.get_terminal_size()
        self._open.enter_context(logging_redirect_tqdm([logging.getLogger("hpcrec")]))
        return self._open.enter_context(
            tqdm(
                desc=text,
                total=1,
                initial=done,
                bar_format="{desc} |{bar}| {remaining} left",
                file=sys.stdout,
                leave=False,
                ncols=columns - 1,
                nrows=lines,
            )
        )
