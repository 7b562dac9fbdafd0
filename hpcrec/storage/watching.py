"""Notices an input that is changed or replaced while a job reads it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PosixPath
from typing import NamedTuple, TypeVar

from hpcrec.errors import InputError

Piece = TypeVar("Piece")


def changed(path: Path, how: str = "changed") -> InputError:
    return InputError(
        f"{path} was {how} while this job was reading it. Once it is as it should be and nothing "
        "writes to it, run the same command again."
    )


class _Stamp(NamedTuple):
    content: tuple[int, int]  # The size, and the time of the last write.
    inode: int


class WatchedFiles:
    """Make it before the first read, and on each rank: nodes may have copies of their own.

    Files that are `kept_open` may be replaced or removed, but not written to.
    """

    def __init__(self, paths: Iterable[Path], kept_open: bool = False) -> None:
        local: list[Path] = [path for path in paths if isinstance(path, PosixPath)]  # Not URLs.
        self._stamps = {path: _stamp(path) for path in local}
        self._kept_open = kept_open

    def check(self, *paths: Path) -> None:
        """All that was read from these files so far is sound. None given means all of them."""
        for path in paths or self._stamps:
            if (before := self._stamps.get(path)) is None:
                continue
            now = _stamp(path)
            if self._kept_open and (now is None or now.inode != before.inode):
                continue
            if now is None or now.content != before.content:
                raise changed(path, "changed" if now else "removed")

    @contextmanager
    def checking(self, *paths: Path) -> Iterator[None]:
        """Checks at the end. A change is also the real cause of whatever fails within."""
        try:
            yield
        except Exception:
            self.check(*paths)
            raise
        self.check(*paths)

    def checked(self, pieces: Iterable[Piece], *paths: Path) -> Iterator[Piece]:
        """Gives each piece only once it is known to be from the files as they were."""
        with self.checking(*paths):
            for piece in pieces:
                self.check(*paths)
                yield piece


def _stamp(path: Path) -> _Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return _Stamp((status.st_size, status.st_mtime_ns), status.st_ino)
