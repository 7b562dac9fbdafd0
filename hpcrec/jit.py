"""Compiled host kernels."""

import errno
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock

Function = TypeVar("Function", bound=Callable[..., Any])

_PATIENCE_SECONDS = 30  # The process whose turn it is may have been suspended.
_POLL_SECONDS = 0.01


def kernel(function: Function) -> Function:
    """Compiles without the GIL, and without fast math, which would reorder sums.

    numba's cache does not notice edits to a kernel in another file. So kernels call only those
    in their own file, `hashing.mix` and `word_at`, which never change, and `prefetch`, which
    changes no result.
    """
    options = {"nogil": True, "error_model": "numpy"}
    try:
        dispatcher = numba.njit(function, cache=True, **options)
    except RuntimeError:  # Neither the package's folder nor home is writable.
        return cast(Function, numba.njit(function, **options))
    if not numba.config.DISABLE_JIT:
        _compile_in_turns(dispatcher)
    return cast(Function, dispatcher)


def _compile_in_turns(dispatcher: Any) -> None:
    """Of a node's processes that share a cache, one compiles a kernel and the others load it."""
    load_or_compile = dispatcher.compile
    label = f"{dispatcher.__module__.rpartition('.')[2]}.{dispatcher.__name__}"

    def compile_in_turn(signature: Any) -> Any:
        if signature in dispatcher.overloads:
            return load_or_compile(signature)
        # numba's lock first, as a kernel that calls this one holds it already.
        with global_compiler_lock:
            dispatcher.targetctx.refresh()  # Slow the first time, and needs no turn.
            with _turn(Path(dispatcher.stats.cache_path), label):
                return load_or_compile(signature)

    dispatcher.compile = compile_in_turn


@contextmanager
def _turn(cache: Path, name: str) -> Iterator[None]:
    """Holds an abstract socket's name. Unlike a file lock, that never involves another node."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with socket.socket(socket.AF_UNIX) as holder:
        while time.monotonic() < deadline:
            try:
                folder = cache.stat()
                holder.bind(f"\0hpcrec {folder.st_dev} {folder.st_ino} {name}")
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    break
            time.sleep(_POLL_SECONDS)
        yield
