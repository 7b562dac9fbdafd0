"""The files of an exported model, and model.json, which describes them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from hpcrec.errors import InputError
from hpcrec.models.registry import NAME
from hpcrec.options import from_json
from hpcrec.storage.versioned import Format

DESCRIPTION, DENSE, TABLES = "model.json", "dense.safetensors", "tables.safetensors"
VOCABULARY = "vocabulary"
ONNX_DESCRIPTION = "onnx.json"  # Takes the place of model.json beside an ONNX file.
STAGING = ".exporting"
LOGIT_OFFSET = "logit_offset"  # Among the settings, if scores are corrected for undersampling.

COPY_AGAIN = "Copy the whole model again, or export the run again."

_FORMAT = Format("hpcrec-model", 3, COPY_AGAIN)


@dataclass(frozen=True)
class Description:
    """The content of model.json."""

    task: str
    settings: dict[str, Any]  # The flags that shape the model.
    features: dict[str, Any]  # What the model takes, once it is encoded.
    encoding: dict[str, Any] | None  # From raw rows to that. None if it trained on encoded ones.
    tables: dict[str, list[int]]  # Rows and width, in the order of their numbers.
    source: dict[str, Any]  # Where it came from. Scoring needs none of it.
    quantization: Literal["none", "int8"] = "none"
    checksums: dict[str, int] = field(default_factory=dict)  # By file. A model may have none.

    def write(self, folder: Path) -> None:
        # A reader of version 1 would take any model for the default one: one label, no offset,
        # and the first reading rules.
        is_newer = len(self.features.get("labels", ())) > 1 or self.features.get("histories")
        is_newer = is_newer or {NAME, LOGIT_OFFSET} & self.settings.keys()
        is_newer = is_newer or (self.encoding or {}).get("reading", {}).get("rules", 1) > 1
        switches = "exclude_seen", "successor_boost", "batch_norm", "embedding_init_range"
        is_newer = is_newer or any(map(self.settings.get, switches))
        is_newer = is_newer or self.settings.get("event_input") == "sum"
        # One of version 2 would count successors by the first rule, and boost no repeats.
        is_wide = self.settings.get("successor_rule") == "wide"
        is_wide = is_wide and self.settings.get("successor_boost")
        version = 3 if is_wide or self.settings.get("repeat_boost") else 2 if is_newer else 1
        _FORMAT._replace(version=version).write(folder / DESCRIPTION, self)


def read_description(folder: Path) -> Description:
    path = folder / DESCRIPTION
    if not path.is_file() and (folder / ONNX_DESCRIPTION).exists():
        raise InputError(f"{folder} is for onnxruntime. Export the run without --format onnx.")
    if not path.is_file():
        problem = "is only half exported" if (folder / STAGING).exists() else "is no exported model"
        raise InputError(
            f"{folder} {problem if folder.exists() else 'does not exist'}. "
            "`hpcrec export RUN --out MODEL` makes a model from a run."
        )
    return _FORMAT.read(path, lambda content: from_json(Description, content))


def index_path(folder: Path, table: str) -> Path:
    return folder / VOCABULARY / f"{table}.safetensors"
