"""Settings of the ranking models."""

from dataclasses import dataclass
from typing import Any, Literal

from hpcrec.errors import InputError
from hpcrec.models.config import MAX_WIDTH, DropoutConfig
from hpcrec.options import flag, option


def _sizes(default: tuple[int, ...] | None, help: str) -> Any:
    return option(default, help, at_least=1, at_most=MAX_WIDTH)


@dataclass(frozen=True)
class HiddenConfig(DropoutConfig):
    """DeepFM, DCN V2, FinalMLP, DIN and MMoE"""

    hidden_layer_sizes: tuple[int, ...] = _sizes(
        (400, 400, 400), "layers of the deep network, of each stream, or of each expert"
    )

    def describe(self) -> str:
        sizes = ",".join(map(str, self.hidden_layer_sizes))
        return f"{self.name}, hidden layers {sizes}{self.regularizers}"


@dataclass(frozen=True)
class DeepFmConfig(HiddenConfig):
    __doc__ = HiddenConfig.__doc__

    @property
    def row_width(self) -> int:
        """The first-order weight rides in the same row, which spares a second lookup."""
        return self.embedding_dim + 1


@dataclass(frozen=True)
class DcnConfig(HiddenConfig):
    """DCN V2"""

    dcn_num_layers: int = option(3, "cross layers", at_least=1, at_most=1024)
    dcn_low_rank_dim: int | None = option(None, "their rank", at_least=1, at_most=MAX_WIDTH)
    dcn_structure: Literal["parallel", "stacked"] = option(
        "parallel", "whether the deep network lies beside the cross layers or on top of them"
    )


@dataclass(frozen=True)
class FinalMlpConfig(HiddenConfig):
    """FinalMLP"""

    second_stream_layer_sizes: tuple[int, ...] | None = _sizes(
        None, "layers of the second stream (default: --hidden-layer-sizes)"
    )
    first_gate_columns: tuple[str, ...] = option(
        (), "categorical columns that decide the first stream's gate (default: it is a constant)"
    )
    second_gate_columns: tuple[str, ...] = option((), "the same for the second stream")
    fusion_heads: int = option(1, "parts of each stream that are fused in pairs", at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("hidden_layer_sizes", "second_stream_layer_sizes"):
            if (sizes := getattr(self, name)) and sizes[-1] % self.fusion_heads:
                raise InputError(
                    f"{flag(name)} ends in {sizes[-1]}. End it in a multiple of --fusion-heads, "
                    f"which is {self.fusion_heads}."
                )


@dataclass(frozen=True)
class DinConfig(HiddenConfig):
    """DIN"""

    attention_layer_sizes: tuple[int, ...] = _sizes(
        (36,), "layers that weigh a history's value against the candidate"
    )
    no_attention: bool = option(False, "pool the histories as --pooling says, for comparison")

    def unused(self) -> set[str]:
        return {"attention_layer_sizes"} if self.no_attention else set()


@dataclass(frozen=True)
class MmoeConfig(HiddenConfig):
    """MMoE"""

    num_experts: int = option(4, "networks that the labels share", at_least=1, at_most=1024)
    tower_layer_sizes: tuple[int, ...] = _sizes((64,), "layers that each label has to itself")
