"""Settings of `export` and `predict`."""

from dataclasses import dataclass
from typing import Literal

from hpcrec.errors import InputError
from hpcrec.options import Options, option

DEFAULT_TOP_K, MAX_TOP_K = 20, 1000


@dataclass(frozen=True)
class ExportConfig(Options):
    """Export"""

    format: Literal["hpcrec", "torchrec"] = option(
        "hpcrec", "torchrec writes a DLRM state dict, to an --out that ends in .safetensors or .pt"
    )
    quantize: Literal["none", "int8"] = option("none", "int8 is FBGEMM's row-wise format")
    check_rows: int = option(
        1_000_000, "most held-out rows on which to measure what --quantize costs", at_least=0
    )
    pooling: Literal["sum", "mean"] | None = option(
        None, "of the bags of a TorchRec state dict, which does not say (default: sum)"
    )
    overwrite: bool = option(False, "replace a model that is already there")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.format == "torchrec" and self.quantize != "none":
            raise InputError("TorchRec's DLRM takes float weights. Leave --quantize out.")


@dataclass(frozen=True)
class PredictConfig(Options):
    """Scoring"""

    keep: tuple[str, ...] = option((), "columns of the input to copy to the output")
    top_k: int | None = option(
        None, f"items for each session (default: {DEFAULT_TOP_K})", at_least=1, at_most=MAX_TOP_K
    )
    encoded: bool = option(False, "the rows are a dataset's, with ids and normalized numbers")
    bad_rows: Literal["fail", "skip"] = option(
        "fail", "skip counts faulty rows and leaves them out"
    )
    device: Literal["auto", "cpu", "cuda"] = option("auto", "auto takes a GPU if there is one")
    overwrite: bool = option(False, "replace an output that is already there")
