"""Sends launches through Triton's own specialization and compiler, with no GPU to run them."""

from types import SimpleNamespace

from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from hpcrec.jit import triton_launch


def compile_launches(monkeypatch, capability):
    """Gives a list that gains each launch's compiled kernel. Use tensors on `meta`."""
    gpu = SimpleNamespace(
        get_current_device=lambda: capability,  # Triton keeps each device's kernels apart.
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    monkeypatch.setattr(driver, "_active", gpu)
    compiled = []

    def launch(kernel, programs, *arguments, **constants):
        compiled.append(kernel.run(*arguments, grid=(programs,), warmup=True, **constants))

    monkeypatch.setattr(triton_launch, "launch", launch)
    return compiled
