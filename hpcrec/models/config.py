"""Settings of any model, and of the DLRM."""

import dataclasses
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self

from hpcrec.errors import InputError
from hpcrec.models.code import ModelCode
from hpcrec.options import Options, Pair, flag, option, values_of

MAX_WIDTH = 1 << 16
_BRANCHES = ("interaction_branch1_layer_sizes", "interaction_branch2_layer_sizes")

Interaction = Literal["dot", "dcn", "projection"]


@dataclass(frozen=True)
class ModelConfig(Options):
    """Model"""

    default_name: ClassVar[str] = ""  # Of the built-in model that is meant without --model.
    training_only: ClassVar[tuple[str, ...]] = ()  # May change with --init-from.

    embedding_dim: int = option(64, "weights in an embedding row", at_least=1, at_most=MAX_WIDTH)
    _: KW_ONLY
    model: str | None = option(
        None,
        "your own class, as FILE.py:CLASS or MODULE:CLASS, or a built-in model listed below "
        "(default: the first one for the data)",
    )
    model_args: tuple[Pair, ...] | None = option(
        None, "arguments of the model's constructor, such as hidden=128"
    )

    @property
    def name(self) -> str:
        return self.model or self.default_name

    @property
    def row_width(self) -> int:
        """The weights in a row of the tables."""
        return self.embedding_dim

    @property
    def is_users(self) -> bool:
        return ":" in self.name

    @cached_property
    def code(self) -> ModelCode | None:
        """Of a user's class."""
        return ModelCode(self.name) if self.is_users else None

    def pinned(self) -> Self:
        """The same model, spelled so that no later default can change it."""
        return self

    def unused(self) -> set[str]:
        """The fields that have no effect, given the others."""
        return set()

    def settings(self) -> dict[str, Any]:
        """Those that decide the model beside its class and arguments, in JSON's types."""
        values, left_out = values_of(self.pinned()), {"model", "model_args", *self.unused()}
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in values.items()
            if name not in left_out
        }

    def describe(self) -> str | None:
        """For the log, in place of its name and arguments."""
        return None

    def floats(self, dense_features: int, sparse_features: int) -> tuple[int, int] | None:
        """In all weights, and in one sample's activations and their gradients. None measures."""
        return None


@dataclass(frozen=True)
class DropoutConfig(ModelConfig):
    """What every built-in click model takes."""

    training_only = ("dropout",)

    _: KW_ONLY
    dropout: float = option(0.0, "share of hidden activations dropped", at_least=0, at_most=0.99)
    batch_norm: bool = option(False, "normalize each hidden layer over the global batch")

    @property
    def regularizers(self) -> str:
        """For the end of a description."""
        dropout = f", dropout {self.dropout:g}" if self.dropout else ""
        return dropout + (", batch norm" if self.batch_norm else "")


@dataclass(frozen=True)
class DlrmConfig(DropoutConfig):
    """DLRM"""

    default_name = "dlrm"
    alternatives = (("interaction", "interaction_type"),)

    dense_arch_layer_sizes: tuple[int, ...] = option(
        (512, 256, 64),
        "layers over the numeric features; the last equals --embedding-dim, and follows it",
        at_least=1,
        at_most=MAX_WIDTH,
    )
    over_arch_layer_sizes: tuple[int, ...] = option(
        (512, 512, 256, 1),
        "layers over the interactions; the last is 1",
        at_least=1,
        at_most=MAX_WIDTH,
    )
    interaction: Interaction | None = option(None, "how features are crossed (default: dot)")
    interaction_type: Literal["original", "dcn", "projection"] | None = option(
        None, "TorchRec's spelling of --interaction"
    )
    dcn_num_layers: int = option(3, "cross layers of dcn and of dcnv2", at_least=1, at_most=1024)
    dcn_low_rank_dim: int = option(
        512,
        "rank of each cross layer; without this flag, --model dcnv2 has full rank",
        at_least=1,
        at_most=MAX_WIDTH,
    )
    interaction_branch1_layer_sizes: tuple[int, ...] = option(
        (2048, 2048),
        "layers of projection's first branch; the last is a multiple of --embedding-dim",
        at_least=1,
        at_most=MAX_WIDTH,
    )
    interaction_branch2_layer_sizes: tuple[int, ...] = option(
        (2048, 2048), "the same for its second branch", at_least=1, at_most=MAX_WIDTH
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
        if self.dense_arch_layer_sizes[-1] != self.embedding_dim:
            raise InputError(
                f"the last dense layer has {self.dense_arch_layer_sizes[-1]} units, but the "
                f"embedding dimension is {self.embedding_dim}. Make --dense-arch-layer-sizes end "
                "in the value of --embedding-dim."
            )

    @classmethod
    def implied(cls, values: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
        if "embedding_dim" not in layer:
            return {}
        sizes = values.get("dense_arch_layer_sizes", cls.dense_arch_layer_sizes)
        return {"dense_arch_layer_sizes": (*sizes[:-1], layer["embedding_dim"])}

    @property
    def interaction_kind(self) -> Interaction:
        given = self.interaction or self.interaction_type
        return "dot" if given is None or given == "original" else given

    @property
    def branches(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return self.interaction_branch1_layer_sizes, self.interaction_branch2_layer_sizes

    def pinned(self) -> Self:
        return dataclasses.replace(self, interaction=self.interaction_kind, interaction_type=None)

    def unused(self) -> set[str]:
        own = {"dcn": ("dcn_num_layers", "dcn_low_rank_dim"), "projection": _BRANCHES}
        others = (names for kind, names in own.items() if kind != self.interaction_kind)
        return {"interaction_type"}.union(*others)

    def describe(self) -> str:
        bottom, top = self.dense_arch_layer_sizes, self.over_arch_layer_sizes
        return (
            f"DLRM with {self.interaction_kind} interaction, dense layers "
            f"{','.join(map(str, bottom))}, over layers {','.join(map(str, top))}"
            f"{self.regularizers}"
        )

    def interaction_width(self, sparse_features: int) -> int:
        dim = self.embedding_dim
        if self.interaction_kind == "dcn":
            return (sparse_features + 1) * dim
        if self.interaction_kind == "projection":
            first, second = (sizes[-1] // dim for sizes in self.branches)
            return dim + first * second
        return dim + sparse_features * (sparse_features + 1) // 2

    def floats(self, dense_features: int, sparse_features: int) -> tuple[int, int]:
        top = (self.interaction_width(sparse_features), *self.over_arch_layer_sizes)
        stacks = [(dense_features, *self.dense_arch_layer_sizes), top]
        joined = (sparse_features + 1) * self.embedding_dim
        if self.interaction_kind == "projection":
            stacks += [(joined, *sizes) for sizes in self.branches]
        weights = sum((a + 1) * b for stack in stacks for a, b in pairwise(stack))
        activations = 3 * sparse_features * self.embedding_dim + sum(map(sum, stacks))
        activations += (self.batch_norm + 2 * bool(self.dropout)) * sum(top[1:-1])
        if self.interaction_kind == "dcn":
            weights += self.dcn_num_layers * joined * (2 * self.dcn_low_rank_dim + 1)
            activations += self.dcn_num_layers * (2 * joined + self.dcn_low_rank_dim)
        return weights, activations + 2 * max(top)
