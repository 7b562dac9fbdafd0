"""Keeps compiled kernels on a disk that many nodes write at once.

numba numbers a function's files through an index that it does not lock. Two processes that compile
for different types or processors then take the same number, and one gets the other's code for good.
"""

import hashlib
import pickle
from typing import Any

from numba.core.caching import IndexDataCacheFile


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


def name_files_by_key(dispatcher: Any) -> None:
    """Takes what `numba.njit` gives with `cache=True`."""
    if cache := getattr(dispatcher, "_cache", None):  # NUMBA_DISABLE_JIT gives a plain function.
        stamp = cache._cache_file._source_stamp
        cache._cache_file = FilesNamedByKey(cache.cache_path, cache._impl.filename_base, stamp)
