import gzip
import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from hpcrec.cli.main import main
from hpcrec.data.raw.pieces import RawBlock
from hpcrec.data.raw.session_rows import read_clicks
from hpcrec.data.sessions.features import featurize
from hpcrec.data.sessions.manifest import read_session_manifest
from hpcrec.errors import InputError
from hpcrec.prepare import work
from hpcrec.prepare.sessions import encoding, first_seen, groups
from tests.launch import HPCREC, run
from tests.prepare.checking import contents
from tests.prepare.sessions.reference import (
    COLUMNS,
    SPLITS,
    check,
    kept_clicks,
    prepare,
    read_log,
    stored,
    vocabulary,
)
from tests.prepare.test_resuming import killed_after

FORMAT_1 = Path(__file__).parent / "format_1"
OWN = ("--session", "visit", "--item", "product", "--time", "at")


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("clicks") / "clicks.dat"
    assert main(["synth", "yoochoose", str(path), "--rows", "6000"]) == 0
    return path


@pytest.fixture(scope="module")
def days(log):
    return prepare(log.parent / "days", "yoochoose", log)


def refusal(capfd, out, *arguments):
    assert main(["prepare", *map(str, arguments), "--out", str(out)]) == 2
    return capfd.readouterr().err


def days_only(folder):
    return {name: data for name, data in contents(folder).items() if "json" not in str(name)}


def test_yoochoose_equals_pandas(log, days):
    sessions, manifest = check(days, read_log(log)), read_session_manifest(days)
    assert manifest.first_day == "2014-04-01"
    assert "S" in set(vocabulary(days, "category").value)
    assert sessions["item_id-list"].map(len).max() == 20
    for day in manifest.days:
        counts = sessions.split[sessions.day == day.number].value_counts()
        assert day.sessions == [counts.get(split, 0) for split in SPLITS]
        assert np.allclose(day.sessions, counts.sum() * np.array([0.8, 0.1, 0.1]), atol=1)


def test_the_next_item_of_a_made_up_log_can_be_learned(log):
    clicks = kept_clicks(read_log(log))
    pairs = clicks.assign(before=clicks.groupby("session_id").item_id.shift()).dropna()
    early, late = pairs[pairs.day < 5], pairs[pairs.day == 5]
    likeliest = early.groupby("before").item_id.agg(lambda items: items.mode()[0])
    assert (late.before.map(likeliest) == late.item_id).mean() > 0.25


def test_a_table_out_of_order_and_over_two_files_equals_pandas(tmp_path, monkeypatch):
    random, rows = np.random.default_rng(0), 5000
    visits = random.integers(700, size=rows)
    seconds = 1_700_000_000 + visits * 900 + 600 * random.integers(5, size=rows)  # With ties.
    table = pd.DataFrame(
        {
            "visit": [f"00{visit}é" for visit in visits],
            "at": seconds,
            "product": [f"p{item}" for item in random.zipf(1.3, rows) % 500],
            "shop/type": random.choice(["a", "b", "07", None], rows),
            "price": np.where(random.random(rows) < 0.1, np.nan, random.normal(0, 50, rows)),
        }
    )
    log = table.rename(columns=dict(zip(table.columns, COLUMNS[:3], strict=False)))
    log["timestamp"] = pd.to_datetime(seconds, unit="s", utc=True)
    table[:3000].to_csv(first := tmp_path / "first.csv", sep=";")
    table.assign(at=log.timestamp.dt.tz_convert("Asia/Tokyo"))[3000:].to_parquet(
        second := tmp_path / "second.parquet"
    )
    flags = ("sessions", first, second, *OWN, "--categorical", "shop*", "--dense", "price")
    flags += ("--freq-threshold", 2, "--max-size", 60, "--max-session-length", 5, "--seed", 3)
    monkeypatch.setattr(encoding, "_ROW_GROUP_SESSIONS", 17)
    whole = prepare(tmp_path / "whole", *flags)
    monkeypatch.setattr(groups, "_LEAST_BYTES", 1)
    monkeypatch.setattr(first_seen, "_BYTES_PER_ID", 5000)
    assert contents(prepare(tmp_path / "pieces", *flags, "--memory", "1M")) == contents(whole)
    (whole / "vocabulary/shop").mkdir()
    (whole / "vocabulary/table-1.parquet").rename(whole / "vocabulary/shop/type.parquet")
    check(whole, log, ["shop/type"], ["price"], threshold=2, most=60, length=5)


def test_the_split_follows_the_seed_and_the_shares(log, days, tmp_path):
    other = check(prepare(tmp_path / "a", "yoochoose", log, "--seed", 1), read_log(log))
    assert 0.2 < (other.split != stored(days).split).mean() < 0.5
    halves = stored(prepare(tmp_path / "b", "yoochoose", log, "--split", "0.5,0.5"))
    assert halves.split.value_counts(normalize=True).to_dict() == pytest.approx(
        {"train": 0.5, "valid": 0.5}, abs=0.01
    )


def test_yoochoose_as_it_circulates(log, tmp_path):
    frame = pd.read_csv(log, names=COLUMNS, dtype=str)[:200]
    numbered, times = frame.set_axis(range(4), axis=1), pd.to_datetime(frame.timestamp)
    other = frame.set_axis(["Session ID", "Time", "ItemId", "Category"], axis=1)
    texts = [
        frame.to_csv(header=False, index=False),
        frame.to_csv(),
        frame.to_csv(header=False, sep="\t"),
        numbered.to_csv(),
        numbered.to_csv(index=False),
        other.iloc[:, ::-1].to_csv(index=False, sep=";", quoting=1),
        "\ufeffClicks of April\n\n"
        + frame.to_csv(header=False, index=False, lineterminator=",\r\n"),
        frame.assign(timestamp=times.dt.as_unit("ms").astype(int)).to_csv(header=False),
    ]
    paths = [tmp_path / f"{i}.gz" for i in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(gzip.compress(text.encode()))
    frame.assign(timestamp=times).astype({"item_id": int}).to_parquet(tmp_path / "log.parquet")
    clean, *others = (
        contents(prepare(path.with_suffix(".out"), "yoochoose", path))
        for path in (*paths, tmp_path / "log.parquet")
    )
    assert [i for i, files in enumerate(others, 1) if files != clean] == []


def test_three_ranks_write_the_same_bytes(log, days, tmp_path):
    run([*HPCREC, "prepare", "yoochoose", log, "--out", tmp_path / "out", "--memory", "2M"], 3)
    assert contents(tmp_path / "out") == contents(days)


def test_a_job_that_is_killed_again_and_again_gets_there(log, days, tmp_path, monkeypatch):
    for launches in itertools.count():
        with (
            killed_after(monkeypatch, work.Work, "writing", 7),
        ):
            prepare(tmp_path, "yoochoose", log, "--memory", "2M")
            break
        with pytest.raises(InputError, match="half prepared"):
            read_session_manifest(tmp_path)
        assert launches < 20
    assert launches > 4
    assert contents(tmp_path) == contents(days)


def featurized(folder, frame):
    manifest = read_session_manifest(folder)
    tables = [vocabulary(folder, name) for name in ("item_id", "category")]

    def ids_of(table, values):
        ids = {"": 0} | {value: i for i, value in enumerate(tables[table].value) if i > 1}
        return np.array([ids.get(value.decode(), 1) for value in values.to_pylist()])

    block = RawBlock.of([pa.array(frame[name].tolist()) for name in COLUMNS], len(frame), str)
    clicks, faults = read_clicks(block, manifest.reading)
    assert not faults
    seen = tables[0].first_seen.astype("int64").to_numpy()
    table, last = featurize(clicks, manifest, ids_of, seen.take)
    assert table["session_id"].to_pylist() == list(frame.session_id.iloc[last])
    return table.to_pandas().set_index("session_id")


def assert_scoring_sees_what_is_stored(folder, frame):
    lists, sessions = featurized(folder, frame), stored(folder)
    assert list(lists.index) == list(frame.session_id.unique())
    for name in lists:
        assert list(map(list, lists[name][sessions.index])) == list(map(list, sessions[name]))


def test_scoring_sees_what_is_stored(log, days):
    assert_scoring_sees_what_is_stored(days, read_log(log))


def test_extending_keeps_ids_scaling_and_days(log, tmp_path, capfd, monkeypatch):
    frame = read_log(log)
    is_new = frame.groupby("session_id").timestamp.transform("min") >= "2014-04-04"
    frame[~is_new].to_csv(tmp_path / "old.csv")
    frame[is_new].to_csv(tmp_path / "new.csv")
    old = prepare(tmp_path / "old", "yoochoose", tmp_path / "old.csv")
    untouched = contents(old)
    monkeypatch.setattr(first_seen, "_BYTES_PER_ID", 1000)
    new = prepare(tmp_path / "new", tmp_path / "new.csv", "--extend", old, "--memory", "1M")
    assert contents(old) == untouched
    before, after = read_session_manifest(old), read_session_manifest(new)
    assert (after.numeric, after.first_day) == (before.numeric, before.first_day)
    assert [day.number for day in after.days] == [4, 5]
    assert after.extends == [list(before.table_sizes.values())]
    items, grown = vocabulary(old, "item_id"), vocabulary(new, "item_id")
    assert len(grown) > len(items)
    assert grown[["value", "first_seen"]][: len(items)].equals(items[["value", "first_seen"]])
    clicks = kept_clicks(frame[is_new])
    added = clicks.item_id[clicks.session_id.map(stored(new).split) == "train"].value_counts()
    counts = added.add(items[2:].set_index("value")["count"], fill_value=0)
    assert grown[2:].set_index("value")["count"].to_dict() == counts.to_dict()
    assert_scoring_sees_what_is_stored(new, frame[is_new])

    again = tmp_path / "again", tmp_path / "new.csv", "--extend", old
    assert "--max-session-length" in refusal(capfd, *again, "--max-session-length", 5)
    assert "not criteo" in refusal(capfd, again[0], "criteo", *again[1:])
    (tmp_path / "new.csv").write_text("1,2013-01-01,5,0\n1,2013-01-01,6,0\n")
    assert "before day 1" in refusal(capfd, *again)


def test_bad_rows_are_named_or_set_aside(log, days, tmp_path, capfd):
    bad = ["7,2014-02-30T10:00:00Z,5,0", ",2014-04-01,5,0", "7,2014-04-01,,0", "7,2014-04-01"]
    (path := tmp_path / "log").write_text("\n".join([*bad, log.read_text()]))
    assert "line 1: timestamp is '2014-02-30" in refusal(capfd, tmp_path / "a", "yoochoose", path)
    out = prepare(tmp_path / "a", "yoochoose", path, "--bad-rows", "skip")
    rows = map(json.loads, (out / "bad_rows.jsonl").read_text().splitlines())
    assert [(row["line"], row["text"]) for row in rows] == list(enumerate(bad, 1))
    assert days_only(out) == days_only(days)
    assert "--overwrite" in refusal(capfd, out, "yoochoose", log)
    assert contents(prepare(out, "yoochoose", log, "--overwrite")) == contents(days)


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("1,2014-04-01,5,0", ["yoochoose", "--label", "y"], "--label is for click logs"),
        ("1,2014-04-01,5,0", ["yoochoose", "--item", "y"], "--item is for `prepare sessions`"),
        ("1,2014-04-01,5,0", ["criteo", "--time", "y"], "--time is for `prepare sessions`"),
        ("1,2014-04-01,214500001,1046,1", ["yoochoose"], "5 columns"),
        ("1,2014-04-01,5,0\n1,2014-04-01,5,0", ["yoochoose"], "no session has two"),
        ("1,soon,5,0\n1,2014-04-01,5,0", ["yoochoose"], "line 1: timestamp is 'soon'"),
        (",soon,5,0\n1,2014-04-01,5,0", ["yoochoose"], "line 1: session_id is ''"),
        ("visit,product,at\n1,5,01/02/2024", ["sessions", *OWN], "--time-format"),
        ("visit,product,at\n1,5,20240102", ["sessions", *OWN], "--time-unit"),
        ("visit,product,at\n1,5,2024010210", ["sessions", *OWN], "such as %Y%m%d%H"),
        ("visit,product,at\n1,5,0", ["sessions", *OWN[:4]], "needs --session, --item and --time"),
        ("visit,produkt,at\n1,5,0", ["sessions", *OWN], "Did you mean produkt?"),
        ("visit,product,at\n1,5,0", ["sessions", *OWN, "--dense", "at"], "named twice"),
    ],
)
def test_refusals(tmp_path, capfd, text, flags, words):
    (path := tmp_path / "log").write_text(text + "\n")
    assert words in refusal(capfd, tmp_path / "out", flags[0], path, *flags[1:])


def test_times_of_other_bytes_than_text_are_refused(tmp_path, capfd):
    pd.DataFrame({"visit": [1], "product": [5], "at": [b"\xff"]}).to_parquet(tmp_path / "log")
    assert "at holds binary" in refusal(capfd, tmp_path / "o", "sessions", tmp_path / "log", *OWN)


def test_a_session_beyond_the_memory_is_named(tmp_path, capfd, monkeypatch):
    (path := tmp_path / "log").write_text("bot,2014-04-01,5,0\n" * 1000)
    monkeypatch.setattr(groups, "_ALWAYS_FITTING", 0)
    assert "'bot' has too many" in refusal(
        capfd, tmp_path / "o", "yoochoose", path, "--memory", "1M"
    )


def test_spellings_among_many_groups_without_sessions(tmp_path, monkeypatch):
    rows = ["A,P,02.01.2024", "A,p,03.01.2024", "A,Q,04.01.2024", "a,q,01.01.2024"]
    (path := tmp_path / "log").write_text("\n".join(["visit,product,at", *rows * 200]))
    monkeypatch.setattr(groups, "_LEAST_BYTES", 1)
    flags = "--ignore-case", "--time-format", "%d.%m.%Y", "--memory", "1M"
    out = prepare(tmp_path / "out", "sessions", path, *OWN, *flags)
    assert stored(out).day.to_dict() == {"A": 2}
    assert list(vocabulary(out, "item_id").value[2:]) == ["p", "q"]


def test_a_dry_run_writes_nothing(log, tmp_path, capfd):
    assert not prepare(tmp_path / "out", "yoochoose", log, "--dry-run").exists()
    assert "about 6,000 rows" in capfd.readouterr().out


def test_format_1_opens_and_extends(tmp_path):
    dataset, frame = FORMAT_1 / "dataset", read_log(FORMAT_1 / "clicks.csv")
    sessions = check(dataset, frame)
    assert_scoring_sees_what_is_stored(dataset, frame)
    again = stored(prepare(tmp_path, FORMAT_1 / "clicks.csv", "--extend", dataset))
    assert again.map(str).equals(sessions.map(str))
