"""Counts one range of a feature's values, and gives them their ids.

Ids go by falling count and then by value. Ranges go by value too, so a range needs to know no more
of the others than how many of their values have each count.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import NULL_ID, UNKNOWN_ID
from hpcrec.data.raw.text.cells import string_buffers
from hpcrec.data.vocabulary_history import ASSIGNED_IN, SEEN_IN
from hpcrec.errors import InputError
from hpcrec.prepare.pack import Pack, PackWriter, narrowed
from hpcrec.prepare.vocabulary.retiring import Extension, ids_at
from hpcrec.prepare.vocabulary.runs import Run
from hpcrec.prepare.vocabulary.sorting import sorted_distinct

_MOST_IDS = (1 << 31) - 1
_EARLIER = ("ids", "counts", SEEN_IN, ASSIGNED_IN)


def count_range(
    runs: Sequence[Run], cuts: Array, threshold: int, extension: Extension, out: PackWriter
) -> None:
    slices, counts, known = [pa.array([], pa.large_binary())], [np.empty(0, np.int64)], []
    position = 0
    for run, (start, end) in zip(runs, cuts.tolist(), strict=True):
        if start == end:
            continue
        with Pack(run.path) as pack:
            slices.append(pack.strings("values", run.index, start, end))
            if pack.count("ids"):
                stored = [pack.read(name, run.index, start, end) for name in _EARLIER]
                known.append((slice(position, position + end - start), stored))
        counts.append(_counts(run, start, end))
        position += end - start
    values, places = sorted_distinct(pa.concat_arrays(slices))
    totals = np.zeros(len(values), np.int64)
    np.add.at(totals, places, np.concatenate(counts))

    ids = np.full(len(values), UNKNOWN_ID, np.int32)
    seen_in, assigned_in = np.full((2, len(values)), extension.number, np.int32)
    is_trained = totals > 0  # By the new logs. Otherwise an id would stand for an untrained row.
    in_runs = np.bincount(places) if known else places
    for part, (earlier_ids, earlier_counts, seen, assigned) in known:
        own = places[part]
        ids[own], is_trained[own] = earlier_ids, totals[own] > earlier_counts
        seen_in[own] = np.where(in_runs[own] > 1, extension.number, seen)
        assigned_in[own] = np.where(earlier_ids == UNKNOWN_ID, extension.number, assigned)
    if len(values) and not values[0].as_py():
        ids[0] = NULL_ID
    is_stale = extension.is_stale(seen_in)
    out.add("retired", ids[is_stale & (ids > UNKNOWN_ID)])
    out.add_json("forgotten", int(totals[is_stale].sum()))
    ids[is_stale], totals[is_stale] = UNKNOWN_ID, 0
    out.add(SEEN_IN, narrowed(seen_in, extension.number))
    out.add(ASSIGNED_IN, narrowed(assigned_in, extension.number))

    qualifies = is_trained & (totals >= threshold) if threshold else ~is_stale
    new = np.flatnonzero((ids == UNKNOWN_ID) & qualifies)
    new = new[np.argsort(-totals[new], kind="stable")]
    levels, sizes = np.unique(-totals[new], return_counts=True)
    out.add_strings("values", values)
    for name, array in (("places", places), ("counts", totals), ("new", new)):
        out.add(name, narrowed(array))
    for name, array in (("ids", ids), ("levels", levels), ("level sizes", sizes)):
        out.add(name, array)


def number_range(
    counted: Sequence[Path],
    own: int,
    free: Path | None,
    first_id: int,
    max_size: int | None,
    out: PackWriter,
) -> None:
    with Pack(counted[own]) as pack:
        ids, counts, new, sizes = map(pack.read, ("ids", "counts", "new", "level sizes"))
        values, places = pack.strings("values"), pack.read("places")
        seen_in, assigned_in = pack.read(SEEN_IN), pack.read(ASSIGNED_IN)
        retired, forgotten = len(pack.read("retired")), pack.json("forgotten")
    starts = _level_starts(counted, own) - (np.cumsum(sizes) - sizes)
    new_ids = ids_at(np.repeat(starts, sizes) + np.arange(len(new)), free, first_id)
    fits = new_ids < max(max_size or np.inf, first_id)
    if new_ids[fits].max(initial=0) > _MOST_IDS:
        raise InputError("a column has over 2 billion values. Give --max-size or --hash-buckets.")
    ids[new[fits]] = new_ids[fits]
    kept = np.flatnonzero(ids > UNKNOWN_ID)
    kept = kept[np.argsort(ids[kept])]
    out.add("ids of runs", ids[places])
    out.add("ids", ids[kept])
    out.add(ASSIGNED_IN, assigned_in[kept])
    rare = np.flatnonzero((ids == UNKNOWN_ID) & (counts > 0))
    for prefix, longest, chosen in (("", "longest", kept), ("rare ", "longest rare", rare)):
        out.add(f"{prefix}count", narrowed(counts[chosen]))
        out.add(f"{prefix}{SEEN_IN}", seen_in[chosen])
        out.add_strings(f"{prefix}values", text := values.take(chosen))
        out.add_json(longest, int(np.diff(string_buffers(text)[0]).max(initial=0)))
    seen = counts[(ids != NULL_ID) & (counts > 0)]
    figures = {
        "kept": len(kept),
        "added": fits.sum(),
        "retired": retired,
        "without_id": len(rare),
        "values": counts.sum() + forgotten,
        "forgotten": forgotten,
        "nulls": counts[ids == NULL_ID].sum(),
        "rare": counts[ids == UNKNOWN_ID].sum(),
        "distinct": len(seen),
        "seen_once": (seen == 1).sum(),
    }
    out.add_json("figures", {name: int(figure) for name, figure in figures.items()})


def _counts(run: Run, start: int, end: int) -> Array:
    if run.counts is None:
        return np.zeros(end - start, np.int64)
    with Pack(run.counts) as pack:
        return pack.read("counts", run.index, start, end).astype(np.int64)


def _level_starts(counted: Sequence[Path], own: int) -> Array:
    """For each count in this range: how many values of all ranges come before its first."""
    with Pack(counted[own]) as pack:
        levels = pack.read("levels")
    starts = np.zeros(len(levels), np.int64)
    for other, path in enumerate(counted):
        with Pack(path) as pack:
            before = np.concatenate([[0], np.cumsum(pack.read("level sizes"))])
            starts += before[
                np.searchsorted(pack.read("levels"), levels, "right" if other < own else "left")
            ]
    return starts
