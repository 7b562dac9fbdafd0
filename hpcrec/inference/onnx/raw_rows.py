"""From encoded samples back to raw values, on which the file and `predict` are compared."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import UNKNOWN_ID, DenseFeature
from hpcrec.inference.columns import IdColumn

Columns = dict[tuple[str, bool], Array]  # By name, and by whether it is numeric in this role.


def raw_values(column: IdColumn, ids: Array) -> Array:
    """Text in the shape of the ids, which is empty for missing values and for padding."""
    if column.index is None:
        return ids.astype(np.int64)
    known = column.index.take(ids.clip(0, column.size - 1).reshape(-1).astype(np.int64))
    values = known.to_numpy(zero_copy_only=False).reshape(ids.shape)
    unseen = np.flatnonzero(ids == UNKNOWN_ID)
    values.flat[unseen] = [f"unseen value {place}" for place in unseen]
    return values


def raw_numbers(numbers: Array, features: Sequence[DenseFeature], steps: Sequence[str]) -> Array:
    """Of [..., features], in float32. Those of the first sample are missing."""
    raw = numbers * np.array([f.std for f in features]) + np.array([f.mean for f in features])
    if "log1p" in steps or "signed-log1p" in steps:
        raw = np.sign(raw) * np.expm1(np.abs(raw))
    raw[0] = np.nan
    return raw.astype(np.float32)


def as_lists(values: Array, present: Array) -> pa.Array:
    """[rows, length] to Arrow's lists."""
    offsets = pa.array(np.append(0, present.sum(1).cumsum()), pa.int32())
    kind = pa.string() if values.dtype == object else None
    return pa.ListArray.from_arrays(offsets, pa.array(values[present], kind))


def share_columns(columns: Columns) -> None:
    """A column that is both numeric and categorical has one value for both roles."""
    for name, is_numeric in columns:
        if is_numeric and (name, False) in columns:
            columns[name, True] = numbers = columns[name, True].round()
            text = np.where(np.isnan(numbers), "", np.char.mod("%.0f", numbers + 0.0))
            columns[name, False] = text.astype(object)
