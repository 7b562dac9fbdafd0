"""What a stored vocabulary says of its ids over time: which are new, retired or seen only once.

A dataset's extension number counts the --extend steps that led to it.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import RESERVED_IDS
from hpcrec.data.clicks.parquet import open_parquet, reading

# Columns of an extension's vocabularies, which hold extension numbers. A retired id is assigned
# to nothing, anew in each extension.
SEEN_IN, ASSIGNED_IN = "seen_in", "assigned_in"
RETIRED = -1  # In SEEN_IN.

_BATCH_ROWS = 1 << 20  # A multiple of 8, so that the bits of batches can be joined.


def assigned_after(path: Path, extension: int, size: int) -> Array:
    """The rising ids below `size` that no longer mean what they meant in that extension."""
    found = [np.empty(0, np.int64)]
    for first, numbers in column_of(path, ASSIGNED_IN):
        found.append(first + np.flatnonzero(numbers[: max(0, size - first)] > extension))
    return np.concatenate(found)


def retired_ids(path: Path) -> Array:
    """The rising ids that --forget-after has freed, and that no new value has taken yet."""
    found = (first + np.flatnonzero(seen == RETIRED) for first, seen in column_of(path, SEEN_IN))
    return np.concatenate([np.empty(0, np.int64), *found])


def seen_once(path: Path) -> tuple[int, Array]:
    """Which ids have one training row: none below the first result, and all beyond the bits.

    The bits are for the ids in between. There is one byte of them while ids go by falling count.
    """
    bits = []
    for first, counts in column_of(path, "count"):
        is_once = np.append(counts == 1, np.ones(-len(counts) % 8, np.bool_))
        is_once[: max(0, RESERVED_IDS - first)] = False
        bits.append(np.packbits(is_once, bitorder="little"))
    joined = np.concatenate(bits)
    end = len(joined) - int((joined[::-1] != 0xFF).argmax())
    start = min(int(np.append(joined != 0, True).argmax()), end)
    return 8 * start, joined[start:end].copy()


def column_of(path: Path, name: str) -> Iterator[tuple[int, Array]]:
    """In pieces, each with its first id. There are none if the file lacks the column."""
    with reading(path), open_parquet(path) as file:
        if name in file.schema_arrow.names:
            first = 0
            for batch in file.iter_batches(_BATCH_ROWS, columns=[name], use_threads=False):
                yield first, batch[0].to_numpy()
                first += len(batch)
