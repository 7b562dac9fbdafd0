"""Matrix products of float32 on a CPU, in the fastest way for its processor."""

from functools import cache

import torch

from hpcrec.models.layers.fusion import aligned_matrix
from hpcrec.models.layers.sparse_product import SIDE, sparse_product
from hpcrec.runtime.torch_private import onednn_product

# oneDNN compiles for each shape, and keeps megabytes for each of the last thousand. So it gets only
# whole blocks of samples, and only enough multiplications to repay that.
_BLOCK, _LEAST_FOR_ONEDNN = 128, 1 << 23
# Beyond these, copying and padding the other factor costs what skipping zeros saves.
_LEAST_SPARSE_SAMPLES, _LEAST_SPARSE_WIDTH, _MOST_PADDING = 512, 128, 1 / 8


def product(
    samples: torch.Tensor, matrix: torch.Tensor, aligned: bool = False, sparse: bool = False
) -> torch.Tensor:
    """`samples @ matrix`, outside autograd. With `aligned`, its rows may lie apart.

    `sparse` says that a ReLU has made about half of `samples` zeros.
    """
    if sparse and _skips_zeros(samples, matrix.shape[1]):
        rows = sparse_product(samples, matrix, transposed=False)
        return rows if aligned else rows.contiguous()
    if not (count := _for_onednn(samples, matrix.shape[1])):
        out = aligned_matrix(samples, len(samples), matrix.shape[1]) if aligned else None
        return torch.mm(samples, matrix, out=out)
    most = onednn_product(samples[:count], matrix)
    return most if count == len(samples) else torch.cat([most, samples[count:] @ matrix])


def summed_product(left: torch.Tensor, right: torch.Tensor, sparse: bool = False) -> torch.Tensor:
    """`left.T @ right`, a sum over the samples, outside autograd and in any layout."""
    if sparse and _skips_zeros(left, right.shape[1]):
        return sparse_product(left, right, transposed=True)
    if not (count := _for_onednn(left, right.shape[1])):
        return torch.mm(left.T, right, out=aligned_matrix(left, left.shape[1], right.shape[1]))
    if right.shape[1] < left.shape[1]:  # oneDNN copies the transposed factor.
        return summed_product(right, left).T
    most = onednn_product(left[:count].T, right[:count])
    return most if count == len(left) else most.addmm_(left[count:].T, right[count:])


def _skips_zeros(samples: torch.Tensor, columns: int) -> bool:
    """By shape alone, so that no sample's rounding depends on the zeros of the others."""
    is_large = len(samples) >= _LEAST_SPARSE_SAMPLES and samples.shape[1] >= _LEAST_SPARSE_WIDTH
    suits = is_large and -columns % SIDE <= columns * _MOST_PADDING
    return suits and torch.get_num_threads() == 1 and _skipping_is_faster()


def _for_onednn(samples: torch.Tensor, columns: int) -> int:
    """How many of the samples it should take."""
    count = len(samples) - len(samples) % _BLOCK
    is_large = count * samples.shape[1] * columns >= _LEAST_FOR_ONEDNN
    return count if is_large and _onednn_is_faster() else 0


@cache
def _onednn_is_faster() -> bool:
    """On AMD's processors MKL leaves AVX-512 unused, and runs at half the speed.

    A timing would be more general, but the choice changes the rounding, so it must not vary.
    """
    found = torch.cpu.get_capabilities()
    is_amd = found.get("sse4a", False)
    return bool(is_amd and found.get("avx512_f") and torch.backends.mkldnn.is_available())


@cache
def _skipping_is_faster() -> bool:
    """On AMD's processors with only AVX2. It has not been timed on others."""
    found = torch.cpu.get_capabilities()
    return bool(found.get("sse4a") and found.get("avx2") and not found.get("avx512_f"))
