"""Runs any op on the device by queueing its host kernel over the same bytes."""

import torch

from tests.standin.memory import NAME, allocate, enqueue, host_view, on_device, point_at, span
from tests.standin.streams import current_stream, plain_host_ops

aten = torch.ops.aten
_layouts_by_call = {}


def empty_strided(shape, strides, *, dtype=None, pin_memory=False, **_):
    if pin_memory:
        raise RuntimeError("Only dense CPU tensors can be pinned")
    return allocate(shape, strides, dtype or torch.get_default_dtype())


def empty(shape, *, memory_format=None, **options):
    strides = torch.empty(shape, device="meta", memory_format=memory_format).stride()
    return empty_strided(shape, strides, **options)


def resize_(tensor, shape, *, memory_format=None):
    if tensor.shape == tuple(shape):
        return tensor
    if tensor.numel():
        raise NotImplementedError(f"{NAME} resizes only empty tensors")
    fresh = empty(shape, dtype=tensor.dtype, memory_format=memory_format)
    return point_at(tensor, fresh.untyped_storage(), 0, shape, fresh.stride())


def run(op, *args, **kwargs):
    if op.__name__.startswith("bitwise_") and ".Tensor" in op.__name__:
        args = [torch.as_tensor(value) for value in args]  # Unlike `add`, these take no number.
    tensors = _tensors_in([args, kwargs])
    _check_devices(op, tensors)
    host_args, host_kwargs = _map(_for_queue, [args, kwargs])
    if _shape_depends_on_values(op, tensors):
        current_stream().drain("item")
        return _map(_uploaded, op(*host_args, **host_kwargs))
    if op._schema.is_mutable:
        return _run_in_place(op, args, kwargs, tensors)
    results = _map(_allocate_like, _result_layouts(op, host_args, host_kwargs))
    targets = [host_view(result) for result in _tensors_in(results)]

    def work():
        for target, value in zip(targets, _tensors_in(op(*host_args, **host_kwargs)), strict=True):
            target.copy_(value)

    enqueue(work, tensors + _tensors_in(results))
    return results


def _run_in_place(op, args, kwargs, tensors):
    outs = [kwargs[argument.name] for argument in op._schema.arguments if argument.is_out]
    if any(out.numel() == 0 for out in outs):
        layouts = _result_layouts(op, *_map(_for_queue, [args, kwargs]))
        for out, layout in zip(outs, _tensors_in(layouts), strict=True):
            resize_(out, layout.shape)
    host_args, host_kwargs = _map(_for_queue, [args, kwargs])
    enqueue(lambda: op(*host_args, **host_kwargs), tensors)
    if not op._schema.returns:
        return None
    return tuple(outs) if len(outs) > 1 else (outs or args)[0]


def _check_devices(op, tensors):
    if any(tensor.dim() and not on_device(tensor) for tensor in tensors):
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {op} got {NAME} and cpu"
        )


def _shape_depends_on_values(op, tensors):
    if op.overloadpacket is aten.index:
        return any(index.dtype == torch.bool for index in tensors[1:])
    return torch.Tag.dynamic_output_shape in op.tags or torch.Tag.data_dependent_output in op.tags


def _result_layouts(op, args, kwargs):
    """Tries the host kernel on dummies. Meta kernels are slower, and their strides can differ."""
    call = op, repr(_map(lambda t: (t.shape, t.stride(), t.dtype), [args, kwargs]))
    if call not in _layouts_by_call:
        try:
            results = _try_on(0, op, args, kwargs)
        except RuntimeError:  # Zero is the safest index, but no divisor.
            results = _try_on(1, op, args, kwargs)
        _layouts_by_call[call] = _map(lambda t: torch.empty_like(t, device="meta"), results)
    return _layouts_by_call[call]


def _try_on(value, op, args, kwargs):
    def dummy(tensor):
        flat = torch.full((span(tensor.shape, tensor.stride()),), value, dtype=tensor.dtype)
        return flat.as_strided(tensor.shape, tensor.stride()) if tensor.numel() else tensor.clone()

    with plain_host_ops(), torch.random.fork_rng([]):
        return op(*_map(dummy, args), **_map(dummy, kwargs))


def _allocate_like(tensor):
    return allocate(tensor.shape, tensor.stride(), tensor.dtype)


def _uploaded(tensor):
    result = _allocate_like(torch.empty_like(tensor, device="meta"))
    host_view(result).copy_(tensor)
    return result


def _for_queue(tensor):
    """A host scalar is read at launch, as in CUDA."""
    return host_view(tensor) if on_device(tensor) else tensor.clone()


def _map(function, value):
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        return type(value)([_map(function, each) for each in value])
    if isinstance(value, dict):
        return {name: _map(function, each) for name, each in value.items()}
    return value


def _tensors_in(value):
    found = []
    _map(found.append, value)
    return found
