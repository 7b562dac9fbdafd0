"""Flags derived from config dataclasses, and their values turned back into configs."""

import argparse
import dataclasses
import difflib
import re
import typing
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import partial, reduce
from operator import or_
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NoReturn, TypeVar

from hpcrec.errors import InputError
from hpcrec.options import BOOLEANS, Options, Pair, Size, flag
from hpcrec.runtime import durations
from hpcrec.text_table import aligned

Config = TypeVar("Config", bound=Options)


def _size(text: str) -> int:
    """K, M, G and T are powers of 1024, as in Slurm. KB, MB, GB and TB are powers of 1000."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(ib?|b)?|b)?", text.strip().lower())
    if match is None:
        raise ValueError(text)
    number, prefix, ending = match.groups()
    unit = (1000 if ending == "b" else 1024) ** " kmgt".index(prefix or " ")
    return int(Fraction(number) * unit)


# Transformers4Rec's and MLPerf's names for our settings.
OTHER_NAMES = {
    "path": "dataset_dir",
    "per_device_train_batch_size": "batch_size",
    "shuffle_training_set": "shuffle_batches",
    "validation_auroc": "target_auroc",
    "validation_freq_within_epoch": "eval_every",
}

_LOCATION = Path | str  # A URL stays text, since Path would drop one of its slashes.
_AUTO: Any = Literal["auto"]
_SCALARS: dict[Any, tuple[Callable[[str], Any], str, str]] = {
    int: (int, "N", "a whole number"),
    str: (str, "TEXT", "a name"),
    float: (float, "X", "a number"),
    bool: (lambda text: BOOLEANS[text.lower()], "True|False", "True or False"),
    Path: (lambda text: Path(text).expanduser(), "PATH", "a path"),
    _LOCATION: (lambda text: text if "://" in text else as_path(text), "PATH|URL", "a path or URL"),
    Size: (_size, "SIZE", "a size such as 512M or 4G"),
    float | _AUTO: (float, "X|auto", "a number or auto"),
    Size | _AUTO: (_size, "SIZE|auto", "a size such as 512M or 4G, or auto"),
    durations.Duration: (durations.checked, "TIME", "a time such as 1:30:00 or 90m"),
}


class Parser(argparse.ArgumentParser):
    """With `shows_all`, its help includes rarely used flags, and other tools' names for flags."""

    def __init__(self, shows_all: bool = False, **settings: Any) -> None:
        self.shows_all = shows_all
        # An abbreviation that works today would break when a later flag shares its start.
        super().__init__(
            **settings, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter
        )

    @property
    def flags(self) -> set[str]:
        return set(self._option_string_actions)

    @property
    def help_command(self) -> str:
        return f"{self.prog} {'--help-all' if '--help-all' in self.flags else '--help'}"

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.help_command}`.")


def with_dashes(arguments: list[str]) -> list[str]:
    def respell(argument: str) -> str:
        name, equals, value = argument.partition("=")
        return name.replace("_", "-") + equals + value if name.startswith("--") else argument

    return [respell(argument) for argument in arguments]


def listing(title: str, entries: Mapping[str, str]) -> str:
    """For the end of a help text."""
    rows = [("", name, text) for name, text in entries.items()]
    return "\n".join([f"{title}:", *aligned(rows, left=(1, 2))])


def suggest(name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def help_with_default(field: dataclasses.Field[Any], default: Any) -> str:
    text = field.metadata["help"]
    if default is False or default in (None, ()):
        return text
    return f"{text} (default: {as_text(default)})"


def add_flags(
    parser: Parser,
    config: type[Options],
    booleans_take_values: bool = False,
    help_of: Callable[[dataclasses.Field[Any]], str] = lambda f: help_with_default(f, f.default),
) -> None:
    """Only flags that are given appear among the parsed values. Configs may share a flag."""
    group = parser.add_argument_group(config.__doc__)
    for field in dataclasses.fields(config):
        if flag(field.name) in parser.flags:
            continue
        kind = without_none(field.type)
        how: dict[str, Any] = {"type": partial(convert, kind), "metavar": _metavar(kind)}
        if kind is bool:
            optional = {**how, "nargs": "?", "const": True}
            # One that has no default must be able to say False.
            takes_value = booleans_take_values or field.default is None
            how = optional if takes_value else {"action": "store_true"}
        if kind == tuple[Pair, ...]:
            how = {"nargs": "+", "action": "extend", "metavar": _metavar(Pair)}
        how |= {"dest": field.name, "default": argparse.SUPPRESS}
        text = help_of(field)
        shown = text if text is argparse.SUPPRESS else text.replace("%", "%%")
        group.add_argument(flag(field.name), help=shown, **how)
        for alias in (name for name, own in OTHER_NAMES.items() if own == field.name):
            text = f"the same as {flag(field.name)}" if parser.shows_all else argparse.SUPPRESS
            group.add_argument(flag(alias), help=text, **how)


def build(config: type[Config], *layers: Mapping[str, Any]) -> Config:
    """Later layers override earlier ones, alternative spellings of a setting included."""
    names = {field.name for field in dataclasses.fields(config)}
    values: dict[str, Any] = {}
    for layer in layers:
        for group in (*config.alternatives, *config.rivals):
            if any(layer.get(name, False) is not False for name in group):
                values = {name: value for name, value in values.items() if name not in group}
        for general, *particular in config.covers:
            if layer.get(general, False) is not False:
                values = {name: value for name, value in values.items() if name not in particular}
        values.update(config.implied(values, layer))
        values.update({name: value for name, value in layer.items() if name in names})
    return config(**values)


def convert(kind: Any, given: Any) -> Any:
    """Takes the text of a flag, or a value of a recipe."""
    kind = without_none(kind)
    choices = typing.get_args(kind)
    if kind == tuple[Pair, ...]:
        words = (
            [f"{k}={as_text(v)}" for k, v in given.items()] if isinstance(given, dict) else given
        )
        return tuple(map(str, words)) if isinstance(words, list) else (str(words),)
    if typing.get_origin(kind) is tuple:
        if given == [] and choices[0] is not str:
            given = ""  # Names may be none, but sizes may not.
        items = given if isinstance(given, list) else map(str.strip, str(given).split(","))
        return tuple(convert(choices[0], item) for item in items)
    text = as_text(given)
    if typing.get_origin(kind) is Literal:
        for choice in choices:
            if choice.replace("_", "-") == text.lower().replace("_", "-"):
                return choice
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
    if _AUTO in choices and text.lower() == "auto":
        return "auto"
    parse, _, description = _SCALARS[kind]
    try:
        if text:  # An unset shell variable must not turn into the current folder.
            return parse(text)
    except (ValueError, KeyError, RuntimeError):
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not {description}")


def as_path(text: str) -> Path:
    return convert(Path, text)


def as_text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def without_none(kind: Any) -> Any:
    if typing.get_origin(kind) in (UnionType, typing.Union):
        return reduce(or_, (one for one in typing.get_args(kind) if one is not NoneType))
    return kind


def _metavar(kind: Any) -> str:
    if kind is Pair:
        return "NAME=VALUE"
    if typing.get_origin(kind) is tuple:
        return _metavar(typing.get_args(kind)[0]) + ",..."
    if typing.get_origin(kind) is Literal:
        return "|".join(typing.get_args(kind))
    return _SCALARS[kind][1]
