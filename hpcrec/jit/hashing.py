"""The one mixing hash. Owners, first values and shuffles follow from it: never change it."""

from typing import Any

import numpy as np

from hpcrec.jit import kernel


@kernel
def mix(value: Any) -> Any:
    """The SplitMix64 output function, from any integer to a uint64."""
    bits = np.uint64(value) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
