"""Click metrics over any number of samples, in bounded memory."""

import math
import pkgutil
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import torch

from hpcrec.arrays import Array

MAX_BINS = 1 << 20
_SCORE_BITS = 32


class Metric(NamedTuple):
    """A method that gives a number or None, of a class with `add` and `merge` like SampleMean's.

    Metrics of one class share an instance.
    """

    title: str
    higher_is_better: bool | None  # None if neither is.
    target: str  # module:Class
    method: str = "compute"


# By their keys in a run's files.
METRICS = {
    "auroc": Metric("AUROC", True, "hpcrec.metrics:Auroc"),
    "accuracy": Metric("Accuracy", True, "hpcrec.metrics:Accuracy"),
    "log_loss": Metric("Log loss", False, "hpcrec.metrics:LogLoss"),
    "normalized_entropy": Metric(
        "Normalized entropy", False, "hpcrec.metrics:LogLoss", "normalized"
    ),
    "calibration": Metric("Calibration", None, "hpcrec.metrics:Calibration"),
    "auprc": Metric("AUPRC", True, "hpcrec.metrics:Auroc", "average_precision"),
}
# These need all samples of a group in one place, and so an order of their own.
GROUP_METRICS = {
    "gauc": Metric("GAUC", True, "hpcrec.metrics:GroupAucs"),
    "weighted_gauc": Metric("Weighted GAUC", True, "hpcrec.metrics:GroupAucs", "weighted"),
}


class ScoreCounts:
    """Weighs the negatives and positives of each distinct float32 score, in each of some groups.

    It is exact up to `max_bins` of them. Past that it drops the scores' last bits, only as many as
    needed. Fixed thresholds would instead tie all the scores of a model whose outputs lie close.
    """

    def __init__(self, max_bins: int = MAX_BINS) -> None:
        self._max_bins = max_bins
        self._dropped_bits = 0
        self._bins = np.empty(0, np.int64)  # The group above the score.
        self._counts = np.empty((0, 2))  # Negatives and positives in each bin.

    def add(
        self, scores: Array, labels: Array, weights: Array | None = None, groups: Array | int = 0
    ) -> None:
        """Groups are below 2**30. Costs as much as a copy of the bins, so give it many samples."""
        bits = scores.astype(np.float32, copy=False).view(np.int32).astype(np.int64)
        ordered = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)  # Sorts as the floats do.
        bins: Array = ordered + ((groups << _SCORE_BITS) + (1 << _SCORE_BITS - 1))
        tagged = (bins >> self._dropped_bits) * 2 + (labels > 0)
        if weights is None:
            tagged.sort()
        else:
            order = np.argsort(tagged)
            tagged, weights = tagged[order], weights[order, None]
        counts = np.eye(2).take(tagged & 1, axis=0)
        self._count(tagged >> 1, counts if weights is None else counts * weights)

    def merge(self, other: "ScoreCounts") -> None:
        """The result is that of adding the other's samples."""
        dropped = max(self._dropped_bits, other._dropped_bits)
        self._bins, self._dropped_bits = self._bins >> (dropped - self._dropped_bits), dropped
        self._count(other._bins >> (dropped - other._dropped_bits), other._counts)

    def _count(self, bins: Array, counts: Array) -> None:
        bins, counts = np.concatenate([self._bins, bins]), np.concatenate([self._counts, counts])
        order = np.argsort(bins, kind="stable")  # Merges two sorted runs in linear time.
        self._keep(bins[order], counts.take(order, axis=0))
        while len(self._bins) > self._max_bins and self._dropped_bits < _SCORE_BITS:
            self._dropped_bits += 1
            self._keep(self._bins >> 1, self._counts)

    def _keep(self, bins: Array, counts: Array) -> None:
        starts = _run_starts(bins)
        self._bins, self._counts = bins[starts], np.add.reduceat(counts, starts)

    def aucs_by_group(self) -> tuple[Array, Array, Array]:
        """The groups that have both labels, their AUROCs and their weights. Ties count half."""
        groups = self._bins >> _SCORE_BITS - self._dropped_bits
        starts = _run_starts(groups)
        sizes, totals = np.diff(starts, append=len(groups)), np.add.reduceat(self._counts, starts)
        # As shares of their group's, so that no group's weights drown another's in the running sum.
        negatives, positives = (self._counts / np.where(totals, totals, 1).repeat(sizes, 0)).T
        before = np.cumsum(negatives) - negatives
        below = before - before[starts].repeat(sizes) + negatives / 2
        both = totals.all(axis=1)
        aucs = np.add.reduceat(positives * below, starts)
        return groups[starts][both], aucs[both], totals[both].sum(axis=1)


def _run_starts(ordered: Array) -> Array:
    return np.flatnonzero(np.diff(ordered, prepend=ordered[:1] - 1))


class Auroc(ScoreCounts):
    """The areas under the ROC curve and under that of precision and recall."""

    def compute(self) -> float | None:
        """None unless both labels occurred. Ties count half."""
        # The ROC curve, from the highest score down. Its area in counts is exact in float64.
        curve = np.vstack([[0, 0], self._counts[::-1].cumsum(axis=0)])
        if not (pairs := curve[-1].prod()):
            return None
        # This import takes a second or two, so only the rank that reports pays for it, and late.
        from torchmetrics.utilities.compute import auc

        false_positives, true_positives = torch.from_numpy(curve).T
        return float(auc(false_positives, true_positives).item() / pairs)

    def average_precision(self) -> float | None:
        """None without positives."""
        counts = self._counts[::-1]
        gains, above = counts[:, 1], counts.cumsum(axis=0)[counts[:, 1] > 0]
        if not len(above):
            return None
        return float((gains[gains > 0] * above[:, 1] / above.sum(axis=1)).sum() / above[-1, 1])


class SampleMean:
    """The weighted mean of a function of each sample."""

    def __init__(self) -> None:
        self.sum = self.weight = self.positives = 0.0

    def of_samples(self, logits: Array, labels: Array) -> Array:
        raise NotImplementedError

    def add(self, logits: Array, labels: Array, weights: Array | None = None) -> None:
        values = self.of_samples(logits, labels)
        if weights is None:
            self._add(values.sum(), len(labels), int(np.count_nonzero(labels)))
        else:
            weights = weights.astype(np.float64)
            self._add((values * weights).sum(), weights.sum(), weights[labels > 0].sum())

    def merge(self, other: Self) -> None:
        self._add(other.sum, other.weight, other.positives)

    def compute(self) -> float | None:
        return self.sum / self.weight if self.weight else None

    def _add(self, total: float, weight: float, positives: float) -> None:
        self.sum += float(total)
        self.weight += float(weight)
        self.positives += float(positives)


class Accuracy(SampleMean):
    """The share of the samples whose logit has the label's sign."""

    def of_samples(self, logits: Array, labels: Array) -> Array:
        return (logits > 0) == (labels > 0)


class LogLoss(SampleMean):
    """Binary cross-entropy, in float64."""

    def of_samples(self, logits: Array, labels: Array) -> Array:
        return np.logaddexp(0, np.where(labels > 0, -logits, logits).astype(np.float64))

    def normalized(self) -> float | None:
        """Over that of always predicting the observed rate (He et al., ADKDD 2014)."""
        if not 0 < self.positives < self.weight:
            return None
        sides = self.positives, self.weight - self.positives
        return self.sum / sum(side * math.log(self.weight / side) for side in sides)


class Calibration(SampleMean):
    """Predicted over observed positives."""

    def of_samples(self, logits: Array, labels: Array) -> Array:
        return probabilities_of(logits)

    def compute(self) -> float | None:
        return self.sum / self.positives if self.positives else None


def probabilities_of(logits: Array) -> Array:
    """In float64, where logits that differ stay different."""
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


class GroupAucs(NamedTuple):
    """Sums over the groups that have both labels."""

    groups: float
    aucs: float
    weight: float
    weighted_aucs: float

    def compute(self) -> float | None:
        """Each group counts the same, as in TorchRec."""
        return self.aucs / self.groups if self.groups else None

    def weighted(self) -> float | None:
        """Each counts as much as its samples, as in DIN (Zhou et al., arXiv 1706.06978)."""
        return self.weighted_aucs / self.weight if self.groups else None

    def figures(self) -> dict[str, float | None]:
        each = {name: getattr(self, one.method)() for name, one in GROUP_METRICS.items()}
        return {**each, "groups": int(self.groups)}


class ClickMetrics:
    """All of METRICS, for one label."""

    def __init__(self, max_bins: int = MAX_BINS) -> None:
        self._samples = 0
        kinds = {one.target: pkgutil.resolve_name(one.target) for one in METRICS.values()}
        self._each = {
            target: kind(max_bins) if issubclass(kind, ScoreCounts) else kind()
            for target, kind in kinds.items()
        }

    def add(self, logits: Array, labels: Array, weights: Array | None = None) -> None:
        self._samples += len(labels)
        for metric in self._each.values():
            metric.add(logits, labels, weights)

    def merge(self, other: "ClickMetrics") -> "ClickMetrics":
        self._samples += other._samples
        for target, metric in self._each.items():
            metric.merge(other._each[target])
        return self

    def compute(self) -> dict[str, float | None]:
        figures = {n: getattr(self._each[one.target], one.method)() for n, one in METRICS.items()}
        return {"samples": self._samples, **figures}


def rows_by_number(numbers: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct number, with the rows that have it in their order."""
    order = np.argsort(numbers, kind="stable")
    starts = _run_starts(ordered := numbers[order])
    return zip(ordered[starts].tolist(), np.split(order, starts[1:]), strict=False)
