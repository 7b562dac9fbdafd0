"""JSON lines: an object on each line.

Python's parser reads them. Arrow's would guess one type for a column, round large ids and stop at
the first faulty line.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.raw.text.blocks import TextLine
from hpcrec.errors import InputError

SEPARATOR = "\0"  # Marks such a file's layout, as no table can have it.

_NO_OBJECT = (
    "this is no JSON object. Mend or remove the line; if it is the last one, the file is truncated "
    "and must be copied again."
)


def starts_with_objects(path: Path, lines: list[TextLine]) -> bool:
    """Refuses a table that is one JSON document."""
    is_titled = len(lines) > 1 and not re.search(r"[\[{,;|\t]", lines[0].text)  # Then faulty.
    if first := parse_object(lines[is_titled].text.encode()):
        if len(lines) > 1 or not all(isinstance(one, dict | list) for one in first.values()):
            return True
    elif not re.match(r'\s*(\[\s*[\[{]|\{\s*"[^"]*"\s*:)', " ".join(one.text for one in lines[:2])):
        return False
    raise InputError(
        f"{path} is JSON, but does not start with one object on one line. Write JSON lines, as "
        'pandas does with to_json(orient="records", lines=True).'
    )


def parse_object(line: bytes) -> dict[str, Any] | None:
    try:
        parsed = json.loads(line.decode().removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def read_objects(
    lines: list[bytes], keys: list[str]
) -> tuple[list[pa.Array], Array, dict[int, str]]:
    """A column of text or of lists for each key, the line of each row, and the faults by line."""
    objects = {number: parse_object(line) for number, line in enumerate(lines) if line.strip()}
    rows = {number: row for number, row in objects.items() if row is not None}
    faults = dict.fromkeys(objects.keys() - rows.keys(), _NO_OBJECT)
    columns = [_column([row.get(key) for row in rows.values()]) for key in keys]
    return columns, np.array([*rows], np.int64), faults


def _column(cells: list[Any]) -> pa.Array:
    if not any(type(cell) is list for cell in cells):
        return pa.array(map(_text, cells), pa.large_string())
    # R's jsonlite writes a list of one value as that value.
    lists = (cell if cell is None or type(cell) is list else [cell] for cell in cells)
    return pa.array([one and [*map(_text, one)] for one in lists], pa.list_(pa.large_string()))


def _text(value: Any) -> bytes | None:
    if value is None:
        return None
    text = str(value) if type(value) in (str, int, float) else json.dumps(value)
    return text.encode(errors="backslashreplace")
