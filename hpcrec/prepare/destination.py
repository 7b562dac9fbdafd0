"""The output folder of `prepare`, which holds a whole dataset or refuses to train.

The dataset grows in a staging folder beside its scratch files. An older one stays until then.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from hpcrec.comm.world import World
from hpcrec.data.clicks.manifest import BAD_ROWS, STAGING, VOCABULARY
from hpcrec.data.sessions.folders import TEST, TRAIN, VALID
from hpcrec.errors import InputError
from hpcrec.schema import SPLITS
from hpcrec.storage.atomic import blaming, remove, write_text
from hpcrec.storage.lock import output_folder
from hpcrec.storage.outputs import FolderFormat

PARSED, SCRATCH = "parsed", "scratch"

_IDENTITY = "identity"
_REMOVING_THREADS = 8
_SCRATCH_VERSION = 4  # Raise it when a scratch file changes, so that none is taken from before.


class Destination:
    def __init__(self, out: Path, manifest: str, is_content: Callable[[str], bool]) -> None:
        self.out, self.staging = out, out / STAGING
        self._format = FolderFormat(
            "a dataset",
            "prepare",
            manifest,
            STAGING,
            implied=_released_files,
            usual=(BAD_ROWS, f"{VOCABULARY}/*.parquet", *(f"{s}/part_*.parquet" for s in SPLITS)),
            claims=lambda name: name in (VOCABULARY, BAD_ROWS) or is_content(name),
            has_checksums=False,  # Parquet has its own.
        )

    @contextmanager
    def staged(
        self, inputs: Sequence[Path], identity: str, overwrite: bool, world: World
    ) -> Iterator[Callable[[], None] | None]:
        """Collective. Gives the lock's check, or None if the staged dataset is whole already."""
        with ExitStack() as stack:
            check_lock = stack.enter_context(output_folder(self.out)) if world.is_root else _pass
            is_whole = world.from_root(lambda: self._open(inputs, identity, overwrite))
            try:
                with blaming(self.out):
                    yield None if is_whole else check_lock
            except InputError:
                if world.size == 1 and not any((self.staging / PARSED).iterdir()):
                    remove(self.staging)  # There is nothing to go on from.
                raise
            self._tidy_up(world.from_root(lambda: self._publish(check_lock)), world)

    def _open(self, inputs: Sequence[Path], identity: str, overwrite: bool) -> bool:
        out, staging, stored = self.out, self.staging, None
        with suppress(FileNotFoundError):
            stored = (staging / _IDENTITY).read_text()
        if stored == identity and self._format.is_publishing(out):
            return True
        if (out / self._format.manifest).exists() and not (staging / PARSED).exists():
            remove(staging)  # Left by a job that was killed as it tidied up.
            stored = None
        self._format.check(out, inputs, overwrite)
        self._format.recover(out)
        staging.mkdir(exist_ok=True)
        if stored != identity:
            for path in [staging / _IDENTITY, *(p for p in staging.iterdir() if p.name != PARSED)]:
                remove(path)
            write_text(staging / _IDENTITY, identity)
        for name in (PARSED, SCRATCH, VOCABULARY):
            (staging / name).mkdir(exist_ok=True)
        for half_written in list(staging.rglob(".*")):
            remove(half_written)
        return False

    def _publish(self, check_lock: Callable[[], None]) -> list[Path]:
        """Can be killed and run again at any point. Returns the scratch files."""
        check_lock()
        self._format.publish(self.out, scratch=(PARSED, SCRATCH, _IDENTITY))
        return [path for name in (PARSED, SCRATCH) for path in (self.staging / name).glob("*")]

    def _tidy_up(self, scratch: list[Path], world: World) -> None:
        """Collective. A removal takes both CPU time and a wait for the disk."""
        with ThreadPoolExecutor(_REMOVING_THREADS) as pool:
            list(pool.map(remove, scratch[world.rank :: world.size]))
        world.allgather(None)
        folders = self.staging / PARSED, self.staging / SCRATCH, self.staging
        world.from_root(lambda: [*map(remove, folders)])


def _released_files(manifest: Any, folder: Path) -> list[str]:
    """Those of a click or session dataset whose manifest has no list of them."""
    names = [BAD_ROWS]
    for table, feature in enumerate(manifest["categorical"]):
        names += [f"{VOCABULARY}/{name}.parquet" for name in (feature["name"], f"table-{table}")]
    for split, parts in manifest.get("splits", {}).items():
        names += [split, *(f"{split}/{part['file']}" for part in parts)]
    for day in manifest.get("days", ()):
        names += [f"{day['number']}/{name}" for name in (TRAIN, VALID, TEST)]
    return names


def stamp_of(path: Path) -> list[Any]:
    """Changes when the file does."""
    status = path.stat()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns]


def digest_of(content: Any) -> str:
    text = json.dumps([_SCRATCH_VERSION, content], default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _pass() -> None:
    pass
