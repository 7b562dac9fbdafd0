"""--cuda-graphs: the dense model's forward and backward passes as one launch each."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from hpcrec.errors import InputError, JobError
from hpcrec.models.inputs import inputs_of, tensors_of
from hpcrec.tasks.registry import TASKS
from hpcrec.training.config import TrainConfig
from hpcrec.training.trainer import Trainer

Forward = Callable[..., torch.Tensor]

_TOLERANCE = 0.01  # A replay runs the same kernels, and a wrong one is far off.


def train_from_graphs(trainer: Trainer, config: TrainConfig) -> None:
    if not (task := TASKS[config.task]).fixed_shapes:
        raise InputError(
            f"--cuda-graphs needs fixed shapes, and batches of {task.data} vary. Leave it out."
        )
    if trainer.device.is_host:
        raise InputError("--cuda-graphs needs a GPU, and this run is on the CPU. Leave it out.")
    model, ranks = trainer.task.model, trainer.world.size
    if ranks > 1 and trainer.task.replica.batch.has_statistics:
        raise InputError(
            "--cuda-graphs cannot hold the exchanges between ranks that --batch-norm needs. "
            "Leave one of them out."
        )
    eager = model.forward
    forward = graphed(
        lambda *tensors: eager(inputs_of(*tensors)),
        model,
        max(1, config.reader.global_batch(ranks) // ranks),
    )
    model.forward = lambda inputs: forward(*tensors_of(inputs))


def graphed(eager: Forward, model: torch.nn.Module, full_batch: int) -> Forward:
    """`eager` runs the model on tensors with a row for each sample. Gradients must stay in place.

    A shape is captured on first use. Shorter batches and evaluation run as before.
    """
    captures: dict[tuple[torch.Size, ...], _Capture] = {}

    def forward(*inputs: torch.Tensor) -> torch.Tensor:
        if not (model.training and torch.is_grad_enabled() and len(inputs[0]) >= full_batch):
            return eager(*inputs)
        shapes = tuple(each.shape for each in inputs)
        if shapes not in captures:
            captures[shapes] = _Capture(eager, model, inputs)
        return _Replay.apply(captures[shapes], *inputs)

    return forward


class _Capture:
    """Two graphs, and the tensors that they read and write. The second adds to the gradients."""

    def __init__(
        self, forward: Forward, model: torch.nn.Module, inputs: Sequence[torch.Tensor]
    ) -> None:
        self._model, self._device = model, inputs[0].device
        buffers = list(model.buffers())
        self._runtime = runtime = torch.get_device_module(self._device)
        self._inputs = [each.detach().clone().requires_grad_(each.requires_grad) for each in inputs]
        self._forward, self._backward = runtime.CUDAGraph(), runtime.CUDAGraph()
        stream = runtime.Stream()
        stream.wait_stream(runtime.current_stream())
        with runtime.stream(stream):
            # This also compiles kernels and makes cuBLAS's workspace, which a capture cannot.
            with self._leaving_no_trace():
                output = self._call(forward)
                self._upstream = torch.ones_like(output)
                self._differentiate(output)
                expected = self._results(output)
            self._record(forward, stream)
            with self._leaving_no_trace():
                self._forward.replay()
                self._backward.replay()
                differs = any(map(_differ, self._results(self._output), expected))
        runtime.current_stream().wait_stream(stream)
        # A buffer that the model replaces would stay the same in every replay.
        if differs or list(map(id, buffers)) != list(map(id, model.buffers())):
            raise JobError(
                "the model gives other results from a CUDA graph than without, as when its "
                "Python code keeps a count or replaces a buffer. Leave out --cuda-graphs."
            )

    def forward(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        for own, given in zip(self._inputs, inputs, strict=True):
            own.copy_(given)
        self._forward.replay()
        return self._output.detach()

    def backward(self, upstream: torch.Tensor) -> list[torch.Tensor | None]:
        """The next call overwrites the results, so none may become a leaf's `.grad`."""
        self._upstream.copy_(upstream)
        self._backward.replay()
        return [own.grad for own in self._inputs]

    def _record(self, forward: Forward, stream: Any) -> None:
        gc.collect()  # An earlier run's graph, if freed during a capture, would break it.
        # Other threads go on loading rows meanwhile.
        options = {"stream": stream, "capture_error_mode": "thread_local"}
        try:
            with self._runtime.graph(self._forward, **options):
                output = self._call(forward)
            with self._runtime.graph(self._backward, pool=self._forward.pool(), **options):
                self._differentiate(output)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            cause = str(error.__context__ or error).partition("\n")[0]
            raise JobError(
                f"the model cannot be captured in a CUDA graph ({cause}). It may not read a "
                "tensor's values on the host. Leave out --cuda-graphs."
            ) from error
        self._output = output.detach()  # Or eager steps would find nodes of the capture's stream.

    def _call(self, forward: Forward) -> torch.Tensor:
        for own in self._inputs:
            own.grad = None
        # A cached copy of the weights in a lower precision would never be made again.
        caching = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        try:
            return forward(*self._inputs)
        finally:
            torch.set_autocast_cache_enabled(caching)

    def _differentiate(self, output: torch.Tensor) -> None:
        with torch.autocast(self._device.type, enabled=False):
            output.backward(self._upstream)

    def _gradients(self) -> list[torch.Tensor]:
        return [each.grad for each in self._model.parameters() if each.grad is not None]

    def _results(self, output: torch.Tensor) -> list[torch.Tensor]:
        of_inputs = (own.grad for own in self._inputs if own.grad is not None)
        return [each.detach().clone() for each in (output, *of_inputs, *self._gradients())]

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        state = [*self._gradients(), *self._model.buffers()]
        saved = [each.clone() for each in state]
        generator = self._runtime.get_rng_state(self._device)
        yield
        self._runtime.set_rng_state(generator, self._device)
        for each, before in zip(state, saved, strict=True):
            each.copy_(before)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, capture: _Capture, *inputs: torch.Tensor) -> torch.Tensor:
        ctx.capture = capture
        return capture.forward(inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, *ctx.capture.backward(upstream)


def _differ(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    size, error = expected.float().norm(), (actual.float() - expected.float()).norm()
    return bool(size.isfinite() & ~(error <= _TOLERANCE * size))
