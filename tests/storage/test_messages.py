"""Odd paths, damaged records, live runs and absurd numbers give a result or one clear message."""

import dataclasses
import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcrec.checkpoints import manager, parts
from hpcrec.inference.model import open_scorer
from hpcrec.options import flag
from hpcrec.tasks.click.scorer import ClickScorer
from hpcrec.training.config import flag_groups
from tests.storage.project import (
    COLUMNS,
    TRAIN,
    TRAIN_DAYS,
    click_log,
    files,
    hpcrec,
    refusal,
)
from tests.storage.test_changing_inputs import after_first_call

EVALUATE = "evaluate run --dense-backend mpi"


@pytest.mark.parametrize("start", ["s3:10:30 %20[*]#", os.fsdecode(b"caf\xe9")])
def test_a_path_stays_a_path(project, capfd, start):
    def odd(name):
        return shlex.quote(start + name)

    Path(f"{start}.csv").write_text(click_log(200))
    for line in [
        f"prepare table {odd('.csv')} {COLUMNS} --out {odd('data')}",
        f"{TRAIN} --dataset-dir {odd('data')} --out {odd('run')} --save-predictions",
        f"{TRAIN} --recipe {odd('run/config.toml')} --out {odd('run')} --epochs 2 "
        f"--profile-dir {odd('traces')} --tensorboard",
        f"evaluate {odd('run')} --dense-backend mpi --out {odd('.json')}",
        f"export {odd('run')} --out {odd('model')}",
        f"export {odd('run')} --format torchrec --out {odd('.pt')}",
        f"export {odd('.pt')} --out {odd('from_state')}",
        f"predict {odd('model')} {odd('.csv')} --keep user,item,price --out {odd('.parquet')}",
        f"predict {odd('model')} {odd('.parquet')} --keep user --out {odd('scores.csv')}",
        f"vectors {odd('model')} --table user --out {odd('vectors.parquet')}",
        f"report {odd('run')} --html {odd('.html')} --svg-dir {odd('plots')}",
        f"synth yoochoose {odd('.gz')} --rows 600",
        f"prepare yoochoose {odd('.gz')} --out {odd('days')}",
        f"{TRAIN_DAYS} --dataset-dir {odd('days')} --out {odd('sessions')} --save-predictions",
        f"export {odd('sessions')} --out {odd('next')}",
        f"predict {odd('next')} {odd('.gz')} --out {odd('next.parquet')}",
        f"verify {odd('data')} {odd('days')} {odd('run')} {odd('model')}",
    ]:
        hpcrec(line)
    assert files(project / f"{start}data") == files(project / "data")
    assert files(project / f"{start}days") == files(project / "days")


def test_the_longest_name_can_be_written(project):
    hpcrec(f"predict model log.csv --out {'x' * 251}.csv")


def test_lines_that_are_no_figures_are_left_out_of_the_log(project, capsys):
    first, *others = (log := Path("run/metrics.jsonl")).read_text().splitlines(True)
    junk = ["7", "[]", "null", '{"step": "x"}', '{"step": 1, "val": 7}', "{", "\0\0", "[" * 9999]
    log.write_text("".join([first, *(line + "\n" for line in junk), *others]))
    Path("run/launches.json").write_text('{"launches": [7]}')
    hpcrec("report run --html page.html")
    hpcrec(f"{TRAIN} --dataset-dir data --out run --epochs 2")
    assert [json.loads(line)["step"] for line in log.read_text().splitlines()] == [*range(1, 9)]


@pytest.mark.parametrize("text", ["", '{"format_version": 1, "hpc', "7", "{}", '{"train": 7}'])
def test_a_damaged_summary_is_written_again_from_the_checkpoint(project, capsys, text):
    whole = json.loads((path := Path("run/summary.json")).read_text())
    checkpoints = files(project / "run/checkpoints")
    path.write_text(text)
    assert "without --overwrite" in refusal(capsys, "report run")
    hpcrec(command := f"{TRAIN} --dataset-dir data --out run")
    assert json.loads(path.read_text())["test"] == whole["test"]
    assert files(project / "run/checkpoints") == checkpoints
    path.write_text(text)
    shutil.rmtree("run/checkpoints")
    assert "summary.json is damaged, and the run has no checkpoint" in refusal(capsys, command)


@pytest.mark.parametrize(
    "moment",
    [(manager.CheckpointManager, "_list"), (manager, "read_manifest"), (parts, "verify_file")],
)
@pytest.mark.parametrize("command", [f"{EVALUATE} --out", "export run --out"])
def test_a_checkpoint_may_rotate_while_it_is_read(project, monkeypatch, moment, command):
    def rotate():
        shutil.copytree("run/checkpoints/0001_step_4", "run/checkpoints/0002_step_4")
        shutil.rmtree("run/checkpoints/0001_step_4")

    def after_the_first_look(self):
        found = newest_manifest(self)
        if Path("run/checkpoints/0001_step_4").exists():
            after_first_call(monkeypatch, *moment, rotate)
        return found

    hpcrec(f"{command} calm/out")
    newest_manifest = manager.CheckpointManager.newest_manifest
    monkeypatch.setattr(manager.CheckpointManager, "newest_manifest", after_the_first_look)
    hpcrec(f"{command} live/out")
    assert not Path("run/checkpoints/0001_step_4").exists()
    assert files(project / "live") == files(project / "calm")


def test_a_checkpoint_that_could_not_be_held_is_named_when_it_goes(project, capsys, monkeypatch):
    monkeypatch.setattr(manager, "_MOST_HELD_FILES", 0)
    after_first_call(
        monkeypatch, manager.Checkpoint, "verify_file", lambda: shutil.rmtree("run/checkpoints")
    )
    assert "0001_step_4 was removed while" in refusal(capsys, EVALUATE, status=1)


def test_no_whole_number_is_too_large_for_a_message(project, capsys):
    fields = (field for group in flag_groups() for field in dataclasses.fields(group))
    names = {field.name for field in fields if field.type in (int, int | None)}
    assert "batch_size" in names
    for name in sorted(names):
        assert flag(name) in refusal(capsys, f"train --dataset-dir data {flag(name)} {10**30}")


def test_the_largest_batch_is_the_whole_dataset(project):
    line = TRAIN.replace("--global-batch-size 30", f"--batch-size {10**12}")
    hpcrec(f"{line} --dataset-dir data --out new")
    assert json.loads(Path("new/summary.json").read_text())["train"]["steps"] == 1


def test_a_wide_model_scores_fewer_rows_at_a_time(project, monkeypatch):
    """The products of all pairs of 600 columns take 1.4 MB for each row."""
    columns = {f"cat_{i}": np.arange(300) % 3 for i in range(600)}
    table = pa.table({"label": np.arange(300) % 2, "int_0": np.ones(300), **columns})
    for split in ("train", "validation"):
        Path("wide", split).mkdir(parents=True)
        pq.write_table(table[:4], f"wide/{split}/part_0.parquet")
    pq.write_table(table, "rows.parquet")
    hpcrec(f"{TRAIN} --dataset-dir wide --out wide_run")
    hpcrec("export wide_run --out wide_model")
    sizes, logits = [], ClickScorer._logits
    monkeypatch.setattr(
        ClickScorer, "_logits", lambda *given: sizes.append(len(given[1])) or logits(*given)
    )
    hpcrec("predict wide_model rows.parquet --out wide.csv")
    assert sum(sizes) == 300
    assert max(sizes) * 600**2 * 4 < 256 << 20
    assert open_scorer(Path("model"), None, None, print).scorer.batch_rows == 1024
