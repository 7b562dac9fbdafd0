"""The host store's index, which takes 13 to 19 bytes a key where a KeyMap takes 27 to 80."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hpcrec.arrays import Array
from hpcrec.embedding.stores.growing import GrowingArray
from hpcrec.embedding.stores.team import Team, in_parts
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix
from hpcrec.jit.keymap import MISSING
from hpcrec.jit.prefetch import AHEAD, prefetch

_MAX_LOAD = 0.75
_MOVED_PER_KEY = 16  # Entries, so an outgrown table's load rises by at most 1/16.
_WINDOW = 16  # Entries that a probe compares at once, which spares it most branches.
_HASH_BITS = 63
_NO_BORDER = (1 << _HASH_BITS) - 1
_LEAST_KEYS = 1024  # That are worth a thread.


class MemoryIndex:
    """Gives keys the places 0, 1, 2 and so on.

    The keys lie in order of place. A linear-probing table holds each place + 1 in an entry's low
    bits, and some of the key's hash in the rest, which saves most looks at other keys.

    A table is in order of hash, so it can move into a larger one a little at a time, and no step
    waits for all of it. Hashes below a border are in the larger one.
    """

    def __init__(self, team: Team) -> None:
        self._team = team
        self._keys = GrowingArray(np.int64)
        self._keys.reserve(1)  # A search reads it for missing keys.
        self._count = 0
        self._table = self._outgrown = _empty_table(16 * _WINDOW)
        self._border = _NO_BORDER

    def __len__(self) -> int:
        return self._count

    def keys_at(self, places: slice) -> Array:
        return self._keys.array[: self._count][places].copy()

    def find(self, keys: Array) -> tuple[Array, Array]:
        """Which keys have a place, and the places of those."""
        return _compact(self._find(keys)[0])

    def place(self, keys: Array) -> Array:
        """The places of distinct keys. Those that had none get the next ones."""
        places, new = self._find(keys)
        if new:
            self._make_room(new)
            _add(*self._view(), keys, places, self._count)
            self._count += new
        return places

    def expect(self, count: int) -> None:
        """Spares an empty index all the moves on its way to that size."""
        if not self._count and count > _MAX_LOAD * (len(self._table.array) // 2):
            self._table = self._outgrown = _table_for(count)

    def _find(self, keys: Array) -> tuple[Array, int]:
        return _find(self._team.state, *self._view(), keys)

    def _view(self) -> tuple[Array, Array, int, Array]:
        return self._table.array, self._outgrown.array, self._border, self._keys.array

    def _make_room(self, new: int) -> None:
        count = self._count + new
        self._keys.reserve(count + 1)
        self._move(_MOVED_PER_KEY * new)
        if count > _MAX_LOAD * (len(self._table.array) // 2):
            assert self._border == _NO_BORDER, "a move ends long before the larger table is full"
            self._table, self._border = _table_for(count), 0
            self._move(_MOVED_PER_KEY * new)

    def _move(self, entries: int) -> None:
        if self._border == _NO_BORDER:
            return
        table, outgrown, border, known = self._view()
        self._border, moved = _move(table, outgrown, border, known, entries)
        self._outgrown.release(moved)
        if self._border == _NO_BORDER:
            self._outgrown = self._table


def _table_for(keys: int) -> GrowingArray:
    return _empty_table(1 << int(keys / _MAX_LOAD).bit_length())


def _empty_table(size: int) -> GrowingArray:
    """Probes run on into a second half rather than wrap round. Untouched, that takes no memory."""
    table = GrowingArray(np.uint32 if size <= 1 << 32 else np.int64, limit=2 * size)
    table.reserve(2 * size)
    return table


@kernel
def _hash(key: int) -> int:
    hashed = np.int64(mix(key) >> np.uint64(1))
    return hashed - (hashed >> 10)  # type: ignore[return-value]  # The last homes stay free.


@kernel
def _shape(table: Array) -> tuple[int, int]:
    """The shift from a hash to its home, and the mask of an entry's place."""
    shift, mask = _HASH_BITS, len(table) // 2 - 1
    while mask >> (_HASH_BITS - shift):
        shift -= 1
    return shift, mask


def _first_in_window(_: Any, table: Any, spot: Any, mask: Any, tag: Any) -> Any:
    """How far from `spot` the first entry is that is empty or has the tag, or else _WINDOW."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        entry = ir.IntType(table.dtype.bitwidth)
        window, lanes = ir.VectorType(entry, _WINDOW), ir.VectorType(ir.IntType(32), _WINDOW)

        def repeated(value: Any) -> Any:
            first = builder.insert_element(window(None), builder.trunc(value, entry), entry(0))
            return builder.shuffle_vector(first, window(None), lanes(None))

        start = builder.gep(
            context.make_array(table)(context, builder, values[0]).data, values[1:2]
        )
        entries = builder.load(builder.bitcast(start, window.as_pointer()), align=4)
        tags = builder.and_(entries, repeated(builder.not_(values[2])))
        tagged = builder.icmp_unsigned("==", tags, repeated(values[3]))
        ends = builder.or_(tagged, builder.icmp_unsigned("==", entries, window(None)))
        first = builder.cttz(builder.bitcast(ends, ir.IntType(_WINDOW)), ir.IntType(1)(0))
        return builder.zext(first, ir.IntType(64))

    return types.int64(table, *[types.int64] * 3), generate


_skipped = intrinsic(_first_in_window)


@kernel
def _probe(table: Array, spot: int, mask: int, tag: int) -> int:
    """The first entry from `spot` on that is empty or has the tag."""
    while True:
        skipped: int = _skipped(table, spot, mask, tag)
        spot += skipped
        if skipped < _WINDOW:
            return spot


@kernel
def _look_ahead(table: Array, home: int) -> None:
    prefetch(table, home)
    prefetch(table, home + _WINDOW - 1)


@kernel
def _find(
    team: Array, table: Array, outgrown: Array, border: int, known: Array, keys: Array
) -> tuple[Array, int]:
    """Each key's place or MISSING, and how many are missing."""
    places = np.full(len(keys), MISSING)
    _search(team, len(keys), _LEAST_KEYS, (table, np.int64(0), border, known, keys, places))
    if border != _NO_BORDER:
        rest = outgrown, border, np.int64(_NO_BORDER), known, keys, places
        _search(team, len(keys), _LEAST_KEYS, rest)
    missing = 0
    for place in places:
        missing += place == MISSING
    return places, missing


@in_parts
def _search(
    start: int, stop: int, table: Array, low: int, high: int, known: Array, keys: Array, at: Array
) -> None:
    """Puts into `at` the places of the keys whose hashes lie from `low` to below `high`."""
    shift, mask = _shape(table)
    for i in range(start, stop):
        ahead = _hash(keys[min(i + 2 * AHEAD, stop - 1)])
        _look_ahead(table, ahead >> shift if low <= ahead < high else 0)
        hashed = _hash(keys[i])
        if low <= hashed < high:
            spot = _probe(table, hashed >> shift, mask, hashed & ~mask & 0xFFFFFFFF)
            at[i] = (table[spot] & mask) - 1
            prefetch(known, max(at[i], 0))
    for i in range(start, stop):  # A loop of its own, so that the cache misses overlap.
        if (at[i] != MISSING) & (known[max(at[i], 0)] != keys[i]):
            spot = _hash(keys[i]) >> shift
            while table[spot] and known[(table[spot] & mask) - 1] != keys[i]:
                spot += 1
            at[i] = (table[spot] & mask) - 1


@kernel
def _compact(places: Array) -> tuple[Array, Array]:
    found, count = np.empty(len(places), np.bool_), 0
    for i in range(len(places)):
        found[i], places[count] = places[i] != MISSING, places[i]
        count += found[i]
    return found, places[:count]


@kernel
def _add(
    table: Array, outgrown: Array, border: int, known: Array, keys: Array, places: Array, first: int
) -> None:
    count = first
    for i in range(len(keys)):
        is_new, known[count] = places[i] == MISSING, keys[i]  # Without a branch.
        places[i] = count if is_new else places[i]
        count += is_new
    added = np.arange(first, count)
    _enter(table, np.int64(0), border, known, added)
    if border != _NO_BORDER:
        _enter(outgrown, border, np.int64(_NO_BORDER), known, added)


@kernel
def _enter(table: Array, low: Any, high: Any, known: Array, places: Array) -> None:
    shift, mask = _shape(table)
    for i in range(len(places)):
        prefetch(known, places[min(i + 3 * AHEAD, len(places) - 1)])
        ahead = _hash(known[places[min(i + AHEAD, len(places) - 1)]])
        _look_ahead(table, ahead >> shift if low <= ahead < high else 0)
        hashed = _hash(known[places[i]])
        if low <= hashed < high:
            spot = _probe(table, hashed >> shift, mask, 1)  # No tag has that bit.
            table[spot] = hashed & ~mask & 0xFFFFFFFF | (places[i] + 1)


@kernel
def _move(table: Array, outgrown: Array, border: int, known: Array, least: int) -> tuple[int, int]:
    """Stops at an empty entry, which no probe crosses. Returns the border and that entry."""
    shift, mask = _shape(outgrown)
    start = border >> shift
    stop = min(start + least, mask + 1)
    while outgrown[stop]:
        stop += 1
    places = np.empty(1024, np.int64)
    for first in range(start, stop, len(places)):
        count = 0
        for entry in outgrown[first : min(first + len(places), stop)]:
            places[count] = (entry & mask) - 1
            count += entry != 0
        _enter(table, np.int64(0), np.int64(_NO_BORDER), known, places[:count])
    return _NO_BORDER if stop > mask else stop << shift, stop
