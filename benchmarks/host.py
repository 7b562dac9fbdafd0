"""The host's work for a step on one core, and from it a projection to many ranks."""

import dataclasses

import numpy as np

from benchmarks.settings import Setup
from benchmarks.shapes import TERABYTE_MODEL
from benchmarks.sheet import Sheet
from benchmarks.sides import Summary, hpcrec
from benchmarks.workload import COUNTED_ROWS, TERABYTE, skewed_ids
from hpcrec.arrays import Array
from hpcrec.batch import sample_dtype
from hpcrec.embedding.keys import pack_keys
from hpcrec.embedding.placement import Placement
from hpcrec.embedding.table import Table
from hpcrec.models.dlrm.model import Dlrm
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE, Schema

_BATCH_SIZES, _PROJECTED_BATCH, _PROJECTED_RANKS = (2048, 4096, 16384), 4096, (4, 32, 256)
_STAGES = ("reading", "routing", "merging", "planning", "storing")
_KEY_BYTES, _COUNT_BYTES = 8, 16


def measure_host(setup: Setup, sheet: Sheet) -> None:
    alone = dataclasses.replace(setup, ranks=1, device="cpu", batch_size=max(_BATCH_SIZES))
    case = dataclasses.replace(alone.case(setup.steps // 2, TERABYTE), model=TERABYTE_MODEL)
    columns = "Samples/s of the first four", "Samples/s of all"
    sheet.table("One core, in microseconds per sample", "Batch", *_STAGES, *columns)
    runs = {}
    for size in _BATCH_SIZES:
        sized = dataclasses.replace(case, batch_size=size, steps=case.samples // size)
        runs[size] = run = hpcrec(sized, "--num-workers", 0, program="host_alone")
        costs = [run["seconds"][stage] / run["samples"] for stage in _STAGES]
        speeds = (f"{1 / sum(part):,.0f}" for part in (costs[:-1], costs))
        sheet.row(f"{size:,}", *(f"{cost * 1e6:.2f}" for cost in costs), *speeds)

    sheet.table(
        f"Projection for one rank's step of {_PROJECTED_BATCH:,} samples",
        *("Ranks", "Keys received", "Distinct", "Misses", "Busiest rank", "Keys and samples, MB"),
        *("Rows and gradients, MB", "Dense, MB", "Host ms", "Samples/s that the hosts can feed"),
    )
    cached = np.unique(_keys(COUNTED_ROWS, seed=0))  # Nearly 1% of the rows.
    for ranks in _PROJECTED_RANKS:
        _project(ranks, runs[_PROJECTED_BATCH], cached, sheet)


def _keys(samples: int, seed: int) -> Array:
    random = np.random.default_rng(seed)
    ids = np.stack([skewed_ids(random, size, samples) for size in TERABYTE], 1)
    return pack_keys(np.arange(len(TERABYTE)), ids)


def _project(ranks: int, run: Summary, cached: Array, sheet: Sheet) -> None:
    """Routes a real batch for every rank, and prices the counts at the measured costs."""
    batches = list(map(np.unique, np.split(_keys(ranks * _PROJECTED_BATCH, seed=ranks), ranks)))
    tables = [Table(size, TERABYTE_MODEL.embedding_dim) for size in TERABYTE]
    per_rank = Placement(tables, "row", ranks, ranks * _PROJECTED_BATCH).keys_per_rank
    leaving = np.mean([len(keys) - per_rank(keys)[own] for own, keys in enumerate(batches)])
    sent = np.concatenate(batches)
    distinct = np.unique(sent)
    received, owned, missed = map(per_rank, (sent, distinct, distinct[~np.isin(distinct, cached)]))

    seconds, away = run["seconds"], (ranks - 1) / ranks
    host = (seconds["reading"] + seconds["routing"]) / run["samples"] * _PROJECTED_BATCH
    host += seconds["merging"] / run["keys"] * received.max()
    # Most of the planning goes to misses too.
    host += (seconds["planning"] + seconds["storing"]) / run["misses"] * missed.max()
    sample_bytes = sample_dtype(Schema(CRITEO_DENSE, CRITEO_CATEGORICAL, TERABYTE)).itemsize
    small = leaving * _KEY_BYTES + away * (
        _PROJECTED_BATCH * sample_bytes + 2 * ranks * _COUNT_BYTES
    )
    model = Dlrm(len(CRITEO_DENSE), len(TERABYTE), TERABYTE_MODEL)
    ring = 2 * away * sum(parameter.nbytes for parameter in model.parameters())
    sheet.row(
        ranks,
        f"{received.mean():,.0f}",
        f"{owned.mean():,.0f}",
        f"{missed.mean():,.0f}",
        f"{received.max() / received.mean():.2f} x",
        *(
            f"{size / 1e6:.1f}"
            for size in (small, leaving * 2 * 4 * TERABYTE_MODEL.embedding_dim, ring)
        ),
        f"{host * 1e3:.1f}",
        f"{ranks * _PROJECTED_BATCH / host:,.0f}",
    )
