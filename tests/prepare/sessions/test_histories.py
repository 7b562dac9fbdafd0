"""Splits within histories, against plain loops over the log."""

import gzip
import json
from collections import Counter
from itertools import groupby

import numpy as np
import pyarrow.parquet as pq
import pytest

from hpcrec.cli.main import main
from hpcrec.data.raw.text.sequences import split_events
from hpcrec.prepare.sessions import groups, histories
from tests.histories import made_up_histories, write_lines

TABLE = "sessions --session who --item what"
SPLITS = ("train", "valid", "test")


def prepare(log, flags="sequences", out="data"):
    layout, *others = flags.split()
    return main(["prepare", layout, str(log), "--out", str(log.parent / out), *others])


def values(folder, name="item_id"):
    return pq.read_table(folder / f"vocabulary/{name}.parquet").to_pydict()


def stored(folder, split, name="item_id"):
    """{user: raw values}"""
    rows, raw = (
        pq.read_table(folder / f"{split}.parquet").to_pydict(),
        values(folder, name)["value"],
    )
    lists = ([raw[i] for i in ids] for ids in rows[f"{name}-list"])
    return dict(zip(rows["session_id"], lists, strict=True))


def write_table(path, events):
    path.write_text("who,what,at\n" + "".join(f"{u},{i},{at}\n" for u, i, at in events))
    return path


def dated(log):
    """Each user starts on another day of January 2024, and has an event a day."""
    return [
        (user, item, f"2024-01-{1 + number % 17 + place:02}")
        for number, (user, items) in enumerate(log.items())
        for place, item in enumerate(items)
    ]


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.parquet")}


def test_leave_one_out_holds_out_two_events_and_counts_neither(tmp_path):
    log = made_up_histories() | {"one": ["a"], "two": ["i1", "b"], "long": ["i1", "i2"] * 800}
    assert prepare(write_lines(tmp_path / "log.txt", log)) == 0
    for split, held_out in zip(SPLITS, (2, 1, 0), strict=True):
        expected = {user: items[: len(items) - held_out] for user, items in log.items()}
        assert stored(tmp_path / "data", split) == {
            user: items for user, items in expected.items() if len(log[user]) > held_out
        }
    counts = Counter(item for items in log.values() for item in items[:-2])
    catalogue = sorted({i for items in log.values() for i in items}, key=lambda i: (-counts[i], i))
    found = values(tmp_path / "data")
    assert found["value"][2:] == catalogue and counts["a"] == 0
    assert found["count"][2:] == [counts[item] for item in catalogue]


def test_tables_with_and_without_times_give_what_lines_give(tmp_path):
    log = made_up_histories()
    events = dated(log)
    shuffled = [events[i] for i in np.random.default_rng(0).permutation(len(events))]
    flags = f"{TABLE} --split leave-one-out"
    assert prepare(write_lines(tmp_path / "log.txt", log)) == 0
    assert prepare(write_table(tmp_path / "a.csv", shuffled), f"{flags} --time at", "timed") == 0
    interleaved = sorted(events, key=lambda event: event[2])
    assert prepare(write_table(tmp_path / "b.csv", interleaved), flags, "untimed") == 0
    assert files(tmp_path / "data") == files(tmp_path / "timed") == files(tmp_path / "untimed")


def test_lines_as_people_save_them_give_one_dataset(tmp_path):
    log = made_up_histories(20)
    clean = write_lines(tmp_path / "clean.txt", log).read_text()
    pairs = "".join(f"{user} {item}\n" for user, items in log.items() for item in items)
    saved = {
        "windows.txt": ("\ufeff" + clean.replace("\n", " \r\n\r\n")).encode(),
        "tabs.tsv": clean.replace(" ", "\t").strip().encode(),
        "pairs.txt.gz": gzip.compress(pairs.encode()),
        "named.csv": ("user,item\n" + pairs.replace(" ", ",")).encode(),
    }
    assert prepare(tmp_path / "clean.txt") == 0
    for name, content in saved.items():
        (tmp_path / name).write_bytes(content)
        assert prepare(tmp_path / name, out=f"{name}.out") == 0
        assert files(tmp_path / f"{name}.out") == files(tmp_path / "data"), name


def test_any_text_is_split_as_python_splits_it():
    random = np.random.default_rng(0)
    for _ in range(300):
        text = "".join(random.choice([*"aé7 \t\n\r", "\r\n"], random.integers(30))).encode()
        found, words = split_events(text, (0, 1)), [line.split() for line in text.splitlines()]
        expected = [(n, own[0], item) for n, own in enumerate(words) for item in own[1:]]
        cells = (column.to_arrow().cast("binary").to_pylist() for column in found.columns)
        assert list(zip(found.row_lines, *cells, strict=True)) == expected
        assert set(found.faults) == {n for n, own in enumerate(words) if len(own) == 1}


def test_a_split_at_two_moments_knows_nothing_of_the_future(tmp_path):
    events = dated(made_up_histories(items=300))
    flags = f"{TABLE} --time at --split-at 2024-01-12,2024-01-18"
    assert prepare(write_table(tmp_path / "log.csv", events), flags) == 0
    known = {item for _, item, at in events if at < "2024-01-12"}
    assert set(values(tmp_path / "data")["value"][2:]) == known != {e[1] for e in events}
    borders = "", "2024-01-12", "2024-01-18", "9"
    for split, start, end in zip(SPLITS, borders, borders[1:], strict=False):
        users = {user for user, _, at in events if start <= at < end}
        assert stored(tmp_path / "data", split) == {
            user: [i if i in known else None for u, i, at in events if u == user and at < end]
            for user in users
        }


WITHOUT_REPEATS = {
    "keep": list,
    "drop-consecutive": lambda items: [item for item, _ in groupby(items)],
    "drop": lambda items: list(dict.fromkeys(items)),
}


@pytest.mark.parametrize("repeats", WITHOUT_REPEATS)
def test_min_events_gives_the_k_core_in_any_number_of_groups(tmp_path, repeats, monkeypatch):
    monkeypatch.setattr(histories, "_ROW_GROUP_USERS", 7)
    core = made_up_histories(120, 130)
    path, flags = write_lines(tmp_path / "log.txt", core), f"--min-events 5 --repeats {repeats}"
    assert prepare(path, f"sequences {flags}") == 0
    before, rounds = None, 0
    while core != before:
        before, rounds = core, rounds + 1
        core = {user: WITHOUT_REPEATS[repeats](items) for user, items in core.items()}
        counts = Counter(item for items in core.values() for item in items)
        core = {u: [i for i in items if counts[i] >= 5] for u, items in core.items() if items[4:]}
    assert stored(tmp_path / "data", "test") == core and rounds > 3
    assert set(values(tmp_path / "data")["value"][2:]) == set(counts)
    monkeypatch.setattr(groups, "_SMALL_BYTES", 1)
    monkeypatch.setattr(groups, "_LEAST_BYTES", 30_000)
    assert prepare(path, f"sequences {flags}", "many") == 0
    assert files(tmp_path / "many") == files(tmp_path / "data")


def test_item_features_join_by_item_from_a_table_or_from_json(tmp_path):
    log = made_up_histories(items=12)
    path, brands = write_lines(tmp_path / "log.txt", log), {f"i{n}": f"b{n % 3}" for n in range(11)}
    rows = "".join(f"{brand},{item},{item[1:]}\n" for item, brand in brands.items())
    (tmp_path / "items.csv").write_text("brand,item_id,price\n" + rows)
    described = {item: {"brand": brand, "price": int(item[1:])} for item, brand in brands.items()}
    (tmp_path / "items.json").write_text(json.dumps(described))
    for name in ("csv", "json"):
        flags = f"sequences --item-features {tmp_path}/items.{name} --dense price"
        assert prepare(path, f"{flags} --dense-transform standardize", name) == 0
        assert stored(tmp_path / name, "test", "brand") == {
            user: [brands.get(item) for item in items] for user, items in log.items()
        }
        trained = [int(i[1:]) for items in log.values() for i in items[:-2] if i in brands]
        (price,) = json.loads((tmp_path / name / "sessions.json").read_text())["numeric"]
        missing = sum(items[:-2].count("i11") for items in log.values())
        assert missing and price["mean"] == pytest.approx(np.mean(trained + [0] * missing))
    lists = {item: [brand, "x"][: 1 + (brand == "b0")] for item, brand in brands.items()}
    (tmp_path / "lists.json.gz").write_bytes(gzip.compress(json.dumps(lists).encode()))
    assert prepare(path, f"sequences --item-features {tmp_path}/lists.json.gz") == 0
    assert stored(tmp_path / "data", "test", "attribute_2") == {
        user: ["x" if brands.get(item) == "b0" else None for item in items]
        for user, items in log.items()
    }


GOOD, EVENTS = "1 a b c d\n2 b c d e f\n", "who,what,at\n1,a,2024-01-01\n1,b,2024-01-09\n"


@pytest.mark.parametrize(
    ("log", "flags", "features", "words"),
    [
        (GOOD + "3\n", "sequences", None, "line 3: the user has no item"),
        (GOOD + "3 [4, 5]\n", "sequences", None, "line 3: a line must be a user and items"),
        ("1,2,3,4\n2,3,4,5,6\n", "sequences", None, "line 1: a line must be a user and items"),
        ("user_id items\n" + GOOD, "sequences", None, "looks like a header"),
        ("1\t7\t5\t881\n1\t8\t3\t882\n", "sequences", None, "events with ratings or times"),
        ("1 a b c\n", "sequences", None, "nothing to learn"),
        (GOOD, "sequences --min-events 3", None, "leaves no user"),
        (GOOD, "sequences --split 0.8,0.2", None, "--split takes only leave-one-out"),
        (GOOD, "sequences --time at", None, "--time is for `prepare sessions`"),
        (GOOD, "criteo --split leave-one-out", None, "is for `prepare sessions`"),
        (EVENTS, f"{TABLE} --split-at 2024-01-02,2024-01-03", None, "needs times"),
        (EVENTS, f"{TABLE} --time at --split-at 2024-01-03,2024-01-02", None, "later start"),
        (EVENTS, f"{TABLE} --time at --split-at soon,2024-01-02", None, "has 'soon'"),
        (EVENTS, f"{TABLE} --time at --split-at 2024-01-02,2024-01-03", None, "lies between"),
        (EVENTS, f"{TABLE} --split leave-one-out --split-at 1,2", None, "exclude each other"),
        (GOOD, "sequences", "item,brand\na,x\na,y\n", "the item 'a' twice"),
        (GOOD, "sequences", "item,brand\nz,x\n", "describes none of the log's items"),
        (GOOD, "sequences", "sku,brand\na,x\n", "there is no column item"),
        (GOOD, "sequences --dense cost", "item,brand\na,x\n", "has no column cost"),
    ],
)
def test_what_is_refused(tmp_path, capsys, log, flags, features, words):
    (tmp_path / "log.txt").write_text(log)
    if features:
        (tmp_path / "items.csv").write_text(features)
        flags += f" --item-features {tmp_path}/items.csv"
    assert prepare(tmp_path / "log.txt", flags) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("more", ["{rating}", "{time}", "{rating} {time}"])
def test_events_in_the_order_of_time_are_no_sequences(tmp_path, capsys, more):
    """No user comes twice among the first lines."""
    rests = (more.format(rating=1 + n % 5, time=1_700_000_000 + n) for n in range(600))
    lines = (f"{n % 200} {n * 7 % 90} {rest}\n" for n, rest in enumerate(rests))
    (log := tmp_path / "log.txt").write_text("".join(lines))
    assert prepare(log) == 2
    assert "events with ratings or times" in capsys.readouterr().err


def test_lists_of_items_get_advice_for_sessions(tmp_path, capsys):
    (log := tmp_path / "log.jsonl").write_text('{"user": 1, "item": [1, 2, 3]}\n' * 3)
    assert prepare(log) == 2
    assert "one click a row" in capsys.readouterr().err
