"""Settings of next-item prediction, and of its built-in encoders."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from hpcrec.errors import InputError
from hpcrec.models.config import ModelConfig
from hpcrec.options import Options, option


@dataclass(frozen=True)
class SessionConfig(Options):
    """Session model (on day folders, the recipe `yoochoose` gives the defaults)"""

    model_width: int = option(320, "width of the encoder", at_least=2, at_most=1 << 13)
    max_session_length: int = option(
        20, "how many of a session's last items are kept", at_least=2, at_most=1024
    )
    objective: Literal["masked", "causal"] = option(
        "masked", "predict hidden items from both sides, or each item from those before it"
    )
    mask_probability: float = option(
        0.15, "share of the items that masked training hides", at_least=0, at_most=1
    )
    item_dropout: float = option(
        0.0,
        "share of the item table's weights that a step drops, in inputs and scores alike",
        at_least=0,
        at_most=0.99,
    )
    softmax: Literal["full", "sampled"] = option(
        "full", "full copies the item table to every rank; sampled keeps it in the cache"
    )
    negatives: int = option(
        4096, "items that sampled softmax draws for each step", at_least=1, at_most=1 << 20
    )
    negative_pool: int = option(
        0,
        "draw so many instead, and give each target its own --negatives among them",
        at_least=0,
        at_most=1 << 20,
    )
    negative_skew: float = option(
        1.0,
        "the n-th most frequent item is drawn in proportion to 1 / n to this power; 0 is uniform",
        at_least=0,
        at_most=1,
    )
    log_q: bool = option(True, "correct the negatives' scores by their chance to be drawn")
    event_input: Literal["concat", "sum"] = option(
        "concat",
        "concat puts an event's features through a layer with ReLU; sum adds the side features "
        "to the item's normalized row, and has no layers if the widths agree",
    )
    cosine_scale: float = option(
        0.0, "score items by their cosine times this; 0 takes the dot product", at_least=0
    )
    session_items: bool = option(
        False, "learn to boost the session's own items, and items like them"
    )
    repeat_boost: float = option(
        0.0,
        "with --session-items, what the ranking adds for each of them but the newest",
        at_least=0,
        at_most=1000,
    )
    successor_boost: float = option(
        0.0,
        "weight in the ranking of how often an item followed a user's last ones in training",
        at_least=0,
        at_most=1000,
    )
    successor_rule: Literal["near", "wide"] = option(
        "near", "near counts the next 3 items; wide counts 10, and favours recent items too"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.repeat_boost and not self.session_items:
            raise InputError("--repeat-boost needs --session-items. Give that, or a boost of 0.")

    @property
    def drawn_negatives(self) -> int:
        return max(self.negatives, self.negative_pool)


@dataclass(frozen=True)
class AttentionConfig(ModelConfig):
    """What the built-in encoders share."""

    title: ClassVar[str]
    # A layer's floats, in round figures: its weights by the square of the width, and in training
    # a token's by the width, and those of a pair of tokens in one head.
    weight_floats: ClassVar[int]
    token_floats: ClassVar[int]
    pair_floats: ClassVar[int]
    training_only = ("dropout",)

    layers: int = option(2, "layers of the encoder", at_least=1, at_most=256)
    heads: int = option(8, "attention heads", at_least=1)
    dropout: float = option(0.3, "share of activations dropped", at_least=0, at_most=0.99)

    def describe(self) -> str:
        return f"{self.title}, layers: {self.layers}, heads: {self.heads}"

    def check_width(self, width: int) -> None:
        if width % self.heads:
            raise InputError(
                f"--model-width {width} must be a multiple of --heads {self.heads}. Change one of "
                "them."
            )


@dataclass(frozen=True)
class XlnetConfig(AttentionConfig):
    """Encoders of sessions: XLNet, the default, SASRec and HSTU"""

    default_name, title = "xlnet", "XLNet"
    weight_floats, token_floats, pair_floats = 13, 24, 12


@dataclass(frozen=True)
class SasrecConfig(AttentionConfig):
    """SASRec"""

    default_name, title = "sasrec", "SASRec"
    weight_floats, token_floats, pair_floats = 6, 24, 3

    history_sum: bool = option(
        False, "add the history's tokens to each state, with learned weights by their distance"
    )


@dataclass(frozen=True)
class HstuConfig(AttentionConfig):
    """HSTU"""

    default_name, title = "hstu", "HSTU"
    weight_floats, token_floats, pair_floats = 5, 24, 6
