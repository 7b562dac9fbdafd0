import tracemalloc

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from hpcrec.metrics import Auroc, ClickMetrics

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


@pytest.mark.parametrize("shape", SHAPES)
def test_equals_scikit_learn(shape):
    signal, labels = sample(30_000)
    logits = SHAPES[shape](signal).astype(np.float32)
    metrics = ClickMetrics()
    for piece in np.array_split(np.arange(len(labels)), 7):
        metrics.add(logits[piece], labels[piece])
    assert metrics.compute() == pytest.approx(
        {
            "samples": len(labels),
            "auroc": roc_auc_score(labels, logits),
            "accuracy": accuracy_score(labels, logits > 0),
            "log_loss": log_loss(labels, expit(logits.astype(np.float64))),
        },
        rel=1e-5,
    )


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


def test_memory_does_not_grow_over_a_terabyte_test_set():
    metrics, peaks = ClickMetrics(), []
    tracemalloc.start()
    for piece in range(89):
        signal, labels = sample(1_000_000, piece)
        metrics.add(signal.astype(np.float32), labels)
        peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    assert peaks[-1] < 1.3 * peaks[4]
    figures = metrics.compute()
    assert figures["samples"] == 89_000_000
    assert figures["auroc"] == pytest.approx(0.76025, abs=2e-4)  # Phi(1 / sqrt(2))
