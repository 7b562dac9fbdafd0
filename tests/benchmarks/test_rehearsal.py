"""The rehearsal's figures, from a made-up job whose true ones are known."""

import sys

import numpy as np
import pytest

from benchmarks.rehearsal import log
from benchmarks.rehearsal.timeline import STEP, launches_of
from benchmarks.rehearsal.watching import Record
from tests.launch import run


def test_starts_stops_and_saves_are_told_from_the_steps():
    """A step takes 0.1 s. A save pauses for 0.2 s, and makes the next ten take 0.15 s."""
    record, at = Record(), 100.0
    for first, start, cold in ((0, 7, 0), (302, 9, 0.05)):
        record.launches.append([at, 0])
        at += start
        record.lines += [(at, f"Resuming after step {first}, from x.")] * bool(first)
        for step in range(first + 1, first + 303):
            at += (
                0.1 + cold * (step <= first + 20) + 0.05 * (100 < step <= 110) + 0.2 * (step == 101)
            )
            record.lines += [(at, f"epoch 1 step {step}/604 loss 0.5")] * (step % 5 == 0)
            if step == 110:
                saved = (
                    "Saved a/1_step_100. Writing 1,200.0 MB took 1.70 s, after a pause of 0.2 s."
                )
                record.lines.append((at, saved))
        if not first:
            record.lines.append((at + 2, "Saved a/2_step_302. Writing 1,500.0 MB took 2.00 s."))
            record.lines.append((at + 2, "Stopped for a signal after step 302."))
        record.launches[-1][1] = at = at + 3
        at += 60  # In the queue.

    one, two = launches_of(record)
    assert (one.start_seconds(), one.stop_seconds()) == pytest.approx((7, 3))
    assert (two.start_seconds(), two.stop_seconds()) == (pytest.approx(10), None)
    assert [(save.size, save.pause) for save in one.saves] == [(1.2e9, 0.2), (1.5e9, None)]
    assert one.seconds_lost_to(one.saves[0]) == pytest.approx(0.7)


def test_a_real_runs_lines_are_understood(prepared, tmp_path):
    flags = "--embedding-dim 4 --batch-size 64 --max-steps 15 --log-every 5 --checkpoint-every 7"
    flags += " --dense-arch-layer-sizes 4 --over-arch-layer-sizes 4,1 --dense-backend mpi"
    command = [sys.executable, "-m", "hpcrec", "train", "--dataset-dir", prepared, *flags.split()]
    lines = run([*command, "--out", tmp_path / "run"]).stdout.splitlines()
    (launch,) = launches_of(Record(list(enumerate(lines)), [[0, len(lines)]]))
    paused = [(save.step, save.pause is not None) for save in launch.saves]
    assert paused == [(7, True), (14, True), (15, False)]
    assert [int(step[1]) for step in map(STEP.match, lines) if step] == [5, 10, 15]


def test_the_training_rows_hold_the_scaled_number_of_values():
    rows = log._rows(np.random.default_rng(0), range(60_000), 70_000)
    expected = 10_131_227 * 70_000 / log.KAGGLE_ROWS
    assert len(rows["cat_2"].unique()) == pytest.approx(expected, rel=0.01)
