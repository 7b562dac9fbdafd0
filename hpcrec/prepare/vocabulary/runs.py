"""Runs of one feature's sorted values, cut into ranges of values that each fit in memory.

A value then lies in one range, and the rank that takes this range counts it exactly.
"""

from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.raw.text.cells import string_buffers
from hpcrec.prepare.pack import Pack, PackWriter

_SAMPLES_PER_RANGE = 128
_COPIES, _BYTES_PER_VALUE = 4, 112  # While a range is counted.


class Run(NamedTuple):
    """`values` at `index` of a pack, which may hold their `ids` from an earlier dataset too."""

    path: Path
    index: int  # type: ignore[assignment]
    counts: Path | None  # The pack with their training `counts`, at the same index.
    length: int
    nbytes: int


def cost(runs: Sequence[Run]) -> int:
    return sum(_COPIES * run.nbytes + _BYTES_PER_VALUE * run.length for run in runs)


def write_cuts(runs: Sequence[Run], ranges: int, pack: PackWriter) -> None:
    """Cuts each run where each range starts. A range lists its slices in the order of the runs."""
    cuts = np.zeros((ranges + 1, len(runs)), np.int64)
    cuts[-1] = [run.length for run in runs]
    if ranges > 1:
        borders = _borders(runs, ranges)
        for number, run in enumerate(runs):
            values = _read(run)
            cuts[1:-1, number] = [bisect_left(values, b, key=lambda v: v.as_py()) for b in borders]
    sizes = np.diff(cuts, axis=0)
    ends = np.cumsum(sizes, axis=1)
    pack.add("cuts", cuts)
    pack.add("slices", np.stack([(ends - sizes).T, ends.T], axis=2))


def read_cuts(path: Path, runs: int, range_: int) -> Array:
    """[runs, 2]: where the range starts and ends in each."""
    with Pack(path) as pack:
        return pack.read("cuts", 0, range_ * runs, (range_ + 2) * runs).reshape(2, runs).T


def read_slices(path: Path, ranges: int, run: int) -> Array:
    """[ranges, 2]: where the run's values start and end in each."""
    with Pack(path) as pack:
        return pack.read("slices", 0, 2 * run * ranges, 2 * (run + 1) * ranges).reshape(-1, 2)


def _borders(runs: Sequence[Run], ranges: int) -> list[bytes]:
    """Quantiles of a sample, in which a value is as likely as it is costly."""
    random, samples = np.random.default_rng(0), []
    per_byte = ranges * _SAMPLES_PER_RANGE / cost(runs)
    for run in runs:
        if count := int(cost([run]) * per_byte + random.random()):
            offsets, _ = string_buffers(values := _read(run))
            ends = _COPIES * offsets[1:] + _BYTES_PER_VALUE * np.arange(1, len(offsets))
            drawn = np.searchsorted(ends, random.random(count) * ends[-1])
            samples += values.take(drawn).to_pylist()
    samples.sort()
    return [samples[len(samples) * i // ranges] for i in range(1, ranges)]


def _read(run: Run) -> pa.Array:
    with Pack(run.path) as pack:
        return pack.strings("values", run.index)
