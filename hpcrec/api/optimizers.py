"""The update of rows that one of torch's optimizers stands for."""

from typing import Any, NamedTuple, NoReturn

import torch

from hpcrec.embedding.config import Optimizer, RowLayout
from hpcrec.errors import InputError

_KINDS: dict[str, Optimizer] = {
    "torch.optim.sgd.SGD": "sgd",
    "torch.optim.adagrad.Adagrad": "adagrad",
    "torchrec.optim.rowwise_adagrad.RowWiseAdagrad": "rowwise-adagrad",
    "torch.optim.adam.Adam": "adam",
    "torch.optim.adamw.AdamW": "adamw",
}
_MUST_BE_OFF = ("momentum", "weight_decay", "initial_accumulator_value", "amsgrad", "maximize")


class Rule(NamedTuple):
    """A row's layout, whatever its width, in a form that JSON keeps."""

    optimizer: Optimizer
    settings: dict[str, Any]

    def layout(self, width: int) -> RowLayout:
        settings = dict(self.settings)
        if "betas" in settings:
            settings["betas"] = tuple(settings["betas"])
        return RowLayout(width, self.optimizer, **settings)


def rule_of(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> Rule | None:
    """None for other classes, which may be wrappers around one of these."""
    name = type(optimizer).__name__
    kind = _KINDS.get(f"{type(optimizer).__module__}.{name}")
    if kind is None:
        return None
    settings: dict[str, Any] = {} if kind == "sgd" else {"eps": float(group["eps"])}
    if "betas" in group:
        settings["betas"] = [float(beta) for beta in group["betas"]]
    if kind == "adamw":
        settings["weight_decay"] = float(group["weight_decay"])
    for setting in _MUST_BE_OFF:
        if group.get(setting) and setting not in settings:
            raise InputError(
                f"{name} cannot train cached tables with {setting}={group[setting]}. Put their "
                f"parameters() in a parameter group with {setting}={type(group[setting])()}."
            )
    return Rule(kind, settings)


def is_torchs(optimizer: torch.optim.Optimizer) -> bool:
    """None of those is a wrapper."""
    return type(optimizer).__module__.startswith("torch.optim.")


def refuse(optimizer: torch.optim.Optimizer) -> NoReturn:
    raise InputError(
        f"{type(optimizer).__name__} cannot train cached tables. Give their parameters() to an "
        "optimizer of their own: torch's SGD, Adagrad, Adam or AdamW, or TorchRec's RowWiseAdagrad."
    )
