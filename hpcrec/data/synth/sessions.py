"""Made-up clicks in Yoochoose's layout. An item is mostly followed by one of three others."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_DAYS, _ITEMS, _CATEGORIES = 5, 2000, 13
_START = np.datetime64("2014-04-01", "ms")
_DAY_MS, _LONGEST_PAUSE_MS = 86_400_000, 120_000
_STARTS_A_SESSION, _REPEATS, _FOLLOWS = 0.22, 0.08, 0.8


def yoochoose_rows(random: np.random.Generator, numbers: range, total: int) -> pa.Table:
    rows = np.arange(len(numbers))
    is_first = (random.random(len(rows)) < _STARTS_A_SESSION) | (rows == 0)
    firsts = np.maximum.accumulate(np.where(is_first, rows, 0))
    items = (_ITEMS * random.random(len(rows)) ** 4).astype(np.int64)
    choices, chances = random.geometric(0.6, len(rows)) % 3, random.random(len(rows))
    for place in range(1, (rows - firsts).max() + 1):
        at = np.flatnonzero((rows - firsts == place) & (chances < _REPEATS + _FOLLOWS))
        before = items[at - 1]
        # Among items about as popular, so that the skew stays.
        following = before // 50 * 50 + (7 * before + 1 + 16 * choices[at]) % 50
        items[at] = np.where(chances[at] < _REPEATS, before, following)
    waited = np.cumsum(random.integers(1000, _LONGEST_PAUSE_MS, len(rows)))
    starts = (numbers.start + firsts) * (_DAYS * _DAY_MS / total)
    times = _START + (starts.astype(np.int64) + waited - waited[firsts]).astype("m8[ms]")
    categories = pa.array(items % _CATEGORIES).cast(pa.string())
    return pa.table(
        {
            "session": numbers.start + firsts + 1,
            "time": np.datetime_as_string(times, timezone="UTC"),
            "item": 214_500_000 + items * 7919 % 100_000,
            "category": pc.if_else(random.random(len(rows)) < 0.1, "S", categories),
        }
    )
