"""The output folder of `prepare`, which holds a whole dataset or refuses to train.

The dataset grows in a staging folder beside its scratch files. An older one stays until then.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcrec.comm.world import World
from hpcrec.data.clicks.manifest import BAD_ROWS, STAGING, VOCABULARY
from hpcrec.errors import InputError
from hpcrec.storage.atomic import write_text
from hpcrec.storage.lock import output_folder

PARSED, SCRATCH = "parsed", "scratch"

_IDENTITY, _MOVING = "identity", "moving"
_SCRATCH_VERSION = 1  # Raise it when a scratch file changes, so that none is taken from before.


@dataclass(frozen=True)
class Destination:
    out: Path
    manifest: str  # The name of the file that is written last.
    is_content: Callable[[str], bool]  # Which folders in `out` belong to such a dataset.

    @property
    def staging(self) -> Path:
        return self.out / STAGING

    @contextmanager
    def staged(
        self, inputs: Sequence[Path], identity: str, overwrite: bool, world: World
    ) -> Iterator[Callable[[], None] | None]:
        """Collective. Gives the lock's check, or None if the staged dataset is whole already."""
        with ExitStack() as stack:
            check_lock = stack.enter_context(output_folder(self.out)) if world.is_root else _pass
            is_whole = world.from_root(lambda: self._open(inputs, identity, overwrite))
            try:
                yield None if is_whole else check_lock
            except InputError:
                if world.size == 1 and not any((self.staging / PARSED).iterdir()):
                    shutil.rmtree(self.staging)  # There is nothing to go on from.
                raise
            world.from_root(lambda: self._publish(check_lock))

    def _open(self, inputs: Sequence[Path], identity: str, overwrite: bool) -> bool:
        staging, stored = self.staging, None
        with suppress(FileNotFoundError):
            stored = (staging / _IDENTITY).read_text()
        if stored == identity and (staging / _MOVING).exists():
            return True
        if (self.out / self.manifest).exists() and not (staging / PARSED).exists():
            _remove([staging])  # Left by a job that was killed as it tidied up.
            stored = None
        self._check(inputs, overwrite)
        if not (self.out / self.manifest).exists():
            _remove(self._contents(self.out))  # Left by a job that was killed as it moved them in.
        staging.mkdir(exist_ok=True)
        if stored != identity:
            _remove([staging / _IDENTITY, *(p for p in staging.iterdir() if p.name != PARSED)])
            write_text(staging / _IDENTITY, identity)
        for name in (PARSED, SCRATCH, VOCABULARY):
            (staging / name).mkdir(exist_ok=True)
        _remove(list(staging.rglob(".*")))  # Half-written files.
        return False

    def _check(self, inputs: Sequence[Path], overwrite: bool) -> None:
        out = self.out
        taken = [*self._contents(out), *out.glob(self.manifest)]
        for path in inputs:
            if any(path.resolve().is_relative_to(own.resolve()) for own in (*taken, self.staging)):
                raise InputError(f"{path} lies where the dataset would go. Choose another --out.")
        whole = _is_own_manifest(out / self.manifest) and (out / VOCABULARY).exists()
        if taken and not whole and not (self.staging / self.manifest).exists():
            raise InputError(f"{taken[0]} exists and is not from `prepare`. Choose another --out.")
        if (out / self.manifest).exists() and not overwrite:
            raise InputError(f"{out} already holds a dataset. Give --overwrite, or another --out.")

    def _publish(self, check_lock: Callable[[], None]) -> None:
        """Can be killed and run again at any point."""
        out, staging = self.out, self.staging
        check_lock()
        if not (staging / _MOVING).exists():
            _remove([out / self.manifest, *self._contents(out)])
            (staging / _MOVING).touch()
        for path in (*self._contents(staging), *staging.glob(self.manifest)):
            path.rename(out / path.name)
        _remove([staging / PARSED, staging / SCRATCH, staging])

    def _contents(self, folder: Path) -> list[Path]:
        shared = (VOCABULARY, BAD_ROWS)
        return [p for p in sorted(folder.iterdir()) if p.name in shared or self.is_content(p.name)]


def stamp_of(path: Path) -> list[Any]:
    """Changes when the file does."""
    status = path.stat()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns]


def digest_of(content: Any) -> str:
    text = json.dumps([_SCRATCH_VERSION, content], default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _is_own_manifest(path: Path) -> bool:
    """By its start, so that --overwrite also replaces a damaged dataset."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"format": "hpcrec-' in file.read(100)


def _remove(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _pass() -> None:
    pass
