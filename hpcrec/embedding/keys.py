"""Keys: how they are packed, who owns them, and which of a batch's are distinct."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from hpcrec.arrays import Array
from hpcrec.hashing import mix
from hpcrec.jit import kernel
from hpcrec.schema import MAX_TABLE_SIZE

ID_BITS = (MAX_TABLE_SIZE - 1).bit_length()


class Route(NamedTuple):
    distinct: Array  # Grouped by owner, and in order of first use within each group.
    inverse: Array  # distinct[inverse] gives the keys back.
    counts: Array  # Distinct keys per owner.


def pack_keys(tables: Array, ids: Array) -> Array:
    """Table and id take separate bits, so a table can grow without moving any key."""
    return np.add(tables.astype(np.int64) << ID_BITS, ids, dtype=np.int64)


def by_table(pieces: Iterable[tuple[Array, Array]]) -> Iterator[tuple[int, Array, Array]]:
    """Pieces of keys and rows, such as a checkpoint's, as pieces of one table's ids and rows."""
    for keys, rows in pieces:
        tables = keys >> ID_BITS
        for table in np.unique(tables).tolist():
            own = tables == table
            yield table, keys[own] & (MAX_TABLE_SIZE - 1), rows[own]


def route(keys: Array, ranks: int, owners: Callable[[Array], Array] | None = None) -> Route:
    """The owners are those of `owners_of`, unless others are given."""
    distinct, inverse = deduplicate(keys)
    chosen = owners(distinct) if owners else owners_of(distinct, ranks)
    return Route(*_group_by_owner(distinct, inverse, chosen, ranks))


@kernel
def owners_of(keys: Array, ranks: int) -> Array:
    owners = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        owners[i] = mix(keys[i]) % np.uint64(ranks)
    return owners


@kernel
def deduplicate(keys: Array) -> tuple[Array, Array]:
    """The distinct keys in order of first use, and each key's place among them.

    Whether a key is new cannot be predicted, so the loop does not branch on it.
    """
    bits = 1
    while 1 << bits < 2 * len(keys):
        bits += 1
    places, mask = np.zeros(1 << bits, np.uint32), np.uint64((1 << bits) - 1)
    distinct = np.empty(len(keys) + 1, np.int64)  # Empty buckets lead to 0: the key in hand.
    inverse = np.empty(len(keys), np.int64)
    count = np.uint32(0)
    for i in range(len(keys)):
        key = distinct[0] = distinct[count + np.uint32(1)] = keys[i]
        # The high bits, since all keys of one owner may share the low ones.
        bucket = mix(key) >> np.uint64(64 - bits)
        while distinct[places[bucket]] != key:
            bucket = (bucket + np.uint64(1)) & mask
        new = np.uint32(places[bucket] == 0)
        count = np.uint32(count + new)
        places[bucket] += new * count
        inverse[i] = np.int64(places[bucket]) - 1
    return distinct[1 : count + 1], inverse


@kernel
def _group_by_owner(
    distinct: Array, inverse: Array, owners: Array, ranks: int
) -> tuple[Array, Array, Array]:
    counts = np.zeros(ranks, np.int64)
    for owner in owners:
        counts[owner] += 1
    next_place = np.zeros(ranks, np.int64)
    for owner in range(1, ranks):
        next_place[owner] = next_place[owner - 1] + counts[owner - 1]
    grouped = np.empty_like(distinct)
    moved_to = np.empty_like(distinct)
    for i in range(len(distinct)):
        moved_to[i] = next_place[owners[i]]
        grouped[moved_to[i]] = distinct[i]
        next_place[owners[i]] += 1
    for i in range(len(inverse)):
        inverse[i] = moved_to[inverse[i]]
    return grouped, inverse, counts
