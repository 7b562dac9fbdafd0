"""Device memory: ordinary tensors whose storage is labelled with the device but lies on the host.

Torch's own code therefore handles views, `.data` and `data_ptr()`.
"""

import weakref

import torch

from tests.standin import module
from tests.standin.streams import current_stream

NAME = "standin"
HOST_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


class Block:
    """One allocation. Queued work keeps its bytes alive, but not the device storage over them."""

    def __init__(self, size, dtype):
        self.bytes = poison(torch.empty(size // dtype.itemsize, dtype=dtype)).untyped_storage()
        self.home = current_stream()
        self.last_uses = {}
        self.recorded_streams = set()

    def free(self):
        module.live_bytes -= self.bytes.nbytes()
        unprotected = {
            stream: position
            for stream, position in self.last_uses.items()
            if stream is not self.home and stream not in self.recorded_streams
        }
        if unprotected:
            self.home.freed_blocks.append((self.bytes.nbytes(), unprotected))


def poison(tensor):
    if tensor.is_floating_point() or tensor.is_complex():
        return tensor.fill_(torch.nan)
    if tensor.dtype == torch.bool:
        return tensor.fill_(True)
    limits = torch.iinfo(tensor.dtype)
    return tensor.fill_(limits.min // 2 or limits.max)


def on_device(value):
    return isinstance(value, torch.Tensor) and value.device.type == NAME


def span(shape, strides):
    if 0 in shape:
        return 0
    return 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))


def allocate(shape, strides, dtype):
    size = span(shape, strides) * dtype.itemsize
    if size:
        _check_reuse(current_stream())
        _check_room(size)
    block = Block(size, dtype)
    module.live_bytes += size
    module.peak_bytes = max(module.peak_bytes, module.live_bytes)
    tensor = torch._C._acc.create_empty_tensor((0,), dtype)
    storage = torch._C._construct_storage_from_data_pointer(
        block.bytes.data_ptr(), tensor.device, size
    )
    storage.block = block
    weakref.finalize(storage, block.free).atexit = False
    return point_at(tensor, storage, 0, shape, strides)


def point_at(tensor, storage, offset, shape, strides):
    set_storage = torch.ops.aten.set_.source_Storage_storage_offset
    return set_storage.redispatch(HOST_KERNEL, tensor, storage, offset, shape, strides)


def host_view(tensor):
    """The same bytes as a host tensor, whether or not the work that fills them has run."""
    return torch.empty(0, dtype=tensor.dtype).set_(
        tensor.untyped_storage().block.bytes, tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def enqueue(work, tensors):
    stream = current_stream()
    stream.enqueue(work)
    for tensor in tensors:
        if on_device(tensor) and tensor.numel():
            tensor.untyped_storage().block.last_uses[stream] = stream.queued


def record_stream(tensor, stream):
    if not on_device(tensor):
        raise NotImplementedError("record_stream needs a device tensor")
    tensor.untyped_storage().block.recorded_streams.add(stream)


def _check_reuse(home):
    """CUDA's caching allocator may hand a stream any block that the stream allocated and freed."""
    while home.freed_blocks:
        size, uses = home.freed_blocks.pop()
        for stream, position in uses.items():
            if position > max(stream.finished, home.awaited.get(stream, 0)):
                raise RuntimeError(
                    f"This allocation may reuse {size} freed bytes that another stream still "
                    "works on: call record_stream, or wait for that stream"
                )


def _check_room(size):
    allowed = int(module.total_memory * module.memory_fraction)
    if module.live_bytes + size > allowed:
        raise torch.OutOfMemoryError(
            f"{NAME} out of memory. Tried to allocate {size} bytes, "
            f"with {module.live_bytes} of {allowed} in use"
        )
