"""Every use of torch's private API, none of which has a public equivalent.

Check each before raising the bound on torch's version in setup.cfg.
"""

import torch

NO_BACKWARD_PASS = -1


def current_backward_pass() -> int:
    """A number that tells the running backward pass from all others."""
    return torch._C._current_graph_task_id()
