"""Gives every operation that has a kernel of its own one that books it and makes its outputs.

All others are made of those, in torch's C++, as they are on CUDA. So none escapes the count.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.timed_device import costs, pinned, runtime
from benchmarks.timed_device.ledger import overhead

Kernel = Callable[..., Any]

_META = torch._C.DispatchKeySet(torch._C.DispatchKey.Meta)
_NO_LAUNCH = {"empty", "empty_strided", "resize", "set", "is_set_to"}
_MOST_FILLED_BYTES = 1 << 12
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_libraries = []  # A library's kernels go when it is collected.
_layouts: dict[str, Any] = {}


def install() -> None:
    # torch's meta kernels in Python are slow, and split operations otherwise than CUDA does.
    torch._meta_registrations._meta_lib_dont_use_me_use_register_meta._destroy()
    kernels = {"aten::copy_": _copy, "aten::_local_scalar_dense": _item}
    for full_name in torch._C._dispatch_get_all_op_names():
        space, _, name = full_name.partition("::")
        if space != "aten" or full_name in kernels or not _has_kernel(full_name, "CPU"):
            continue
        packet, _, overload = name.partition(".")
        op = getattr(getattr(torch.ops.aten, packet), overload or "default")
        composite = _has_kernel(full_name, "CompositeImplicitAutograd")
        if not (op.is_view or composite or packet.rstrip("_") in _NO_LAUNCH):
            kernels[full_name] = _booking(op, packet.rstrip("_"))
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    with warnings.catch_warnings(action="ignore"):  # That kernels are replaced.
        for full_name, kernel in kernels.items():
            library.impl(full_name, overhead(kernel), "Meta", allow_override=True)


def _booking(op: Any, name: str) -> Kernel:
    outputs = _outputs_of(op, name)
    waits = torch.Tag.dynamic_output_shape in op.tags and name != "index"
    waits |= torch.Tag.data_dependent_output in op.tags

    def kernel(*arguments: Any, **options: Any) -> Any:
        result = outputs(*arguments, **options)
        if not isinstance(result, torch.Tensor) or result.numel():
            kernels, seconds = costs.operation(name, arguments, result)
            runtime.launch(name, seconds, kernels)
        if waits:
            runtime.synchronize()
        return result

    return kernel


def _outputs_of(op: Any, name: str) -> Kernel:
    schema = op._schema
    outs = [argument.name for argument in schema.arguments if argument.is_out]
    if schema.is_mutable and not outs and len(schema.returns) <= 1:
        return lambda first, *_, **__: first if schema.returns else None
    if outs:
        return partial(_given_outputs, op, outs)
    if name in _SHORTCUTS:
        return _SHORTCUTS[name]
    if not _has_kernel(op.name(), "Meta"):
        return partial(_as_on_the_host, op)
    in_cpp = torch.library.get_kernel(op, "Meta").call_boxed
    tensors = [at for at, each in enumerate(schema.arguments) if str(each.type) == "Tensor"]

    def outputs(*arguments: Any, **options: Any) -> Any:
        values = list(arguments)
        for at in tensors:
            if not isinstance(values[at], torch.Tensor):  # Python kernels get plain numbers.
                values[at] = torch.tensor(values[at])
        return in_cpp(_META, *values, **options)

    return outputs


def _given_outputs(op: Any, names: list[str], *arguments: Any, **options: Any) -> Any:
    outs = [options[name] for name in names]
    if not all(out.numel() for out in outs):
        shaped = tree_leaves(_as_on_the_host(op, *arguments, **options))
        for out, like in zip(outs, shaped, strict=True):
            out.resize_(like.shape)
    return outs[0] if len(outs) == 1 else tuple(outs)


def _as_on_the_host(op: Any, *arguments: Any, **options: Any) -> Any:
    """Runs the host's kernel on zeros, once for each set of shapes."""
    call = arguments, options
    key = repr((op, tree_map_only(torch.Tensor, lambda t: (t.shape, t.dtype), call)))
    if key not in _layouts:
        call = tree_map_only(torch.Tensor, partial(torch.zeros_like, device="cpu"), call)
        call = tree_map_only(torch.device, lambda _: torch.device("cpu"), call)
        _layouts[key] = _on_the_device(op(*call[0], **call[1]))
    return _on_the_device(_layouts[key])


def _on_the_device(results: Any) -> Any:
    return tree_map_only(torch.Tensor, partial(torch.empty_like, device="meta"), results)


def _selected(source: torch.Tensor, dim: int, index: torch.Tensor) -> torch.Tensor:
    shape = list(source.shape)
    shape[dim] = index.numel()
    return source.new_empty(shape)


# For the common operations that have no meta kernel in C++, since shapes vary by step.
_SHORTCUTS: dict[str, Kernel] = {
    "index_select": _selected,
    "embedding_dense_backward": lambda rows, _, count, *__: rows.new_empty(count, rows.shape[-1]),
    "relu": torch.empty_like,
}


def _copy(target: torch.Tensor, source: Any, non_blocking: bool = False) -> torch.Tensor:
    if not target.numel():
        return target
    if not isinstance(source, torch.Tensor) or (target.is_meta and source.is_meta):
        runtime.launch("copy", costs.kernel_seconds(costs.bytes_in([target, source])))
        return target
    on_host = source if target.is_meta else target
    runtime.transfer(on_host.nbytes)
    is_pinned = pinned.is_pinned(on_host)
    if on_host is target and (not is_pinned or target.nbytes <= _MOST_FILLED_BYTES):
        target.zero_()
    if not (non_blocking and is_pinned):
        runtime.synchronize()
    return target


def _item(tensor: torch.Tensor) -> object:
    return torch.empty((), dtype=tensor.dtype).copy_(tensor).item()
