"""What takes a pass over a dataset to find, saved beside it for later runs."""

import contextlib
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from hpcrec.comm.world import World
from hpcrec.data.location import is_local
from hpcrec.storage.atomic import write_text

T = TypeVar("T")

SAVED_SIZES = "hpcrec_sizes.json"
_VERSION = 1


def fingerprint(paths: list[Path], *settings: object) -> str:
    files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    return hashlib.sha256(json.dumps([*settings, files]).encode()).hexdigest()


def remembered_sizes(folder: Path, paths: list[Path], find: Callable[[], T], world: World) -> T:
    """Collective, as `find` is."""
    if not is_local(folder):
        return find()
    path = folder / SAVED_SIZES

    def load() -> T | None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            saved = json.loads(path.read_bytes())
            if saved["fingerprint"] == fingerprint(paths, _VERSION, saved["sizes"]):
                return saved["sizes"]
        return None

    if (sizes := world.from_root(load)) is None:
        sizes = find()
        if world.is_root:
            with contextlib.suppress(OSError):  # The dataset may be read-only.
                saved = {"fingerprint": fingerprint(paths, _VERSION, sizes), "sizes": sizes}
                write_text(path, json.dumps(saved) + "\n")
    return sizes
