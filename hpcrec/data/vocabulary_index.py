"""A vocabulary as a hash table in a file, which is mapped and never loaded.

Value i is bytes[offsets[i]:offsets[i + 1]]. `index` is [segments, places, 2]: a key, and the
value's length above its id. Probing stays within a segment, so they are built one at a time.
Exported models hold these files: never change the keys or their places.
"""

from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import NULL_ID, RESERVED_IDS, UNKNOWN_ID
from hpcrec.data.clicks.parquet import reading
from hpcrec.data.raw.buckets import bucket_names
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.raw.text.words import word_at
from hpcrec.errors import InputError
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix
from hpcrec.jit.prefetch import AHEAD, prefetch
from hpcrec.storage.arrow_files import ParquetReader
from hpcrec.storage.spill import Spill
from hpcrec.storage.tensor_files import Streamed, TensorFile, write_tensors

FIRST_IDS = 32  # Among which to look for one that has not been retired.

_WORD = 8
_SEGMENT_PLACES = 1 << 20
_BATCH_BYTES = 1 << 22
_ENTRY = np.dtype([("key", "<i8"), ("entry", "<i8")])


def write_index(vocabulary: Path, size: int, path: Path) -> None:
    """From the Parquet file of a prepared dataset, which must have `size` rows."""
    segments = 3 * size // 2 // _SEGMENT_PLACES + 1
    places = 3 * size // 2 // segments + 1
    with closing(Spill(path.parent, _ENTRY, np.full(segments, places - 1))) as spill:
        count = length = 0
        for values in _values(vocabulary):
            lengths = values.ends.astype(np.int64) - values.starts
            ids, count = count + np.arange(len(lengths)), count + len(lengths)
            if count > size:
                break
            keys = _keys(*values)[lengths > 0]
            entries = np.stack([keys, (lengths << 32 | ids)[lengths > 0]], 1).view(_ENTRY)[:, 0]
            spill.add(_homes(keys, segments, places) // places, entries)
            length += int(lengths.sum())
        if count != size:
            raise InputError(f"{vocabulary} is not this dataset's. Copy or prepare it again.")

        def segment(number: int) -> Array:
            entries = spill.read(number).view(np.int64).reshape(-1, 2)
            return _segment(entries, _homes(entries[:, 0].copy(), segments, places), places)

        texts = (values.data[: values.ends[-1]] for values in _values(vocabulary))
        tensors = {
            "index": Streamed(np.int64, (segments, places, 2), map(segment, range(segments))),
            "offsets": Streamed(np.int64, (size + 1,), _offsets(vocabulary)),
            "bytes": Streamed(np.uint8, (length,), texts),
        }
        write_tensors(path, tensors)


class VocabularyIndex:
    def __init__(self, path: Path, hash_buckets: int | None = None) -> None:
        tensors = TensorFile(path, read_at_random=True).tensors
        self._segments, self._places, _ = tensors["index"].shape
        self._stored = tensors["index"].reshape(-1, 2), tensors["offsets"], tensors["bytes"]
        self.hash_buckets, self.text_bytes = hash_buckets, len(tensors["bytes"])
        self.size = len(tensors["offsets"]) - 1

    def ids_of(self, values: Cells) -> Array:
        """NULL_ID for an empty one, and UNKNOWN_ID for one that was rare or never seen."""
        if self.hash_buckets:
            values = Cells.of(bucket_names(values, self.hash_buckets))
        keys = _keys(*values)
        homes = _homes(keys, self._segments, self._places)
        return _find(*values, keys, homes, self._places, *self._stored)

    def retired_ids(self) -> Array:
        """Rising. Those that --forget-after has left without a value."""
        offsets = self._stored[1][RESERVED_IDS:]
        return RESERVED_IDS + np.flatnonzero(offsets[1:] == offsets[:-1])

    @cached_property
    def example(self) -> str | None:
        """A frequent value, for messages."""
        ids = np.arange(0 if self.hash_buckets else min(self.size, FIRST_IDS))
        return next(filter(None, self.take(ids).to_pylist()), None)

    def take(self, ids: Array) -> pa.Array:
        """The values of these ids."""
        _, offsets, stored = self._stored
        return Cells(stored, offsets[ids], offsets[ids + 1]).to_arrow().cast(pa.string())


def _values(path: Path) -> Iterator[Cells]:
    with reading(path), ParquetReader(path) as file:
        for group in range(file.num_row_groups):
            stored = file.metadata.row_group(group)
            rows = _BATCH_BYTES // (stored.total_byte_size // max(1, stored.num_rows) + 32) + 1
            for batch in file.iter_batches(rows, [group], ["value"], use_threads=False):
                yield Cells.of(batch["value"])


def _offsets(vocabulary: Path) -> Iterator[Array]:
    yield (ends := np.zeros(1, np.int64))
    for values in _values(vocabulary):
        yield (ends := ends[-1] + values.ends)


@kernel
def _keys(data: Array, starts: Array, ends: Array) -> Array:
    """A value of up to eight bytes is its own key, which spares comparing it."""
    keys = np.zeros(len(starts), np.int64)
    for row in range(len(starts)):
        key, end = np.uint64(0), np.int64(ends[row])
        for at in range(np.int64(starts[row]), end, _WORD):
            beyond = at + _WORD - end if at + _WORD > end else np.int64(0)
            word = word_at(data, at) & (~np.uint64(0) >> np.uint64(8 * beyond))
            key = word ^ (mix(key) if at > starts[row] else key)
        keys[row] = key
    return keys


@kernel
def _homes(keys: Array, segments: int, places: int) -> Array:
    homes, half = np.empty(len(keys), np.int64), np.uint64(32)
    for i in range(len(keys)):
        bits = mix(keys[i])
        segment = (bits >> half) * np.uint64(segments) >> half
        place = (bits << half >> half) * np.uint64(places) >> half
        homes[i] = segment * np.uint64(places) + place
    return homes


@kernel
def _segment(entries: Array, homes: Array, places: int) -> Array:
    segment = np.zeros((places, 2), np.int64)
    for i in range(len(entries)):
        place = homes[i] % places
        while segment[place, 1]:
            place = (place + 1) % places
        segment[place, 0], segment[place, 1] = entries[i, 0], entries[i, 1]
    return segment


@kernel
def _find(
    data: Array,
    starts: Array,
    ends: Array,
    keys: Array,
    homes: Array,
    places: int,
    index: Array,
    offsets: Array,
    stored: Array,
) -> Array:
    ids = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        prefetch(index, homes[min(row + AHEAD, len(keys) - 1)])
        start, length = np.int64(starts[row]), np.int64(ends[row]) - np.int64(starts[row])
        ids[row], place = UNKNOWN_ID if length else NULL_ID, homes[row]
        for _ in range(places if length else 0):
            entry = index[place, 1]
            if not entry:
                break
            id_ = entry & 0xFFFFFFFF
            if index[place, 0] == keys[row] and entry >> 32 == length and id_ < len(offsets) - 1:
                same = length if length <= _WORD else 0
                while same < length and stored[offsets[id_] + same] == data[start + same]:
                    same += 1
                if same == length:
                    ids[row] = id_
                    break
            place += 1 if (place + 1) % places else 1 - places
    return ids
