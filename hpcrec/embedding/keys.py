"""Keys: how they are packed, who owns them, and which of a batch's are distinct."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from hpcrec.arrays import Array
from hpcrec.hashing import mix
from hpcrec.jit import kernel
from hpcrec.schema import MAX_TABLE_SIZE

ID_BITS = (MAX_TABLE_SIZE - 1).bit_length()
PARTITIONED = -1
_ALL_PARTITIONED = np.empty(0, np.int64)


class Route(NamedTuple):
    """Distinct keys, in the order in which they are sent."""

    outgoing: Array  # Grouped by owner, and in their own order within each group.
    places: Array | None  # outgoing[places] gives the keys back. None if they kept their order.
    counts: Array  # Keys per owner.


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
    """Takes distinct keys. The owners are those of `owners_of`, unless others are given."""
    if ranks == 1:
        return Route(keys, None, np.array([len(keys)]))
    return Route(*_group_by_owner(keys, owners(keys) if owners else owners_of(keys, ranks), ranks))


@kernel
def owners_of(keys: Array, ranks: int) -> Array:
    owners = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        owners[i] = mix(keys[i]) % np.uint64(ranks)
    return owners


def deduplicate(keys: Array) -> tuple[Array, Array]:
    """The distinct keys in order of first use, and each key's place among them."""
    return number_keys(keys, _ALL_PARTITIONED, 0)


@kernel
def number_keys(keys: Array, first_rows: Array, replicated_rows: int) -> tuple[Array, Array]:
    """The distinct keys of partitioned tables in order of first use, and an int32 for each key.

    A replicated table's keys count on from its entry in `first_rows`, and the distinct keys from
    `replicated_rows`. Whether a key is new cannot be predicted, so the loop does not branch on it.
    """
    numbers, hashed = np.empty(len(keys), np.int32), len(keys)
    left = np.empty(len(keys) + 1 if replicated_rows else 0, np.uint32)
    if replicated_rows:
        hashed = 0
        for i in range(len(keys)):
            first = first_rows[np.uint64(keys[i] >> ID_BITS)]
            numbers[i] = first + (keys[i] & (MAX_TABLE_SIZE - 1))
            left[np.uint64(hashed)] = i
            hashed += first == PARTITIONED
    bits = 1
    while 1 << bits < 2 * hashed:
        bits += 1
    places, mask = np.zeros(1 << bits, np.uint32), np.uint64((1 << bits) - 1)
    distinct = np.empty(hashed + 1, np.int64)  # Empty buckets lead to 0: the key in hand.
    count = np.uint32(0)
    for turn in range(hashed):
        item = left[turn] if replicated_rows else np.uint32(turn)
        key = distinct[0] = distinct[count + np.uint32(1)] = keys[item]
        # The high bits, since all keys of one owner may share the low ones.
        bucket = mix(key) >> np.uint64(64 - bits)
        while distinct[places[bucket]] != key:
            bucket = (bucket + np.uint64(1)) & mask
        new = np.uint32(places[bucket] == 0)
        count = np.uint32(count + new)
        places[bucket] += new * count
        numbers[item] = replicated_rows + np.int64(places[bucket]) - 1
    return distinct[1 : count + 1], numbers


@kernel
def renumber(numbers: Array, places: Array, first: int) -> None:
    """Follows the distinct keys, which count from `first`, to their new `places`."""
    for i in range(len(numbers)):
        if numbers[i] >= first:
            numbers[i] = first + places[np.uint64(numbers[i] - first)]


@kernel
def _group_by_owner(keys: Array, owners: Array, ranks: int) -> tuple[Array, Array, Array]:
    counts = np.zeros(ranks, np.int64)
    for owner in owners:
        counts[np.uint64(owner)] += 1
    next_place = np.zeros(ranks, np.uint64)
    for owner in range(1, ranks):
        next_place[owner] = next_place[owner - 1] + np.uint64(counts[owner - 1])
    grouped, places = np.empty_like(keys), np.empty_like(keys)
    for i in range(len(keys)):
        place = next_place[np.uint64(owners[i])]
        grouped[place], places[i] = keys[i], place
        next_place[np.uint64(owners[i])] = place + np.uint64(1)
    return grouped, places, counts
