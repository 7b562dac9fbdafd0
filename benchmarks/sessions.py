"""Next-item prediction: what packing saves, and a catalogue of ten million items."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.settings import Setup
from benchmarks.sheet import Sheet
from benchmarks.sides import Summary, gigabytes, speed, train
from hpcrec.training.logs.progress import UNTIMED_STEPS

_BATCH = 512  # Of the published recipe.
_YOOCHOOSE_ITEMS, _MANY_ITEMS, _CATEGORIES = 52_740, 10_000_000, 325


def measure_sessions(setup: Setup, sheet: Sheet) -> None:
    steps = UNTIMED_STEPS + max(2, setup.steps // 25)
    run = partial(_train, setup, _days(setup, _YOOCHOOSE_ITEMS, steps, 0), _YOOCHOOSE_ITEMS)
    runs = setup.in_turns(
        {
            "packed": partial(run, "yoochoose-xlnet"),
            "padded": partial(run, "yoochoose-xlnet", "padded_sessions"),
            "tuned": partial(run, "yoochoose"),
        }
    )
    packed, padded, tuned = ([speed(one) for one in side] for side in runs.values())
    sheet.comparisons(f"Sessions of 4 items on average, {steps * _BATCH:,} in all")
    name = "Sessions/s of `yoochoose-xlnet`, packed against padded"
    sheet.compare(name, packed, padded, at_least=setup.on_cpus(2.5))
    name = "Sessions/s of `yoochoose` against `yoochoose-xlnet`"
    sheet.compare(name, tuned, packed, at_least=setup.on_cpus(1))
    apart = abs(runs["packed"][0]["train"]["loss"] - runs["padded"][0]["train"]["loss"])
    same = sheet.require("Packed and padded have one loss", apart < 1e-4)
    sheet.note(f"The packed and the padded loss differ by {apart:.1e}, under 1e-4: {same}.")


def measure_catalogue(setup: Setup, sheet: Sheet) -> None:
    days, started = _days(setup, _MANY_ITEMS, setup.steps, _BATCH), time.perf_counter()
    summary = _train(setup, days, _MANY_ITEMS, "yoochoose", None, "--global-batch-size", _BATCH)
    rest = time.perf_counter() - started - summary["train"]["seconds"]
    matrix = 4 * _BATCH * _MANY_ITEMS / 1e9
    holds = sheet.require("Memory for ten million items", gigabytes(summary) < matrix / 4)
    sheet.table(f"`yoochoose` on {_MANY_ITEMS:,} items, {setup.steps} steps", "Measure", "Result")
    sheet.row("Training, sessions/s", f"{speed(summary):,.0f}")
    sheet.row("Rows evicted", f"{summary['cache']['evictions']:,}")
    sheet.row(
        f"Seconds to start, and rank all items for {summary['val']['samples']}", f"{rest:.0f}"
    )
    name = f"Peak memory in GB, under a quarter of a batch's {matrix:.1f} GB of scores"
    sheet.row(name, f"{gigabytes(summary):.1f}: {holds}")


def _train(
    setup: Setup, days: Path, items: int, recipe: str, program: str | None = None, *more: object
) -> Summary:
    flags = ["--path", days, "--recipe", recipe, "--device", setup.device, "--epochs", 1]
    flags += ["--num-embeddings-per-feature", f"{items},{_CATEGORIES}", "--keep-checkpoints", 0]
    return train([*flags, *more], days / "run", setup.ranks, setup.device, program)


def _days(setup: Setup, items: int, steps: int, scored: int) -> Path:
    """Yoochoose's columns and lengths, with log-uniform items."""
    folder, random = setup.folder(), np.random.default_rng(0)
    for name, count in {"1/train.parquet": steps * _BATCH, "2/valid.parquet": scored}.items():
        offsets = np.append(0, np.minimum(1 + random.geometric(1 / 3, count), 20).cumsum())
        ids = (items ** random.random(offsets[-1])).astype(np.int64)
        columns = {"item_id": ids, "category": 1 + ids % (_CATEGORIES - 1)}
        columns |= {number: random.standard_normal(len(ids)) for number in ("weekday", "age")}
        lists = {
            f"{key}-list": pa.LargeListArray.from_arrays(offsets, v) for key, v in columns.items()
        }
        (folder / name).parent.mkdir()
        pq.write_table(pa.table(lists), folder / name)
    return folder
