"""Click metrics over any number of samples, in bounded memory."""

import pkgutil
from typing import NamedTuple, Self

import numpy as np
import torch

from hpcrec.arrays import Array

_MAX_BINS = 1 << 20


class Metric(NamedTuple):
    """A class with `add(logits, labels)`, `merge(other)` and `compute()`, which may give None."""

    title: str
    higher_is_better: bool
    target: str  # module:Class


# By their keys in a run's files.
METRICS = {
    "auroc": Metric("AUROC", True, "hpcrec.metrics:Auroc"),
    "accuracy": Metric("Accuracy", True, "hpcrec.metrics:Accuracy"),
    "log_loss": Metric("Log loss", False, "hpcrec.metrics:LogLoss"),
}


class Auroc:
    """Counts labels per distinct float32 score, so it is exact up to _MAX_BINS of them.

    Past that it drops the scores' last bits, only as many as needed. Fixed thresholds would
    instead tie all the scores of a model whose outputs lie close together.
    """

    def __init__(self, max_bins: int = _MAX_BINS) -> None:
        self._max_bins = max_bins
        self._dropped_bits = 0
        self._bins = np.empty(0, np.int64)
        self._counts = np.empty((0, 2), np.int64)  # Negatives and positives in each bin.

    def add(self, scores: Array, labels: Array) -> None:
        """Costs as much as a copy of the bins, so give it many samples at a time."""
        bits = scores.astype(np.float32, copy=False).view(np.int32).astype(np.int64)
        ordered = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)  # Sorts as the floats do.
        tagged = np.sort((ordered >> self._dropped_bits) * 2 + (labels > 0))
        self._count(tagged >> 1, np.eye(2, dtype=np.int64).take(tagged & 1, axis=0))

    def merge(self, other: "Auroc") -> None:
        """The result is exactly that of adding the other's samples."""
        dropped = max(self._dropped_bits, other._dropped_bits)
        self._bins, self._dropped_bits = self._bins >> (dropped - self._dropped_bits), dropped
        self._count(other._bins >> (dropped - other._dropped_bits), other._counts)

    def _count(self, bins: Array, counts: Array) -> None:
        bins, counts = np.concatenate([self._bins, bins]), np.concatenate([self._counts, counts])
        order = np.argsort(bins, kind="stable")  # Merges two sorted runs in linear time.
        self._keep(bins[order], counts.take(order, axis=0))
        while len(self._bins) > self._max_bins:
            self._dropped_bits += 1
            self._keep(self._bins >> 1, self._counts)

    def _keep(self, bins: Array, counts: Array) -> None:
        starts = np.flatnonzero(np.diff(bins, prepend=bins[:1] - 1))
        self._bins, self._counts = bins[starts], np.add.reduceat(counts, starts)

    def compute(self) -> float | None:
        """None unless both labels occurred. Ties count half."""
        # The ROC curve, from the highest score down. Its area in counts is exact in float64.
        curve = np.vstack([[0, 0], self._counts[::-1].cumsum(axis=0)]).astype(np.float64)
        if not (pairs := curve[-1].prod()):
            return None
        # This import takes a second or two, so only the rank that reports pays for it, and late.
        from torchmetrics.utilities.compute import auc

        false_positives, true_positives = torch.from_numpy(curve).T
        return float(auc(false_positives, true_positives).item() / pairs)


class SampleMean:
    """The mean of a function of each sample."""

    def __init__(self) -> None:
        self._sum, self._samples = 0.0, 0

    def of_samples(self, logits: Array, labels: Array) -> Array:
        raise NotImplementedError

    def add(self, logits: Array, labels: Array) -> None:
        self._sum += float(self.of_samples(logits, labels).sum())
        self._samples += len(labels)

    def merge(self, other: Self) -> None:
        self._sum, self._samples = self._sum + other._sum, self._samples + other._samples

    def compute(self) -> float | None:
        return self._sum / self._samples if self._samples else None


class Accuracy(SampleMean):
    """The share of the samples whose logit has the label's sign."""

    def of_samples(self, logits: Array, labels: Array) -> Array:
        return (logits > 0) == (labels > 0)


class LogLoss(SampleMean):
    """Binary cross-entropy, in float64."""

    def of_samples(self, logits: Array, labels: Array) -> Array:
        return np.logaddexp(0, np.where(labels > 0, -logits, logits).astype(np.float64))


class ClickMetrics:
    """All of METRICS."""

    def __init__(self) -> None:
        self._samples = 0
        self._each = {name: pkgutil.resolve_name(one.target)() for name, one in METRICS.items()}

    def add(self, logits: Array, labels: Array) -> None:
        self._samples += len(labels)
        for metric in self._each.values():
            metric.add(logits, labels)

    def merge(self, other: "ClickMetrics") -> "ClickMetrics":
        self._samples += other._samples
        for name, metric in self._each.items():
            metric.merge(other._each[name])
        return self

    def compute(self) -> dict[str, float | None]:
        figures = {name: metric.compute() for name, metric in self._each.items()}
        return {"samples": self._samples, **figures}
