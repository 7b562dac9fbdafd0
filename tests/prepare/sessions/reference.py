"""What `prepare` must make of a log of sessions, worked out with pandas."""

import numpy as np
import pandas as pd

from hpcrec.cli.main import main

COLUMNS = ["session_id", "timestamp", "item_id", "category"]
SPLITS = ("train", "valid", "test")


def prepare(out, *arguments):
    assert main(["prepare", *map(str, arguments), "--out", str(out)]) == 0
    return out


def read_log(path):
    log = pd.read_csv(path, names=COLUMNS, dtype=str)
    return log.assign(timestamp=pd.to_datetime(log.timestamp, format="ISO8601", utc=True))


def stored(folder):
    frames = [
        pd.read_parquet(path).assign(day=int(path.parent.name), split=path.stem)
        for path in sorted(folder.glob("[0-9]*/*.parquet"))
    ]
    return pd.concat(frames).set_index("session_id").sort_index()


def vocabulary(folder, name):
    return pd.read_parquet(folder / "vocabulary" / f"{name}.parquet")


def kept_clicks(log, length=20):
    log = log.sort_values(["session_id", "timestamp"], kind="stable")
    log["first_seen"] = log.groupby("item_id").timestamp.transform("min")
    log["date"] = log.groupby("session_id").timestamp.transform("min").dt.floor("D")
    log["day"] = (log.date - log.date.min()).dt.days + 1
    log = log[log.item_id != log.groupby("session_id").item_id.shift()]
    log = log.groupby("session_id").tail(length)
    return log[log.groupby("session_id").item_id.transform("size") > 1]


def check(folder, log, sides=("category",), dense=(), threshold=1, most=None, length=20):
    clicks, sessions = kept_clicks(log, length), stored(folder)
    expected = clicks.groupby("session_id").day.agg(["first", "size"])
    assert list(sessions.index) == list(expected.index)
    assert list(sessions.day) == list(expected["first"])
    assert list(sessions["item_id-list"].map(len)) == list(expected["size"])
    training = clicks.session_id.map(sessions.split) == "train"

    def column(name):
        return np.concatenate(list(sessions[f"{name}-list"]))

    def assert_standardized(name, numbers):
        wanted = (numbers - numbers[training].mean()) / numbers[training].std()
        np.testing.assert_allclose(column(name), wanted, atol=1e-5)

    for name in ("item_id", *sides):
        counts = clicks[name][training].value_counts().sort_index()
        counts = counts[counts >= threshold].sort_values(ascending=False, kind="stable")
        counts, known = counts.iloc[: most and most - 2], vocabulary(folder, name)[2:]
        assert list(zip(known.value, known["count"], strict=True)) == list(counts.items())
        ids = clicks[name].map({value: i for i, value in enumerate(counts.index, 2)}).fillna(1)
        np.testing.assert_array_equal(column(name), ids.where(clicks[name].notna(), 0))
    items = vocabulary(folder, "item_id")[2:]
    assert list(items.first_seen) == list(log.groupby("item_id").timestamp.min()[items.value])
    sines = np.sin(2 * np.pi * (clicks.timestamp.dt.day_of_week + 1) / 7)
    np.testing.assert_allclose(column("et_dayofweek_sin"), sines, atol=1e-6)
    ages = (clicks.timestamp - clicks.first_seen).dt.total_seconds() / 86400
    ages = np.log1p(ages.where(clicks.item_id.isin(items.value), 0))
    assert_standardized("product_recency_days_log_norm", ages)
    for name in dense:
        numbers = clicks[name].fillna(0)
        assert_standardized(name, np.sign(numbers) * np.log1p(numbers.abs()))
    return sessions
