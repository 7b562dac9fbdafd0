"""--model-args, typed by the annotations of a model's constructor."""

import inspect
import json
import re
import sys
import typing
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any, Literal

from hpcrec.errors import InputError
from hpcrec.options import BOOLEANS, Pair

_PAIR = r"[A-Za-z_][\w-]*="


def as_pairs(words: Iterable[str]) -> dict[str, str]:
    """Commas or spaces part the pairs, and commas also the items of a value. The last one wins."""
    pairs, text = {}, ",".join(words).strip()
    for pair in re.split(rf"[,\s]+(?={_PAIR})", text) if text else ():
        if not re.match(_PAIR, pair):
            raise InputError(f"--model-args takes NAME=VALUE, as in hidden=128, not {pair!r}.")
        name, _, value = pair.partition("=")
        pairs[name.replace("-", "_")] = value
    return pairs


def as_words(pairs: Mapping[str, str]) -> tuple[Pair, ...]:
    return tuple(Pair(f"{name}={value}") for name, value in sorted(pairs.items()))


class Constructor:
    """The parameters of a class, after its features and but for those that are `supplied`."""

    def __init__(self, kind: Any, name: str, supplied: Iterable[str] = ()) -> None:
        self._name, self._scope = name, vars(sys.modules.get(kind.__module__, typing))
        parameters = [*inspect.signature(kind).parameters.values()]
        if not parameters or parameters[0].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
            raise InputError(f"{name} must take the features first: def __init__(self, features).")
        self.features_type = self._type_of(parameters[0])
        self._parameters = {
            one.name: one
            for one in parameters[1:]
            if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD) and one.name not in supplied
        }

    def values(self, given: Mapping[str, str]) -> dict[str, Any]:
        """In JSON's types. Defaults are spelled out, so that an export does not depend on them."""
        for name in sorted(given.keys() - self._parameters.keys()):
            raise InputError(
                f"--model-args: {self._name} has no argument {name}. It takes "
                f"{', '.join(self._parameters) or 'none'}."
            )
        values = {}
        for name, parameter in self._parameters.items():
            if name in given:
                kind = self._type_of(parameter)
                try:
                    values[name] = _parse(kind, given[name])
                except (ValueError, KeyError) as error:
                    raise InputError(
                        f"--model-args: {name} of {self._name} takes "
                        f"{inspect.formatannotation(kind)}, and {given[name]!r} cannot be read as "
                        "that. Arguments may be numbers, text, truth values, or lists of those."
                    ) from error
            elif parameter.default is parameter.empty:
                raise InputError(f"{self._name} needs --model-args {name}=VALUE.")
            elif _is_plain(parameter.default):
                values[name] = json.loads(json.dumps(parameter.default))
        return values

    def keywords(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """From the result of `values`, in which tuples are lists."""
        for name in sorted(values.keys() - self._parameters.keys()):
            raise InputError(
                f"{self._name} has no argument {name}, which the model was trained with. Give the "
                "class that it was trained with."
            )
        kinds = {name: _choices(self._type_of(self._parameters[name])) for name in values}
        return {
            name: tuple(value)
            if isinstance(value, list) and list not in map(_origin, kinds[name])
            else value
            for name, value in values.items()
        }

    def _type_of(self, parameter: inspect.Parameter) -> Any:
        """Its annotation, or else the type of its default."""
        kind, default = parameter.annotation, parameter.default
        with suppress(Exception):  # Such as a name that only type checkers import.
            kind = eval(kind, dict(self._scope)) if isinstance(kind, str) else kind
        if kind is parameter.empty or isinstance(kind, str):
            return Any if default is None or default is parameter.empty else type(default)
        return kind | None if default is None and isinstance(kind, type) else kind


def _parse(kind: Any, text: str) -> Any:
    origin, inner = _origin(kind), typing.get_args(kind)
    if len(choices := _choices(kind)) > 1:
        if NoneType in choices and text.lower() == "none":
            return None
        for choice in sorted(choices, key=lambda choice: choice is str):
            with suppress(ValueError, KeyError):
                return _parse(choice, text)
    elif origin is Literal:
        return {str(choice): choice for choice in inner}[text]
    elif origin in (tuple, list, Sequence):
        items = [item.strip() for item in text.strip("[]()").split(",") if item.strip()]
        is_fixed = origin is tuple and inner and inner[-1] is not ...
        kinds = inner if is_fixed else [inner[0] if inner else Any] * len(items)
        return [_parse(*pair) for pair in zip(kinds, items, strict=True)]
    elif kind is Any:
        return _parse(int | float | bool | str | None, text)
    elif kind is bool:
        return BOOLEANS[text.lower()]
    elif kind in (int, float, str) and (value := kind(text)) == value:  # NaN would never resume.
        return value
    raise ValueError(text)


def _choices(kind: Any) -> tuple[Any, ...]:
    return typing.get_args(kind) if _origin(kind) in (UnionType, typing.Union) else (kind,)


def _origin(kind: Any) -> Any:
    return typing.get_origin(kind) or kind


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(type(item) not in (tuple, list) and _is_plain(item) for item in value)
    return type(value) in (bool, int, float, str, NoneType) and value == value
