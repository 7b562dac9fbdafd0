"""Keys: how they are packed, who owns them, and which of a batch's are distinct."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from hpcrec.arrays import Array
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix
from hpcrec.jit.prefetch import ROWS_AHEAD, prefetch
from hpcrec.schema import MAX_TABLE_SIZE

ID_BITS = (MAX_TABLE_SIZE - 1).bit_length()
PARTITIONED = -1


@dataclass(frozen=True)
class IdColumns:
    """Stands for the keys of these ids, row by row. Those of replicated tables are never made."""

    tables: Array  # Of each column, as int64.
    ids: Array  # [samples, columns]

    def __len__(self) -> int:
        return self.ids.size


Keys: TypeAlias = Array | IdColumns


def packed(keys: Keys) -> Array:
    return pack_keys(keys.tables, keys.ids).reshape(-1) if isinstance(keys, IdColumns) else keys


class Route(NamedTuple):
    """Distinct keys, in the order in which they are sent."""

    outgoing: Array  # Grouped by owner, and in their own order within each group.
    places: Array | None  # outgoing[places] gives the keys back. None if they kept their order.
    counts: Array  # Keys per owner.


def pack_keys(tables: Array, ids: Array) -> Array:
    """Table and id take separate bits, so a table can grow without moving any key."""
    if ids.ndim == 2 and tables.shape == ids.shape[1:] and ids.dtype == np.int32:
        return _pack_columns(tables.astype(np.int64), ids)  # A step's ids, three times as fast.
    return np.add(tables.astype(np.int64) << ID_BITS, ids, dtype=np.int64)


@kernel
def _pack_columns(tables: Array, ids: Array) -> Array:
    keys = np.empty(ids.shape, np.int64)
    for row in range(len(ids)):
        prefetch(ids, row + ROWS_AHEAD)
        for column in range(len(tables)):
            keys[row, column] = (tables[column] << ID_BITS) + ids[row, column]
    return keys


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
    if ranks & (ranks - 1):
        for i in range(len(keys)):
            owners[i] = mix(keys[i]) % np.uint64(ranks)
    else:  # The same, without the slow division.
        for i in range(len(keys)):
            owners[i] = mix(keys[i]) & np.uint64(ranks - 1)
    return owners


@kernel
def deduplicate(keys: Array) -> tuple[Array, Array]:
    """The distinct keys in order of first use, and each key's place among them as an int32."""
    firsts = _first_uses(keys)
    distinct, counts = np.empty(len(keys) + 1, np.int64), np.empty(len(keys), np.int32)
    count = np.uint64(0)
    for i in range(len(keys)):
        distinct[count], counts[i] = keys[i], count
        count += np.uint64(firsts[i] == i)
    places = np.empty(len(keys), np.int32)
    for i in range(len(keys)):
        places[i] = counts[firsts[i]]
    return distinct[:count], places


@kernel
def _first_uses(keys: Array) -> Array:
    """Where each key first stands. Whether a key is new cannot be predicted, so nothing branches.

    Going backwards, each item overwrites its bucket, which leaves the earliest there. Items that
    then find another key in their bucket try again among themselves, with another hash.
    """
    count, bits = len(keys), _bits_for(len(keys))
    earliest, left = np.empty(1 << bits, np.uint32), np.empty(count + 1, np.uint32)
    firsts, buckets = np.empty(count, np.uint32), np.empty(count, np.uint32)
    for i in range(count):
        buckets[i] = np.uint64(keys[i]) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)
    for i in range(count):
        earliest[buckets[np.uint64(count - 1 - i)]] = count - 1 - i
    lost, attempt = np.uint64(0), 0
    for i in range(count):
        firsts[i], left[lost] = earliest[buckets[i]], i
        lost += np.uint64(keys[firsts[i]] != keys[i])
    while lost:
        count, lost, attempt = int(lost), np.uint64(0), attempt + 1
        bits = _bits_for(count)
        for i in range(count):
            buckets[i] = mix(keys[left[i]] + attempt) >> np.uint64(64 - bits)
        for i in range(count):
            earliest[buckets[np.uint64(count - 1 - i)]] = left[np.uint64(count - 1 - i)]
        for i in range(count):
            item = left[i]
            firsts[item], left[lost] = earliest[buckets[i]], item
            lost += np.uint64(keys[firsts[item]] != keys[item])
    return firsts


@kernel
def _bits_for(count: int) -> int:
    bits = 1
    while 1 << bits < count:
        bits += 1
    return bits


def number_keys(keys: Keys, first_rows: Array, replicated_rows: int) -> tuple[Array, Array]:
    """The distinct keys of partitioned tables in order of first use, and an int32 for each key.

    A replicated table's keys count on from its entry in `first_rows`, and the distinct keys from
    `replicated_rows`.
    """
    if not replicated_rows:
        return deduplicate(packed(keys))
    if isinstance(keys, IdColumns):
        return _number_columns(keys.tables, keys.ids, first_rows, replicated_rows)
    return _number_keys(keys, first_rows, replicated_rows)


@kernel
def _number_columns(
    tables: Array, ids: Array, first_rows: Array, replicated_rows: int
) -> tuple[Array, Array]:
    firsts = first_rows[tables].astype(np.int32)
    routed = np.flatnonzero(firsts == PARTITIONED).astype(np.uint32)
    bits = tables[routed] << ID_BITS
    numbers, others = np.empty(ids.shape, np.int32), np.empty((len(ids), len(routed)), np.int64)
    for row in range(len(ids)):
        prefetch(ids, row + ROWS_AHEAD)
        for column in range(len(firsts)):
            numbers[row, column] = firsts[column] + ids[row, column]
        for other in range(len(routed)):
            others[row, other] = bits[other] + ids[row, routed[other]]
    distinct, places = deduplicate(others.reshape(-1))
    by_row = places.reshape(others.shape)
    for row in range(len(ids)):
        for other in range(len(routed)):
            numbers[row, routed[other]] = replicated_rows + by_row[row, other]
    return distinct, numbers.reshape(-1)


@kernel
def _number_keys(keys: Array, first_rows: Array, replicated_rows: int) -> tuple[Array, Array]:
    numbers, count = np.empty(len(keys), np.int32), np.uint64(0)
    others, items = np.empty(len(keys) + 1, np.int64), np.empty(len(keys) + 1, np.uint32)
    for i in range(len(keys)):
        first = first_rows[np.uint64(keys[i] >> ID_BITS)]
        numbers[i] = first + (keys[i] & (MAX_TABLE_SIZE - 1))
        others[count], items[count] = keys[i], i
        count += np.uint64(first == PARTITIONED)
    distinct, places = deduplicate(others[:count])
    for i in range(len(places)):
        numbers[items[i]] = replicated_rows + places[i]
    return distinct, numbers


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
