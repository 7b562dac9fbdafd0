"""A prepared dataset against what pandas makes of the same rows."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from hpcrec.cli.main import main

SPLITS = ("train", "validation", "test")


def prepare_to(out, *arguments, layout="criteo"):
    return main(["prepare", layout, *map(str, arguments), "--out", str(out)])


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def split_rows(folder):
    return [sum(part["rows"] for part in manifest(folder)["splits"][split]) for split in SPLITS]


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def stored_rows(folder, splits=SPLITS):
    parts = [folder / s / part["file"] for s in splits for part in manifest(folder)["splits"][s]]
    return pd.concat(map(pd.read_parquet, parts), ignore_index=True)


def vocabulary(folder, name):
    return pq.read_table(folder / f"vocabulary/{name}.parquet").to_pydict()


def clipped_log(numbers):
    return np.log1p(numbers.clip(lower=0))


def assert_equals_pandas(folder, raw, train, threshold=1, max_size=None, scale=clipped_log):
    """`raw` holds text, or lists of it, under the log's column names."""
    found, stored = stored_rows(folder), manifest(folder)
    labels = raw[stored["reading"]["label"]].astype(float)
    assert found["label"].tolist() == labels.tolist()
    assert stored["statistics"]["clicks"]["train"] == labels[:train].sum()
    assert sum(stored["statistics"]["clicks"].values()) == labels.sum()
    for feature, nulls in zip(stored["dense"], stored["statistics"]["dense_nulls"], strict=True):
        numbers = raw[feature["column"]].astype(float)
        scaled = scale(numbers.fillna(0))
        mean, std = scaled[:train].mean(), scaled[:train].std() or 1
        assert (feature["mean"], feature["std"]) == pytest.approx((mean, std))
        assert nulls == numbers[:train].isna().sum()
        np.testing.assert_allclose(found[feature["name"]], (scaled - mean) / std, atol=1e-5)
    for feature, figures in zip(stored["categorical"], stored["statistics"]["tables"], strict=True):
        column, own = raw[feature["column"]].reset_index(drop=True), found[feature["name"]]
        if feature["bag_size"]:
            assert own.map(len).tolist() == column.map(len).tolist()
            assert feature["bag_size"] == column.map(len).max()
            column, own = column.explode().dropna(), own.explode().dropna()
        counts = column[column.index < train].value_counts()
        counts = counts.sort_index().sort_values(ascending=False, kind="stable")
        kept = counts[counts >= threshold].index[: max_size and max_size - 2]
        ids = column.map({value: i + 2 for i, value in enumerate(kept)}).fillna(1)
        ids = ids.where(column.notna(), 0).astype(int)
        assert own.tolist() == ids.tolist()
        assert feature["size"] == len(kept) + 2
        id_counts = np.bincount(ids[ids.index < train], minlength=feature["size"]).tolist()
        assert vocabulary(folder, feature["name"]) == {
            "value": [None, None, *kept],
            "count": id_counts,
        }
        assert [figures["nulls"], figures["rare"]] == id_counts[:2]
        assert [figures["distinct"], figures["seen_once"]] == [len(counts), (counts == 1).sum()]
