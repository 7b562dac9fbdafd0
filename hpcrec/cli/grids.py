"""The flags of `sweep` to one command line of `train` for each point of its grid."""

import argparse
import hashlib
import math
import re
import tomllib
import typing
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from hpcrec.cli.command import Values
from hpcrec.cli.flags import as_path, as_text, convert, suggest, without_none
from hpcrec.cli.recipe_files import KINDS, recipe_file, setting_name
from hpcrec.cli.settings import train_config
from hpcrec.errors import InputError
from hpcrec.options import flag
from hpcrec.tools.config import GRIDS
from hpcrec.tools.sweep.trial import Trial
from hpcrec.training.config import TrainConfig

Axes = dict[str, list[Any]]

_KINDS: dict[str, Any] = {**KINDS, "ranks": int, "recipe": Path}
_ARGUMENT = "model_args."  # Starts the name of an axis that varies one argument of the model.
_MOST_RUNS = 10_000
_LONGEST_NAME = 200


def read_axes(grids: list[str], varied: list[list[str]], has_arguments: bool = False) -> Axes:
    """A later mention of a flag replaces an earlier one, and --vary comes after --grid.

    With `has_arguments`, a name that is no flag is an argument of the model.
    """
    entries = [(f"--grid {grid}", *entry) for grid in grids for entry in _grid(grid).items()]
    for first, *rest in varied:
        key, _, value = first.partition("=")
        entries.append(("--vary", key, [value, *rest] if value else rest))
    if not entries:
        raise InputError(
            "there is nothing to vary. Add `--vary learning-rate 0.01 0.1`, or `--grid NAME` with "
            f"one of {', '.join(GRIDS)}."
        )
    axes = {}
    for source, key, given in entries:
        name = _axis_name(key, source, has_arguments)
        try:
            axes[name] = list(dict.fromkeys(_values(name, given)))
        except argparse.ArgumentTypeError as error:
            raise InputError(f"{source}: {key}: {error}.") from error
        if not axes[name]:
            raise InputError(f"{source}: {key} has no values. Give them after its name.")
    return axes


def _axis_name(key: str, source: str, has_arguments: bool) -> str:
    if (name := key.replace("-", "_")).startswith(_ARGUMENT):
        return name
    try:
        return setting_name(key, _KINDS, source)
    except InputError:
        if has_arguments and name.isidentifier():
            return _ARGUMENT + name
        raise


def make_trials(fixed: Values, axes: Axes, one_at_a_time: bool) -> list[Trial]:
    """`fixed` holds `ranks` and flags of `train`. Points that come to the same run count once."""
    parts = [axes]
    if one_at_a_time and axes.keys() != {"seed"}:
        seeds = {"seed": axes["seed"]} if "seed" in axes else {}
        parts = [{name: values, **seeds} for name, values in axes.items() if name != "seed"]
    if (count := sum(math.prod(map(len, part.values())) for part in parts)) > _MOST_RUNS:
        raise InputError(
            f"the grid has {count:,} runs, and the limit is {_MOST_RUNS:,}. Give fewer values, or "
            "--one-at-a-time."
        )
    trials: dict[Any, Trial] = {}
    for part in parts:
        for chosen in product(*part.values()):
            trial = _trial(fixed, dict(zip(part, chosen, strict=True)))
            trials.setdefault(trial.meaning(), trial)
    return list(trials.values())


def _trial(fixed: Values, point: Values) -> Trial:
    values = {name: v for name, v in (fixed | point).items() if not name.startswith(_ARGUMENT)}
    pairs = [*fixed.get("model_args", ()), *point.get("model_args", ())]
    pairs += [f"{k.removeprefix(_ARGUMENT)}={v}" for k, v in point.items() if k not in values]
    values |= {"model_args": tuple(pairs)} if pairs else {}
    ranks = values.pop("ranks")
    config: TrainConfig | InputError
    try:
        if ranks < 1:
            raise InputError(f"--ranks takes a number from 1 up, not {ranks}.")
        config = train_config(values)
        if config.model.model or config.model.model_args:
            from hpcrec.models.factory import ModelFactory

            ModelFactory(config.model)  # Finds a wrong argument before the job is queued.
    except InputError as error:
        config = error
    arguments = [_argument(name, value) for name, value in values.items() if value is not None]
    return Trial(_name(point), ranks, arguments, config)


def _argument(name: str, value: Any) -> str:
    text = as_text(value.absolute() if isinstance(value, Path) else value)
    return flag(name) if value is True else f"{flag(name)}={text}"


def _name(point: Values) -> str:
    """Safe as a file name and in a script. A digest keeps apart what had to be changed for that."""
    words = []
    for name in sorted(point, key=lambda name: (name == "seed", name)):
        value = point[name]
        text = value.stem if isinstance(value, Path) else as_text(value).replace(",", "-")
        safe = re.sub(r"[^A-Za-z0-9_.+-]", "-", text)
        if safe != text or isinstance(value, Path):
            safe += "-" + _digest(str(value))
        words.append(f"{flag(name.removeprefix(_ARGUMENT))[2:]}={safe}")
    name = ",".join(words)
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}-{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:6]


def _values(name: str, given: Any) -> Iterator[Any]:
    kind = without_none(_KINDS.get(name, str))
    holds_commas = typing.get_origin(kind) is tuple or kind in (str, Path, Path | str)
    if name == "model_args" and isinstance(given, dict):
        raise argparse.ArgumentTypeError('put each key in quotes, as in "model_args.hidden"')
    for item in given if isinstance(given, list | tuple) else [given]:
        if name == "recipe":
            yield recipe_file(str(item))
        elif holds_commas:
            yield convert(kind, item)
        else:
            yield from (convert(kind, text.strip()) for text in as_text(item).split(",") if text)


def _grid(text: str) -> dict[str, Any]:
    if (name := text.lower().replace("_", "-")) in GRIDS:
        return dict([GRIDS[name]])
    try:
        return tomllib.loads(as_path(text).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, argparse.ArgumentTypeError) as error:
        raise InputError(
            f"--grid {text} cannot be read ({error}).{suggest(name, GRIDS)} Give a TOML file with "
            f"a list of values for each flag, or one of {', '.join(GRIDS)}."
        ) from error
