"""CUDA graphs: a capture runs nothing, and a replay repeats its work on the same addresses."""

from contextlib import contextmanager

import torch

from tests.standin import module, streams


class CUDAGraph:
    def __init__(self):
        self.work = []

    def replay(self):
        module.replays += 1
        for work in self.work:
            streams.current_stream().enqueue(work)

    def pool(self):
        return id(self)


@contextmanager
def graph(cuda_graph, pool=None, stream=None, capture_error_mode="global"):
    assert capture_error_mode == "thread_local", "other threads' calls would fail meanwhile"
    streams.synchronize()
    with streams.stream(stream):
        stream.captured = cuda_graph.work
        try:
            yield
        finally:
            stream.captured = None


def get_rng_state(device):
    """Random ops draw from the host's generator when they run, and CUDA's when they are queued."""
    streams.synchronize()
    return torch.get_rng_state()


def set_rng_state(state, device):
    streams.synchronize()
    torch.set_rng_state(state)
