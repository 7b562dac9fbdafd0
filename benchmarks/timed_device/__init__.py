"""A stand-in for an H100 that computes nothing and keeps modelled time.

It is torch's `meta` device, whose tensors have shapes and no values, with streams and events.
Installing cannot be undone, so do it in a process of its own. It imports nothing of hpcrec.
"""

from functools import cache

import torch

from benchmarks.timed_device import operations, pinned, runtime


@cache
def install() -> torch.device:
    torch.meta = runtime  # Where `torch.get_device_module` looks.
    torch.Tensor.record_stream = lambda tensor, stream: None
    pinned.install()
    operations.install()
    return torch.device("meta")
