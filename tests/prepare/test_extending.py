"""Counts that add up over extensions, and --forget-after, against a ledger in plain Python."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from tests.prepare.checking import contents, manifest, prepare_to, stored_rows, vocabulary

COLUMNS = ["--label", "y", "--categorical", "user"]


class Ledger:
    def __init__(self, threshold, most, forget_after):
        self.threshold, self.most, self.forget_after = threshold, most, forget_after
        self.values, self.counts, self.seen = [None, None], Counter(), {}

    def add(self, day, training, held_out):
        self.counts.update(training)
        self.seen |= dict.fromkeys([*training, *held_out], day)
        for value in [v for v in self.counts if day - self.seen[v] >= self.forget_after]:
            del self.counts[value]
        self.values = [value if value in self.counts else None for value in self.values]
        new = [v for v in set(training) - set(self.values) if self.counts[v] >= self.threshold]
        for value in sorted(new, key=lambda value: (-self.counts[value], value)):
            if None in self.values[2:]:
                self.values[self.values.index(None, 2)] = value
            elif len(self.values) < self.most:
                self.values.append(value)


@pytest.mark.parametrize(
    ("threshold", "most", "forget_after"), [(3, 9999, 0), (1, 9999, 2), (2, 700, 3)]
)
def test_each_days_ids_and_counts_follow_the_rules(threshold, most, forget_after, tmp_path):
    random, ledger = np.random.default_rng(0), Ledger(threshold, most, forget_after or 99)
    flags = [*COLUMNS, "--freq-threshold", threshold, "--max-size", most]
    flags += ["--forget-after", forget_after]
    for day, rows in enumerate([4000, 2000, 2000, 400, 400, 3000]):
        users = [f"user number {n}" for n in 300 * day + random.integers(1500, size=rows)]
        pd.DataFrame({"y": 1, "user": users}).to_csv(log := tmp_path / "log.csv", index=False)
        out, flags = tmp_path / str(day), [log, *flags, "--split", "0.75,0.25"]
        assert prepare_to(out, *flags, "--memory", "1M" if day > 3 else "1G", layout="table") == 0
        ledger.add(day, users[: rows * 3 // 4], users[rows * 3 // 4 :])

        found = vocabulary(out, "cat_0")
        assert found["value"] == ledger.values
        assert found["count"][2:] == [ledger.counts[value] for value in ledger.values[2:]]
        assert sum(found["count"]) == ledger.counts.total()
        ids = {value: number for number, value in enumerate(ledger.values)}
        assert stored_rows(out)["cat_0"].tolist() == [ids.get(user, 1) for user in users]
        last, flags = flags, ["--extend", out]

    assert manifest(out)["statistics"]["tables"][0]["values"] == 11_800 * 3 // 4
    assert prepare_to(tmp_path / "roomy", *last, layout="table") == 0
    assert contents(tmp_path / "roomy") == contents(out)
