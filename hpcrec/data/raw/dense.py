"""The steps that turn raw numbers into a model's numeric inputs."""

import math
from collections.abc import Sequence

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import DenseFeature
from hpcrec.errors import InputError
from hpcrec.jit import kernel

_ORDER = ("fill-zero", "clip-zero", "log1p", "signed-log1p", "standardize")
_KNOWN_LOGARITHMS = 1024  # Most numbers in a log are small counts.


def choose_steps(given: Sequence[str] | None, public: bool) -> list[str]:
    """A user's own numbers may be negative, and keep their sign."""
    if given is None:
        given = ["clip-zero", "log1p", "standardize"] if public else ["signed-log1p", "standardize"]
    steps = [step for step in given if step != "none"]
    if steps != [step for step in _ORDER if step in steps] or {"log1p", "signed-log1p"} <= {*steps}:
        raise InputError(
            "--dense-transform takes, in this order and each at most once: fill-zero, clip-zero, "
            "log1p or signed-log1p, standardize."
        )
    if "log1p" in steps and "clip-zero" not in steps:
        raise InputError(
            "--dense-transform log1p is undefined below -1. Put clip-zero before it, or take "
            "signed-log1p."
        )
    return list(dict.fromkeys(["fill-zero", *steps]))  # A model takes no missing number.


def scale(numbers: Array, steps: Sequence[str]) -> Array:
    """The steps that need no statistics, to float32. Missing numbers stay NaN."""
    logarithm = "log1p" in steps or "signed-log1p" in steps
    lowest = 0.0 if "clip-zero" in steps else -np.inf
    return _scale(numbers.reshape(-1), lowest, logarithm).reshape(numbers.shape)


def standardize(scaled: Array, features: Sequence[DenseFeature]) -> Array:
    """Takes [features, rows]. Without that step, features have a mean of 0 and a std of 1."""
    means = np.array([feature.mean for feature in features], np.float64)
    stds = np.array([feature.std for feature in features], np.float64)
    return _standardize(np.ascontiguousarray(scaled), means, stds)


@kernel
def _scale(numbers: Array, lowest: float, logarithm: bool) -> Array:
    scaled, known = np.empty(len(numbers), np.float32), np.empty(_KNOWN_LOGARITHMS)
    for i in range(len(known)):
        known[i] = math.log1p(i)
    for i in range(len(numbers)):
        missing = numbers[i] != numbers[i]
        number = 0.0 if missing else max(numbers[i], lowest)
        if logarithm:
            whole = int(min(abs(number), len(known) - 1))
            size = known[whole] if whole == abs(number) else math.log1p(abs(number))
            number = -size if number < 0 else size
        scaled[i] = np.nan if missing else number + 0.0  # -0 becomes 0.
    return scaled


@kernel
def _standardize(scaled: Array, means: Array, stds: Array) -> Array:
    standard = np.empty_like(scaled)
    for feature in range(len(means)):
        for row in range(scaled.shape[1]):
            number = scaled[feature, row]
            filled = number if number == number else 0.0
            standard[feature, row] = (filled - means[feature]) / stds[feature]
    return standard
