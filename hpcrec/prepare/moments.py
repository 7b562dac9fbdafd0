"""Exact sums of float32 numbers, so that a mean never depends on how the rows were divided."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hpcrec.arrays import Array
from hpcrec.jit import kernel

_UNIT_BITS = 150  # Every float32 is a whole multiple of 2 ** -150.
_LOW_BITS = 24


class Moments(NamedTuple):
    """A missing number counts as 0."""

    rows: int
    missing: int
    total: int
    squares: int

    @staticmethod
    def of(numbers: Array) -> "Moments":
        bins = _sums_by_exponent(numbers.view(np.uint32))
        used = [(int(e), *bins[e].tolist()) for e in np.flatnonzero(bins[:255, 0])]
        total = sum(signed << max(e, 1) for e, _, signed, _, _ in used)
        squares = sum((high << _LOW_BITS) + low << 2 * max(e, 1) for e, _, _, high, low in used)
        return Moments(len(numbers), int(bins[255, 0]), total, squares)

    @staticmethod
    def joined(parts: Iterable[Iterable[int]]) -> "Moments":
        return Moments(*map(sum, zip(*parts, strict=True)))

    @property
    def mean(self) -> float:
        return float(Fraction(self.total, self.rows << _UNIT_BITS))

    @property
    def std(self) -> float:
        """The sample's. 1 for a constant feature, so that dividing by it is harmless."""
        spread = self.rows * self.squares - self.total**2
        pairs = self.rows * (self.rows - 1) << 2 * _UNIT_BITS
        return math.sqrt(Fraction(spread, pairs)) if spread else 1.0


@kernel
def _sums_by_exponent(bits: Array) -> Array:
    """The count, the mantissas' sum, and the high and low halves of their squares' sum."""
    bins = np.zeros((256, 4), np.int64)
    for word in bits:
        exponent = np.uint64(word >> 23 & 255)
        mantissa = np.int64(word & 0x7FFFFF) | np.int64(exponent > 0) << 23
        bins[exponent, 0] += 1
        bins[exponent, 1] += -mantissa if word >> 31 else mantissa
        bins[exponent, 2] += mantissa * mantissa >> _LOW_BITS
        bins[exponent, 3] += mantissa * mantissa & (1 << _LOW_BITS) - 1
    return bins
