"""What differs between the ranks' copies of the dense model: random numbers and buffers."""

import hashlib
import struct
import zlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.models.contracts import CheckedModel
from hpcrec.runtime.device import Device
from hpcrec.training.global_batch import GlobalBatch

# How names start in a checkpoint. The buffers are rank 0's.
WEIGHTS, BUFFERS = "weights.", "buffers."


class Replica:
    """Each rank trains with buffers of its own, and a checkpoint holds all of them.

    Scoring uses rank 0's, as an export does, and leaves no trace. So it does not matter to the
    result when a run validates or saves.
    """

    def __init__(self, model: nn.Module, seed: int, world: World, device: Device) -> None:
        """Collective."""
        self._model, self._seed, self._world, self._device = model, seed, world, device
        self._put_aside: dict[str, Array] | None = None  # This rank's buffers, while scoring.
        self.batch = GlobalBatch(model, seed, world, device)
        runtime = torch.get_device_module(device.target)
        self._seed_device = getattr(runtime, "manual_seed", lambda seed: None)
        self._users = [module for module in model.modules() if isinstance(module, CheckedModel)]
        for module in self._users:
            module.try_out(device.target)
            self._start_equal(module)

    def begin_step(self, step: int) -> None:
        """Random numbers follow from the seed, the step and the rank, so none need be saved."""
        self._end_scoring()
        key = struct.pack("<3q", self._seed, step, self._world.rank)
        seed = int.from_bytes(hashlib.blake2b(key, digest_size=7).digest())
        torch.default_generator.manual_seed(seed)  # torch.manual_seed visits every backend.
        self._seed_device(seed)

    def begin_scoring(self) -> None:
        """Collective. Does nothing until the next step, or save, once it has been called."""
        if self._put_aside is None:
            self._put_aside = own = self._buffers()
            if own or self._users:
                set_tensors(self._model, self._world.from_root(lambda: own), self._device)

    def state(self) -> dict[str, Array]:
        """Collective, and complete only on rank 0."""
        self._end_scoring()
        own, world = self._buffers(), self._world
        sums = {name: zlib.crc32(value.tobytes()) for name, value in own.items()}
        first = world.from_root(lambda: sums)
        new = {name: v for name, v in own.items() if world.is_root or sums[name] != first.get(name)}
        return {
            _prefix(rank) + name: value
            for rank, buffers in enumerate(world.collect(new))
            for name, value in buffers.items()
        }

    def restore(self, stored: Mapping[str, Array]) -> None:
        for prefix in dict.fromkeys([BUFFERS, _prefix(self._world.rank)]):
            own = {n.removeprefix(prefix): v for n, v in stored.items() if n.startswith(prefix)}
            set_tensors(self._model, own, self._device)

    def buffers_of(self, prefix: str) -> dict[str, Array]:
        """Copies of those whose names start so, by the rest of their names."""
        own = self._buffers().items()
        return {name.removeprefix(prefix): v for name, v in own if name.startswith(prefix)}

    def _end_scoring(self) -> None:
        if self._put_aside is not None:
            set_tensors(self._model, self._put_aside, self._device)
            self._put_aside = None

    def _buffers(self) -> dict[str, Array]:
        return {
            name: self._to_host(value)
            for name, value in self._model.state_dict(keep_vars=True).items()
            if isinstance(value, torch.Tensor) and not isinstance(value, nn.Parameter)
        }

    def _start_equal(self, model: nn.Module) -> None:
        """torch's generator is seeded alike on all ranks, but a user's class may draw elsewhere."""
        own = {name: self._to_host(value) for name, value in model.named_parameters()}
        first = self._world.from_root(lambda: own)
        shapes = [[(name, value.shape) for name, value in one.items()] for one in (own, first)]
        if any(self._world.allgather(shapes[0] != shapes[1])):
            raise InputError(
                "the model's parameters differ between the ranks in name, order or shape. Build "
                "them in a fixed order, and not from a set."
            )
        set_tensors(model, first, self._device)

    def _to_host(self, tensor: torch.Tensor) -> Array:
        tensor = tensor.detach().float() if tensor.dtype == torch.bfloat16 else tensor.detach()
        return self._device.collect(self._device.download(tensor)).numpy().copy()


def set_tensors(model: nn.Module, values: Mapping[str, Array], device: Device) -> None:
    """By their names in its state dict. A buffer may have changed its shape, or have been None."""
    for name, value in values.items():
        path, _, last = name.rpartition(".")
        try:
            own = getattr(owner := model.get_submodule(path), last)
        except AttributeError as error:
            raise _other_model(f"has no {name}") from error
        tensor = torch.tensor(value)
        if own is not None and own.shape == tensor.shape:
            own.detach().copy_(device.upload(tensor))
        else:
            setattr(owner, last, device.upload(tensor if own is None else tensor.to(own.dtype)))


def refuse_other_weights(own: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
    """Takes tensors or arrays, under their names in a checkpoint."""
    for name in sorted(name for name in {*own, *stored} if name.startswith(WEIGHTS)):
        shown = name.removeprefix(WEIGHTS)
        if name not in own or name not in stored:
            raise _other_model(f"has no {shown}" if name in stored else f"also has {shown}")
        if (shape := [*own[name].shape]) != (earlier := [*stored[name].shape]):
            raise _other_model(f"has {shown} with the shape {shape}, not {earlier}")


def _other_model(difference: str) -> InputError:
    return InputError(
        f"the saved weights are another model's: this one {difference}. Give the code and the "
        "arguments that they were trained with."
    )


def _prefix(rank: int) -> str:
    return f"rank_{rank}.{BUFFERS}" if rank else BUFFERS
