"""Settings of `synth` and `prepare`."""

import math
from dataclasses import dataclass

from hpcrec.errors import InputError
from hpcrec.options import Options, option


@dataclass(frozen=True)
class SynthConfig(Options):
    """Log"""

    rows: int = option(100_000, "rows to write", at_least=1)
    seed: int = option(0, "seed of the rows; what they teach stays the same", at_least=0)
    overwrite: bool = option(False, "replace the file if it exists")


@dataclass(frozen=True)
class PrepareConfig(Options):
    """Dataset"""

    split: tuple[float, ...] | None = option(
        None,
        "shares of train, validation and test, in file order (default: the last of several "
        "day_N files, or else the last seventh of the rows, is halved into validation and test)",
        at_least=0,
        at_most=1,
    )
    freq_threshold: int = option(
        1, "values with fewer training rows share the id of unseen values", at_least=0
    )
    max_size: int | None = option(
        None, "most rows in a table, the two reserved ids included", at_least=2
    )
    allow_missing_days: bool = option(False, "accept a gap in the numbers of day_N files")
    overwrite: bool = option(False, "replace a dataset that is already there")

    def __post_init__(self) -> None:
        super().__post_init__()
        shares = self.split
        if shares and not (len(shares) <= 3 and shares[0] > 0 and math.isclose(sum(shares), 1)):
            raise InputError(
                "--split takes the shares of train, validation and test, which add up to 1, "
                f"such as 0.8,0.1,0.1. It got {','.join(map(str, shares))}."
            )
