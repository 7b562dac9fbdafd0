"""What work costs on an H100 SXM at NVIDIA's published peak rates, which real kernels miss."""

from collections.abc import Sequence
from typing import Any

import torch

MEMORY_BYTES = 80 * 10**9
MATRIX_FLOPS = 494.7e12  # tf32, without sparsity.
MEMORY_RATE, PCIE_RATE, NVLINK_RATE = 3.35e12, 64e9, 450e9  # Bytes a second, in one direction.
# Assumed: the least that a kernel, a copy over PCIe and a collective take.
KERNEL_SECONDS, COPY_SECONDS, COLLECTIVE_SECONDS = 2e-6, 5e-6, 20e-6

# Where the two factors are among the arguments.
_PRODUCTS = {"mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1, "_addmm_activation": 1}
_GATHERS = {"index_select", "gather", "index", "take"}
_SCATTERS = {"index_copy", "index_add", "_index_put_impl", "scatter", "scatter_add"}
# CUDA sorts the indices, finds each one's run and sums the runs in two passes.
_SORTED_SUM_KERNELS, _UNSORTED_SUM_KERNELS, _MOST_UNSORTED_INDICES = 15, 2, 3072
_SORTED_SCATTER_KERNELS, _SORT_KERNELS = 10, 6


def kernel_seconds(size: float, flops: float = 0, kernels: int = 1) -> float:
    busy = max(flops / MATRIX_FLOPS, size / MEMORY_RATE, KERNEL_SECONDS)
    return busy + (kernels - 1) * KERNEL_SECONDS


def operation(name: str, arguments: Sequence[Any], result: Any) -> tuple[int, float]:
    """The kernels that CUDA launches for one of torch's operations, and their seconds."""
    kernels, flops = 1, 0
    if name in _GATHERS:  # Only the rows that are touched count.
        size = bytes_in(arguments[1:]) + 2 * bytes_in([result])
    elif name in _SCATTERS:
        size = 2 * bytes_in(arguments[1:])
        if torch.are_deterministic_algorithms_enabled():
            kernels = _SORTED_SCATTER_KERNELS
    else:
        size = bytes_in(arguments) + bytes_in([result])
        if (first := _PRODUCTS.get(name)) is not None:
            flops = 2 * arguments[first].numel() * arguments[first + 1].shape[-1]
        elif name == "embedding_dense_backward":
            few = arguments[1].numel() <= _MOST_UNSORTED_INDICES
            kernels = _UNSORTED_SUM_KERNELS if few else _SORTED_SUM_KERNELS
        elif name == "sort":
            kernels = _SORT_KERNELS
    return kernels, kernel_seconds(size, flops, kernels)


def bytes_in(values: Sequence[Any]) -> int:
    size = 0
    for value in values:
        if isinstance(value, torch.Tensor):
            size += value.nbytes
        elif isinstance(value, list | tuple):
            size += bytes_in(value)
    return size
