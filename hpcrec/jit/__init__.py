"""Compiled host kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

from hpcrec.jit.disk_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compiles without the GIL, and without fast math, which would reorder sums.

    numba's cache does not notice edits to a kernel in another file. So kernels call only those
    in their own file, `hashing.mix` and `word_at`, which never change, and `prefetch`, which
    changes no result.
    """
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # Neither the package's folder nor home is writable.
        compiled._cache = KernelCache(function)
    return cast(Function, compiled)
