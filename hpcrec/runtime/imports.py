"""Keeps heavy imports cheap, since every rank of every launch pays for them."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_MODULES = 100


@contextmanager
def heavy_imports() -> Iterator[None]:
    """For programs, not libraries: it changes what the process's garbage collector looks at.

    torch makes half a million lasting objects. The collector would walk them again and again
    while they are made, in each later full collection, and at exit.
    """
    was_enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules + _MANY_MODULES:  # A second call must not keep garbage.
            gc.freeze()
            atexit.register(gc.freeze)
        if was_enabled:
            gc.enable()
