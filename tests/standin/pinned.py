"""Pinned host memory. A backend written in Python cannot give torch an allocator for it."""

import functools
import weakref

import torch

from tests.standin import module
from tests.standin.memory import poison

_sizes_by_address = {}


def is_pinned(tensor):
    """Goes by address, as CUDA does, so a round trip through numpy stays pinned."""
    address = tensor.untyped_storage().data_ptr()
    return any(0 <= address - start < size for start, size in _sizes_by_address.copy().items())


def pin(tensor):
    if not tensor.is_cpu:
        raise RuntimeError("Only dense CPU tensors can be pinned")
    storage = tensor.untyped_storage()
    if storage.nbytes():
        _sizes_by_address[storage.data_ptr()] = storage.nbytes()
        module.live_pinned_bytes += storage.nbytes()
        module.peak_pinned_bytes = max(module.peak_pinned_bytes, module.live_pinned_bytes)
        weakref.finalize(storage, _release, storage.data_ptr()).atexit = False
    return tensor


def patch_torch():
    for name in ("empty", "empty_like", "zeros", "ones", "full", "tensor"):
        setattr(torch, name, _with_pinning(getattr(torch, name), name.startswith("empty")))
    torch.Tensor.is_pinned = is_pinned
    torch.Tensor.pin_memory = lambda tensor: tensor if is_pinned(tensor) else pin(tensor.clone())


def _with_pinning(factory, uninitialized):
    @functools.wraps(factory)
    def create(*args, pin_memory=False, **kwargs):
        tensor = factory(*args, **kwargs)
        if not pin_memory:
            return tensor
        return poison(pin(tensor)) if uninitialized else pin(tensor)

    return create


def _release(address):
    module.live_pinned_bytes -= _sizes_by_address.pop(address)
