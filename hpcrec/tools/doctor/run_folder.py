"""Tries, from every rank, what a run does in its folder: locking it, and renaming files into it."""

import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from hpcrec.comm.world import World
from hpcrec.errors import InputError, JobError
from hpcrec.storage import atomic
from hpcrec.storage.lock import output_folder

_PATIENCE_SECONDS = 65.0  # NFS may show a node a folder's old entries for a minute.
_POLL_SECONDS = 0.05


def try_run_folder(folder: Path, world: World) -> str | None:
    """Collective. What is wrong, and the fix. It works in a hidden folder, and removes that."""

    def step(failure: str, work: Callable[[], bool | None]) -> str | None:
        problem = f"Rank {world.rank} on {socket.gethostname()} {failure}"
        try:
            passed = work() is not False
        except (OSError, JobError) as error:
            passed, problem = False, f"{problem} ({error.__cause__ or error})"
        return world.first_problem(None if passed else problem)

    place = world.from_root(lambda: next(filter(Path.exists, (folder, *folder.parents))))
    scratch = world.from_root(lambda: atomic.temporary_beside(place / "doctor"))
    staged, final, pointer = scratch / "staged", scratch / "final", scratch / "latest"

    def create() -> None:
        if world.is_root:
            scratch.mkdir()
            lock.callback(atomic.remove, scratch)
            lock.enter_context(output_folder(scratch))
            staged.mkdir()
            atomic.write_text(pointer, staged.name)

    def write() -> None:
        pointer.read_text()  # So that this node has an old version to forget.
        atomic.write_text(staged / str(world.rank), str(world.rank))

    def publish() -> None:
        if world.is_root:
            staged.rename(final)
            atomic.write_text(pointer, final.name)

    def read() -> bool:
        texts = {pointer: final.name} | {final / str(rank): str(rank) for rank in range(world.size)}
        return _soon(lambda: all(path.read_text() == text for path, text in texts.items()))

    with ExitStack() as lock:
        problem = (
            step(f"cannot write to {place}", create)
            or step(f"does not see rank 0's files in {place}", scratch.is_dir)
            or step(f"cannot write to {place}", write)
            or step(f"cannot rename in {place}", publish)
            or step(f"does not see what other ranks renamed in {place}", read)
            or step(f"is not kept out by a lock in {place}", lambda: _is_locked(scratch))
        )
    return problem and f"{problem}. Keep runs on a writable POSIX file system that all nodes share."


def _soon(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError):
            if condition():
                return True
        time.sleep(_POLL_SECONDS)
    return condition()


def _is_locked(folder: Path) -> bool:
    """As a second job would find out."""
    try:
        with output_folder(folder):
            return False
    except InputError as error:
        if isinstance(error.__cause__, FileExistsError | BlockingIOError):
            return True
        raise
