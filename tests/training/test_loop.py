"""Interactions, optimizers, schedules and ways to end, on one and two ranks."""

import json
import shutil
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from torch.optim import SGD, Adagrad, Adam, AdamW, SparseAdam

from hpcrec.models.config import DlrmConfig
from tests.checkpoints.scripted import run_script
from tests.launch import SMALL_MODEL, losses, probabilities, summary
from tests.training.plain_torchrec import Samples, first_model, train_plainly

COMMON = (
    f"{SMALL_MODEL} --seed 2 --log-every 1 --save-predictions --dense-backend mpi --unseen-rate 0"
)
STEPS = 14  # An epoch has 11 steps of 300 samples, of which the last is short.
BATCH = f"--global-batch-size 300 --max-steps {STEPS}"
CASES = {
    "dcn": (
        f"{BATCH} --interaction dcn --dcn-num-layers 2 --dcn-low-rank-dim 4 --adagrad --eps 1e-4 "
        "--learning-rate 0.02 --lr-warmup-steps 3 --lr-decay-start 5 --lr-decay-steps 8 "
        "--lr-end-factor 0.05",
        {"interaction": "dcn", "dcn_num_layers": 2, "dcn_low_rank_dim": 4},
        {
            "dense": partial(Adagrad, lr=0.02, eps=1e-4),
            "sparse": partial(Adagrad, lr=0.02, eps=1e-4),
            "factor": lambda step: min(step / 3, 1, max(0.05, (max(13 - step, 0) / 8) ** 2)),
        },
    ),
    "projection": (
        f"{BATCH} --interaction-type projection --interaction-branch1-layer-sizes 9,16 "
        "--interaction-branch2-layer-sizes 24 --dense-optimizer adam --sparse-optimizer sgd "
        "--sparse-learning-rate 5 --eps 1e-5 --lr-decay-to-end --lr-decay-power 1",
        {
            "interaction": "projection",
            "interaction_branch1_layer_sizes": (9, 16),
            "interaction_branch2_layer_sizes": (24,),
        },
        {
            "dense": partial(Adam, lr=0.001, eps=1e-5),
            "sparse": partial(SGD, lr=5),
            "factor": lambda step: 1 - step / (STEPS + 1),
        },
    ),
    "adamw": (
        f"--global-batch-size 100 --gradient-accumulation-steps 3 --max-steps {STEPS} "
        "--optimizer adamw --dense-learning-rate 0.01 --sparse-learning-rate 0.02 --eps 1e-5 "
        "--weight-decay 0.5 --clip-grad-norm 0.2 --lr-warmup-steps 4 --eval-every 4",
        {},
        {
            "dense": partial(AdamW, lr=0.01, eps=1e-5, weight_decay=0.5),
            "sparse": partial(SparseAdam, lr=0.02, eps=1e-5),
            "factor": lambda step: min(step / 4, 1),
            **{"batch": 100, "pieces": 3, "clip": 0.2, "decay": 0.5},
        },
    ),
    "clipped": (
        f"{BATCH} --learning-rate 1 --clip-grad-norm 0.1",
        {},
        {"dense": partial(SGD, lr=1), "sparse": partial(SGD, lr=1), "clip": 0.1},
    ),
}
ADAMW = CASES["adamw"][0]
# It learns the training rows by heart within a few epochs.
OVERFITS = "--global-batch-size 400 --optimizer adam --learning-rate 0.03 --eval-every 3"
PATIENT = f"{OVERFITS} --epochs 20 --early-stopping-patience 3 --checkpoint-every 2"


@pytest.fixture(scope="module")
def lab(prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")

    def train(out, flags, **options):
        arguments = ["train", "--dataset-dir", prepared, "--out", folder / out]
        return [*arguments, *f"{COMMON} {flags}".split()], options

    def cases(ranks):
        return {name: train(f"{name}_{ranks}", case[0]) for name, case in CASES.items()}

    def stop(method, call):
        return {"signal": (method, 0, "SIGUSR1", call)}

    small_cache = "--cache-rows 50 --lookahead 0"
    two = cases(2) | {
        # With more, the first burst would reach the validation.
        "in a step": train("pieces", f"{ADAMW} --lookahead 2", **stop("_step", 1)),
        "in a validation": train("pieces", f"{ADAMW} {small_cache}", **stop("score", 1)),
        "pieces": train("pieces", ADAMW),
        "patient": train("patient", PATIENT),
        "patient stopped": train("patient pieces", f"{PATIENT} {small_cache}", **stop("_step", 8)),
        "patient pieces": train("patient pieces", f"{PATIENT} --keep-checkpoints 0"),
    }
    said = run_script(2, folder, two)
    best = summary(folder / "patient")["best_step"]
    validations = len(summary(folder / "patient")["val_by_step"])  # Each has one batch.
    target = max(one["auroc"] for one in summary(folder / "patient")["val_by_step"]) - 1e-3
    for kind, prefix in (("dense", "int_"), ("categorical", "cat_")):
        path = shutil.copytree(prepared, folder / f"without_{kind}") / "manifest.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {kind: []}))
        for part in path.parent.glob("*/part_*.parquet"):
            pd.read_parquet(part).filter(regex=f"^(?!{prefix})").to_parquet(part)
    one = cases(1) | {
        **{
            f"no {kind} {steps}": train(
                f"no {kind}", f"{ADAMW} --max-steps {steps} --dataset-dir {folder}/without_{kind}"
            )
            for kind in ("dense", "categorical")
            for steps in (2, 4)
        },
        "in the test": train("later", f"{PATIENT} --lookahead 0", **stop("score", validations + 1)),
        "tested later": train("later", PATIENT),
        "to the best": train("to the best", f"{OVERFITS} --max-steps {best}"),
        "target": train("target", f"{OVERFITS} --epochs 20 --target-auroc {target}"),
        "evaluate": (["evaluate", folder / "patient"], {}),
        "short": train("extended", f"{ADAMW} --max-steps 8"),
        "extended": train("extended", ADAMW),
        "epochs first": train("epochs first", f"{BATCH} --epochs 1 --target-auroc 1"),
        "no steps": train("no steps", f"{BATCH} --limit-train-batches 0"),
        "huge batch": train("huge batch", f"--global-batch-size {10**9} --lr-end-factor 0.5"),
        "again": train("again", f"--recipe {folder}/adamw_1/config.toml"),
        "finished by steps": train("adamw_1", ADAMW),
        "finished by patience": train("patient", PATIENT),
        "fewer steps": train("adamw_1", f"{ADAMW} --max-steps 5"),
        "other clip": train("adamw_1", f"{ADAMW} --clip-grad-norm 1"),
        "longer decay": train("projection_1", f"{CASES['projection'][0]} --max-steps 20"),
        "late patience": train("adamw_1", f"{ADAMW} --early-stopping-patience 1"),
        "other validations": train("patient", f"{PATIENT} --eval-every 5"),
        "nothing to watch": train("nothing", f"{PATIENT} --limit-val-batches 0"),
    }
    return SimpleNamespace(folder=folder, said=said | run_script(None, folder, one), target=target)


@cache
def plainly(dataset, case, steps=STEPS):
    features = json.loads((dataset / "manifest.json").read_text())["categorical"]
    config = DlrmConfig(8, (16, 8), (16, 1), **CASES[case][1])
    model = first_model([feature["size"] for feature in features], config, seed=2)
    how = {"batch": 300, "factor": lambda step: 1} | CASES[case][2]
    return model, *train_plainly(model, Samples(dataset / "train"), steps=steps, **how)


def logged(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("case", CASES)
def test_training_agrees_with_torchrec_under_torchs_optimizers(lab, prepared, case, ranks):
    model, expected_losses, norms = plainly(prepared, case)
    run = lab.folder / f"{case}_{ranks}"
    np.testing.assert_allclose(losses(run), expected_losses, atol=1e-5, rtol=0)
    expected = Samples(prepared / "test").logits(model).detach().sigmoid()
    np.testing.assert_allclose(probabilities(run), expected, atol=2e-5, rtol=0)
    if clip := CASES[case][2].get("clip"):
        assert norms.min() < clip < norms.max()


def test_validations_are_logged_with_their_steps(lab, prepared):
    run = lab.folder / "adamw_2"
    lines, figures = logged(run), summary(run)
    validated = [{"step": v["step"], "epoch": v["epoch"], **v["val"]} for v in lines if "val" in v]
    assert [line["step"] for line in lines] == list(range(1, STEPS + 1))
    assert [(v["step"], v["epoch"]) for v in validated] == [
        (4, 1),
        (8, 1),
        (11, 1),
        (12, 2),
        (14, 2),
    ]
    assert (figures["val_by_step"], figures["ended_by"]) == (validated, "max_steps")
    assert (figures["val_by_epoch"], figures["val"]) == ([lines[10]["val"]], lines[-1]["val"])
    assert (lines[1]["dense_learning_rate"], lines[1]["sparse_learning_rate"]) == (0.005, 0.01)

    samples = Samples(prepared / "validation")
    logits = samples.logits(plainly(prepared, "adamw", 4)[0]).detach()
    expected = roc_auc_score(samples.labels, logits)
    assert validated[0]["auroc"] == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize(
    ("name", "reference", "restarts"),
    [
        ("pieces", "adamw_2", 2),
        ("patient pieces", "patient", 1),
        ("extended", "adamw_1", 1),
        ("again", "adamw_1", 0),
    ],
)
def test_resumed_and_repeated_runs_are_bit_identical(lab, name, reference, restarts):
    resumed, whole = lab.folder / name, lab.folder / reference
    assert summary(resumed)["restarts"] == restarts
    assert probabilities(resumed).tobytes() == probabilities(whole).tobytes()
    for key in ("step", "loss", "val", "dense_learning_rate"):
        assert [v.get(key) for v in logged(resumed)] == [v.get(key) for v in logged(whole)]
    for key in ("val_by_step", "val", "test", "best_step", "ended_by"):
        assert summary(resumed)[key] == summary(whole)[key]


def test_early_stopping_keeps_and_scores_the_best_step(lab):
    figures, at_best = summary(lab.folder / "patient"), summary(lab.folder / "to the best")
    best = int(np.argmax([one["auroc"] for one in figures["val_by_step"]]))
    assert (figures["ended_by"], len(figures["val_by_step"])) == ("early_stopping", best + 4)
    assert figures["best_step"] == figures["val_by_step"][best]["step"] == at_best["train"]["steps"]
    scored = json.loads((lab.folder / "patient/evaluation.json").read_text())
    assert scored["steps"] == figures["best_step"]
    for split in ("val", "test"):
        ours, *others = (run[split]["labels"]["label"] for run in (figures, at_best, scored))
        assert ours == pytest.approx(others[0], abs=1e-3)
        assert ours == pytest.approx(others[1], abs=1e-4)
    for name, count in (("patient", 3), ("patient pieces", 1)):
        kept = sorted((lab.folder / name / "checkpoints").iterdir())
        assert (len(kept), kept[0].name[4:]) == (count, f"_step_{figures['best_step']}")


def test_the_first_limit_that_is_reached_ends_the_run(lab):
    figures = summary(lab.folder / "target")
    *earlier, last = (one["auroc"] for one in figures["val_by_step"])
    assert max(earlier) < lab.target <= last
    assert (figures["ended_by"], figures["best_step"]) == ("target_auroc", None)
    for name, steps in (("epochs first", 11), ("no steps", 0)):
        figures = summary(lab.folder / name)
        assert (figures["ended_by"], figures["train"]["steps"]) == ("epochs", steps)


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("no dense 4", 0, "Resuming after step 2"),
        ("no categorical 4", 0, "Resuming after step 2"),
        ("in the test", 75, "Scoring"),
        ("tested later", 0, "The best step was"),
        ("huge batch", 0, "--lr-end-factor has no effect"),  # The data bounds its memory.
        ("target", 0, "Reached the target AUROC"),
        ("epochs first", 0, "Did not reach the target AUROC of 1 by step 11"),
        ("finished by steps", 0, "already finished"),
        ("finished by patience", 0, "already finished"),
        ("fewer steps", 2, "reached step 14, past --max-steps 5"),
        ("other clip", 2, "--clip-grad-norm was 0.2, and is now 1.0"),
        ("longer decay", 2, "--max-steps was 14, and is now 20"),
        ("late patience", 2, "began without --early-stopping-patience"),
        ("other validations", 2, "--eval-every was 3, and is now 5"),
        ("nothing to watch", 2, "needs validation rows"),
    ],
)
def test_what_a_run_says(lab, name, status, words):
    assert lab.said[name][0] == status
    assert words in lab.said[name][1]
