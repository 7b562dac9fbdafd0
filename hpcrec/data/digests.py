"""Tells datasets apart without reading them whole. Checkpoints store these: never change them."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

from hpcrec.comm.world import World
from hpcrec.data.manifest import Manifest

_END_BYTES = 1 << 16


def digests(manifest: Manifest | None, training: list[Path], world: World) -> dict[str, str | None]:
    """Collective."""
    files = world.share(_of_file, training)
    encoding = None
    if manifest is not None:
        scaling = [(feature.mean, feature.std) for feature in manifest.dense]
        encoding = _of_json([scaling, [feature.size for feature in manifest.categorical]])
    return {"encoding": encoding, "training_files": _of_json(files)}


def amended(
    original: Callable[[], dict[str, str | None]], name: str, change: object
) -> dict[str, str | None]:
    """Collective. Folds a setting into one digest, which even the oldest checkpoints compare."""
    found = original()
    return {**found, name: _of_json([found[name], change])}


def _of_file(path: Path) -> str:
    """Its start and its end, where Parquet lists each column's size and range."""
    with path.open("rb") as file:
        head = file.read(_END_BYTES)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _END_BYTES))
        return f"{size} {hashlib.sha256(head + file.read()).hexdigest()}"


def _of_json(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
