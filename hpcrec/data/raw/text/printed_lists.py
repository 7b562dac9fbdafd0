"""One list as Python, numpy, JSON or Postgres prints it, for the few that need a closer look."""

import ast
import json
import re
from contextlib import suppress
from datetime import datetime

_TYPES = r"Decimal|UUID|Timestamp|Timedelta|datetime\.date|datetime\.datetime"
# Escapes, names of types, words without commas between them, and marks within Postgres's values.
NEEDS_A_CLOSER_LOOK = rf"""(?s)\\|({_TYPES})\(|True|False|None|\de-\d|(^.|[ ,])b['"]|^\{{.*[|;]"""

_QUOTED = r"""b?(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_CALL = rf"""(?:{_TYPES}|np\.\w+)\((?:{_QUOTED}|[^()'"])*\)"""
_WORD = re.compile(rf"({_QUOTED}|{_CALL}|True|False|None|nan|-?\d[\d.]*(?:e[+-]\d+)?)(?: +|$)")
_BEFORE_COMMA = re.compile(rf"({_QUOTED}|{_CALL}|[^,]*) *(?:, *|$)", re.DOTALL)
_PYTHON_STRING = re.compile(r"""([^\\\n\r\0]|\\[\\'"abfnrtvxuU0-3])*""")


def read_printed(text: str) -> list[str] | None:
    """Takes it with its brackets. None if it is no such list."""
    inner, is_postgres = text[1:-1].strip(" "), text[0] == "{"
    if (words := _split(inner, _WORD)) is None:
        words = _split(inner, _BEFORE_COMMA) or []
    values = []
    for word in words:
        if re.fullmatch(_CALL, word):
            name, _, arguments = word[:-1].partition("(")
            first = re.match(_QUOTED, arguments)
            value = _date(arguments) if name.startswith("datetime") else arguments
            values.append(_unquoted(first[0], False) if first else value)
        elif re.fullmatch(_QUOTED, word, re.DOTALL):
            values.append(_unquoted(word, is_postgres))
        elif re.search(r"[{}]" if is_postgres else r"[][|;]|\.\.\.|datetime\.", word):
            return None
        else:
            values.append(re.sub(r"^np\.(True|False)_$|^(-?\d+)\.$", r"\1\2", word))
    return None if None in values else [value or "" for value in values]


def _split(text: str, word: re.Pattern[str]) -> list[str] | None:
    words, at = [], 0
    while at < len(text):
        if not (match := word.match(text, at)):
            return None
        words.append(match[1].strip(" "))
        at = match.end()
    return words


def _unquoted(word: str, is_postgres: bool) -> str | None:
    if word[0] == "b":
        return word  # As such a value stands in a cell of its own.
    if is_postgres and word[0] == '"':
        return re.sub(r"\\(.)", r"\1", word[1:-1])
    text = word[1:-1]
    with suppress(ValueError, SyntaxError):
        if word[0] == '"' and not re.search(r"(?<!\\)\\[xU']", word):
            text = json.loads(word)
        elif _PYTHON_STRING.fullmatch(word):
            text = ast.literal_eval(word)
    return text.encode(errors="backslashreplace").decode()


def _date(arguments: str) -> str | None:
    with suppress(ValueError, TypeError, OverflowError):
        return str(datetime(*map(int, arguments.split(","))))  # type: ignore[arg-type]
    return None
