"""Starts Triton kernels: compiled for a GPU's tensors, and in Triton's interpreter for a CPU's.

Triton is optional, so this module and those with kernels are imported only once it is chosen.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
import triton

# The interpreter pays for each operation, whatever its size, so its blocks have this many cells.
INTERPRETED_CELLS = 1 << 16
_ONE_INTERPRETER = threading.Lock()  # It keeps its state in Triton's modules.


def jit(*varying: str) -> Callable[[Callable[..., Any]], Any]:
    """Triton compiles anew for other alignments and sizes, but not for those of `varying`."""
    return triton.jit(do_not_specialize=varying)


def launch(kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    """The first argument is a tensor, whose device decides. Uses the current stream."""
    if not programs:
        return
    if arguments[0].is_cpu:
        _interpret(kernel, programs, arguments, constants)
    else:
        kernel.run(*arguments, grid=(programs,), warmup=False, **constants)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def blocks(size: int, block: int) -> int:
    return -(-size // block)


def with_adjacent_columns(matrix: torch.Tensor) -> torch.Tensor:
    """Kernels take any distance between rows, but none between columns."""
    return matrix if matrix.stride(1) == 1 else matrix.contiguous()


def _interpret(kernel: Any, programs: int, arguments: Any, constants: dict[str, Any]) -> None:
    """Does for one launch what TRITON_INTERPRET does for a process.

    That variable would come too late, since torch and others may have imported Triton already.
    """
    from unittest.mock import patch

    from triton.runtime import interpreter

    interpreted = cache(interpreter.InterpretedFunction)

    def call(function: Any, *values: Any, **named: Any) -> Any:
        return interpreted(function.fn).rewrite()(*values, **named)

    builder = interpreter.interpreter_builder
    unchecked = replace(builder.options, sanitize_overflow=False)  # Slow, and reports nothing.
    with _ONE_INTERPRETER, torch.no_grad(), np.errstate(all="ignore"), ExitStack() as patches:
        patches.enter_context(patch.object(triton.JITFunction, "__call__", call))
        patches.enter_context(patch.object(builder, "options", unchecked))
        patches.callback(interpreter._patch_lang(triton.language.max.fn).restore)  # Its library.
        interpreted(kernel.fn)[(programs,)](*arguments, **constants)
