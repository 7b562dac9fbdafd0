"""A run's checkpoints. Each appears whole or not at all. Every method is collective."""

import errno
import re
import shutil
import uuid
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from hpcrec.arrays import Array
from hpcrec.checkpoints import parts
from hpcrec.checkpoints.manifest import Manifest, read_manifest
from hpcrec.comm.world import World
from hpcrec.errors import InputError, JobError
from hpcrec.storage.atomic import sync_folder

Rows = Iterable[tuple[Array, Array]]

# Numbered in order of saving, since two may be of one step: before and after its validation.
_WHOLE = re.compile(r"(\d+)_step_\d+")
_UNFINISHED = ".unfinished_"
_MOST_HELD_FILES = 512  # Half of the usual limit on open files.


@dataclass(frozen=True)
class Checkpoint:
    """One saved step, whose tensors and rows are read on demand."""

    folder: Path
    manifest: Manifest
    _held: dict[str, BinaryIO] = field(default_factory=dict, compare=False, repr=False)

    def tensors(self) -> dict[str, Array]:
        with self._reading(self.manifest.tensors) as file:
            return parts.read_tensors(file, self.manifest.layouts)

    def rows(self, world: World) -> Iterator[tuple[Array, Array]]:
        """This rank's share of the files. Their rows may belong to any rank, and vary in width."""
        files = list(zip(self.manifest.rows, self.manifest.columns, strict=True))
        for part, columns in files[world.rank :: world.size]:
            with self._reading(part) as file:
                yield from parts.read_rows(file, columns)

    def row_counts(self) -> Counter[int]:
        """By their columns."""
        counts = Counter[int]()
        for part, columns in zip(self.manifest.rows, self.manifest.columns, strict=True):
            counts[columns] += parts.count_rows(part, columns)
        return counts

    def hold(self, world: World) -> None:
        """Keeps this rank's files open, so that they outlast their removal by a live run."""
        own = self.manifest.rows[world.rank :: world.size]
        for part in [self.manifest.tensors, *own][:_MOST_HELD_FILES]:
            with suppress(OSError):  # `verify_file` says what is wrong with it.
                self._held[part.name] = (self.folder / part.name).open("rb")
                weakref.finalize(self, self._held[part.name].close)

    def verify_file(self, world: World) -> str | None:
        """Of this rank's share of the files."""
        for part in [*self.manifest.rows, self.manifest.tensors][world.rank :: world.size]:
            try:
                with self._open(part) as file:
                    if problem := parts.verify_file(file, part, world.meter.beat):
                        return problem
            except OSError as error:
                return f"{part.name} cannot be read: {error.strerror}"
        return None

    def _open(self, part: parts.RowFile) -> AbstractContextManager[BinaryIO]:
        held = self._held.get(part.name)
        return nullcontext(held) if held else (self.folder / part.name).open("rb")

    @contextmanager
    def _reading(self, part: parts.RowFile) -> Iterator[BinaryIO]:
        try:
            with self._open(part) as file:
                yield file
        except OSError as error:
            # NFS does not keep a file for a node that has it open while another removes it.
            if error.errno not in (errno.ENOENT, errno.ESTALE):
                raise
            raise JobError(
                f"{self.folder} was removed while this job was reading it, as happens when its "
                "run saves newer ones. Run the same command again, or copy the run first."
            ) from error


class CheckpointManager:
    """Saves, verifies, finds and prunes the checkpoints in a folder."""

    HOW_TO_START_AGAIN = "with `hpcrec train --overwrite`"
    AFTER_A_FAILED_SAVE = (
        "run the same command again. --keep-checkpoints 0 leaves out the one at the end"
    )

    def __init__(self, run: Path, world: World) -> None:
        self._folder = run / "checkpoints"
        self.world = world
        self._damaged: list[Path] = []
        self._spares_page_cache = False

    def for_background(self, world: World) -> "CheckpointManager":
        """One of the same folder, whose collectives are that world's.

        Its rows do not stay in the page cache. Slurm counts that as the job's memory, so training
        would wait for it to be freed, and a store on disk would lose its own pages.
        """
        manager = CheckpointManager(self._folder.parent, world)
        manager._spares_page_cache = True
        return manager

    def newest_manifest(self) -> Manifest | None:
        """Of those that can be read. Quick, as it checks no other file."""

        def find() -> Manifest | None:
            manifests = map(read_manifest, reversed(self._list()))
            return next((one for one in manifests if isinstance(one, Manifest)), None)

        return self.world.from_root(find)

    def newest_whole(
        self, notify: Callable[[str], None], step: int | None = None, held: bool = False
    ) -> Checkpoint | None:
        problems: list[str] = []
        for folder in reversed(self.world.from_root(lambda: self._list(step))):
            found = self._checked(folder, held)
            if isinstance(found, Checkpoint):
                for problem in problems:
                    notify(f"{problem}. Taking {folder.name} instead.")
                return found
            if not self.world.from_root(folder.exists):  # A live run has saved a newer one.
                return self.newest_whole(notify, step, held)
            self._damaged.append(folder)
            problems.append(f"The checkpoint {folder} is damaged: {found}")
        if problems:
            raise InputError(
                f"no checkpoint is whole. {'. '.join(problems)}. Restore one from a copy, or "
                f"start again {self.HOW_TO_START_AGAIN}."
            )
        return None

    def check_all(self) -> dict[Path, str | None]:
        """How each is damaged, if it is."""
        found = {one: self._checked(one, True) for one in self.world.from_root(self._list)}
        there = (one for one in found if self.world.from_root(one.exists))
        return {one: got if isinstance(got := found[one], str) else None for one in there}

    def save(
        self,
        step: int,
        identity: dict[str, Any],
        state: dict[str, Any],
        tensors: Mapping[str, Array],
        rows: Rows,
        check_lock: Callable[[], None] = lambda: None,
    ) -> Checkpoint:
        """All but the rows are taken from rank 0. The check comes just before it appears."""
        world = self.world
        folder = world.from_root(lambda: self._folder / f"{_UNFINISHED}{uuid.uuid4().hex[:8]}")
        self._on_all(folder, lambda: folder.mkdir(parents=True) if world.is_root else None)
        files = list(chain(*self._on_all(folder, lambda: self._write_rows(folder, rows))))
        columns, row_parts = [columns for columns, _ in files], [part for _, part in files]

        def publish() -> Checkpoint:
            layouts = parts.layouts_of(tensors)
            tensor_part = parts.write_tensors(folder / "tensors.bin", tensors)
            manifest = Manifest(identity, state, layouts, tensor_part, columns, row_parts)
            manifest.write(folder)
            sync_folder(folder)
            check_lock()
            number = max(map(_number, self._list()), default=0) + 1
            published = folder.rename(self._folder / f"{number:04d}_step_{step}")
            sync_folder(self._folder)
            return Checkpoint(published, manifest)

        saved: Checkpoint = self._on_all(folder, publish if world.is_root else lambda: None)[0]
        return saved

    def tidy(self, keep: int | None = None, spared_step: int | None = None) -> None:
        """Sets damaged ones aside, and removes unfinished ones and all but the newest `keep`.

        The newest one of `spared_step` stays too.
        """

        def tidy_up() -> None:
            for folder in self._damaged:
                folder.rename(folder.with_name(f"damaged_{folder.name}_{uuid.uuid4().hex[:4]}"))
            whole = self._list()
            spared = [] if spared_step is None else self._list(spared_step)[-1:]
            for folder in [] if keep is None else whole[: max(0, len(whole) - keep)]:
                if folder not in spared:
                    folder.rename(folder.with_name(_UNFINISHED + uuid.uuid4().hex[:8]))
            for folder in self._folder.glob(f"{_UNFINISHED}*"):
                shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                self._folder.rmdir()  # Only if it is empty.

        self.world.from_root(tidy_up)
        self._damaged = []

    def _list(self, step: int | None = None) -> list[Path]:
        pattern = "*" if step is None else f"*_step_{step}"
        whole = (path for path in self._folder.glob(pattern) if _WHOLE.fullmatch(path.name))
        return sorted(filter(Path.exists, whole), key=_number)

    def _checked(self, folder: Path, held: bool) -> Checkpoint | str:
        world = self.world
        manifest = world.from_root(lambda: read_manifest(folder))
        if isinstance(manifest, str):
            return manifest
        checkpoint = Checkpoint(folder, manifest)
        if held:
            checkpoint.hold(world)
        return world.first_problem(checkpoint.verify_file(world)) or checkpoint

    def _write_rows(self, folder: Path, rows: Rows) -> list[tuple[int, parts.RowFile]]:
        def path_of(number: int) -> Path:
            return folder / f"rows_{self.world.rank}{f'_{number}' if number else ''}.bin"

        pieces = self._beating(rows)
        try:
            return parts.write_rows(path_of, pieces, self._spares_page_cache)
        except OSError:
            deque(pieces, maxlen=0)  # The other ranks may need this one to make their rows.
            raise

    def _beating(self, rows: Rows) -> Rows:
        for piece in rows:
            self.world.meter.beat()
            yield piece

    def _on_all(self, folder: Path, write: Callable[[], Any]) -> list[Any]:
        """Every rank's result. If one fails, all wait until the disk is as it was."""
        result, problem = None, None
        try:
            result = write()
        except OSError as error:
            problem = error.strerror or str(error)
        if problem := self.world.first_problem(problem):
            self.world.from_root(lambda: shutil.rmtree(folder, ignore_errors=True))
            raise JobError(
                f"a checkpoint could not be written to {self._folder}: {problem}. Earlier ones "
                f"are untouched. Free some space or quota, and {self.AFTER_A_FAILED_SAVE}."
            )
        return self.world.allgather(result)


def _number(folder: Path) -> int:
    return int(folder.name.partition("_")[0])
