"""The eviction policies. Nothing heavy is imported, since --eviction derives from this."""

import pkgutil
from typing import Any, Literal, NamedTuple


class PolicySpec(NamedTuple):
    """A class that follows `eviction.Policy`, and is built with the number of slots."""

    target: str  # module:Class
    evicts: str  # For the help.
    needs_counts: bool = False  # Of the dataset's ids, even without a warm-up.

    def make(self, slots: int) -> Any:
        return pkgutil.resolve_name(self.target)(slots)


POLICIES = {
    "dataset": PolicySpec(
        "hpcrec.embedding.cache.eviction:DatasetPolicy", "the dataset's rarest", True
    ),
    "lfu": PolicySpec("hpcrec.embedding.cache.eviction:LfuPolicy", "the rarest in recent steps"),
}


def policy_names() -> Any:
    """As the type of a setting."""
    return Literal[tuple(POLICIES)]
