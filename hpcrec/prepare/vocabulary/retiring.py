"""--forget-after: the ids of retired values, which new values take before a table grows."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import VOCABULARY, Manifest
from hpcrec.data.sessions.manifest import SessionManifest
from hpcrec.prepare.pack import Pack, PackWriter

_BYTES_PER_ID = 16


class Extension(NamedTuple):
    """A dataset's place in its line of --extend."""

    number: int = 0  # 0 for one that extends none.
    forget_after: int | None = None
    earlier_digests: Sequence[str] = ()

    @staticmethod
    def after(earlier: Manifest | SessionManifest | None, given: int | None) -> "Extension":
        """`given` is --forget-after, which is handed down."""
        if earlier is None:
            return Extension(0, given or None)
        forget_after = earlier.forget_after if given is None else given
        return Extension(len(earlier.extends) + 1, forget_after or None, earlier.vocabulary_digests)

    def for_manifest(self, dataset: Path) -> dict[str, Any]:
        """Once ids may be reused, the tables' sizes no longer tell datasets apart."""
        digests = list(self.earlier_digests)
        if digests or (self.number and self.forget_after):
            digests.append(_digest_of(dataset / VOCABULARY))
        return {"forget_after": self.forget_after, "vocabulary_digests": digests}

    def is_stale(self, seen_in: Array) -> Array:
        if not self.forget_after:
            return np.zeros(len(seen_in), np.bool_)
        return seen_in.astype(np.int32) <= max(self.number - self.forget_after, -1)


def write_free_ids(packs: Sequence[Path], size: int, memory: int, out: PackWriter) -> None:
    """Sorts the `retired` ids of all the packs, a block of ids at a time."""
    step = memory // _BYTES_PER_ID
    for first in range(0, size, step):
        is_free = np.zeros(min(step, size - first), np.bool_)
        for path in packs:
            with Pack(path) as pack:
                for index in range(pack.count("retired")):
                    ids = pack.read("retired", index).astype(np.int64)
                    is_free[ids[(ids >= first) & (ids < first + step)] - first] = True
        out.add("ids", first + np.flatnonzero(is_free))


def ids_at(places: Array, free: Path | None, first_unused: int) -> Array:
    """Places count through the free ids, and then on from the table's end."""
    ids, before = np.empty(len(places), np.int64), 0
    if free is not None:
        with Pack(free) as pack:
            for index in range(pack.count("ids")):
                block = pack.read("ids", index)
                own = (places >= before) & (places < before + len(block))
                ids[own] = block[places[own] - before]
                before += len(block)
    return np.where(places < before, ids, first_unused + places - before)


def retirement_lines(manifest: Manifest | SessionManifest) -> list[str]:
    if not manifest.extends:
        return []
    tables = manifest.statistics["tables"]
    added, retired = (sum(one.get(name, 0) for one in tables) for name in ("added", "retired"))
    line = f"{added:,} new values got an id."
    if manifest.forget_after:
        line += f" --forget-after {manifest.forget_after} retired {retired:,}."
    return [line]


def _digest_of(folder: Path) -> str:
    whole = hashlib.sha256()
    for path in sorted(folder.glob("*.parquet")):
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()[:16]
