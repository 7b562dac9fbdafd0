import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import accuracy_score, average_precision_score, log_loss, roc_auc_score

from hpcrec.comm.world import World
from hpcrec.metrics import Auroc, ClickMetrics
from hpcrec.schema import Schema
from hpcrec.tasks.click import groups
from hpcrec.tasks.click.scores import score_dtype

GROUPED = Schema((), (), (), has_weights=True, has_groups=True)

SHAPES = {
    "spread": lambda signal: signal,
    "within 0 and 1, like probabilities": lambda signal: 0.5 + signal / 20,
    "close together": lambda signal: -1.2 + signal * 1e-5,
    "saturating a float32 sigmoid": lambda signal: 25 + signal,
    "tied, with both zeros": lambda signal: np.round(signal),
}


def sample(rows, seed=0):
    random = np.random.default_rng(seed)
    labels = (random.random(rows) < 0.2).astype(np.float32)
    return random.standard_normal(rows) + labels - 0.5, labels


def as_scores(logits, labels, weights, group, schema=GROUPED):
    scores = np.zeros(len(labels), score_dtype(schema))
    scores["logit"][:, 0], scores["label"][:, 0] = logits, labels
    scores["weight"], scores["group"] = weights, group
    return scores


def by_group(scores, pieces=5):
    summed = groups.GroupScores(GROUPED, len(scores), World.alone())
    for piece in np.array_split(scores, pieces):
        summed.add(piece)
    return summed.finish()[0][0].figures()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_equals_scikit_learn(shape, weighted):
    signal, labels = sample(30_000)
    logits = SHAPES[shape](signal).astype(np.float32)
    weights = np.random.default_rng(1).integers(4, size=len(labels)) / 4 if weighted else None
    metrics = ClickMetrics()
    for piece in np.array_split(np.arange(len(labels)), 7):
        metrics.add(logits[piece], labels[piece], weights[piece] if weighted else None)
    chances, rate = expit(logits.astype(np.float64)), np.average(labels, weights=weights)
    loss = log_loss(labels, chances, sample_weight=weights)
    assert metrics.compute() == pytest.approx(
        {
            "samples": len(labels),
            "auroc": roc_auc_score(labels, logits, sample_weight=weights),
            "accuracy": accuracy_score(labels, logits > 0, sample_weight=weights),
            "log_loss": loss,
            "normalized_entropy": loss
            / log_loss(labels, 0 * chances + rate, sample_weight=weights),
            "calibration": np.average(chances, weights=weights) / rate,
            "auprc": average_precision_score(labels, logits, sample_weight=weights),
        },
        rel=1e-5,
    )


@pytest.mark.filterwarnings("ignore")
def test_equals_torchrec():
    from torchrec.metrics import auc, auprc, calibration, gauc, ne

    random, sizes = np.random.default_rng(2), np.arange(1, 60)
    signal, labels = sample(sizes.sum())
    logits, weights = signal.astype(np.float32), random.random(len(labels), np.float32)
    (metrics := ClickMetrics()).add(logits, labels, weights)
    own = metrics.compute() | by_group(as_scores(logits, labels, weights, sizes.repeat(sizes)))
    p, y, w = (torch.tensor(column)[None] for column in (expit(logits), labels, weights))
    by_user = gauc.get_auc_states(y, p, w, torch.tensor(sizes))
    theirs = {
        "auroc": auc.compute_auc(1, [p], [y], [w]),
        "auprc": auprc.compute_auprc(1, p, y, w),
        "calibration": calibration.compute_calibration(
            **calibration.get_calibration_states(y, p, w)
        ),
        "normalized_entropy": ne.compute_ne(*ne.get_ne_states(y, p, w, 1e-12).values(), 1e-12),
        "gauc": by_user["auc_sum"] / by_user["num_samples"],
        "groups": by_user["num_samples"],
    }
    for name, figure in theirs.items():
        assert own[name] == pytest.approx(float(figure), rel=1e-5), name


@pytest.mark.parametrize("shape", SHAPES)
def test_gauc_over_many_ranges_equals_scikit_learn(shape, monkeypatch):
    monkeypatch.setattr(groups, "RANGE_ROWS", 500)
    random, (signal, labels) = np.random.default_rng(3), sample(3000)
    rows = pd.DataFrame({"p": SHAPES[shape](signal).astype(np.float32), "y": labels})
    rows["user"] = np.minimum(random.zipf(1.5, 3000), 60) - 1  # User 0 stands for none.
    rows["w"] = (10.0 ** (rows["user"] % 25 - 12) * random.integers(1, 4, 3000)).astype(np.float32)
    users = [own for user, own in rows.groupby("user") if user and own["y"].nunique() == 2]
    aucs = [roc_auc_score(own["y"], own["p"], sample_weight=own["w"]) for own in users]
    weighted = np.average(aucs, weights=[own["w"].sum() for own in users])
    assert by_group(as_scores(rows["p"], rows["y"], rows["w"], rows["user"])) == pytest.approx(
        {"gauc": np.mean(aucs), "weighted_gauc": weighted, "groups": len(users)}
    )


@pytest.mark.parametrize("users", [2, 1 << 17])
def test_gaucs_memory_grows_with_neither_the_groups_number_nor_their_size(users, monkeypatch):
    monkeypatch.setattr(groups, "RANGE_ROWS", piece := 1 << 13)
    monkeypatch.setattr(groups, "_BYTES_IN_MEMORY", 1)
    schema, peaks = replace(GROUPED, segments=("all",)), []
    for pieces in (16, 64):
        tracemalloc.start()
        summed = groups.GroupScores(schema, pieces * piece, World.alone())
        for seed in range(pieces):
            group = 1 + np.random.default_rng([seed, 1]).integers(users, size=piece)
            summed.add(as_scores(*sample(piece, seed), 1, group, schema))
        whole, segment = summed.finish()[0]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
    assert whole == segment
    assert whole.compute() == pytest.approx(0.76025, abs=5e-3)


@pytest.mark.parametrize("shape", SHAPES)
def test_auroc_stays_close_with_far_fewer_bins_than_scores(shape):
    signal, labels = sample(200_000)
    logits = SHAPES[shape](signal).astype(np.float32)
    auroc = Auroc(max_bins=4096)
    for piece in np.array_split(np.arange(len(labels)), 9):
        auroc.add(logits[piece], labels[piece])
    assert auroc.compute() == pytest.approx(roc_auc_score(labels, logits), abs=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("max_bins", [64, 4096, 1 << 20])
def test_merged_aurocs_are_exactly_that_of_all_samples(shape, max_bins):
    signal, labels = sample(20_000)
    logits, whole, parts = SHAPES[shape](signal).astype(np.float32), Auroc(max_bins), []
    whole.add(logits, labels)
    # Parts of very different sizes drop different numbers of bits.
    for piece in np.split(np.arange(len(labels)), [0, 30, 15_000, 15_000, 15_900]):
        parts.append(Auroc(max_bins))
        if len(piece):
            parts[-1].add(logits[piece], labels[piece])
    random = np.random.default_rng(max_bins)
    while len(parts) > 1:
        taken = parts.pop(random.integers(len(parts)))
        parts[random.integers(len(parts))].merge(taken)
    assert parts[0].compute() == whole.compute()


def test_auroc_of_one_class_is_undefined():
    auroc = Auroc()
    assert auroc.compute() is None
    auroc.add(np.array([0.1, 0.2], np.float32), np.zeros(2))
    assert auroc.compute() is None


def test_memory_does_not_grow_with_the_test_set():
    metrics, peaks = ClickMetrics(), []
    tracemalloc.start()
    for piece in range(17):  # float32 stops counting at 16.8 million.
        signal, labels = sample(1_000_000, piece)
        metrics.add(signal.astype(np.float32), labels)
        peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    assert peaks[-1] < 1.05 * peaks[4]
    figures = metrics.compute()
    assert figures["samples"] == 17_000_000
    assert figures["auroc"] == pytest.approx(0.76025, abs=5e-4)  # Phi(1 / sqrt(2))
