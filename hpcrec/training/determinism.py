"""Makes a command's work on a GPU repeat bit for bit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# The libraries read these when they first run. A user's own values stand.
_ENVIRONMENT = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "NCCL_ALGO": "Ring",  # Sums inside a switch can differ from call to call.
}


@contextmanager
def deterministic(wanted: bool) -> Iterator[None]:
    """An operation that has no deterministic form warns, as it may be in a user's model."""
    if not wanted or torch.are_deterministic_algorithms_enabled():
        yield
        return
    for variable, value in _ENVIRONMENT.items():
        os.environ.setdefault(variable, value)
    filled = torch._C._get_deterministic_fill_uninitialized_memory()
    # What use_deterministic_algorithms calls, without its import of the compiler.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    torch._C._set_deterministic_fill_uninitialized_memory(False)  # A kernel for each torch.empty.
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False, warn_only=False)
        torch._C._set_deterministic_fill_uninitialized_memory(filled)
