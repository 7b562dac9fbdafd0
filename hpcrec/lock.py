"""Keeps two live jobs out of one output folder."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hpcrec.errors import InputError


@contextmanager
def output_folder(folder: Path) -> Iterator[None]:
    """Creates and locks `folder`. The lock ends with the process, however that ends."""
    path, existed = folder / ".lock", folder.exists()
    if existed and not folder.is_dir():
        raise InputError(f"--out {folder} is a file. Name a folder.")
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("a"))
        except OSError as error:
            raise InputError(
                f"--out {folder} cannot be written ({error}). Choose another."
            ) from error
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(
                f"another job is writing to {folder}. Wait for it, or choose another --out."
            ) from error
        except OSError:
            pass  # Some cluster file systems are mounted without locks.
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
            if not existed:
                with suppress(OSError):
                    folder.rmdir()  # Only if the job left nothing in it.
