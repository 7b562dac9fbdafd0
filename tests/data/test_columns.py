"""Decoding against Python's own reading of the same Arrow columns."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from hpcrec.data.clicks.columns import Columns
from hpcrec.errors import InputError
from hpcrec.schema import NO_ID, Schema

ROWS, SKIPPED = 300, 11
TYPES = ["int32", "int64", "float32", "float64", "int8", "uint16", "uint64"]


def decode(schema, columns):
    """From a slice, whose values start in the middle of their buffers."""
    batch = pa.record_batch(list(columns.values()), list(columns))[SKIPPED:]
    return Columns(schema, Path("file"), batch.schema).decode(batch, 1000)


@pytest.mark.parametrize("seed", range(30))
def test_any_types_in_any_order_give_their_values(seed):
    random = np.random.default_rng(seed)
    types = TYPES[: random.choice([2, 4, 7])]
    bags = (3, 1, 2) if seed % 2 else ()
    schema = Schema(("x", "y"), ("a", "b", "c"), (100, 100, 100 if seed % 3 else 1 << 40), bags)

    def values(limit, count=ROWS):
        return pa.array(random.integers(limit, size=count).astype(random.choice(types)))

    columns = {"label": values(2), **{name: values(100) for name in "xyabc"}}
    for name, size in zip("ab", bags, strict=False):
        offsets = np.cumsum([4, *random.integers(size + 1, size=ROWS)])
        nulls = pa.array(random.random(ROWS) < random.choice([0, 0, 0.1]))
        kind = random.choice([pa.ListArray, pa.ListArray, pa.LargeListArray])
        columns[name] = kind.from_arrays(offsets, values(100, offsets[-1] + 9)[5:], mask=nulls)
    samples = decode(schema, {name: columns[name] for name in random.permutation([*columns])})

    plain = {name: column.to_pylist()[SKIPPED:] for name, column in columns.items()}
    assert samples["label"].tolist() == plain["label"]
    assert samples["dense"].T.tolist() == [plain["x"], plain["y"]]
    for name, bag in zip("abc", schema.id_columns, strict=True):
        size = bag.stop - bag.start
        lists = [one if isinstance(one, list) else [one] * (one is not None) for one in plain[name]]
        assert samples["ids"][:, bag].tolist() == [(one + [NO_ID] * size)[:size] for one in lists]


@pytest.mark.parametrize("row", [SKIPPED, SKIPPED + 128, ROWS - 1])
@pytest.mark.parametrize(
    ("name", "bad", "kind", "words"),
    [
        ("label", 2, pa.int32(), "the label is 2"),
        ("label", 0.5, pa.float32(), "the label is 0.5"),
        ("x", float("nan"), pa.float32(), "x is nan"),
        ("x", -1e39, pa.float64(), "x is -1e+39"),
        ("x", None, pa.float32(), "x is null"),
        ("a", -1, pa.int32(), "a has id -1"),
        ("a", 100, pa.int64(), "a has id 100"),
        ("a", 1 << 32, pa.int64(), "a has id 4294967296"),
        ("a", 1.5, pa.float64(), "a has id 1.5"),
        ("b", 100, pa.int32(), "b has id 100"),
        ("b", [1, 100], pa.list_(pa.int32()), "b has id 100"),
        ("b", [-1], pa.list_(pa.int64()), "b has id -1"),
        ("b", [1, None], pa.list_(pa.int64()), "b is null"),
        ("b", [1, 1, 1], pa.list_(pa.int32()), "b has 3 ids"),
    ],
)
def test_one_bad_value_is_found_anywhere(name, bad, kind, words, row):
    columns = {name: pa.array(np.ones(ROWS, np.int32)) for name in ("label", "x", "a", "b")}
    good = [1] if isinstance(bad, list) else 1
    columns[name] = pa.array([bad if at == row else good for at in range(ROWS)], kind)
    with pytest.raises(InputError) as raised:
        decode(Schema(("x",), ("a", "b"), (100, 100), (1, 2)), columns)
    assert str(raised.value).startswith(f"file, row {1001 + row - SKIPPED}: {words}")
