"""Tells datasets apart without reading them whole. Checkpoints store these: never change them."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from hpcrec.comm.world import World
from hpcrec.data.clicks.manifest import Manifest
from hpcrec.data.sessions.manifest import SessionManifest

_END_BYTES = 1 << 16


def digests(manifest: Manifest | None, training: list[Path], world: World) -> dict[str, str | None]:
    """Collective."""
    files = world.share(_of_file, training)
    encoding = encoding_of(manifest, manifest.schema.table_sizes) if manifest else None
    return {"encoding": encoding, "training_files": _of_json(files)}


def encoding_of(manifest: Manifest, sizes: Sequence[int]) -> str:
    """With a dataset's own sizes, or with those of one that it extends."""
    return _of_json([[(feature.mean, feature.std) for feature in manifest.dense], sizes])


def session_encoding_of(manifest: SessionManifest, sizes: Sequence[int]) -> str:
    scaling = [(feature.mean, feature.std) for feature in manifest.numeric]
    return _of_json([None, [scaling, dict(zip(manifest.table_sizes, sizes, strict=True))]])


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
