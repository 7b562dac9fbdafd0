"""Settings of the day folders, and of their evaluation."""

import re
from dataclasses import dataclass

from hpcrec.errors import InputError
from hpcrec.options import Options, option

WATCHED_CUTOFF = 10


@dataclass(frozen=True)
class DaysConfig(Options):
    """Days of sessions (--epochs counts for each day)"""

    days: str | None = option(
        None,
        "days to train on, such as 178-180 or 1,3-5; each is evaluated on the day after it "
        "(default: all but the last)",
    )
    train_last_day: bool = option(
        False,
        "train on the last day too, and evaluate that on its own held-out sessions "
        "(default: only if there is no other day to train on)",
    )
    item_column: str | None = option(None, "the list column of the items (default: item_id-list)")
    side_columns: tuple[str, ...] | None = option(
        None, "the other list columns to read, or none (default: all)"
    )
    per_device_eval_batch_size: int = option(
        512, "sessions that each rank scores at a time", at_least=1, at_most=1 << 20
    )
    min_epoch_steps: int = option(
        0,
        "on few histories, lower a recipe's batch until an epoch has about so many steps",
        at_least=0,
    )
    top_k: int = option(20, "items in each saved prediction", at_least=1, at_most=1000)
    cutoffs: tuple[int, ...] = option(
        (10, 20),
        f"the K of Recall@K and the other metrics, beside {WATCHED_CUTOFF}",
        at_least=1,
        at_most=1000,
    )
    exclude_seen: bool = option(
        False, "never recommend a user's earlier items, nor train against them"
    )
    no_baselines: bool = option(False, "leave out the counting baselines")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.ranges()

    @property
    def all_cutoffs(self) -> list[int]:
        """Rising, with the one that early stopping watches."""
        return sorted({*self.cutoffs, WATCHED_CUTOFF})

    def ranges(self) -> list[tuple[int, int]]:
        """The first and the last day of each. Empty for all days."""
        ranges = []
        for part in self.days.split(",") if self.days is not None else ():
            match = re.fullmatch(r" *([0-9]{1,18})(?: *(?:-|:|\.\.) *([0-9]{1,18}))? *", part)
            if match is None or int(match[1]) > int(match[2] or match[1]):
                raise InputError(
                    f"--days {self.days} is not understood. Give a first and a last day, "
                    "as in --days 178-180."
                )
            ranges.append((int(match[1]), int(match[2] or match[1])))
        return ranges
