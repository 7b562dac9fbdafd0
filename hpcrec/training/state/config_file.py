"""Settings as a flat TOML file, one key for each flag."""

import json
import tomllib
from pathlib import Path
from typing import Any

from hpcrec.errors import InputError
from hpcrec.models.code import file_in, with_file
from hpcrec.options import values_of
from hpcrec.training.config import SECTIONS, TrainConfig, settings_of
from hpcrec.training.state.old_defaults import old_values

_VERSION_KEY, _VERSION = "format_version", 2


def format_recipe(config: TrainConfig) -> str:
    lines = ["# Run it again: hpcrec train --recipe config.toml --out NEW_RUN"]
    lines.append(f"{_VERSION_KEY} = {_VERSION}")
    sections = {name: values_of(getattr(config, name)) for name in SECTIONS}
    if not any(sections["init"].values()):
        del sections["init"]
    if code := config.model.code:
        sections["model"]["model"] = code.kept_in(Path())
    own = settings_of(config.task, config.model.name)
    for section in filter(own.intersection, sections.values()):
        lines.append("")
        for name, value in section.items():
            if value is not None and name in own:
                # These JSON values are TOML too.
                lines.append(f"{name} = {json.dumps(value, default=str, ensure_ascii=False)}")
    return "\n".join(lines) + "\n"


def read_recipe(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig", errors="surrogateescape"))
    except (OSError, ValueError) as error:
        raise InputError(
            f"--recipe {path} cannot be read ({error}). Give a TOML file like a run's config.toml."
        ) from error
    if (version := settings.pop(_VERSION_KEY, _VERSION)) == 1:
        given = {key.replace("-", "_"): value for key, value in settings.items()}
        return {name: v for name, v in old_values(given).items() if name not in given} | settings
    if version != _VERSION:
        raise InputError(
            f"{path} has format version {version}, and this hpcrec reads up to {_VERSION}. "
            "Upgrade hpcrec."
        )
    return settings


def found_beside(model: str, recipe: Path) -> str:
    """A recipe's --model with an absolute path. Its file is looked for beside the recipe first."""
    if (file := file_in(model)) is None:
        return model
    beside = recipe.parent / file
    return with_file(model, (file if file.exists() and not beside.exists() else beside).absolute())
