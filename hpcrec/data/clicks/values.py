"""What a label, a number and an id may be, in any layout."""

import numpy as np

from hpcrec.arrays import Array
from hpcrec.schema import LABEL, MAX_TABLE_SIZE


def first_fault(name: str, values: Array, limit: int | None) -> tuple[int, str] | None:
    """The first bad value's index and what to do. Without a limit, any finite number is good."""
    if limit is None:
        valid = np.abs(values) <= np.finfo(np.float32).max
    else:
        valid = (values >= 0) & (values < limit)
        if values.dtype.kind == "f":
            valid &= values == np.floor(values)
    if valid.all():
        return None
    index = int(valid.argmin())
    return index, _fault(name, values.flat[index], limit)


def _fault(name: str, value: float, limit: int | None) -> str:
    if name == LABEL:
        return f"the label is {value}, not 0 or 1. Recode the labels."
    if limit is None:
        return f"{name} is {value}, not a finite 32-bit number. Fill or clip such values first."
    if value >= MAX_TABLE_SIZE:
        return f"{name} has id {value}, more than any table holds. Encode it with `hpcrec prepare`."
    if value >= limit:
        return (
            f"{name} has id {value}, outside its table of {limit} rows. "
            "Give the table's true size in --num-embeddings-per-feature."
        )
    return f"{name} has id {value}, outside its table. Ids are whole numbers from 0 to {limit - 1}."
