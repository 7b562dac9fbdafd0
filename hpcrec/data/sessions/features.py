"""From the clicks of whole sessions to a model's lists: the same for `prepare` and `predict`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import UNKNOWN_ID, DenseFeature
from hpcrec.data.raw.dense import standardize
from hpcrec.data.sessions.manifest import SESSION_ID, SessionManifest, list_column

DAY = 86_400 * 10**9  # Times are nanoseconds since 1970, in UTC.

_THURSDAY = 4  # The first day of 1970, with Monday as 1.
_WEEKDAY_SINES = np.sin(2 * np.pi * (np.arange(7) + _THURSDAY) / 7).round(12).astype(np.float32)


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
    ages: Array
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
    rows, lengths, _ = arrange(*codes, clicks.times, manifest.reading.max_length)
    kept = clicks.take(rows)
    ids = [ids_of(table, values) for table, values in enumerate(kept.values)]
    ages = log_ages(kept.times, ids[0], first_seen_of(ids[0]))
    encoded = Encoded(sessions.dictionary, lengths, kept.times, ages, ids, kept.dense)
    table = as_lists(encoded, manifest.reading.tables, manifest.numeric)
    return table, rows[np.cumsum(lengths) - 1]


def arrange(sessions: Array, items: Array, times: Array, max_length: int) -> Arranged:
    """Orders by time, drops consecutive repeats and keeps the last. Sessions count from 0."""
    rows = np.lexsort((times, sessions))
    sessions, items = sessions[rows], items[rows]
    is_first = np.diff(sessions, prepend=-1) != 0
    started = times[rows[is_first]]
    is_new = is_first | (np.diff(items, prepend=-1) != 0)
    rows, sessions = rows[is_new], sessions[is_new]
    lengths = np.bincount(sessions)
    is_late = np.cumsum(lengths)[sessions] - np.arange(len(rows)) <= max_length
    return Arranged(rows[is_late], np.minimum(lengths, max_length), started)


def log_ages(times: Array, item_ids: Array, first_seen: Array) -> Array:
    """log(1 + days). An item without an id of its own counts as new."""
    since = np.where(item_ids > UNKNOWN_ID, np.minimum(first_seen, times), times)
    # Unsigned, as the difference of two times may not fit otherwise.
    return np.log1p((times - since).view(np.uint64) / DAY).astype(np.float32)


def as_lists(encoded: Encoded, tables: Sequence[str], numeric: Sequence[DenseFeature]) -> pa.Table:
    weekdays = _WEEKDAY_SINES[encoded.times // DAY % 7]
    numbers = standardize(np.vstack([weekdays, encoded.ages, encoded.dense]), numeric)
    names = [*tables, *(feature.name for feature in numeric)]
    columns = [*(ids.astype(np.int32) for ids in encoded.ids), *numbers]
    ends = np.cumsum(np.concatenate([[0], encoded.lengths]), dtype=np.int32)
    lists = {
        list_column(name): pa.ListArray.from_arrays(ends, column)
        for name, column in zip(names, columns, strict=True)
    }
    return pa.table({SESSION_ID: encoded.sessions.cast(pa.string()), **lists})
