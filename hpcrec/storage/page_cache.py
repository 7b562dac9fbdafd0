"""Hints at which bytes of a file the kernel should hold in memory. They change no content."""

import os
from contextlib import suppress
from pathlib import Path


def forget(path: Path, start: int = 0, end: int = 0) -> None:
    """These bytes of the file, or all of them. Those that are not on the disk yet stay."""
    with suppress(AttributeError, OSError), path.open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), start, max(end - start, 0), os.POSIX_FADV_DONTNEED)


def load(path: Path, start: int, end: int) -> None:
    """Waits for these bytes, without copying them. POSIX_FADV_WILLNEED stops after a few MB."""
    with suppress(OSError), path.open("rb") as file, Path(os.devnull).open("wb") as sink:
        os.sendfile(sink.fileno(), file.fileno(), start, end - start)
