"""Settings of `export` and `predict`."""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, get_args

from hpcrec.data.config import MAX_BAG_SIZE
from hpcrec.data.raw.rules import DIALECT_FLAGS, Quotes, ReadingRules, given_dialect
from hpcrec.errors import InputError
from hpcrec.options import Options, flag, option

DEFAULT_TOP_K, MAX_TOP_K = 20, 1000
_MAX_VOCABULARY = 5_000_000

Fields = TypeVar("Fields")
TimeUnit = Literal["s", "ms", "us", "ns"]


@dataclass(frozen=True)
class ExportConfig(Options):
    """Export"""

    format: Literal["hpcrec", "onnx", "torchrec"] = option(
        "hpcrec",
        "onnx runs without hpcrec; torchrec writes a DLRM state dict, to an --out that ends in "
        ".safetensors or .pt",
    )
    quantize: Literal["none", "int8"] = option("none", "int8 is FBGEMM's row-wise format")
    check_rows: int = option(
        1_000_000, "most held-out rows on which to measure what --quantize costs", at_least=0
    )
    pooling: Literal["sum", "mean"] | None = option(
        None, "of the bags of a TorchRec state dict, which does not say (default: sum)"
    )
    max_vocabulary: int = option(
        _MAX_VOCABULARY, "onnx: a column with more values takes ids instead of text", at_least=0
    )
    top_k: int | None = option(
        None,
        f"onnx: items for each history (default: {DEFAULT_TOP_K})",
        at_least=1,
        at_most=MAX_TOP_K,
    )
    overwrite: bool = option(False, "replace a model that is already there")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.format == "torchrec" and self.quantize != "none":
            raise InputError("TorchRec's DLRM takes float weights. Leave --quantize out.")
        if self.format != "onnx" and (self.top_k or self.max_vocabulary != _MAX_VOCABULARY):
            given = "--top-k" if self.top_k else "--max-vocabulary"
            raise InputError(f"{given} is for --format onnx. Give that too, or leave it out.")


@dataclass(frozen=True)
class PredictConfig(Options):
    """Scoring"""

    keep: tuple[str, ...] = option((), "columns of the input to copy to the output")
    top_k: int | None = option(
        None, f"items for each session (default: {DEFAULT_TOP_K})", at_least=1, at_most=MAX_TOP_K
    )
    exclude_seen: bool | None = option(
        None, "never recommend a session's own items (default: as in training)"
    )
    encoded: bool = option(False, "the rows are a dataset's, with ids and normalized numbers")
    bad_rows: Literal["fail", "skip"] = option(
        "fail", "skip counts faulty rows and leaves them out"
    )
    device: Literal["auto", "cpu", "cuda"] = option("auto", "auto takes a GPU if there is one")
    overwrite: bool = option(False, "replace an output that is already there")
    model: str | None = option(
        None, "your own class, if it was trained with one: FILE.py:CLASS or MODULE:CLASS"
    )
    vectors: bool = option(False, "write each session's query vector, and items only with --top-k")


@dataclass(frozen=True)
class SpellingConfig(Options):
    """Rows that are spelled otherwise than in training (as in `prepare`)"""

    alternatives = (("time_format", "time_unit"),)

    decimal_comma: bool | None = option(None, "whether numbers are written as 3,5")
    missing_values: tuple[str, ...] | None = option(None, "what else means missing")
    list_separator: str | None = option(None, "clicks: what stands between a list's values")
    max_bag_size: int | None = option(
        None, "clicks: keep only a list's first values", at_least=1, at_most=MAX_BAG_SIZE
    )
    time_format: str | None = option(None, "sessions: such as '%d/%m/%Y %H:%M'")
    time_unit: TimeUnit | None = option(None, "sessions: of epoch numbers")
    columns: tuple[str, ...] | None = option(None, "all columns' names, for files without a header")
    separator: str | None = option(None, "what stands between cells")
    quotes: Quotes | None = option(None, "how a quote is written within a quoted cell")

    @staticmethod
    def of(keywords: dict[str, Any]) -> "SpellingConfig":
        """Of a call in Python, which no parser has checked."""
        for name in keywords.keys() - (known := SpellingConfig()._of_values()):
            raise InputError(f"predict takes no {name}. Its spellings are {', '.join(known)}.")
        if keywords.get("time_unit") not in (None, *get_args(TimeUnit)):
            raise InputError(f"time_unit is one of {', '.join(get_args(TimeUnit))}.")
        if (missing := keywords.get("missing_values")) is not None:
            words = [missing] if isinstance(missing, str | int | float) else missing
            keywords = keywords | {"missing_values": tuple(map(str, words))}
        return SpellingConfig(**keywords)

    def applied_to(self, fields: Fields) -> Fields:
        """Takes how the training rows were read, or None if the rows are encoded."""
        given = {name: value for name, value in self._of_values().items() if value is not None}
        for name in given:
            if not hasattr(fields, name):
                raise InputError(f"{flag(name)} is not for this model's rows. Leave it out.")
        if given.keys() & self.alternatives[0]:
            given = dict.fromkeys(self.alternatives[0]) | given
        return replace(fields, **given) if given else fields  # type: ignore[type-var]

    def dialect_over(self, stored: ReadingRules | None) -> ReadingRules:
        """How the files are laid out. `stored` is None if their rows are encoded."""
        return replace(stored or ReadingRules(), **given_dialect(self))

    def _of_values(self) -> dict[str, Any]:
        return {name: v for name, v in vars(self).items() if name not in DIALECT_FLAGS.values()}
