"""JSON files that name their format and its version."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from hpcrec.errors import InputError
from hpcrec.storage.atomic import write_text

Content = TypeVar("Content")

MARK = '"format": "hpcrec-'  # Near the start of each such file.
FILES = "files"  # In an output's manifest, what --overwrite may remove. `FolderFormat` adds it.


class Format(NamedTuple):
    """Writes and reads one kind of file, and refuses a version that is too new."""

    name: str
    version: int  # The one that is written, and the newest that is read.
    remedy: str  # For a damaged file.

    def write(self, path: Path, content: Any) -> None:
        """Takes a dataclass."""
        stored = {"format": self.name, "version": self.version, **dataclasses.asdict(content)}
        write_text(path, json.dumps(stored, indent=1) + "\n")

    def read(self, path: Path, build: Callable[[dict[str, Any]], Content]) -> Content:
        """`build` gets the other keys, and need not check them."""
        try:
            stored = json.loads(path.read_bytes())
            if (name := stored.pop("format")) != self.name:
                raise ValueError(f"its format is {name!r}")
            if (version := stored.pop("version")) > self.version:
                raise InputError(
                    f"{path} has format version {version}, and this hpcrec reads up to "
                    f"{self.version}. Upgrade hpcrec."
                )
            stored.pop(FILES, None)
            return build(stored)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path} is truncated, damaged or not hpcrec's ({error!r}). {self.remedy}"
            ) from error
