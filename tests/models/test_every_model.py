"""What must hold for each registered click model, with every regularizer on."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcrec.checkpoints.manager import CheckpointManager
from hpcrec.cli.flags import as_text
from hpcrec.comm.world import World
from hpcrec.models.registry import MODELS
from hpcrec.options import defaults_of, flag
from tests.inference.commands import hpcrec, predicted, refusal
from tests.launch import assert_one_error, losses, run, summary

CLICK_MODELS = [name for name, spec in MODELS.items() if spec.task == "click"]
TRAINED, HELD_OUT = 242, 50
# The last of an epoch's 4 steps has two samples, which leave a rank with none. Users' rows are
# cached, and the others replicated.
SHARED = """--embedding-dim 4 --dropout 0.2 --batch-norm --embedding-l2 0.01 --replicate-below 30
--embedding-init-range 0.3 --global-batch-size 40 --gradient-accumulation-steps 2 --epochs 2
--shuffle-batches --optimizer adam --eps 1e-4 --learning-rate 0.02 --clip-grad-norm 0.5
--lr-plateau-factor 0.5 --eval-every 2 --dense-backend mpi --host-threads 1 --log-every 1
--save-predictions"""
SMALL = {
    "hidden_layer_sizes": (8, 6),
    "dense_arch_layer_sizes": (6, 4),
    "over_arch_layer_sizes": (8, 6, 1),
    "attention_layer_sizes": (5,),
    "tower_layer_sizes": (3,),
    "num_experts": 2,
    "fusion_heads": 2,
    "first_gate_columns": ("user",),
}
LABELS = "clicked", "bought"


def flags_of(model):
    own = SMALL.keys() & defaults_of(MODELS[model].config).keys()
    return f"--model {model} {SHARED} " + " ".join(f"{flag(n)} {as_text(SMALL[n])}" for n in own)


def write_log(path, rows=TRAINED + 2 * HELD_OUT):
    random = np.random.default_rng(0)
    columns = {
        "clicked": random.integers(2, size=rows),
        "bought": pa.array(random.integers(2, size=rows), mask=random.random(rows) < 0.2),
        "price": random.random(rows),
        "user": random.integers(80, size=rows),
        "item": random.integers(20, size=rows),
        "past": [random.integers(20, size=n) for n in random.integers(5, size=rows)],
    }
    pq.write_table(log := pa.table(columns), path)
    return log


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    log = write_log(folder / "log.parquet")
    columns = (
        f"--label {','.join(LABELS)} --dense price --categorical user,item --history past=item"
    )
    split = f"--split {TRAINED},{HELD_OUT},{HELD_OUT}"
    hpcrec("prepare table", folder / "log.parquet", "--out", folder / "data", columns, split)

    def train(model, name, flags):
        place = f"--dataset-dir {folder}/data --out {folder}/{model}_{name}"
        return f"train {place} {flags_of(model)} {flags}".split()

    commands = []
    for model in CLICK_MODELS:
        hpcrec(*train(model, "alone", "--no-cache"))
        stop = {"signal": ["_step", 2, "SIGUSR1", 5]}
        commands += [
            (train(model, "whole", "--no-cache"), {}),
            (train(model, "resumed", "--cache-rows 30 --lookahead 0"), stop),
            (train(model, "resumed", "--cache-rows 45"), {}),
        ]
    program = [sys.executable, "-m", "tests.models.ranks_models"]
    launch = run([*program, json.dumps(commands), folder / "failed"], 3, check=False)
    assert "a layer broke" in launch.stderr, launch.stdout + launch.stderr
    return SimpleNamespace(folder=folder, log=log, launch=launch)


def scores(table):
    return np.stack([table[f"probability_{label}"].to_numpy() for label in LABELS], 1)


def saved(folder):
    return pq.read_table(folder / "test_predictions.parquet")


def tensors(folder):
    return CheckpointManager(folder, World.alone()).newest_whole(print).tensors()


@pytest.mark.parametrize("model", CLICK_MODELS)
def test_the_invariants_export_and_predict(lab, model, tmp_path):
    alone, whole, resumed = (lab.folder / f"{model}_{n}" for n in ("alone", "whole", "resumed"))
    expected = scores(saved(whole))
    assert expected.std(0).min() > 1e-3 and np.abs(np.diff(expected)).max() > 1e-3

    # Neither the cache nor a stop changes a bit.
    assert summary(resumed)["restarts"] == 1 and summary(resumed)["cache"]["evictions"]
    assert scores(saved(resumed)).tobytes() == expected.tobytes()
    assert losses(resumed).tolist() == losses(whole).tolist()
    np.testing.assert_equal(tensors(resumed), tensors(whole))

    # The rank count changes only rounding.
    assert (summary(alone)["ranks"], summary(whole)["ranks"]) == (1, 3)
    np.testing.assert_allclose(losses(alone), losses(whole), rtol=1e-4)
    np.testing.assert_allclose(scores(saved(alone)), expected, atol=1e-4)

    # Each sample is read once an epoch, and scored once.
    assert summary(resumed)["train"]["samples"] == 2 * TRAINED
    assert saved(resumed)["label"].to_pylist() == lab.log["clicked"].to_pylist()[-HELD_OUT:]

    hpcrec("export", resumed, "--out", tmp_path / "model")
    again = predicted(tmp_path, tmp_path / "model", lab.folder / "log.parquet")
    np.testing.assert_allclose(scores(again)[-HELD_OUT:], expected, atol=1e-6)


def test_some_of_those_runs_were_stopped_after_a_plateau(lab):
    logs = (lab.folder / f"{model}_resumed/metrics.jsonl" for model in CLICK_MODELS)
    fifth = [json.loads(log.read_text().splitlines()[4]) for log in logs]
    assert any(line["dense_learning_rate"] == 0.01 for line in fifth)


def test_a_rank_that_fails_while_the_others_wait_in_batch_norm_ends_the_job(lab):
    assert_one_error(lab.launch, 1, "a layer broke")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--model din", "--history"),
        ("--model finalmlp --first-gate-columns user", "cannot use user"),
        ("--model finalmlp --fusion-heads 7", "multiple of --fusion-heads"),
        ("--hidden-layer-sizes 8", "--model deepfm or dcnv2"),
        ("--lr-plateau-factor 0.1 --limit-val-batches 0", "needs validation rows"),
    ],
)
def test_settings_that_cannot_work_are_refused(prepared, tmp_path, capsys, flags, words):
    place = "--dataset-dir", prepared, "--out", tmp_path / "run"
    assert words in refusal(capsys, "train --dense-backend mpi", *place, flags)


def test_torchrec_gets_no_model_with_batch_norm(lab, tmp_path, capsys):
    out = "--format torchrec --out", tmp_path / "state.pt"
    assert "batch norm" in refusal(capsys, "export", lab.folder / "dlrm_alone", *out)
