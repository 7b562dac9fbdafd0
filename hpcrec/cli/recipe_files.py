"""Finds a recipe, and turns its keys and values into those of flags."""

import argparse
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hpcrec.cli.cached_embedding import SPELLINGS
from hpcrec.cli.command import Values
from hpcrec.cli.flags import OTHER_NAMES, as_path, convert, suggest
from hpcrec.errors import InputError
from hpcrec.options import flag
from hpcrec.recipes import shipped_recipes
from hpcrec.training.config import flag_groups
from hpcrec.training.state.config_file import found_beside, read_recipe

KINDS = {f.name: f.type for group in flag_groups() for f in dataclasses.fields(group)}


def recipe_file(text: str) -> Path:
    path, shipped = as_path(text), shipped_recipes()
    name = text.lower().replace("_", "-")
    if name in shipped and not path.is_file():
        return shipped[name]
    if not (path.exists() or path.suffix or "/" in text):
        raise argparse.ArgumentTypeError(
            f"there is no recipe {text}.{suggest(name, shipped)} Give a TOML file, or one of "
            + ", ".join(shipped)
        )
    return path


def recipe_values(path: Path) -> Values:
    values: Values = {}
    keys: dict[str, str] = {}
    for key, value in read_recipe(path).items():
        name = setting_name(key, KINDS, str(path))
        if keys.setdefault(name, key) != key:
            raise InputError(f"{path}: {keys[name]} and {key} are the same setting. Keep one.")
        try:
            values[name] = convert(KINDS[name], value)
        except argparse.ArgumentTypeError as error:
            raise InputError(f"{path}: {key}: {error}.") from error
    if "model" in values:
        values["model"] = found_beside(values["model"], path)
    return values


def setting_name(key: str, known: Mapping[str, Any], source: str) -> str:
    name = key.replace("-", "_")
    name = OTHER_NAMES.get(name, name)
    # The nearest key to use_cache is no_cache.
    if name not in known and name in ("out", "overwrite", "recipe", *SPELLINGS):
        raise InputError(f"{source}: {key} cannot be a key. Give {flag(name)} on the command line.")
    if name not in known:
        raise InputError(
            f"{source}: unknown key {key}.{suggest(name, known)} Keys are the flags of "
            "`hpcrec train`, without sections."
        )
    return name
