"""What scoring keeps of a sample: a logit for each label, and what the metrics need."""

from typing import Any, NamedTuple

import numpy as np

from hpcrec.arrays import Array
from hpcrec.batch import METRIC_TYPES
from hpcrec.schema import MISSING_LABEL, WEIGHT, Schema


def score_dtype(schema: Schema) -> np.dtype[Any]:
    """A label is 0, 1 or MISSING_LABEL."""
    each = (len(schema.labels),)
    more = [(name, METRIC_TYPES[name]) for name in schema.metric_columns]
    return np.dtype([("logit", np.float32, each), ("label", np.int8, each), *more])


def scores_of(samples: Array, logits: Array, dtype: np.dtype[Any]) -> Array:
    scores = np.empty(len(samples), dtype)
    shape = scores["logit"].shape
    scores["logit"] = logits.reshape(shape)
    scores["label"] = np.fmax(samples["label"], MISSING_LABEL).reshape(shape)  # It replaces NaN.
    for name in (dtype.names or ())[2:]:
        scores[name] = samples[name]
    return scores


class Labelled(NamedTuple):
    """The arguments of a metric's `add`."""

    logits: Array
    labels: Array
    weights: Array | None

    def take(self, rows: Array) -> "Labelled":
        weights = None if self.weights is None else self.weights[rows]
        return Labelled(self.logits[rows], self.labels[rows], weights)


def labelled(scores: Array, label: int) -> tuple[Labelled, Array]:
    """Of the samples that have this label, and which those are."""
    has = scores["label"][:, label] != MISSING_LABEL
    weights = scores[WEIGHT] if WEIGHT in (scores.dtype.names or ()) else None
    return Labelled(scores["logit"][:, label], scores["label"][:, label], weights).take(has), has
