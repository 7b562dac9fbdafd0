"""Threads that share a kernel's loop, and never take the GIL.

This code is compiled into the kernels that use it, and numba's cache does not notice edits here.
"""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hpcrec.arrays import Array
from hpcrec.jit import kernel

# The words of a team's state. The last three each have a cache line, and two are semaphores.
_HELPERS, _ENTRY, _ARGUMENTS, _COUNT, _PART, _FAILED, _NEXT, _WANTED, _DONE = *range(6), 8, 16, 24
_WORDS = 32
_PARTS_PER_THREAD = 4
_POLLS = 20_000  # For about as long as it takes to wake a thread.

_WORD = ir.IntType(64)
_ENTRY_TYPE = ir.FunctionType(_WORD, [_WORD] * 3)
_init = types.ExternalFunction("sem_init", types.intc(types.intp, types.intc, types.uintc))
_post = types.ExternalFunction("sem_post", types.intc(types.intp))
_wait = types.ExternalFunction("sem_wait", types.intc(types.intp))
_try_wait = types.ExternalFunction("sem_trywait", types.intc(types.intp))


class Team:
    """The calling thread and `threads` - 1 helpers, which sleep between loops."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.state = np.zeros(_WORDS, np.int64)
        helpers = [
            threading.Thread(target=_serve, args=(self.state,), name="store helper", daemon=True)
            for _ in range(threads - 1)
        ]
        if helpers:
            _prepare(self.state, len(helpers))
        for helper in helpers:
            helper.start()
        self.close = weakref.finalize(self, _dismiss, self.state, helpers)


def _dismiss(state: Array, helpers: list[threading.Thread]) -> None:
    if helpers:
        _send_home(state)
    for helper in helpers:
        helper.join()


def in_parts(loop: Callable[..., None]) -> Any:
    """Turns `loop(start, stop, *arguments)` into `shared(team, count, least, arguments)`.

    Kernels call that with a `Team.state`. It covers range(count) in parts of `least` or more, in
    any order and on any thread, so no part may write what another reads or writes.
    """
    compiled: Any = kernel(loop)

    def shared(typing: Any, team: Any, count: Any, least: Any, arguments: Any) -> Any:
        called = _overload(typing, compiled, types.intp, types.intp, *arguments)
        runner = _overload(typing, _run, team, *[types.intp] * 4)

        def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
            context.add_linking_libs([called.library, runner.library])
            packed = cgutils.alloca_once_value(builder, values[3])
            entry = _entry_to(called, packed.type, context, builder.module)
            addresses = [builder.ptrtoint(pointer, _WORD) for pointer in (entry, packed)]
            given = [*values[:3], *addresses]
            context.call_internal(builder, runner.fndesc, runner.signature, given)

        return types.void(team, types.intp, types.intp, arguments), generate

    return intrinsic(shared)


def _overload(typing: Any, dispatcher: Any, *kinds: Any) -> Any:
    signature = types.Dispatcher(dispatcher).get_call_type(typing, kinds, {})
    return dispatcher.overloads[signature.args]


def _entry_to(called: Any, packed_type: Any, context: Any, module: Any) -> Any:
    """A C function of the arguments' address, start and stop. It returns whether it failed."""
    entry = ir.Function(module, _ENTRY_TYPE, module.get_unique_name("part"))
    entry.linkage = "internal"
    builder, (address, *span) = ir.IRBuilder(entry.append_basic_block()), entry.args
    arguments = cgutils.unpack_tuple(builder, builder.load(builder.inttoptr(address, packed_type)))
    status, _ = context.call_internal_no_propagate(
        builder, called.fndesc, called.signature, [*span, *arguments]
    )
    builder.ret(builder.zext(status.is_error, _WORD))
    return entry


def _call_entry(_: Any, entry: Any, arguments: Any, start: Any, stop: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], _ENTRY_TYPE.as_pointer()), values[1:])

    return types.intp(*[types.intp] * 4), generate


def _add_atomically(_: Any, address: Any, amount: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        word = builder.inttoptr(values[0], _WORD.as_pointer())
        return builder.atomic_rmw("add", word, values[1], "monotonic")

    return types.intp(types.intp, types.intp), generate


_call, _fetch_and_add = intrinsic(_call_entry), intrinsic(_add_atomically)


@kernel
def _address(team: Array, word: int) -> int:
    return np.int64(team.ctypes.data) + 8 * word  # type: ignore[return-value]


@kernel
def _prepare(team: Array, helpers: int) -> None:
    team[_HELPERS] = helpers
    _init(_address(team, _WANTED), 0, 0)
    _init(_address(team, _DONE), 0, 0)


@kernel
def _send_home(team: Array) -> None:
    helpers, team[_HELPERS] = team[_HELPERS], 0
    for _ in range(helpers):
        _post(_address(team, _WANTED))


@kernel
def _await(semaphore: int, polls: int) -> None:
    for _ in range(polls):
        if _try_wait(semaphore) == 0:
            return
    while _wait(semaphore):  # A signal interrupted it.
        pass


@kernel
def _take_parts(team: Array) -> None:
    count, part = team[_COUNT], team[_PART]
    while True:
        start = _fetch_and_add(_address(team, _NEXT), part)
        if start >= count:
            return
        if _call(team[_ENTRY], team[_ARGUMENTS], start, min(start + part, count)):
            team[_FAILED] = 1


@kernel
def _serve(team: Array) -> None:
    while True:
        _await(_address(team, _WANTED), 0)
        if not team[_HELPERS]:
            return
        _take_parts(team)
        _post(_address(team, _DONE))


@kernel
def _run(team: Array, count: int, least: int, entry: int, arguments: int) -> None:
    helpers = max(0, min(team[_HELPERS], count // max(least, 1) - 1))
    team[_ENTRY], team[_ARGUMENTS], team[_COUNT] = entry, arguments, count
    team[_PART] = max(least, count // (_PARTS_PER_THREAD * (helpers + 1)), 1) if helpers else count
    team[_NEXT] = team[_FAILED] = 0
    for _ in range(helpers):
        _post(_address(team, _WANTED))
    _take_parts(team)
    for _ in range(helpers):
        if _try_wait(_address(team, _WANTED)):  # Or else the call is taken back unanswered.
            _await(_address(team, _DONE), _POLLS)
    if team[_FAILED]:
        raise MemoryError  # Nothing else is raised in a loop.
