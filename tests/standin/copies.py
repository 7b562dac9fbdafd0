"""Copies to, from and within the device, and which of them make the host wait."""

import torch

from tests.standin.memory import enqueue, host_view, on_device
from tests.standin.pinned import is_pinned
from tests.standin.streams import current_stream


def copy_(target, source, non_blocking=False):
    if not isinstance(source, torch.Tensor):
        return target.fill_(source)
    if not target.numel():
        source.expand(target.shape)  # Raises if the shapes do not fit.
        return target
    written, read = (host_view(t) if on_device(t) else t.detach() for t in (target, source))
    if on_device(target) and on_device(source):
        blocking = False
    elif on_device(target):
        blocking = not non_blocking
        if not is_pinned(source):
            read = read.clone()
    else:
        blocking = not (non_blocking and is_pinned(target))
    read = read.expand(target.shape)
    enqueue(lambda: written.copy_(read), (target, source))
    if blocking:
        current_stream().drain("blocking copy")
    return target


def to_copy(source, *, dtype=None, device=None, non_blocking=False, memory_format=None, **_):
    device = device or source.device
    # As in CUDA, a non-blocking `.to("cpu")` returns pinned memory that is not filled yet.
    target = torch.empty_like(
        source,
        dtype=dtype,
        device=device,
        memory_format=memory_format or torch.preserve_format,
        pin_memory=non_blocking and device.type == "cpu",
    )
    return copy_(target, source, non_blocking)


def item(tensor):
    current_stream().drain("item")
    return host_view(tensor).item()


def deep_copy(tensor, original, memo):
    """Torch's version asks for the device's C++ allocator, and crashes for lack of one."""
    if not on_device(tensor):
        return original(tensor, memo)
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)
