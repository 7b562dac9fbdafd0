"""Matrix products of float32 on a CPU, by the faster of torch's two libraries."""

from functools import cache

import torch

from hpcrec.models.layers.fusion import aligned_matrix
from hpcrec.runtime.torch_private import onednn_product

# Multiplications. oneDNN compiles for each new shape, and from here on it saves as much in one use.
_LEAST_FOR_ONEDNN = 1 << 25


def product(left: torch.Tensor, right: torch.Tensor, aligned: bool = False) -> torch.Tensor:
    """`left @ right`, outside autograd. With `aligned`, its rows may lie apart."""
    (rows, depth), columns = left.shape, right.shape[1]
    if not (rows * depth * columns >= _LEAST_FOR_ONEDNN and _onednn_is_faster()):
        return torch.mm(left, right, out=aligned_matrix(left, rows, columns) if aligned else None)
    # oneDNN copies a transposed left factor, so the smaller one goes there.
    if aligned and left.stride(1) != 1 and columns < rows:
        return onednn_product(right.T, left.T).T
    return onednn_product(left, right)


@cache
def _onednn_is_faster() -> bool:
    """On AMD's processors MKL leaves AVX-512 unused, and runs at half the speed.

    A timing would be more general, but the choice changes the rounding, so it must not vary.
    """
    found = torch.cpu.get_capabilities()
    is_amd = found.get("sse4a", False)
    return bool(is_amd and found.get("avx512_f") and torch.backends.mkldnn.is_available())
