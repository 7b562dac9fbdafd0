"""What a dataset or a model remembers of how its logs are read, beside the columns' roles."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from hpcrec.errors import InputError

# 1: a value is its text, but for 3.0 and the words for missing.
# 2: numbers, booleans, times, bytes and lists have one spelling, whichever tool wrote them.
LATEST_RULES = 2

Quotes = Literal["double", "backslash", "none", "postgres"]
WITHOUT_QUOTES = ("none", "postgres")
# They tell how one file is written, and change no id. So they may differ from file to file.
DIALECT_FLAGS = {"header": "columns", "separator": "separator", "quotes": "quotes"}


class ValueKind(NamedTuple):
    """What is known of a column beyond the cell in hand."""

    is_boolean: bool = False
    is_number: bool = False
    is_name: bool = False  # Of items or sessions, which `predict` gives back as they were written.
    in_list: bool = False
    decimal_comma: bool = False


@dataclass(frozen=True, kw_only=True)
class ReadingRules:
    """The defaults are those of a dataset that was stored without them."""

    rules: int = 1
    header: tuple[str, ...] | None = None  # --columns
    separator: str | None = None
    quotes: Quotes | None = None
    # What the first rows showed. It is kept, so that no value's id depends on the rows around it.
    boolean_columns: tuple[str, ...] = ()  # There t and 1 are true.
    number_columns: tuple[str, ...] = ()  # There 2.50 is 2.5, and 1e5 is 100000.
    negative_labels: tuple[int, ...] = (0,)
    day_first: bool | None = None  # In dates such as 01/02/2024.

    def kinds_of(self, columns: Iterable[str]) -> list[ValueKind] | None:
        """None under the first rules, which respell nothing."""
        if self.rules == 1:
            return None
        booleans, numbers, names = set(self.boolean_columns), set(self.number_columns), self.names
        return [ValueKind(one in booleans, one in numbers, one in names) for one in columns]

    @property
    def names(self) -> tuple[str, ...]:
        """The columns whose values are names, and never booleans or times."""
        return ()


def given_dialect(config: object) -> dict[str, Any]:
    """What --columns, --separator and --quotes set in `ReadingRules`."""
    given = {name: getattr(config, flag) for name, flag in DIALECT_FLAGS.items()}
    if (separator := given["separator"]) is not None:
        given["separator"] = _separator(separator)
    return {name: value for name, value in given.items() if value is not None}


def _separator(text: str) -> str:
    """Shells make a tab or a control character hard to type."""
    text = {"tab": "\t", "\\t": "\t", "space": " ", "^a": "\x01"}.get(text.lower(), text)
    if code := re.fullmatch(r"\\(?:x|u00)([0-7][0-9a-fA-F])|\\([01][0-7]{2})", text):
        text = chr(int(code[1], 16) if code[1] else int(code[2], 8))
    if re.search(r'[\0\r\n"\\\w\ud800-\udfff]', text):
        raise InputError(
            f"--separator {text!r} cannot stand between cells. Give its characters, such as '::', "
            "or tab, space or a code such as '\\x01'."
        )
    return text
