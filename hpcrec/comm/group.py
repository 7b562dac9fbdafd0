"""The ranks as a torch.distributed group: NCCL between GPUs, and gloo in its place on CPUs.

torch's tables of groups never hear of it, so a program's own default group is left alone.
"""

import atexit
import os
import threading
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from hpcrec.comm import trial
from hpcrec.comm.job import LostContact, fail_job
from hpcrec.comm.rendezvous import LOOPBACK, Meeting, meet
from hpcrec.comm.world import Exchange, World
from hpcrec.errors import JobError

# --stall-timeout ends a stuck job, and can tell one from a rank that saves for long.
_NO_TIMEOUT = timedelta(days=20)
_SECONDS_BETWEEN_LOOKS = 1.0
# torch's watchdogs would abort the process, even in a trial, and report on every rank.
_QUIET_NCCL = {
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
    "TORCH_NCCL_ENABLE_MONITORING": "0",
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
}


class Group:
    """On a GPU each call only queues work on the current stream, so calls keep their order."""

    def __init__(self, name: str, backend: Any, rank: int, size: int) -> None:
        self.name = name
        self.backend = backend
        self._rank, self._size = rank, size
        c10d = dist.distributed_c10d
        self._exchanging, self._summing = c10d.AllToAllOptions(), c10d.AllreduceOptions()
        self._exchanging.asyncOp = self._summing.asyncOp = False

    def alltoall(self, rows: torch.Tensor, exchange: Exchange) -> torch.Tensor:
        receive_counts = exchange.receive_counts.tolist()
        incoming = rows.new_empty(sum(receive_counts), *rows.shape[1:])
        self._swap(incoming, rows.contiguous(), receive_counts, exchange.send_counts.tolist())
        return incoming

    def sum(self, buffer: torch.Tensor) -> None:
        """In place, in an order that follows the machines' wiring."""
        self._call(self.backend.allreduce, [buffer], self._summing)

    def sum_in_fixed_order(self, buffer: torch.Tensor) -> None:
        """In place. Each rank adds up one share for all, so no wiring changes the result."""
        size = self._size
        shares = [(len(buffer) + rank) // size for rank in range(size)]
        own = [shares[self._rank]] * size
        terms = buffer.new_empty(size, own[0])
        self._swap(terms.view(-1), buffer, own, shares)
        self._swap(buffer, terms.copy_(terms.sum(0)).view(-1), shares, own)

    def _swap(
        self, incoming: torch.Tensor, outgoing: torch.Tensor, receive: list[int], send: list[int]
    ) -> None:
        """What `all_to_all_single` calls."""
        self._call(self.backend.alltoall_base, incoming, outgoing, receive, send, self._exchanging)

    def _call(self, collective: Callable[..., Any], *arguments: object) -> None:
        try:
            if (work := collective(*arguments)) is not None:
                work.wait()
        except RuntimeError as error:
            raise _lost_contact(self.name, self._rank, trial.first_line(error)) from error


_open: dict[torch.device, Group] = {}


def open_group(world: World, target: torch.device) -> Group | str:
    """Collective. The group, or what is wrong with it. It stays open until the process ends."""
    if target not in _open:
        name = "gloo" if target.type == "cpu" else "nccl"
        group = _tried(name, world, target)
        if isinstance(group, str):
            return f"{'NCCL' if name == 'nccl' else name} failed its start-up check ({group})"
        _open[target], closing = group, threading.Event()
        watch = threading.Thread(
            target=_watch, args=(group, world.rank, closing), name="nccl", daemon=True
        )
        watch.start()
        atexit.register(_close, target, closing, watch)
    return _open[target]


def _tried(name: str, world: World, target: torch.device) -> Group | str:
    if problem := world.first_problem(_lack_of_backend(target)):
        return problem
    meeting = meet(world)
    if isinstance(meeting, str):
        return meeting
    sample, made = trial.Sample(world), []

    def check() -> None:
        backend = _connect(meeting, target, world.rank, world.size)
        made.append(group := Group(name, backend, world.rank, world.size))
        runtime = torch.get_device_module(target)
        # A hung kernel must not hold up the stream on which the slower path would run.
        with nullcontext() if target.type == "cpu" else runtime.stream(runtime.Stream()):
            sample.check_exchange(group.alltoall, target)
            sample.check_sum(group.sum, target)
            sample.check_sum(group.sum_in_fixed_order, target)
        backend._set_default_timeout(_NO_TIMEOUT)

    problem = trial.attempt(check, world)
    if problem is None:
        return made[0]
    if trial.attempt(lambda: made and made.pop().backend.abort(), world, share=0.5):
        raise JobError(
            f"NCCL failed its start-up check ({problem}) and cannot be stopped. Give "
            "--row-transport mpi --dense-backend mpi. NCCL_DEBUG=WARN may show the cause."
        )
    return problem


def _lack_of_backend(target: torch.device) -> str | None:
    built = {"cpu": "is_gloo_available", "cuda": "is_nccl_available"}.get(target.type)
    if built and dist.is_available() and getattr(dist, built)():
        return None
    return f"this torch has none for {target.type} tensors"


def _connect(meeting: Meeting, target: torch.device, rank: int, size: int) -> Any:
    backends: Any = dist  # Each exists only in some builds.
    if target.type == "cpu":
        gloo, interface = backends.ProcessGroupGloo, os.environ.get("GLOO_SOCKET_IFNAME")
        where = {"interface": interface.split(",")[0]} if interface else {}
        options = gloo._Options()
        options._devices = [gloo.create_device(**where or {"hostname": meeting.own_address})]
        options._timeout = timedelta(seconds=trial.SECONDS)
        return gloo(meeting.store, rank, size, options)
    one_node = {"NCCL_SOCKET_IFNAME": "lo"} if meeting.own_address == LOOPBACK else {}
    for variable, value in (_QUIET_NCCL | one_node).items():
        os.environ.setdefault(variable, value)
    options = backends.ProcessGroupNCCL.Options()
    options._timeout = _NO_TIMEOUT
    return backends.ProcessGroupNCCL(meeting.store, rank, size, options)


def _watch(group: Group, rank: int, closing: threading.Event) -> None:
    """After a network error NCCL's kernel never ends, and the host would wait for it."""
    while not closing.wait(_SECONDS_BETWEEN_LOOKS):
        if group.name == "nccl" and (state := group.backend.get_error().name) != "SUCCESS":
            fail_job(_lost_contact(group.name, rank, state))


def _lost_contact(name: str, rank: int, cause: str) -> LostContact:
    return LostContact(
        f"rank {rank} lost contact with another over {name} ({cause}). Check the nodes and their "
        "network, or give --row-transport mpi --dense-backend mpi. The run can be resumed."
    )


def _close(target: torch.device, closing: threading.Event, watch: threading.Thread) -> None:
    closing.set()
    watch.join()
    if (group := _open.pop(target, None)) is not None:
        group.backend.shutdown()
        group.backend = None
