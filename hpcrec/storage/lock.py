"""Keeps two live jobs out of one output folder, and never lets a dead one keep a new one out.

flock settles it within a node. Between nodes it may be missing, local, or held by a node that has
died. So the holder also keeps rewriting the file, and a file that stands still is taken over.
Packages such as filelock offer flock alone, or a file that outlives a killed job.
"""

import fcntl
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from hpcrec.errors import InputError, JobError, is_disk_full
from hpcrec.storage.atomic import blaming

_BEAT_SECONDS = 2.0
_BEATS_UNTIL_DEAD = 10


@contextmanager
def output_folder(folder: Path) -> Iterator[Callable[[], None]]:
    """Creates and locks `folder`. Gives a check that fails if the lock has been taken over."""
    path, existed = folder / ".lock", folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = _acquire(path)
    except (FileExistsError, BlockingIOError) as error:
        raise InputError(
            f"another job is writing to {folder}. Wait for it, or choose another --out."
        ) from error
    except OSError as error:
        if is_disk_full(error):
            raise
        raise InputError(f"--out {folder} cannot be written ({error}). Choose another.") from error

    owner = f"{socket.gethostname()} {uuid.uuid4().hex}".encode()

    def check() -> None:
        if not _read(path).startswith(owner):
            raise JobError(f"another job has taken over {folder}, so this one stops.")

    with blaming(folder), file, _beating(file, owner):
        try:
            yield check
        finally:
            if _read(path).startswith(owner):
                path.unlink()
            if not existed:
                with suppress(OSError):
                    folder.rmdir()  # Only if the job left nothing in it.


def _acquire(path: Path) -> BinaryIO:
    if path.exists():
        with path.open("ab") as earlier:
            seen = _read(path)
            from_this_node = not seen or seen.split()[:1] == [socket.gethostname().encode()]
            if not (from_this_node and _flock(earlier)):
                _wait_until_dead(path, seen)
            if path.exists() and _read(path) != seen:  # Another job was quicker.
                raise FileExistsError(path)
            path.unlink(missing_ok=True)
    file = path.open("xb", buffering=0)
    _flock(file)
    return file


def _flock(file: BinaryIO) -> bool:
    """False if the file system has no locks."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise
    except OSError:
        return False
    return True


def _wait_until_dead(path: Path, seen: bytes) -> None:
    for _ in range(_BEATS_UNTIL_DEAD):
        time.sleep(_BEAT_SECONDS)
        if _read(path) not in (seen, b""):
            raise FileExistsError(path)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


@contextmanager
def _beating(file: BinaryIO, owner: bytes) -> Iterator[None]:
    ended, beats = threading.Event(), count()

    def beat() -> None:
        os.pwrite(file.fileno(), owner + b" %d" % next(beats), 0)
        os.fsync(file.fileno())

    def keep_beating() -> None:
        while not ended.wait(_BEAT_SECONDS):
            with suppress(OSError):  # A full disk is for the job's own writes to report.
                beat()

    beat()
    thread = threading.Thread(target=keep_beating, name="lock", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
