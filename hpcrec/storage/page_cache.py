"""Lets the kernel reuse the memory of what has been read for the last time."""

import os
from contextlib import suppress
from pathlib import Path


def forget(path: Path, start: int = 0, end: int = 0) -> None:
    """These bytes of the file, or all of them. It is a hint, which changes no content."""
    with suppress(AttributeError, OSError), path.open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), start, max(end - start, 0), os.POSIX_FADV_DONTNEED)
