"""Settings of `plan`."""

import math
from dataclasses import dataclass

from hpcrec.options import Options, Size, option

_CPUS_PER_GPU = 4


@dataclass(frozen=True)
class PlanConfig(Options):
    """Job"""

    ranks: int = option(1, "over all nodes", at_least=1, at_most=1 << 20)
    ranks_per_node: int = option(4, "the most on one node", at_least=1)
    gpu_memory: Size | None = option(
        None,
        "of a rank's GPU, for --cache-ratio auto (default: plan for the cache of a CPU)",
        at_least=1 << 30,
    )

    @property
    def nodes(self) -> int:
        return math.ceil(self.ranks / self.ranks_per_node)

    @property
    def per_node(self) -> int:
        return math.ceil(self.ranks / self.nodes)

    def requests(self, on_gpu: bool) -> dict[str, object]:
        """The options of sbatch, but for memory."""
        return {
            "nodes": self.nodes,
            "ntasks": self.ranks,
            "ntasks-per-node": self.per_node,
            "cpus-per-task": _CPUS_PER_GPU if on_gpu else 1,
            **({"gres": f"gpu:{self.per_node}"} if on_gpu else {}),
        }
