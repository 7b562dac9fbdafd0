"""From the clicks of whole sessions to a model's lists: the same for `prepare` and `predict`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import UNKNOWN_ID, DenseFeature
from hpcrec.data.raw.config import Repeats
from hpcrec.data.raw.dense import standardize
from hpcrec.data.sessions.manifest import (
    SESSION_ID,
    WEEKDAY,
    SessionFields,
    SessionManifest,
    list_column,
)

DAY = 86_400 * 10**9  # Times are nanoseconds since 1970, in UTC.

_THURSDAY = 4  # The first day of 1970, with Monday as 1.
WEEKDAY_SINES = np.sin(2 * np.pi * (np.arange(7) + _THURSDAY) / 7).round(12).astype(np.float32)


class Clicks(NamedTuple):
    """In the order of the log. Text is large_binary, and empty where missing."""

    sessions: pa.Array
    times: Array
    values: list[pa.Array]  # The items, and then the categorical side columns.
    dense: Array  # [features, clicks], scaled but not standardized; NaN where missing.

    @staticmethod
    def joined(parts: Sequence["Clicks"]) -> "Clicks":
        sessions, times, values, dense = zip(*parts, strict=True)
        return Clicks(
            pa.concat_arrays(sessions),
            np.concatenate(times),
            [pa.concat_arrays(column) for column in zip(*values, strict=True)],
            np.concatenate(dense, axis=1),
        )

    def take(self, rows: Array) -> "Clicks":
        values = [column.take(rows) for column in self.values]
        return Clicks(self.sessions.take(rows), self.times[rows], values, self.dense[:, rows])


class Arranged(NamedTuple):
    rows: Array  # The clicks that stay, session by session.
    lengths: Array
    started: Array  # The time of each session's first click, kept or not.


class Encoded(NamedTuple):
    """Sessions with all that the vocabularies know of their clicks."""

    sessions: pa.Array
    lengths: Array
    times: Array
    ages: Array | None  # Only day folders have features of time.
    ids: list[Array]
    dense: Array


def featurize(
    clicks: Clicks,
    manifest: SessionManifest,
    ids_of: Callable[[int, pa.Array], Array],
    first_seen_of: Callable[[Array], Array],
) -> tuple[pa.Table, Array]:
    """A row for each session, by first appearance, and the index of each one's last kept click.

    `ids_of` takes a table's number and values. `first_seen_of` takes item ids, and may give
    anything for the reserved ones.
    """
    sessions, items = clicks.sessions.dictionary_encode(), clicks.values[0].dictionary_encode()
    codes = sessions.indices.to_numpy(), items.indices.to_numpy()
    rows, lengths, _ = arrange(*codes, clicks.times, manifest.reading)
    kept = clicks.take(rows)
    ids = [ids_of(table, values) for table, values in enumerate(kept.values)]
    is_dated = any(feature.name == WEEKDAY for feature in manifest.numeric)
    ages = log_ages(kept.times, ids[0], first_seen_of(ids[0])) if is_dated else None
    encoded = Encoded(sessions.dictionary, lengths, kept.times, ages, ids, kept.dense)
    table = as_lists(encoded, manifest.reading.tables, manifest.numeric)
    return table, rows[np.cumsum(lengths) - 1]


def arrange(sessions: Array, items: Array, times: Array, fields: SessionFields) -> Arranged:
    """Orders by time, drops repeats and keeps the last. Sessions count from 0."""
    rows = np.lexsort((times, sessions))
    sessions, items = sessions[rows], items[rows]
    started = times[rows[np.diff(sessions, prepend=-1) != 0]]
    is_new = not_repeated(sessions, items, fields.repeats)
    rows, sessions = rows[is_new], sessions[is_new]
    lengths, max_length = np.bincount(sessions), fields.max_length or len(rows)
    is_late = np.cumsum(lengths)[sessions] - np.arange(len(rows)) <= max_length
    return Arranged(rows[is_late], np.minimum(lengths, max_length), started)


def not_repeated(sessions: Array, items: Array, repeats: Repeats) -> Array:
    """Which clicks stay. They come session by session, and oldest first."""
    if repeats == "drop-consecutive":
        return (np.diff(sessions, prepend=-1) != 0) | (np.diff(items, prepend=-1) != 0)
    stays = np.full(len(items), repeats == "keep")
    if repeats == "drop":
        stays[np.unique(sessions.astype(np.int64) << 32 | items, return_index=True)[1]] = True
    return stays


def log_ages(times: Array, item_ids: Array, first_seen: Array) -> Array:
    """log(1 + days). An item without an id of its own counts as new."""
    since = np.where(item_ids > UNKNOWN_ID, np.minimum(first_seen, times), times)
    # Unsigned, as the difference of two times may not fit otherwise.
    return np.log1p((times - since).view(np.uint64) / DAY).astype(np.float32)


def as_lists(encoded: Encoded, tables: Sequence[str], numeric: Sequence[DenseFeature]) -> pa.Table:
    dated = [] if encoded.ages is None else [WEEKDAY_SINES[encoded.times // DAY % 7], encoded.ages]
    numbers = standardize(np.vstack([*dated, encoded.dense]), numeric)
    names = [*tables, *(feature.name for feature in numeric)]
    columns = [*(ids.astype(np.int32) for ids in encoded.ids), *numbers]
    ends = np.cumsum(np.concatenate([[0], encoded.lengths]), dtype=np.int32)
    lists = {
        list_column(name): pa.ListArray.from_arrays(ends, column)
        for name, column in zip(names, columns, strict=True)
    }
    return pa.table({SESSION_ID: encoded.sessions.cast(pa.string()), **lists})
