"""Copies records from array to array, on a team's threads."""

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.stores.team import Team, in_parts
from hpcrec.jit import kernel
from hpcrec.jit.prefetch import ROWS_AHEAD, prefetch

LEAST_WORDS = 1 << 15  # That are worth a thread.


def gather(team: Team, records: Array, places: Array, rows: Array) -> None:
    """`rows[i] = records[places[i]]`, where the place is not negative."""
    _copy(team.state, records.view(np.int32), places, rows.view(np.int32), False)


def scatter(team: Team, rows: Array, records: Array, places: Array) -> None:
    """`records[places[i]] = rows[i]`, where the place is not negative."""
    _copy(team.state, records.view(np.int32), places, rows.view(np.int32), True)


@kernel
def _copy(team: Array, records: Array, places: Array, rows: Array, storing: bool) -> None:
    _copy_part(team, len(places), LEAST_WORDS // rows.shape[1], (records, places, rows, storing))


@in_parts
def _copy_part(
    start: int, stop: int, records: Array, places: Array, rows: Array, storing: bool
) -> None:
    for i in range(start, stop):
        prefetch(records, max(0, places[min(i + ROWS_AHEAD, stop - 1)]))
        if places[i] < 0:
            continue
        place, row = np.uint64(places[i]), np.uint64(i)
        if storing:
            for column in range(rows.shape[1]):
                records[place, column] = rows[row, column]
        else:
            for column in range(rows.shape[1]):
                rows[row, column] = records[place, column]
