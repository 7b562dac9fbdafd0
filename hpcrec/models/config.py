"""Settings of the DLRM."""

from dataclasses import dataclass

from hpcrec.errors import InputError
from hpcrec.options import Options, option

_MAX_WIDTH = 1 << 16


@dataclass(frozen=True)
class DlrmConfig(Options):
    """Model"""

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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dense_arch_layer_sizes[-1] != self.embedding_dim:
            raise InputError(
                f"the last dense layer has {self.dense_arch_layer_sizes[-1]} units, but the "
                f"embedding dimension is {self.embedding_dim}. Make --dense-arch-layer-sizes end "
                "in the value of --embedding-dim."
            )
        if self.over_arch_layer_sizes[-1] != 1:
            raise InputError(
                f"--over-arch-layer-sizes ends in {self.over_arch_layer_sizes[-1]}. "
                "End it in 1, the click logit."
            )
