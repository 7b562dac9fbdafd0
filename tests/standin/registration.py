"""Makes torch's spare backend, PrivateUse1, the stand-in device."""

from functools import cache, partial, partialmethod

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.standin import autocast, copies, graphs, kernels, memory, module, pinned, streams

KEY = "PrivateUse1"
aten = torch.ops.aten
_METADATA_OPS = (
    aten.as_strided.default,
    aten.view.default,
    aten._reshape_alias.default,
    aten.unfold.default,
    aten.is_set_to.default,
    aten.set_.source_Storage,
    aten.set_.source_Storage_storage_offset,
    aten.set_.source_Tensor,
)
# Torch's generic versions of these would upload a host index instead of raising.
_OPS_TAKEN_WHOLE = (aten.index.Tensor, aten.index_put_.default)
_libraries = []  # A library's kernels go when it is collected.


@cache
def install():
    for name in ("Stream", "Event", "stream", "current_stream", "synchronize"):
        setattr(module, name, getattr(streams, name))
    for name in ("CUDAGraph", "graph", "get_rng_state", "set_rng_state"):
        setattr(module, name, getattr(graphs, name))
    _setup_privateuseone_for_python_backend(memory.NAME, module)
    _register_kernels()
    pinned.patch_torch()
    torch.Tensor.record_stream = memory.record_stream
    torch.Tensor.__deepcopy__ = partialmethod(copies.deep_copy, torch.Tensor.__deepcopy__)
    # Autograd's device thread would not see the caller's current stream.
    torch.autograd.set_multithreading_enabled(False)
    return torch.device(memory.NAME, 0)


def _register_kernels():
    library, fallbacks = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _libraries.extend([library, fallbacks])
    fallbacks.fallback(kernels.run, KEY)
    special = {
        aten.empty.memory_format: kernels.empty,
        aten.empty_strided.default: kernels.empty_strided,
        aten.resize_.default: kernels.resize_,
        aten.copy_.default: copies.copy_,
        aten._to_copy.default: copies.to_copy,
        aten._local_scalar_dense.default: copies.item,
        **{op: partial(op.redispatch, memory.HOST_KERNEL) for op in _METADATA_OPS},
        **{op: partial(kernels.run, op) for op in _OPS_TAKEN_WHOLE},
    }
    for op, kernel in special.items():
        library.impl(op, kernel, KEY)
    autocast.register(library, fallbacks)
