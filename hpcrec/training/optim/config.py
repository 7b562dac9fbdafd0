"""Settings of the optimizers, and of their learning rates over time."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from hpcrec.embedding.config import Optimizer
from hpcrec.errors import InputError
from hpcrec.options import Options, option

DEFAULT_LEARNING_RATES = {
    "sgd": 1.0, "adagrad": 0.005, "rowwise-adagrad": 0.005, "adam": 0.001, "adamw": 0.001,
}  # fmt: skip
_DEFAULT_WEIGHT_DECAY = 0.01

DenseKind = Literal["sgd", "adagrad", "adam", "adamw"]


def dense_partner(kind: Optimizer) -> DenseKind:
    return "adagrad" if kind == "rowwise-adagrad" else kind


def _rate(help: str) -> Any:
    return option(None, help, at_least=0, at_most=1e38)


@dataclass(frozen=True)
class OptimizerConfig(Options):
    """Optimizers"""

    alternatives = (("optimizer", "adagrad"),)
    covers = (
        ("optimizer", "dense_optimizer", "sparse_optimizer"),
        ("adagrad", "dense_optimizer", "sparse_optimizer"),
        ("learning_rate", "dense_learning_rate", "sparse_learning_rate"),
    )

    optimizer: Optimizer | None = option(
        None,
        "for the rows and the dense layers, which take adagrad beside rowwise-adagrad "
        "(default: adagrad, or sgd if only --learning-rate is given)",
    )
    learning_rate: float | None = _rate(
        "for both (default: {sgd} for sgd, {adagrad} for adagrad, {adam} for adam)".format_map(
            DEFAULT_LEARNING_RATES
        )
    )
    dense_optimizer: DenseKind | None = option(None, "for the dense layers alone")
    dense_learning_rate: float | None = _rate("for the dense layers alone")
    sparse_optimizer: Optimizer | None = option(None, "for the rows alone")
    sparse_learning_rate: float | None = _rate("for the rows alone")
    adagrad: bool = option(False, "TorchRec's spelling of --optimizer adagrad")
    eps: float = option(1e-8, "added to Adagrad's and Adam's divisors", at_least=1e-30, at_most=1)
    weight_decay: float | None = option(
        None, f"of adamw (default: {_DEFAULT_WEIGHT_DECAY})", at_least=0, at_most=1e6
    )
    embedding_l2: float = option(
        0.0,
        "add half this times the squared weights to the mean loss: those of whole replicated "
        "tables, and of the step's rows in the others",
        at_least=0,
        at_most=1e6,
    )
    clip_grad_norm: float = option(
        0.0, "largest norm of all gradients together, rows included; 0 sets none", at_least=0
    )
    gradient_accumulation_steps: int = option(
        1, "batches that make one step", at_least=1, at_most=1 << 16
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weight_decay and not self._decays:
            raise InputError(
                "--weight-decay applies only to adamw. Choose that optimizer, or give "
                "--weight-decay 0."
            )

    @property
    def kind(self) -> Optimizer:
        """Of the rows, as is `rate`."""
        return self.sparse_optimizer or self._shared_kind

    @property
    def rate(self) -> float:
        return self._rate_for(self.kind, self.sparse_learning_rate)

    @property
    def dense_kind(self) -> DenseKind:
        return self.dense_optimizer or dense_partner(self._shared_kind)

    @property
    def dense_rate(self) -> float:
        return self._rate_for(self.dense_kind, self.dense_learning_rate)

    @property
    def decay(self) -> float:
        """For whichever of the two is adamw."""
        if not self._decays:
            return 0.0
        return _DEFAULT_WEIGHT_DECAY if self.weight_decay is None else self.weight_decay

    def rates_by_flag(self) -> str:
        """For advice to lower them. --learning-rate would not override the other two."""
        if self.dense_rate == self.rate and not (
            self.dense_learning_rate or self.sparse_learning_rate
        ):
            return f"--learning-rate from {self.rate:g}"
        return (
            f"--dense-learning-rate from {self.dense_rate:g} or "
            f"--sparse-learning-rate from {self.rate:g}"
        )

    def pinned(self) -> "OptimizerConfig":
        """Names the dense layers' settings only where they differ from the rows'."""
        return dataclasses.replace(
            self,
            optimizer=self.kind,
            learning_rate=self.rate,
            dense_optimizer=None
            if self.dense_kind == dense_partner(self.kind)
            else self.dense_kind,
            dense_learning_rate=None if self.dense_rate == self.rate else self.dense_rate,
            sparse_optimizer=None,
            sparse_learning_rate=None,
            adagrad=False,
            weight_decay=self.decay if self._decays else None,
        )

    def identity(self) -> dict[str, Any]:
        return {
            "optimizer": self.kind,
            "learning_rate": self.rate,
            "dense_optimizer": self.dense_kind,
            "dense_learning_rate": self.dense_rate,
            "eps": self.eps,
            "weight_decay": self.decay,
            "embedding_l2": self.embedding_l2,
            "clip_grad_norm": self.clip_grad_norm,
            "gradient_accumulation_steps": self.gradient_accumulation_steps,
        }

    @property
    def _shared_kind(self) -> Optimizer:
        return self.optimizer or (
            "adagrad" if self.adagrad or self.learning_rate is None else "sgd"
        )

    @property
    def _decays(self) -> bool:
        return "adamw" in (self.kind, self.dense_kind)

    def _rate_for(self, kind: str, own: float | None) -> float:
        given = self.learning_rate if own is None else own
        return DEFAULT_LEARNING_RATES[kind] if given is None else given
