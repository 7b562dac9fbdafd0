"""A value gets the same id whichever tool wrote it, and whichever of them `prepare` saw."""

import json
import random
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import hpcrec as library
from hpcrec.cli.flags import as_text
from hpcrec.options import flag
from tests.data.raw.reading import parse
from tests.data.raw.writers import FRAMES, WRITERS
from tests.inference.commands import hpcrec, predicted
from tests.launch import SMALL_MODEL, run

ROWS = 60
WORDS = ["a", "B b", "it's", '24" tv', "x,y", "a|b", "é€", "c:\\d", "two\nlines", "[1]", "007"]


def draws(random):
    """By column: its type, and a way to draw a value."""
    some = random.randrange
    return {
        "small": (pa.int64(), lambda: some(-3, 9)),
        "round": (pa.int64(), lambda: some(1, 99) * 10 ** some(3, 12)),
        "large": (pa.int64(), lambda: some(10**7, 10 ** some(8, 16))),
        "fraction": (pa.float64(), lambda: random.choice([some(-99, 99) / 8, some(1, 9) / 10**6])),
        "money": (pa.decimal128(9, 2), lambda: Decimal(5 * some(400)).scaleb(-2)),
        "flag": (pa.bool_(), lambda: some(2) == 1),
        "word": (pa.string(), lambda: random.choice(WORDS)),
        "day": (pa.date32(), lambda: date(2024, some(1, 13), some(1, 29))),
        "moment": (pa.timestamp("us"), lambda: datetime(2024, 3, 9, some(3), 0, 0, 500 * some(3))),
        "clock": (pa.time64("us"), lambda: time(some(24), 30)),
        "bytes": (pa.binary(), lambda: random.choice([b"ab", b"c d", "é".encode()])),
    }


LISTED = ("small", "round", "flag", "word", "day", "money")
COLUMNS = {
    "label": "y",
    "dense": ("price", "on"),
    "categorical": (*draws(random), "nothing"),
    "multi_hot": tuple(f"{name}_list" for name in LISTED),
}


def random_table(seed):
    own = random.Random(seed)
    columns = {
        "y": pa.array(own.random() < 0.4 for _ in range(ROWS)),
        "price": pa.array(own.choice([None, own.randrange(-99, 9999) / 4]) for _ in range(ROWS)),
        "on": pa.array(own.choice([None, True, False]) for _ in range(ROWS)),
        "nothing": pa.array([None] * ROWS, pa.string()),
    }
    for name, (kind, draw) in draws(own).items():
        values = [None, *(draw() for _ in range(12))]
        columns[name] = pa.array(own.choices(values, k=ROWS), kind)
        if name in LISTED:
            lists = (own.choices(values, k=own.choice([0, 1, 2, 3, 30])) for _ in range(ROWS))
            columns[f"{name}_list"] = pa.array([None, *lists][:ROWS], pa.list_(kind))
    return pa.table(columns)


def random_clicks():
    table = random_table(102).select(["large", "round", "flag", "day", "money", "price"])
    table = table.filter(pc.and_(table["large"].is_valid(), table["round"].is_valid()))
    hours = random.Random(0).sample(range(200), len(table))
    times = [datetime(2024, 3, 9) + timedelta(hours=hour, milliseconds=hour) for hour in hours]
    return table.append_column("at", pa.array(times))


def written(table, folder, way):
    WRITERS[way](table, path := folder / f"log.{way}")
    return path


@pytest.mark.parametrize("way", WRITERS)
def test_every_tool_gives_the_same_values(tmp_path, way):
    for seed in range(2):
        table = random_table(f"{way} {seed}")
        plain = parse(written(table, tmp_path, "parquet"), "table", **COLUMNS)
        assert parse(written(table, tmp_path, way), "table", **COLUMNS) == plain
    for place, name in enumerate(COLUMNS["categorical"], 3):  # And no two values become one.
        assert len({row[place] for row in plain}) == len(set(table[name].to_pylist()))


TRAINED = {"postgres.csv": 100, "pandas.parquet": 101}  # With each one's seed.


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("runs"), []
    for way, seed in TRAINED.items():
        roles = [f"{flag(role)} {as_text(names)}" for role, names in COLUMNS.items()]
        log, dataset = written(random_table(seed), folder, way), folder / f"{way}.data"
        hpcrec("prepare table", log, *roles, "--split 1 --out", dataset)
        lines.append(f"!hpcrec train {SMALL_MODEL} --dataset-dir {dataset} --out {way}.run")
        lines.append(f"!hpcrec export {way}.run --out {way}.model")
    roles = "--session large --item round --time at --categorical flag,day,money --dense price"
    log = written(random_clicks(), folder, "spark.csv")
    hpcrec("prepare sessions", log, roles, "--split 1 --out", folder / "days")
    small = "--embedding-dim 8 --model-width 8 --epochs 1 --no-baselines --negatives 5"
    lines.append(f"!hpcrec train {small} --dataset-dir days --out days.run")
    lines.append("!hpcrec export days.run --out days.model")
    run([sys.executable, "-m", "tests.inference.ranks_commands", json.dumps(lines)], cwd=folder)
    return folder


@pytest.mark.parametrize("way", TRAINED)
def test_a_model_scores_every_tool_alike(tmp_path, runs, way):
    table, model, path = random_table(TRAINED[way]), runs / f"{way}.model", runs / f"log.{way}"
    loaded, expected = library.load(model), predicted(tmp_path, model, path)["probability"]
    assert len(set(expected.to_pylist())) == ROWS
    for other in [*WRITERS][TRAINED[way] % 2 :: 2]:  # The two models share them out.
        found = predicted(tmp_path, model, written(table, tmp_path, other), "--keep word,day_list")
        assert found["probability"] == expected, other
        assert set(found["word"].to_pylist()) >= set(table["word"].to_pylist()) - {None}, other
    for name, frame in FRAMES.items():
        found = pa.table(loaded.predict(frame(table), keep="word"))
        assert found["probability"] == expected, name
        assert not any(loaded.unseen.values())


def test_a_session_model_scores_every_tool_alike(tmp_path, runs):
    table, model = random_clicks(), runs / "days.model"
    loaded = library.load(model)
    expected = loaded.predict(table)
    assert set(expected["session_id"].to_pylist()) == set(map(str, table["large"].to_pylist()))
    assert set(expected["items"][0].as_py()) == set(map(str, table["round"].to_pylist()))
    for way in WRITERS:
        found = predicted(tmp_path, model, written(table, tmp_path, way))
        assert found.to_pydict() == expected.to_pydict(), way
    for name, frame in FRAMES.items():
        assert pa.table(loaded.predict(frame(table))).to_pydict() == expected.to_pydict(), name


def test_kept_columns_of_any_type_keep_their_values(tmp_path, runs):
    table = random_table(100)[:2]
    kept = {
        "view": pa.array(["a", None], pa.string_view()),
        "views": pa.array([{"a": [b"x"]}, None], pa.struct({"a": pa.list_view(pa.binary_view())})),
        "own_large": pa.array([[1], None], pa.large_list(pa.int8())),
        "own_fixed": pa.array([[1.5, 2], None], pa.list_(pa.float32(), 2)),
        "own_map": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
        "own_uuid": pa.array([b"0123456789abcdef", None], pa.uuid()),
        "own_json": pa.array(["{}", None], pa.json_()),
    }
    for name, column in kept.items():
        table = table.append_column(name, column)
    found = library.load(runs / "postgres.csv.model").predict(table, keep=[*kept])
    for name, column in kept.items():
        assert found[name].to_pylist() == column.to_pylist()
        assert found[name].type == column.type or not name.startswith("own")


def test_a_frame_scores_as_its_csv_does(tmp_path, runs):
    frame = random_table(100).to_pandas().set_index("word")
    frame["nothing"] = pd.cut(frame["price"], 3)
    frame.to_csv(tmp_path / "frame.csv")
    model = runs / "postgres.csv.model"
    with pytest.warns(UserWarning, match=r"'nothing' ARE UNSEEN. An unseen one is '\(.*\]'"):
        found = library.load(model).predict(frame)
    assert found.index.equals(frame.index)
    expected = predicted(tmp_path, model, tmp_path / "frame.csv")["probability"]
    assert found["probability"].tolist() == expected.to_pylist()
