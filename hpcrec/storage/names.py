"""Names for libraries that take a path only as UTF-8 text, which a path need not be."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def plain_name(path: Path) -> Iterator[str]:
    """For a file or a folder that exists. The name is good only within the block."""
    if str(path).isprintable():  # Python stands surrogates in for bytes that are not UTF-8.
        yield str(path)
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield f"/dev/fd/{descriptor}"
    finally:
        os.close(descriptor)
