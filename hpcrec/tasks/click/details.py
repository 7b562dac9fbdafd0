"""What a report needs of a test set beyond its figures: which it was, and the calibration."""

import hashlib
from typing import Any

import numpy as np

from hpcrec.arrays import Array

_BINS = 10
_LARGEST_LOGIT, _CELLS_PER_UNIT = 16, 256


class ClickDetails:
    """Counts in narrow cells of the logit, so that bins of equal size need no second pass."""

    def __init__(self) -> None:
        self._labels = hashlib.sha256()
        # Of the first label's samples, weights, probabilities and clicks.
        self.sums = np.zeros((4, 2 * _LARGEST_LOGIT * _CELLS_PER_UNIT + 1))

    def add_to_fingerprint(self, clicks: Array) -> None:
        """Takes a byte for each, of all ranks and in row order."""
        self._labels.update(clicks.tobytes())

    def add(self, logits: Array, labels: Array, weights: Array | None) -> None:
        bounded = logits.astype(np.float64).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
        cells = ((bounded + _LARGEST_LOGIT) * _CELLS_PER_UNIT).astype(np.int64)
        own = 1 if weights is None else weights
        each = None, weights, own / (1 + np.exp(-bounded)), own * labels
        for sums, values in zip(self.sums, each, strict=True):
            sums += np.bincount(cells, values, len(sums))

    def for_summary(self) -> dict[str, Any]:
        """The fingerprint is of the labels in order, so any encoding of the same rows has it."""
        counts = self.sums[0]
        middles = np.cumsum(counts) - counts / 2
        bins = (_BINS * middles / max(counts.sum(), 1)).astype(np.int64)
        binned = zip(*(np.bincount(bins, sums).tolist() for sums in self.sums), strict=True)
        return {
            "test_fingerprint": self._labels.hexdigest()[:16],
            "test_calibration": [
                {"samples": int(count), "predicted": predicted / total, "observed": clicks / total}
                for count, total, predicted, clicks in binned
                if total
            ],
        }
