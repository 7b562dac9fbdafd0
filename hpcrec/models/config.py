"""Settings of the DLRM."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from hpcrec.errors import InputError
from hpcrec.options import Options, flag, option

_MAX_WIDTH = 1 << 16
_BRANCHES = ("interaction_branch1_layer_sizes", "interaction_branch2_layer_sizes")

Interaction = Literal["dot", "dcn", "projection"]


@dataclass(frozen=True)
class DlrmConfig(Options):
    """Model"""

    alternatives = (("interaction", "interaction_type"),)

    embedding_dim: int = option(64, "weights in an embedding row", at_least=1, at_most=_MAX_WIDTH)
    dense_arch_layer_sizes: tuple[int, ...] = option(
        (512, 256, 64),
        "layers over the numeric features; the last equals --embedding-dim",
        at_least=1,
        at_most=_MAX_WIDTH,
    )
    over_arch_layer_sizes: tuple[int, ...] = option(
        (512, 512, 256, 1),
        "layers over the interactions; the last is 1",
        at_least=1,
        at_most=_MAX_WIDTH,
    )
    interaction: Interaction | None = option(None, "how features are crossed (default: dot)")
    interaction_type: Literal["original", "dcn", "projection"] | None = option(
        None, "TorchRec's spelling of --interaction"
    )
    dcn_num_layers: int = option(3, "cross layers of dcn", at_least=1, at_most=1024)
    dcn_low_rank_dim: int = option(512, "rank of each cross layer", at_least=1, at_most=_MAX_WIDTH)
    interaction_branch1_layer_sizes: tuple[int, ...] = option(
        (2048, 2048),
        "layers of projection's first branch; the last is a multiple of --embedding-dim",
        at_least=1,
        at_most=_MAX_WIDTH,
    )
    interaction_branch2_layer_sizes: tuple[int, ...] = option(
        (2048, 2048), "the same for its second branch", at_least=1, at_most=_MAX_WIDTH
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.over_arch_layer_sizes[-1] != 1:
            raise InputError(
                f"--over-arch-layer-sizes ends in {self.over_arch_layer_sizes[-1]}. "
                "End it in 1, the click logit."
            )
        for name in _BRANCHES if self.interaction_kind == "projection" else ():
            if (last := getattr(self, name)[-1]) % self.embedding_dim:
                raise InputError(
                    f"{flag(name)} ends in {last}. End it in a multiple of --embedding-dim, "
                    f"which is {self.embedding_dim}."
                )

    def check_dense_width(self) -> None:
        """Apart from the other checks, since a model that is no DLRM takes --embedding-dim too."""
        if self.dense_arch_layer_sizes[-1] != self.embedding_dim:
            raise InputError(
                f"the last dense layer has {self.dense_arch_layer_sizes[-1]} units, but the "
                f"embedding dimension is {self.embedding_dim}. Make --dense-arch-layer-sizes end "
                "in the value of --embedding-dim."
            )

    @property
    def interaction_kind(self) -> Interaction:
        given = self.interaction or self.interaction_type
        return "dot" if given is None or given == "original" else given

    @property
    def branches(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return self.interaction_branch1_layer_sizes, self.interaction_branch2_layer_sizes

    def interaction_settings(self) -> dict[str, str | int | list[int]]:
        """Those that the chosen interaction uses, by flag."""
        names = {"dot": (), "dcn": ("dcn_num_layers", "dcn_low_rank_dim"), "projection": _BRANCHES}
        values = {name: getattr(self, name) for name in names[self.interaction_kind]}
        listed = {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}
        return {"interaction": self.interaction_kind, **listed}

    def interaction_width(self, sparse_features: int) -> int:
        dim = self.embedding_dim
        if self.interaction_kind == "dcn":
            return (sparse_features + 1) * dim
        if self.interaction_kind == "projection":
            first, second = (sizes[-1] // dim for sizes in self.branches)
            return dim + first * second
        return dim + sparse_features * (sparse_features + 1) // 2

    def floats(self, dense_features: int, sparse_features: int) -> tuple[int, int]:
        """In all weights, and in one sample's activations and their gradients."""
        top = (self.interaction_width(sparse_features), *self.over_arch_layer_sizes)
        stacks = [(dense_features, *self.dense_arch_layer_sizes), top]
        joined = (sparse_features + 1) * self.embedding_dim
        if self.interaction_kind == "projection":
            stacks += [(joined, *sizes) for sizes in self.branches]
        weights = sum((a + 1) * b for stack in stacks for a, b in pairwise(stack))
        activations = 3 * sparse_features * self.embedding_dim + sum(map(sum, stacks))
        if self.interaction_kind == "dcn":
            weights += self.dcn_num_layers * joined * (2 * self.dcn_low_rank_dim + 1)
            activations += self.dcn_num_layers * (2 * joined + self.dcn_low_rank_dim)
        return weights, activations + 2 * max(top)
