"""The files of an exported model, and model.json, which describes them."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from hpcrec.atomic import write_text
from hpcrec.errors import InputError

DESCRIPTION, DENSE, TABLES = "model.json", "dense.safetensors", "tables.safetensors"
VOCABULARY = "vocabulary"
STAGING = ".exporting"

_FORMAT, _VERSION = "hpcrec-model", 1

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

    def write(self, folder: Path) -> None:
        content = {"format": _FORMAT, "version": _VERSION, **dataclasses.asdict(self)}
        write_text(folder / DESCRIPTION, json.dumps(content, indent=1) + "\n")


def read_description(folder: Path) -> Description:
    path = folder / DESCRIPTION
    if not path.is_file():
        problem = "is only half exported" if (folder / STAGING).exists() else "is no exported model"
        raise InputError(
            f"{folder} {problem if folder.exists() else 'does not exist'}. "
            "`hpcrec export RUN --out MODEL` makes a model from a run."
        )
    try:
        content = json.loads(path.read_bytes())
        if content["format"] != _FORMAT:
            raise ValueError(f"its format is {content['format']!r}")
        if content["version"] > _VERSION:
            raise InputError(
                f"{path} has format version {content['version']}, and this hpcrec reads up to "
                f"{_VERSION}. Upgrade hpcrec."
            )
        return Description(**{f.name: content[f.name] for f in dataclasses.fields(Description)})
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is truncated, damaged or not hpcrec's ({error!r}). Export the run again."
        ) from error


def index_path(folder: Path, table: str) -> Path:
    return folder / VOCABULARY / f"{table}.safetensors"


def restored(kind: type[Config], stored: dict[str, Any]) -> Config:
    """A dataclass from those of its fields that are among some JSON values."""
    own = {name: stored[name] for name in vars(kind)["__dataclass_fields__"] if name in stored}
    return kind(**{name: tuple(v) if isinstance(v, list) else v for name, v in own.items()})
