"""Recommendation models on MPI clusters, with embedding tables larger than device memory.

The public interface is the `hpcrec` command, the files it writes, the names in `__all__` and
`hpcrec.torchrec`; docs/reference.md lists it. Every other module is private and may change in any
release.
"""

import importlib
import time
from typing import TYPE_CHECKING

_STARTED_AT = time.time()

__version__ = "0.1.0"
__all__ = [
    "CachedEmbeddings",
    "Features",
    "InputError",
    "Inputs",
    "JobError",
    "SequenceFeatures",
    "SequenceInputs",
    "Table",
    "__version__",
    "load",
    "load_checkpoint",
    "rank",
    "save_checkpoint",
    "sum_gradients",
    "sum_over_ranks",
    "world_size",
]

if TYPE_CHECKING:
    from hpcrec.api.dense import sum_gradients, sum_over_ranks
    from hpcrec.api.embeddings import CachedEmbeddings
    from hpcrec.api.job import rank, world_size
    from hpcrec.api.saving import load_checkpoint, save_checkpoint
    from hpcrec.api.table import Table
    from hpcrec.errors import InputError, JobError
    from hpcrec.inference.model import load
    from hpcrec.models.inputs import Features, Inputs
    from hpcrec.models.sessions.inputs import SequenceFeatures, SequenceInputs
else:
    # Imported on first use, since torch takes seconds and the command often needs none of it.
    _HOMES = {
        "CachedEmbeddings": "api.embeddings",
        "Features": "models.inputs",
        "InputError": "errors",
        "Inputs": "models.inputs",
        "JobError": "errors",
        "SequenceFeatures": "models.sessions.inputs",
        "SequenceInputs": "models.sessions.inputs",
        "Table": "api.table",
        "load": "inference.model",
        "load_checkpoint": "api.saving",
        "rank": "api.job",
        "save_checkpoint": "api.saving",
        "sum_gradients": "api.dense",
        "sum_over_ranks": "api.dense",
        "world_size": "api.job",
    }

    def __getattr__(name):
        if name == "torchrec":
            return importlib.import_module("hpcrec.torchrec")
        if name not in _HOMES:
            raise AttributeError(f"module 'hpcrec' has no attribute '{name}'")
        return getattr(importlib.import_module(f"hpcrec.{_HOMES[name]}"), name)

    def __dir__():
        return [*__all__, "torchrec"]
