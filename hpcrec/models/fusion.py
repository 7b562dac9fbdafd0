"""When the compiled kernels stand in for torch's operations."""

import numpy as np
import torch
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# The kernels use one thread, and are about three times as fast as torch is on one.
_MAX_THREADS = 3


def kernels_apply(*tensors: torch.Tensor) -> bool:
    return (
        all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)
        and not torch.is_autocast_enabled("cpu")
        and torch.get_num_threads() <= _MAX_THREADS
    )


def as_array(tensor: torch.Tensor) -> Floats:
    """Shares the memory of a contiguous tensor, and copies any other."""
    return tensor.detach().contiguous().numpy()
