"""The datasets of the ranking benchmark, each prepared from its public files."""

import gzip
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hpcrec.data.clicks.manifest import read_manifest
from hpcrec.schema import SPLITS

INCOME, NEVER_MARRIED = "income_50k=50000+.", "marital_stat=Never married"
_CENSUS_NUMBERS = (
    "age,wage_per_hour,capital_gains,capital_losses,stock_dividends,num_emp,weeks_worked"
)
# All others but the labels, education, and the survey's instance_weight.
_CENSUS_CATEGORIES = (
    "class_worker,det_*,hs_college,major_*,race,hisp_origin,sex,union_member,unemp_reason,"
    "full_or_part_emp,tax_filer_stat,*_prev_res,mig_*,fam_under_18,country_*,citizenship,"
    "own_or_self,vet_*,year"
)
_HISTORY_LENGTH = 20


def prepare(out: Path, *arguments: object) -> Path:
    command = [sys.executable, "-m", "hpcrec", "prepare", *arguments, "--out", out]
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return out


def census(files: Path, out: Path, *labels: str) -> Path:
    """As in the MMoE paper, the test file is halved at random into validation and test."""
    splits = "--train", files / "train.csv.gz", "--test", files / "test.csv.gz"
    columns = "--dense", _CENSUS_NUMBERS, "--categorical", _CENSUS_CATEGORIES
    labelled = "--label", ",".join(labels)
    return prepare(out, "table", *splits, "--validation-from", "test", *columns, *labelled)


def amazon_clicks(files: Path, out: Path) -> Path:
    """Each item but a user's first is a click, beside a random item that the user never had.

    The last is for the test, and the one before it for validation. As in DIN's paper, an item comes
    with its category, which is the last of its attributes.
    """
    with gzip.open(files / "Beauty_item2attributes.json.gz") as text:
        category = {int(item): own[-1] for item, own in json.load(text).items()}
    with gzip.open(files / "Beauty.txt.gz", "rt") as lines:
        users = [[int(item) for item in line.split()[1:]] for line in lines]
    items, random = np.unique(np.concatenate(users)), np.random.default_rng(0)
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for own in users:
        for place in range(1, len(own)):
            while (other := int(items[random.integers(len(items))])) in own:
                pass
            past = own[max(0, place - _HISTORY_LENGTH) : place]
            split = {1: "test", 2: "validation"}.get(len(own) - place, "train")
            shared = {"items": past, "categories": [category[item] for item in past]}
            for label, item in enumerate((other, own[place])):
                rows[split].append(
                    {"label": label, "item": item, "category": category[item], **shared}
                )
    flags: list[object] = ["--label", "label", "--categorical", "item,category"]
    flags += ["--history", "items=item,categories=category"]
    for split in SPLITS:
        pq.write_table(
            pa.Table.from_pylist(rows[split]), file := out.with_suffix(f".{split}.parquet")
        )
        flags += [f"--{split}", file]
    return prepare(out, "table", *flags, "--max-history-length", _HISTORY_LENGTH)


def for_fuxictr(dataset: Path, out: Path) -> Path:
    """The same ids and scaled numbers, in the files that FuxiCTR holds in memory."""
    manifest = read_manifest(dataset)
    assert manifest is not None
    schema = manifest.schema
    out.mkdir()
    for split in SPLITS:
        table = pq.read_table(dataset / split)
        columns: dict[str, Any] = {name: table[name].to_numpy() for name in table.column_names}
        np.savez(out / split, **columns)
    sizes = dict(zip(schema.categorical, schema.table_sizes, strict=True))
    (out / "columns.json").write_text(json.dumps({"numeric": schema.dense, "table_sizes": sizes}))
    return out
