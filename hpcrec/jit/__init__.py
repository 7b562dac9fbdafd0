"""Compiled host kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from hpcrec.jit.disk_cache import name_files_by_key

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compiles without the GIL, and without fast math, which would reorder sums.

    numba's cache does not notice edits to a kernel in another file. So kernels call only those
    in their own file, `hashing.mix` and `word_at`, which never change, and `prefetch`, which
    changes no result.
    """
    options = {"nogil": True, "error_model": "numpy"}
    try:
        compiled = numba.njit(function, cache=True, **options)
    except RuntimeError:  # Neither the package's folder nor home is writable.
        return cast(Function, numba.njit(function, **options))
    name_files_by_key(compiled)
    return cast(Function, compiled)
