"""Cuts long histories into windows, so that each event but a history's first is a target once.

They are cut from the newest event back, and a window's first event is the last of the one before.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.arrays import Array


def window_counts(lists: pa.Array | pa.ChunkedArray, span: int) -> Array:
    targets = np.maximum(pc.list_value_length(lists).fill_null(0).to_numpy() - 1, 0)
    return -(-targets // (span - 1))


def in_windows(batch: pa.RecordBatch, span: int) -> pa.RecordBatch:
    """Each list becomes lists of 2 to `span` values."""
    return pa.record_batch([_cut(lists, span) for lists in batch.columns], batch.schema.names)


def _cut(lists: pa.Array, span: int) -> pa.Array:
    lengths, counts = (
        pc.list_value_length(lists).fill_null(0).to_numpy(),
        window_counts(lists, span),
    )
    rows = np.repeat(np.arange(len(lists)), counts)
    later = np.cumsum(counts)[rows] - 1 - np.arange(len(rows))
    ends = np.cumsum(lengths)[rows] - later * (span - 1)
    sizes = np.minimum(lengths[rows] - later * (span - 1), span)
    offsets = np.append(0, np.cumsum(sizes))
    events = np.repeat(ends - offsets[1:], sizes) + np.arange(offsets[-1])
    return pa.LargeListArray.from_arrays(offsets, lists.flatten().take(events))
