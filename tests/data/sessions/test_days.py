import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcrec.comm.world import World
from hpcrec.data.config import DatasetConfig
from hpcrec.data.sessions.config import DaysConfig
from hpcrec.data.sessions.days import open_days
from hpcrec.errors import InputError
from tests.day_folders import made_up_sessions, write_days, write_file


def opened(folder, span=4, sizes=None, **settings):
    dataset = DatasetConfig(num_embeddings_per_feature=sizes)
    return open_days(folder, dataset, DaysConfig(**settings), span, World.alone())


def training_records(folder, **settings):
    return np.concatenate([*opened(folder, **settings).stages[0].splits["train"].pieces()])


@pytest.fixture
def days(tmp_path):
    return write_days(tmp_path / "days")


@pytest.mark.parametrize(
    ("settings", "pairs"),
    [
        ({"days": "10-11"}, [(10, 11)]),
        ({"days": "10-11", "train_last_day": True}, [(10, 11), (11, 11)]),
        ({"days": "11"}, [(11, 11)]),
    ],
)
def test_the_last_day_trains_only_alone_or_when_asked(days, settings, pairs):
    assert [(one.day, one.next_day) for one in opened(days, **settings).stages] == pairs


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list])
@pytest.mark.parametrize("statistics", [True, False])
def test_records_hold_the_last_items_without_padding_or_nulls(days, kind, statistics):
    random = np.random.default_rng(0)
    choices = [0, None, 3, 4, 5, 900]
    items = [[choices[i] for i in random.integers(6, size=n)] for n in random.integers(9, size=99)]
    sides = [[random.choice([None, 1, 2]) for _ in session] for session in items]
    ages = [[float(i) if item else None for i, item in enumerate(session)] for session in items]
    columns = {
        "age-list": pa.array([*ages, None], kind(pa.float32())),
        "category-list_seq": pa.array([*sides, None], kind(pa.uint8())),
        "item_id-list": pa.array([*items, None], kind(pa.int32())),
    }
    write_file(days / "8/train.parquet", columns, row_group_size=30, write_statistics=statistics)
    assert opened(days).records.table_sizes == (901, 8)
    records = training_records(days)
    assert len(records) == 100 and not records["length"][-1]
    for record, *session in zip(records, items, sides, ages, strict=False):
        events = [(i, s or 0, a) for i, s, a in zip(*session, strict=True) if i][-4:]
        events = events if len(events) > 1 else []
        assert record["length"] == len(events)
        found = np.hstack([record["ids"], record["numbers"]]).tolist()
        assert found == [*map(list, events), *[[0, 0, 0]] * (4 - len(events))]


@pytest.mark.parametrize(
    ("chosen", "pairs"),
    [
        (None, [(8, 9), (9, 11), (11, 12)]),
        ("8-12", [(8, 9), (9, 11), (11, 12)]),
        ("9..11", [(9, 11), (11, 12)]),
        ("8:10", [(8, 9), (9, 11)]),
        ("11,8", [(8, 9), (11, 12)]),
    ],
)
def test_a_day_is_evaluated_on_the_next_that_exists(days, chosen, pairs):
    (days / "10").rename(days / "12")
    (days / "notes").mkdir()
    found = opened(days, days=chosen)
    assert [(stage.day, stage.next_day) for stage in found.stages] == pairs
    assert found.stages[0].splits["validation"].paths[0].parent.name == str(pairs[0][1])
    assert found.records.table_sizes == opened(days).records.table_sizes


def test_columns_can_be_chosen(days):
    columns = opened(days, item_column="category", side_columns=("age",)).records.columns
    assert (columns.categorical, columns.numeric) == (("category-list_seq",), ("age-list",))
    assert opened(days, side_columns=("none",)).records.columns.names == ["item_id-list"]


def test_a_folder_of_parts_reads_as_one_file(days):
    def read():
        splits = opened(days).stages[0].splits.values()
        return [(np.concatenate([*s.pieces()]).tobytes(), s.session_ids()) for s in splits]

    expected = read()
    for path in days.glob("*/*.parquet"):
        table = pq.read_table(path)
        path.unlink()
        path.mkdir()
        (path / "_SUCCESS").touch()
        for number, part in {2: table[:5], 9: table[:0], 10: table[5:]}.items():
            pq.write_table(part, path / f"part.{number}.parquet", row_group_size=40)
    assert read() == expected


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("item_id-list", 0, "item_id-list holds 0"),
        ("category-list_seq", 1_396_867_869, "1,396,867,869, .* --side-columns age-list"),
        ("age-list", -1.4e9, "1,400,000,000, .* --side-columns category-list_seq"),
    ],
)
def test_columns_that_look_unencoded_are_pointed_out(days, name, value, words):
    assert opened(days).doubts == []
    changed(name, [value])(days)
    [doubt] = opened(days).doubts
    assert re.search(words, doubt)


def changed(name, value, row=60, day=8):
    def change(days):
        columns = made_up_sessions(70, 0)
        columns[name][row][-1:] = value
        write_file(days / f"{day}/train.parquet", columns, row_group_size=50)

    return change


@pytest.mark.parametrize(
    ("damage", "settings", "words"),
    [
        (changed("item_id-list", [-3]), {}, "row 61: item_id-list has -3"),
        (changed("age-list", [float("nan")]), {}, "row 61: age-list has nan"),
        (changed("age-list", [None]), {}, "row 61: age-list has nan, or a null"),
        (changed("age-list", [1e300]), {}, "row 61: age-list has 1e"),
        (changed("age-list", []), {}, "row 61: age-list and item_id-list differ in length"),
        (changed("item_id-list", [214_536_502]), {}, "items up to 214,536,502"),
        (changed("category-list_seq", [2**50]), {}, "not encoded ids"),
        (changed("category-list_seq", [0.5], day=10), {}, "10/train.parquet needs one column cat"),
        (lambda days: (days / "10/valid.parquet").unlink(), {}, "10/valid.parquet is missing"),
        (lambda days: (days / "9/train.parquet").write_text("x"), {}, "not Parquet"),
        (lambda days: (days / "12/valid.parquet").mkdir(parents=True), {}, "without Parquet"),
        (lambda days: shutil.copytree(days / "8", days / "08"), {}, "both day 8"),
        (None, {"days": "12"}, "does not fit"),
        (None, {"days": "1-9"}, "from 8 to 11"),
        (None, {"days": "9-8"}, "not understood"),
        (None, {"days": "monday"}, "not understood"),
        (None, {"item_column": "sku"}, "no column sku .* --item-column"),
        (None, {"item_column": "age"}, "floats in age-list"),
        (None, {"side_columns": ("session_id",)}, "string in session_id, .* --side-columns"),
        (None, {"sizes": (50, 8)}, "outside a table of 50 rows"),
    ],
)
def test_bad_input_is_named(days, damage, settings, words):
    if damage:
        damage(days)
    with pytest.raises(InputError, match=words):
        training_records(days, **settings)
