"""Keeps compiled kernels on a disk that many nodes write at once.

numba numbers a function's files through an index that it does not lock. Two processes that compile
for different types or processors then take the same number, and one gets the other's code for good.
"""

import hashlib
import pickle
from collections.abc import Callable
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys


class FilesNamedByKey(IndexDataCacheFile):  # type: ignore[misc]
    """Needs no index. Each file also holds what it was compiled for, and from which source."""

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._name(key), (self._source_stamp, key, data))

    def load(self, key: Any) -> Any:
        try:
            stamp, stored_key, data = self._load_data(self._name(key))
        except (OSError, EOFError, pickle.UnpicklingError):  # A lost node can leave a part of one.
            return None
        return data if (stamp, stored_key) == (self._source_stamp, key) else None

    def _name(self, key: Any) -> str:
        digest = hashlib.sha256(repr((self._version, key)).encode()).digest()
        return self._data_name(int.from_bytes(digest[:8]))


class KernelCache(FunctionCache):  # type: ignore[misc]
    _cache_file: IndexDataCacheFile

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._cache_file._source_stamp
        self._cache_file = FilesNamedByKey(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all of its compiler, which costs each rank 0.2 s at its start.

        Compiled code needs only the runtime, as long as it takes no `hash` of a string.
        """
        rtsys.initialize(context)
        return self._load_overload(signature, context)
