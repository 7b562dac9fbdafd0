from itertools import pairwise

import pyarrow as pa
import pytest

from hpcrec.data.sessions.windows import in_windows, window_counts


@pytest.mark.parametrize("span", [2, 3, 7])
def test_each_event_follows_the_one_before_it_in_one_window(span):
    histories = [list(range(100 * n, 100 * n + n)) for n in range(16)]
    halves = [[item / 2 for item in items] for items in histories]
    batch = pa.record_batch({"items": [[9], *histories], "halves": [[9.0], *halves]}).slice(1)
    items, numbers = in_windows(batch, span).to_pydict().values()
    assert [pair for own in items for pair in pairwise(own)] == [
        pair for own in histories for pair in pairwise(own)
    ]
    assert numbers == [[item / 2 for item in own] for own in items]
    assert len(items) == window_counts(batch["items"], span).sum()
    assert all(own[-span:] in items for own in histories[2:]) and max(map(len, items)) == span
