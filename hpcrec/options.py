"""Config fields that carry their own help and limits, from which the flags are derived."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, NewType, TypeVar

from hpcrec.errors import InputError

Size = NewType("Size", int)  # In bytes.
Pair = NewType("Pair", str)  # NAME=VALUE
BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

_LARGEST_WHOLE_NUMBER = (1 << 63) - 1  # Of a setting with no limit of its own.

Stored = TypeVar("Stored")


def option(
    default: Any, help: str, *, at_least: float = -math.inf, at_most: float = math.inf
) -> Any:
    metadata = {"help": help, "at_least": at_least, "at_most": at_most}
    return dataclasses.field(default=default, metadata=metadata)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def defaults_of(config: Any) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(config)}


def values_of(config: Any) -> dict[str, Any]:
    return {name: getattr(config, name) for name in defaults_of(config)}


def from_json(kind: type[Stored], stored: Mapping[str, Any]) -> Stored:
    """A dataclass from those of its fields that are among some JSON values."""
    own = {name: stored[name] for name in defaults_of(kind) if name in stored}
    return kind(**{name: tuple(v) if isinstance(v, list) else v for name, v in own.items()})


@dataclasses.dataclass(frozen=True)
class Options:
    """Base of every config. Checks the limits, and that no two alternatives are both set."""

    alternatives: ClassVar[tuple[tuple[str, ...], ...]] = ()
    # May be given together, but a flag for one drops a recipe's value for the others.
    rivals: ClassVar[tuple[tuple[str, ...], ...]] = ()
    # A flag for the first drops a recipe's values for the others, which would outrank it.
    covers: ClassVar[tuple[tuple[str, ...], ...]] = ()

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(item, int | float):
                    _check_limits(field, item)
        for names in self.alternatives:
            values = {flag(name): getattr(self, name) for name in names}
            given = [name for name, v in values.items() if v is not None and v is not False]
            if len(given) > 1:
                raise InputError(f"{' and '.join(given)} exclude each other. Give only one.")

    @classmethod
    def implied(cls, values: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
        """What a layer of settings, such as the flags, changes in the `values` below it."""
        return {}


def _check_limits(field: dataclasses.Field[Any], value: float) -> None:
    low, high = field.metadata["at_least"], field.metadata["at_most"]
    if isinstance(value, int) and value > _LARGEST_WHOLE_NUMBER and high == math.inf:
        high = _LARGEST_WHOLE_NUMBER
    if not (low <= value <= high and abs(value) < math.inf):
        limits = f"a number from {low} " + ("up" if high == math.inf else f"to {high}")
        raise InputError(f"{flag(field.name)} takes {limits}, not {value}.")
