"""Settings as a flat TOML file, one key for each flag."""

import dataclasses
import json
import tomllib
from pathlib import Path
from typing import Any

from hpcrec.errors import InputError
from hpcrec.training.config import TrainConfig

_VERSION_KEY, _VERSION = "format_version", 1


def format_recipe(config: TrainConfig) -> str:
    lines = ["# Run it again: hpcrec train --recipe config.toml --out NEW_RUN"]
    lines.append(f"{_VERSION_KEY} = {_VERSION}")
    sections = dataclasses.asdict(config)
    if not any(sections["init"].values()):
        del sections["init"]
    if not config.is_for_sessions:
        del sections["sessions"], sections["days"]
    for section in sections.values():
        lines.append("")
        for name, value in section.items():
            if value is not None:
                # These JSON values are TOML too.
                lines.append(f"{name} = {json.dumps(value, default=str, ensure_ascii=False)}")
    return "\n".join(lines) + "\n"


def read_recipe(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(
            f"--recipe {path} cannot be read ({error}). Give a TOML file like a run's config.toml."
        ) from error
    if (version := settings.pop(_VERSION_KEY, _VERSION)) != _VERSION:
        raise InputError(
            f"{path} has format version {version}, and this hpcrec reads {_VERSION}. "
            "Upgrade hpcrec."
        )
    return settings
