"""The guard on every command's output. Call a `check` before the work starts, and use its path.

An output never replaces an input, replaces anything else only with --overwrite, and removes only
the files that its own manifest lists.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from hpcrec.errors import InputError
from hpcrec.storage.atomic import (
    atomic_path,
    remove,
    remove_leftovers,
    sync_folder,
    temporary_beside,
    write_text,
)
from hpcrec.storage.checksums import CRC32, checksums_of
from hpcrec.storage.lock import output_folder
from hpcrec.storage.versioned import FILES, MARK

_JOURNAL = "moves.json"  # In the staging folder: every name that the output's folder may hold.
_HEAD_BYTES = 1024


def check_file(
    out: Path,
    inputs: Iterable[Path] = (),
    overwrite: bool = False,
    *,
    is_own: Callable[[Path], bool] = lambda path: False,
    flag: str = "--out",
) -> Path:
    """The files in a folder among `inputs` are inputs. What `is_own` needs no --overwrite."""
    given, out = out, _resolved(out, flag)
    if out.is_symlink():
        out = out.resolve()  # Or the rename would replace the link.
    if out.is_dir():
        raise InputError(f"{flag} {given} is a folder. Name a file.")
    if out.exists() and not out.is_file():
        raise InputError(f"{flag} {given} is a device or a pipe. Name a file.")
    _check_writable(out.parent, f"{flag} {given}")
    if out.exists() and is_own(out):
        return out
    real = out.resolve()
    for one in inputs:
        is_in_it = out.exists() and one.is_dir() and real.is_relative_to(one.resolve())
        if is_in_it or real == one.resolve() or _is_same_file(out, one):
            raise InputError(f"{flag} {given} is one of the inputs. Name another file.")
    if out.exists() and not overwrite:
        raise InputError(f"{given} is there already. Give --overwrite, or another {flag}.")
    return out


def check_folder(out: Path, flag: str = "--out") -> Path:
    """Only that it can be written. `FolderFormat.check` also looks at what it holds."""
    given, out = out, _resolved(out, flag)
    if out.exists() and not out.is_dir():
        raise InputError(f"{flag} {given} is a file. Name a folder.")
    _check_writable(out, f"{flag} {given}")
    return out


def starts_with_mark(path: Path, mark: str) -> bool:
    """Whether the text comes early in the file. That tells our own files, even truncated ones."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark.encode() in file.read(_HEAD_BYTES)


@contextmanager
def new_file(out: Path) -> Iterator[Path]:
    """Yields where to write a checked output, which then appears whole or not at all."""
    out.parent.mkdir(parents=True, exist_ok=True)
    remove_leftovers(out)
    with atomic_path(out) as temporary:
        yield temporary


@contextmanager
def scratch_beside(out: Path) -> Iterator[Path]:
    """Within `new_file`: a folder for the work on it. The next job removes a killed one's."""
    (folder := temporary_beside(out)).mkdir()
    try:
        yield folder
    finally:
        with suppress(OSError):
            remove(folder)


@dataclass(frozen=True)
class FolderFormat:
    """An output that is a folder. It grows in a staging folder, and its manifest moves in last."""

    noun: str  # Such as "a model".
    command: str
    manifest: str  # Written by `Format`. Publishing adds the list of the output's files.
    staging: str
    # For a manifest from before there was that list: the files, from its JSON and its folder.
    implied: Callable[[Any, Path], list[str]] = lambda content, folder: []
    # Patterns for names that only this command gives. They stand in for a damaged manifest.
    usual: tuple[str, ...] = ()
    # Which names a folder without the manifest must not hold.
    claims: Callable[[str], bool] = lambda name: not name.startswith(".")
    has_checksums: bool = True  # Publishing reads each file for one, which `hpcrec verify` checks.

    def check(self, out: Path, inputs: Iterable[Path], overwrite: bool) -> Path:
        out = check_folder(out)
        if not out.exists():
            return out
        own, is_whole = self._own(out), self._is_whole(out)
        doomed, staging = {(out / name).resolve() for name in own}, (out / self.staging).resolve()
        for path in inputs:
            if (real := path.resolve()) in doomed or real.is_relative_to(staging):
                raise InputError(f"{path} lies where {self.noun} would go. Choose another --out.")
        if is_whole and not overwrite:
            raise InputError(f"{out} holds {self.noun}. Give --overwrite, or another --out.")
        is_new = not (is_whole or self.is_publishing(out))
        for name in sorted(path.name for path in out.iterdir()) if is_new else ():
            if name not in own and (name == self.manifest or self.claims(name)):
                raise InputError(
                    f"{out} holds other files, such as {name}, which are not from "
                    f"`{self.command}`. Give a new folder as --out."
                )
        return out

    @contextmanager
    def staged(self, out: Path, inputs: Sequence[Path], overwrite: bool) -> Iterator[Path]:
        """Yields an empty folder to fill, whose files then replace the earlier output's."""
        with output_folder(out) as check_lock:
            self.check(out, inputs, overwrite)  # Another job may have ended in the meantime.
            self.recover(out)
            remove(staging := out / self.staging)
            staging.mkdir()
            try:
                yield staging
                check_lock()
                self.publish(out)
            finally:
                if not (self.is_publishing(out) and (staging / self.manifest).exists()):
                    with suppress(OSError):
                        remove(staging)

    def is_publishing(self, out: Path) -> bool:
        return (out / self.staging / _JOURNAL).exists()

    def publish(self, out: Path, scratch: Sequence[str] = ()) -> None:
        """Moves all but `scratch` in from staging. Can be killed and called again at any point.

        A job that reads the earlier output keeps the files that it has open.
        """
        staging = out / self.staging
        if not self.is_publishing(out):
            new = _names_in(staging, leave_out=scratch)
            old = self._own(out) if self._is_whole(out) else set()
            self._refuse_to_replace_others(out, new, old)
            content = json.loads((staging / self.manifest).read_bytes()) | {FILES: new}
            if self.has_checksums:
                content[CRC32] = checksums_of(staging, (n for n in new if n != self.manifest))
            write_text(staging / self.manifest, json.dumps(content, indent=1) + "\n")
            write_text(staging / _JOURNAL, json.dumps({"old": sorted(old), "new": new}))
            sync_folder(staging)
        if (staging / self.manifest).exists():
            moves = json.loads((staging / _JOURNAL).read_bytes())
            (out / self.manifest).unlink(missing_ok=True)
            sync_folder(out)
            links = (name for name in moves["old"] if (out / name).is_symlink())
            _remove_listed(out, {*moves["old"]}.difference(moves["new"]).union(links))
            for name in moves["new"]:  # A folder comes before its files.
                if (
                    name != self.manifest
                    and (staging / name).exists()
                    and not (out / name).is_dir()
                ):
                    (staging / name).replace(out / name)
            for folder in [out, *filter(Path.is_dir, map(out.joinpath, moves["new"]))]:
                sync_folder(folder)
            (staging / self.manifest).replace(out / self.manifest)
            sync_folder(out)

    def recover(self, out: Path) -> None:
        """Finishes the move that a job was killed in, so that its staging folder can be reused."""
        if self.is_publishing(out):
            self.publish(out)
            (out / self.staging / _JOURNAL).unlink()
        elif not self._is_whole(out):
            _remove_listed(out, self._own(out))

    def _is_whole(self, out: Path) -> bool:
        manifest = out / self.manifest
        is_emptied = manifest.is_file() and not manifest.stat().st_size
        return is_emptied or starts_with_mark(manifest, MARK)

    def _own(self, out: Path) -> set[str]:
        """The names in `out` that are this command's, with their folders."""
        names: list[str] = []
        if self._is_whole(out):
            names = [self.manifest, *(self._listed(out) or self._usual(out))]
        elif self.is_publishing(out):
            moves = json.loads((out / self.staging / _JOURNAL).read_bytes())
            names = moves["old"] + moves["new"]
        elif (out / self.staging / self.manifest).exists():
            names = self._usual(out)  # Earlier releases moved files in without a journal.
        paths = (PurePath(name) for name in names)
        inside = (path for path in paths if not path.is_absolute() and ".." not in path.parts)
        return {str(one) for path in inside for one in (path, *path.parents)} - {"."}

    def _listed(self, out: Path) -> list[str]:
        """Nothing if the manifest is damaged."""
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            content = json.loads((out / self.manifest).read_bytes())
            return list(map(str, content.get(FILES) or self.implied(content, out)))
        return []

    def _usual(self, out: Path) -> list[str]:
        return [str(path.relative_to(out)) for pattern in self.usual for path in out.glob(pattern)]

    def _refuse_to_replace_others(self, out: Path, new: list[str], old: set[str]) -> None:
        is_damaged = self._is_whole(out) and not self._listed(out)
        links = [name for name in old if (out / name).is_symlink()]
        for name in new:
            path, is_folder = out / name, (out / self.staging / name).is_dir()
            if not os.path.lexists(path) or any(map(PurePath(name).is_relative_to, links)):
                continue
            if path.is_dir() != is_folder or not (name in old or is_damaged):
                raise InputError(
                    f"{path} is not from `{self.command}`, and is in the way. Move it away, and "
                    "run the same command again."
                )


def _resolved(out: Path, flag: str) -> Path:
    """As given, unless it has `..`, which means something else once missing folders are made."""
    for path in (out, *out.parents):
        if path.is_symlink() and not path.exists():
            raise InputError(
                f"{flag} {out} cannot be written: {path} is a link to {path.readlink()}, which "
                "does not exist. Make that, or remove the link."
            )
    return Path(os.path.realpath(out)) if ".." in out.parts else out


def _check_writable(folder: Path, what: str) -> None:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{what} cannot be written: {nearest} is a file. Choose another.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{what} cannot be written: {nearest} is read-only. Choose another.")


def _is_same_file(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)


def _names_in(folder: Path, leave_out: Sequence[str]) -> list[str]:
    tops = [p for p in folder.iterdir() if p.name not in leave_out and not p.name.startswith(".")]
    paths = [path for top in tops for path in (top, *top.rglob("*"))]
    return [str(path.relative_to(folder)) for path in sorted(paths)]


def _remove_listed(folder: Path, names: Iterable[str]) -> None:
    """A link goes, and what it leads to stays. A folder goes only once it is empty."""
    paths = sorted(folder / name for name in names)
    for path in paths:
        if path.is_symlink() or path.is_file():
            path.unlink()
    for path in reversed(paths):
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()
