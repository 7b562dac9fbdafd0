"""What `torch.get_device_module` returns: settings, counters and the calls that torch expects.

`registration` adds the streams and events, which import this module.
"""

import torch

total_memory = 1 << 30
memory_fraction = 1.0
# By default a wait runs the awaited stream at the last moment, which exposes a consumer that reads
# too soon. Running it at the first moment exposes a side stream that overtakes its own inputs.
awaited_streams_run_first = False

host_waits = []
side_stream_ops = replays = 0
live_bytes = peak_bytes = 0
live_pinned_bytes = peak_pinned_bytes = 0


def max_memory_allocated(device=None):
    return peak_bytes


def memory_reserved(device=None):
    return live_bytes


def mem_get_info(device=None):
    return total_memory - live_bytes, total_memory


def empty_cache():
    """Freed memory is never kept."""


def set_per_process_memory_fraction(fraction, device=None):
    global memory_fraction
    if not isinstance(fraction, float):
        raise TypeError("The memory fraction must be a float")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    memory_fraction = fraction


def get_amp_supported_dtype():
    return [torch.bfloat16, torch.float16]


def is_available():
    return True


def is_initialized():
    return True


def device_count():
    return 1


def current_device():
    return 0


def manual_seed_all(seed):
    """Random ops draw from the host's generator."""


def _is_in_bad_fork():
    return False
