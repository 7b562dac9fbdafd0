"""Settings of `plan`."""

from dataclasses import dataclass

from hpcrec.options import Options, option


@dataclass(frozen=True)
class PlanConfig(Options):
    """Job"""

    ranks: int = option(1, "over all nodes", at_least=1, at_most=1 << 20)
    ranks_per_node: int = option(4, "the most on one node", at_least=1)
