"""Settings of `prepare table` for the columns that ranking models and their metrics use."""

from dataclasses import dataclass

from hpcrec.data.config import MAX_BAG_SIZE
from hpcrec.data.raw.config import ColumnsConfig
from hpcrec.options import option

DEFAULT_HISTORY_LENGTH = 50


@dataclass(frozen=True)
class RankingConfig(ColumnsConfig):
    """Histories, and columns for metrics (table only)"""

    history: tuple[str, ...] | None = option(
        None,
        "columns of lists, oldest value first, each with the categorical column whose table it "
        "shares, as in past_items=item",
    )
    max_history_length: int | None = option(
        None,
        f"keep a history's newest values (default: {DEFAULT_HISTORY_LENGTH})",
        at_least=1,
        at_most=MAX_BAG_SIZE,
    )
    weight: str | None = option(None, "the column that weighs the loss and the metrics")
    group: str | None = option(None, "the column, such as the user, within which GAUC ranks")
    segment: str | None = option(None, "the column by whose values all metrics are given again")
    keep: tuple[str, ...] | None = option(None, "columns to copy to saved predictions")
