"""The files of an exported model, and model.json, which describes them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from hpcrec.data.versioned import Format
from hpcrec.errors import InputError

DESCRIPTION, DENSE, TABLES = "model.json", "dense.safetensors", "tables.safetensors"
VOCABULARY = "vocabulary"
STAGING = ".exporting"

COPY_AGAIN = "Copy the whole model again, or export the run again."

_FORMAT = Format("hpcrec-model", 1, COPY_AGAIN)

Config = TypeVar("Config")


@dataclass(frozen=True)
class Description:
    task: Literal["click", "next-item"]
    settings: dict[str, Any]  # The flags that shape the model.
    features: dict[str, Any]  # What the model takes, once it is encoded.
    encoding: dict[str, Any] | None  # From raw rows to that. None if it trained on encoded ones.
    tables: dict[str, list[int]]  # Rows and width, in the order of their numbers.
    source: dict[str, Any]  # Where it came from. Scoring needs none of it.
    quantization: Literal["none", "int8"] = "none"
    checksums: dict[str, int] = field(default_factory=dict)  # By file. A model may have none.

    def write(self, folder: Path) -> None:
        _FORMAT.write(folder / DESCRIPTION, self)


def read_description(folder: Path) -> Description:
    path = folder / DESCRIPTION
    if not path.is_file():
        problem = "is only half exported" if (folder / STAGING).exists() else "is no exported model"
        raise InputError(
            f"{folder} {problem if folder.exists() else 'does not exist'}. "
            "`hpcrec export RUN --out MODEL` makes a model from a run."
        )
    return _FORMAT.read(path, lambda content: restored(Description, content))


def index_path(folder: Path, table: str) -> Path:
    return folder / VOCABULARY / f"{table}.safetensors"


def restored(kind: type[Config], stored: dict[str, Any]) -> Config:
    """A dataclass from those of its fields that are among some JSON values."""
    own = {name: stored[name] for name in vars(kind)["__dataclass_fields__"] if name in stored}
    return kind(**{name: tuple(v) if isinstance(v, list) else v for name, v in own.items()})
