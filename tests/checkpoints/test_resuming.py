"""A stopped and resumed run equals an undisturbed one."""

import json
import re
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests.checkpoints.scripted import run_script
from tests.launch import SMALL_MODEL, headline, losses, probabilities, summary

COMMON = f"{SMALL_MODEL} --global-batch-size 100 --shuffle-batches --save-predictions --log-every 5"
SGD = "--learning-rate 0.3 --epochs 2 --checkpoint-every 8"
TWO = "--epochs 2 --cache-rows 2000"
FORMATS = ("format_1", "format_2")


@pytest.fixture(scope="module")
def lab(prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")

    def train(out, flags, start=None, **options):
        if start:
            options["copy"] = folder / start, folder / out
        arguments = ["train", "--dataset-dir", prepared, "--out", folder / out]
        return [*arguments, *f"{COMMON} {flags}".split()], options

    return SimpleNamespace(folder=folder, train=train, dataset=prepared)


@pytest.fixture(scope="module")
def two(lab):
    script = {
        "sgd": lab.train("sgd", SGD),
        "stopped": lab.train("stopped", SGD, signal=("_step", 1, "SIGUSR1", 17)),
    }
    return run_script(2, lab.folder, script)


@pytest.fixture(scope="module")
def three(lab, two):
    train, in_a_file = lab.train, f"--store-dir {lab.folder}/store --host-memory 1M"
    script = {
        "whole": train("whole", TWO),
        "USR1": train("pieces", TWO, signal=("_step", 2, "SIGUSR1", 7)),
        "TERM in validation": train(
            "pieces", f"{TWO} --lookahead 0", signal=("score", 0, "SIGTERM", 1)
        ),
        "INT": train("pieces", "--epochs 2 --no-cache", signal=("_step", 1, "SIGINT", 3)),
        "time limit": train("pieces", f"{TWO} --time-limit 1s --checkpoint-every 1 {in_a_file}"),
        "Slurm's end": train(
            "pieces", TWO, environment={"SLURM_JOB_END_TIME": str(int(time.time()))}
        ),
        "in the test": train(
            "pieces",
            "--epochs 2 --cache-rows 5 --lookahead 0 --checkpoint-minutes 1e-9",
            signal=("score", 1, "SIGUSR1", 5),
            await_saves=True,
        ),
        "pieces": train("pieces", TWO),
        "one epoch": train("extended", "--cache-rows 2000"),
        "extended": train("extended", f"{TWO} --keep-checkpoints 0"),
        "fp16": train("fp16", "--precision fp16"),
        "fp16 stopped": train("fp16 pieces", "--precision fp16", signal=("_step", 0, "SIGUSR1", 9)),
        "fp16 pieces": train("fp16 pieces", "--precision fp16"),
        "on three": train("on three", SGD, start="stopped"),
        "evaluate": (["evaluate", lab.folder / "sgd", "--out", lab.folder / "three.json"], {}),
    }
    return run_script(3, lab.folder, script)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "flipped rows": ("rows_1.bin", flip_a_bit),
    "flipped tensors": ("tensors.bin", flip_a_bit),
    "flipped manifest": ("checkpoint.json", flip_a_bit),
    "truncated": ("rows_0.bin", lambda path: path.write_bytes(path.read_bytes()[:-72])),
    "missing": ("rows_1.bin", Path.unlink),
}
CHANGES = {
    "--embedding-dim 4 --dense-arch-layer-sizes 4": "--embedding-dim was 8, and is now 4",
    "--seed 1": "--seed was 0, and is now 1",
    "--optimizer adagrad": "--optimizer was sgd, and is now adagrad",
    "--global-batch-size 50": "--global-batch-size was 100, and is now 50",
    "--num-embeddings 5000": "Table 0 had",
}


def checkpoints(run):
    return sorted((run / "checkpoints").glob("[0-9]*"))


@pytest.fixture(scope="module")
def alone(lab, three):
    folder, train = lab.folder, lab.train
    for name, (file, damage) in DAMAGE.items():
        damage(checkpoints(shutil.copytree(folder / "stopped", folder / name))[-1] / file)
    for checkpoint in checkpoints(shutil.copytree(folder / "stopped", folder / "all damaged")):
        flip_a_bit(checkpoint / "rows_0.bin")
    moved, changed = (shutil.copytree(lab.dataset, folder / name) for name in ("moved", "changed"))
    part = next((changed / "train").glob("*.parquet"))
    pd.read_parquet(part).eval("label = 1 - label").to_parquet(part)
    for name in FORMATS:
        shutil.copytree(Path(__file__).parent / name, folder / name)
        shutil.copytree(folder / name, folder / f"{name} on")
    job = {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": "0"}

    script = {
        "on one": train("on one", f"{SGD} --dataset-dir {moved}", start="stopped"),
        **{name: train(name, SGD) for name in (*DAMAGE, "all damaged")},
        **{flags: train("stopped", f"{SGD} {flags}") for flags in CHANGES},
        "other data": train("stopped", f"{SGD} --dataset-dir {changed}"),
        "full disk": train("full disk", SGD, start="stopped", **{"file size": 100_000}),
        "finished": train("sgd", SGD),
        "finished otherwise": train("sgd", f"{SGD} --learning-rate 0.1"),
        "fewer epochs": train("sgd", f"{SGD} --epochs 1"),
        "nothing to extend": train("extended", "--epochs 3"),
        "overwritten": train(
            "job", f"{SGD} --overwrite --seed 3 --time-limit 1s", start="sgd", environment=job
        ),
        "requeued": train(
            "job",
            f"{SGD} --overwrite --seed 3 --time-limit 1s",
            environment=job | {"SLURM_RESTART_COUNT": "1"},
        ),
        "evaluate": (["evaluate", folder / "sgd", "--no-cache"], {}),
        "evaluate nothing": (["evaluate", folder / "extended"], {}),
        "evaluate other tables": (["evaluate", folder / "sgd", "--num-embeddings", "5000"], {}),
    }
    for name in FORMATS:
        again = ["train", "--recipe", folder / name / "config.toml", "--epochs", "2", "--out"]
        script[f"evaluate {name}"] = ["evaluate", folder / name], {}
        script |= {run: ([*again, folder / run], {}) for run in (f"{name} on", f"{name} anew")}
    return run_script(None, folder, script)


STOPS = ("USR1", "TERM in validation", "INT", "time limit", "Slurm's end", "in the test")


@pytest.mark.parametrize("name", STOPS)
def test_each_way_of_stopping_saves_and_exits_with_75(three, name):
    status, output = three[name]
    assert status == 75
    assert output.count("Stopped for") == 1
    assert "Saved" in output
    assert ("Resuming" in output) == (name != "USR1")


@pytest.mark.parametrize(
    ("name", "reference"), [("pieces", "whole"), ("extended", "whole"), ("fp16 pieces", "fp16")]
)
def test_the_result_and_the_log_are_bit_identical(lab, three, name, reference):
    assert three[name][0] == 0
    resumed, whole = lab.folder / name, lab.folder / reference
    assert probabilities(resumed).tobytes() == probabilities(whole).tobytes()
    assert np.array_equal(losses(resumed), losses(whole))
    for key in ("steps", "samples", "loss", "skipped_steps"):
        assert summary(resumed)["train"][key] == summary(whole)["train"][key]
    assert summary(resumed)["val_by_epoch"] == summary(whole)["val_by_epoch"]
    assert summary(resumed)["restarts"] == (len(STOPS) if name == "pieces" else 1)
    assert summary(resumed)["train"]["samples_per_second"] > 0


def test_only_the_newest_stay(lab, three):
    assert [path.name for path in checkpoints(lab.folder / "sgd")] == [
        "0007_step_56",
        "0008_step_64",
    ]
    assert not (lab.folder / "extended/checkpoints").exists()


def test_the_clock_calls_for_checkpoints(three):
    steps = list(map(int, re.findall(r"Saved \S+_step_(\d+)", three["in the test"][1])))
    assert len(steps) > 20
    assert steps == list(range(steps[0], 65))


@pytest.mark.parametrize("name", ["whole", "pieces"])
def test_each_trained_row_is_saved_once_and_no_other(lab, three, name):
    ids = pd.read_parquet(lab.dataset / "train").filter(like="cat_").to_numpy(np.int64)
    record = [("key", "<i8"), ("row", "<f4", 16)]
    files = checkpoints(lab.folder / name)[-1].glob("rows_*.bin")
    keys = np.concatenate([np.fromfile(path, record)["key"] for path in files])
    # Some values that occur once train the row for unseen values, id 1, in place of their own.
    known, counts = np.unique(ids + (np.arange(26) << 40), return_counts=True)
    assert len(set(keys)) == len(keys)
    assert set(known[counts > 1]) < set(keys) <= {*known, *(1 + (np.arange(26) << 40))}


@pytest.mark.parametrize("name", ["on one", "on three", *DAMAGE])
def test_other_rank_counts_agree(lab, alone, name):
    resumed, whole = lab.folder / name, lab.folder / "sgd"
    assert summary(resumed)["restarts"] == 1
    assert summary(resumed)["test"]["log_loss"] == pytest.approx(
        summary(whole)["test"]["log_loss"], abs=1e-4
    )
    np.testing.assert_allclose(probabilities(resumed), probabilities(whole), atol=1e-4, rtol=0)
    np.testing.assert_allclose(losses(resumed), losses(whole), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(lab, alone, name):
    assert f"is damaged: {DAMAGE[name][0]}" in alone[name][1]
    assert "Resuming after step 16," in alone[name][1]
    assert len(list((lab.folder / name).glob("checkpoints/damaged_*"))) == 1


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *CHANGES.items(),
        ("other data", "the content of the training files"),
        ("all damaged", "no checkpoint is whole"),
        ("finished otherwise", "--learning-rate was 0.3, and is now 0.1"),
        ("fewer epochs", "reached epoch 2, past --epochs 1"),
        ("nothing to extend", "no checkpoint to go on from"),
        ("evaluate nothing", "has no checkpoint"),
        ("evaluate other tables", "Table 0 had"),
    ],
)
def test_refusals_name_the_cause_and_lose_nothing(lab, alone, name, words):
    status, output = alone[name]
    assert (status, output.count("hpcrec: error:")) == (2, 1)
    assert words in output
    assert [len(checkpoints(lab.folder / run)) for run in ("stopped", "all damaged")] == [2, 2]


def test_a_full_disk_leaves_the_earlier_checkpoints(lab, alone):
    assert alone["full disk"][0] == 1
    assert "Earlier ones are untouched" in alone["full disk"][1]
    before, after = (
        {path.relative_to(run): path.read_bytes() for path in run.glob("checkpoints/*/*")}
        for run in (lab.folder / "stopped", lab.folder / "full disk")
    )
    assert before == after


def test_a_finished_run_says_so(lab, alone):
    assert alone["finished"][0] == 0
    assert "already finished" in alone["finished"][1]
    assert summary(lab.folder / "sgd")["ranks"] == 2


def test_overwrite_starts_again_but_not_after_a_requeue(lab, alone):
    assert "Resuming" not in alone["overwritten"][1]
    assert "Resuming after step 1," in alone["requeued"][1]
    assert [path.name for path in checkpoints(lab.folder / "job")] == ["0001_step_1", "0002_step_2"]
    assert not (lab.folder / "job/summary.json").exists()


@pytest.mark.parametrize(
    ("run", "figures"),
    [
        ("sgd", "sgd/evaluation.json"),
        ("sgd", "three.json"),
        *((name, f"{name}/evaluation.json") for name in FORMATS),
    ],
)
def test_evaluate_repeats_the_runs_figures_on_any_rank_count(lab, alone, run, figures):
    scored = json.loads((lab.folder / figures).read_text())
    for split in ("val", "test"):
        expected = headline(summary(lab.folder / run)[split])
        assert headline(scored[split]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", FORMATS)
def test_every_stored_format_resumes(lab, alone, name):
    resumed, anew = (summary(lab.folder / f"{name} {end}") for end in ("on", "anew"))
    assert (resumed["restarts"], anew["restarts"]) == (1, 0)
    assert headline(resumed["test"]) == pytest.approx(headline(anew["test"]), abs=1e-5)
