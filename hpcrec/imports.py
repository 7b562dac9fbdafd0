"""Keeps heavy imports cheap, since every rank of every launch pays for them."""

import atexit
import gc
import importlib
import importlib.util
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import ModuleType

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


@cache
def torchmetrics_module(name: str) -> ModuleType:
    """One module of torchmetrics, such as `functional.classification.stat_scores`.

    The whole package takes seconds, as it loads scipy, transformers and more if it finds them.
    This leaves no trace in `sys.modules`, so a later `import torchmetrics` gets all of it.
    """
    name = f"torchmetrics.{name}"
    if "torchmetrics" not in sys.modules:
        with suppress(ImportError), _empty_packages_above(name):  # Another release may need them.
            vars(sys.modules["torchmetrics"])["_logger"] = logging.getLogger("torchmetrics")
            return importlib.import_module(name)
    return importlib.import_module(name)


@contextmanager
def _empty_packages_above(module: str) -> Iterator[None]:
    parts = module.split(".")
    try:
        for depth in range(1, len(parts)):
            spec = importlib.util.find_spec(".".join(parts[:depth]))
            if spec is None:
                raise ModuleNotFoundError(module)
            sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        yield
    finally:
        for loaded in list(sys.modules):
            if loaded.partition(".")[0] == parts[0]:
                del sys.modules[loaded]
