"""Shows the rows to autograd and to optimizers as one parameter with one element.

Its gradient is the norm of theirs. Whatever scales or zeroes it, such as clipping, a loss scaler
or `zero_grad`, thereby says what to do to theirs. An optimizer that steps it steps the rows.
"""

import dataclasses
import functools
import math
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd.function import once_differentiable
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from hpcrec.api.job import current_job
from hpcrec.api.optimizers import is_torchs, refuse, rule_of
from hpcrec.api.rows import Fetched
from hpcrec.api.tables import Tables
from hpcrec.errors import InputError
from hpcrec.runtime.torch_private import NO_BACKWARD_PASS, current_backward_pass

_BY_PARAMETER: "weakref.WeakValueDictionary[int, RowGradients]" = weakref.WeakValueDictionary()
_LEAST_NORM = 1e-20  # Zero would mean no gradient, but Adam moves rows on a gradient of zeros.
_SUM_FIRST = (
    "on several ranks, call hpcrec.sum_gradients(model) between backward() and the optimizer's "
    "step()."
)

# By backward pass, since that of `torch.autograd.grad` must leave nothing for the next.
_Arriving = dict[int, list[tuple[Fetched, torch.Tensor]]]


class RowGradients:
    def __init__(self, tables: Tables, parameter: torch.Tensor) -> None:
        self.parameter = parameter
        self._tables = tables
        self._arriving: _Arriving = {}
        self._shown = 0.0
        self._unsummed = False
        self._summed = False  # And since then neither zeroed nor used.
        self._hooked = False
        self._stepped = False
        _watch_optimizers()
        _BY_PARAMETER[id(parameter)] = self

    def expand(self, fetched: Fetched) -> torch.Tensor:
        """[keys, the widest table's width], differentiable if the parameter is."""
        if self.parameter.requires_grad and not self._hooked:
            self.parameter.register_post_accumulate_grad_hook(_after_backward)
            self._hooked = True
        if current_backward_pass() == NO_BACKWARD_PASS:
            self._arriving.clear()
        weights = _Rows.apply(self.parameter, fetched, self._arriving)
        return self._tables.rows.engine.expand(dataclasses.replace(fetched.lookup, weights=weights))

    def accumulate(self) -> None:
        self._follow_parameter()
        for fetched, sums in self._arriving.pop(current_backward_pass(), []):
            self._tables.rows.add_gradient(fetched, sums)
        self._show(self._tables.rows.own_squared_norm())
        self._unsummed = self._tables.world.size > 1

    def sum_over_ranks(self) -> None:
        self._follow_parameter()
        if self._summed:
            raise InputError(
                "these gradients have been summed before, and would count once more for each "
                "rank. Call hpcrec.sum_gradients once for each step, after its last backward()."
            )
        if current_job().begin("sum_gradients", self.parameter.grad is not None):
            own = self._tables.rows.deliver()
            self._show(sum(self._tables.world.allgather(own)))
            self._summed = True
        self._unsummed = False

    def before_dense_step(self) -> None:
        self._summed = False
        if self._unsummed and self._steps_in_backward():
            raise InputError(_SUM_FIRST)

    def before_step(self, optimizer: torch.optim.Optimizer, settings: dict[str, Any]) -> None:
        """Finds mistakes while the dense weights are still unchanged."""
        self._stepped = self._summed = False
        if rule_of(optimizer, settings) is None and is_torchs(optimizer):
            refuse(optimizer)
        if self._unsummed and self.parameter.grad is not None and not self._steps_in_backward():
            raise InputError(_SUM_FIRST)

    def step(self, optimizer: torch.optim.Optimizer, settings: dict[str, Any]) -> None:
        tables, rule = self._tables, rule_of(optimizer, settings)
        if rule is None:
            if not self._stepped:
                refuse(optimizer)
            return
        self._stepped = True
        self.parameter.detach().zero_()
        # A loss scaler leaves it to fused optimizers to skip their step.
        if self.parameter.grad is None or getattr(optimizer, "found_inf", False):
            return
        current_job().begin("an optimizer's step")
        self._follow_parameter()
        with torch.inference_mode(False):  # FBGEMM updates in a backward pass of its own.
            tables.follow(rule)
            rate = float(settings["lr"]) / (1 + tables.steps * settings.get("lr_decay", 0))
            tables.steps += 1
            tables.rows.update(rate, tables.steps)

    def _steps_in_backward(self) -> bool:
        """By TorchRec's `apply_optimizer_in_backward`. The update then sums the rows' gradients."""
        return bool(getattr(self.parameter, "_in_backward_optimizers", None))

    def _follow_parameter(self) -> None:
        now = 0.0 if self.parameter.grad is None else float(self.parameter.grad)
        self._summed &= now != 0
        if now == 0 or now != self._shown:
            self._tables.rows.scale_gradient(now and self._shown and now / self._shown)
        self._shown = now

    def _show(self, squared_norm: float) -> None:
        norm = max(math.sqrt(squared_norm), _LEAST_NORM)
        self.parameter.grad = torch.full_like(self.parameter, norm)
        self._shown = float(self.parameter.grad)


class _Rows(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, parameter: torch.Tensor, fetched: Fetched, arriving: _Arriving
    ) -> torch.Tensor:
        ctx.fetched, ctx.arriving, ctx.parameter = fetched, arriving, parameter
        return fetched.lookup.weights.detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, sums: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        ctx.arriving.setdefault(current_backward_pass(), []).append((ctx.fetched, sums))
        return torch.zeros_like(ctx.parameter), None, None


def _after_backward(parameter: torch.Tensor) -> None:
    if gradients := _BY_PARAMETER.get(id(parameter)):
        gradients.accumulate()


def _trained_by(optimizer: torch.optim.Optimizer) -> Iterator[tuple[RowGradients, dict[str, Any]]]:
    for settings in optimizer.param_groups:
        for parameter in settings["params"]:
            if parameter.requires_grad and (gradients := _BY_PARAMETER.get(id(parameter))):
                yield gradients, settings


@functools.cache
def _watch_optimizers() -> None:
    def before_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
        trained = list(_trained_by(optimizer))
        for gradients, settings in trained:
            gradients.before_step(optimizer, settings)
        if sum(len(settings["params"]) for settings in optimizer.param_groups) > len(trained):
            for gradients in list(_BY_PARAMETER.values()):
                gradients.before_dense_step()

    def step(optimizer: torch.optim.Optimizer, *_: object) -> None:
        for gradients, settings in _trained_by(optimizer):
            gradients.step(optimizer, settings)

    register_optimizer_step_pre_hook(before_step)
    register_optimizer_step_post_hook(step)
