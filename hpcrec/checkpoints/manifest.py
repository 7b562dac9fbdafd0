"""checkpoint.json: what a checkpoint holds, and the checksums of its files and of itself."""

import dataclasses
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcrec.checkpoints.parts import RowFile, TensorLayout
from hpcrec.errors import InputError
from hpcrec.storage.atomic import write_text

_NAME, _FORMAT, _VERSION = "checkpoint.json", "hpcrec-checkpoint", 3


@dataclass(frozen=True)
class Manifest:
    """A checkpoint's run identity and training state, and the layout of its files."""

    identity: dict[str, Any]  # What a run must share with this one to go on from here.
    state: dict[str, Any]  # The training loop's own.
    layouts: list[TensorLayout]
    tensors: RowFile
    columns: list[int]  # Of the rows in each of the files below.
    rows: list[RowFile]

    def write(self, folder: Path) -> None:
        # A reader of version 2 would take any model for the default one, with its first rows.
        is_newer = any(map(self.identity.get, ("model", "batch_norm", "embedding_init_range")))
        version = _VERSION if is_newer else 2
        content = {"format": _FORMAT, "version": version, **dataclasses.asdict(self)}
        write_text(folder / _NAME, json.dumps({**content, "crc32": _checksum(content)}) + "\n")


def read_manifest(folder: Path) -> Manifest | str:
    """The manifest, or how it is damaged."""
    try:
        content = json.loads((folder / _NAME).read_bytes())
        whole = content.pop("crc32") == _checksum(content) and content["format"] == _FORMAT
    except (OSError, ValueError, LookupError, AttributeError, TypeError) as error:
        return f"{_NAME} cannot be read: {error}"
    if not whole:
        return f"{_NAME} fails its checksum"
    if content["version"] > _VERSION:
        raise InputError(
            f"{folder} has format version {content['version']}, and this hpcrec reads up to "
            f"{_VERSION}. Upgrade hpcrec."
        )
    columns = content["columns"]
    return Manifest(
        content["identity"],
        content["state"],
        [TensorLayout(*layout) for layout in content["layouts"]],
        RowFile(*content["tensors"]),
        [columns] * len(content["rows"]) if content["version"] == 1 else columns,
        [RowFile(*part) for part in content["rows"]],
    )


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
