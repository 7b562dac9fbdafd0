"""Tells datasets apart without reading them whole. Checkpoints store these: never change them."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

from hpcrec.comm.world import World
from hpcrec.data.clicks.manifest import Manifest
from hpcrec.data.sessions.manifest import SessionManifest

_END_BYTES = 1 << 16


def digests(manifest: Manifest | None, training: list[Path], world: World) -> dict[str, str | None]:
    """Collective."""
    files = world.share(_of_file, training)
    encoding = encodings(manifest)[-1] if manifest else None
    return {"encoding": encoding, "training_files": _of_json(files)}


def encodings(manifest: Manifest | SessionManifest) -> list[str]:
    """Of each dataset that this one extends, oldest first, and then its own."""
    described: list[list[object]]
    if isinstance(manifest, Manifest):
        scaling = [(feature.mean, feature.std) for feature in manifest.dense]
        described = [[scaling, sizes] for sizes in (*manifest.extends, manifest.schema.table_sizes)]
    else:
        scaling, own = [(f.mean, f.std) for f in manifest.numeric], manifest.table_sizes
        by_name = [dict(zip(own, sizes, strict=True)) for sizes in manifest.extends]
        described = [[None, [scaling, sizes]] for sizes in (*by_name, own)]
    # Only the newest have one: those since the first --forget-after.
    for one, digest in zip(described[::-1], manifest.vocabulary_digests[::-1], strict=False):
        one.append(digest)
    return list(map(_of_json, described))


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
