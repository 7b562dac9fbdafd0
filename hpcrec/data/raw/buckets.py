"""--hash-buckets. Stored datasets and models follow from this hash: never change it."""

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import RESERVED_IDS
from hpcrec.data.raw.text.cells import Cells
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix
from hpcrec.schema import NO_GROUP


def bucket_names(values: Cells, table_size: int) -> pa.Array:
    """Each value's bucket, as the text that takes its place. An empty value stays empty."""
    buckets = pa.array(
        _buckets(*values, table_size - RESERVED_IDS), mask=values.starts == values.ends
    )
    return buckets.cast(pa.large_string()).fill_null("")


def hashes_of(values: Cells) -> Array:
    """Of 63 bits, so that distinct values all but never meet. NO_GROUP for an empty one."""
    return np.where(values.starts == values.ends, NO_GROUP, 1 + _buckets(*values, (1 << 63) - 1))


@kernel
def _buckets(data: Array, starts: Array, ends: Array, count: int) -> Array:
    """64-bit FNV-1a, then mixed."""
    buckets = np.empty(len(starts), np.int64)
    for row in range(len(starts)):
        state = np.uint64(0xCBF29CE484222325)
        for i in range(starts[row], ends[row]):
            state = (state ^ np.uint64(data[i])) * np.uint64(0x100000001B3)
        buckets[row] = mix(state) % np.uint64(count)
    return buckets
