"""Makes a command's work on a GPU repeat bit for bit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.utils.deterministic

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
    settings: Any = torch.utils.deterministic
    filled = settings.fill_uninitialized_memory
    torch.set_deterministic_debug_mode("warn")  # use_deterministic_algorithms imports the compiler.
    settings.fill_uninitialized_memory = False  # It would cost a kernel for each torch.empty.
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")
        settings.fill_uninitialized_memory = filled
