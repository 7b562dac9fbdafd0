"""CUDA's autocast policy, for the ops that dense recommendation models use."""

from functools import partial

import torch

from tests.standin.memory import NAME, on_device

KEY = "AutocastPrivateUse1"
_LOW_PRECISION = ("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "mv")
_FULL_PRECISION = ("binary_cross_entropy_with_logits", "mse_loss", "exp", "log", "softplus", "sum")


def register(aten_library, fallback_library):
    fallback_library.fallback(torch.library.fallthrough_kernel, KEY)
    for name in _LOW_PRECISION + _FULL_PRECISION:
        op = getattr(torch.ops.aten, name).default
        aten_library.impl(op, partial(_cast_and_call, op, name in _LOW_PRECISION), KEY)


def _cast_and_call(op, low_precision, *args, **kwargs):
    dtype = torch.get_autocast_dtype(NAME) if low_precision else torch.float32

    def cast(value):
        eligible = on_device(value) and value.is_floating_point() and value.dtype != torch.float64
        return value.to(dtype) if eligible else value

    without_autocast = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, KEY))
    with torch._C._ExcludeDispatchKeyGuard(without_autocast):
        return op(*map(cast, args), **kwargs)
