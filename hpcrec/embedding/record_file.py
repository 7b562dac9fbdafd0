"""An unnamed file of fixed-size records, read and written a batch at a time."""

import errno
import os
import tempfile
from pathlib import Path

import numpy as np
from numba import types

from hpcrec.arrays import Array
from hpcrec.jit import kernel

# Linux caches a long write as one large page, and then each small write into it is slow.
_LONGEST_WRITE = 1 << 14
_SAMPLE_EVERY = 16
_NOWAIT = os.RWF_NOWAIT
_WILLNEED = os.POSIX_FADV_WILLNEED

_int, _long = types.intc, types.int64
_pread = types.ExternalFunction("pread", _long(_int, _long, _long, _long))
_pwrite = types.ExternalFunction("pwrite", _long(_int, _long, _long, _long))
_preadv2 = types.ExternalFunction("preadv2", _long(_int, _long, _int, _long, _int))
_fadvise = types.ExternalFunction("posix_fadvise", _int(_int, _long, _long, _int))
_errno = types.ExternalFunction("__errno_location", types.CPointer(_int)())


class RecordFile:
    """Record `places[i]` moves to or from `buffer[slots[i]]`, a C-contiguous row of int32.

    A record that was never written is zeros. The file is not mapped, as its pages would then
    count as resident and a full disk would be a SIGBUS.
    """

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        self.bytes_read = self.bytes_written = 0

    def read(self, places: Array, buffer: Array, slots: Array) -> None:
        self.bytes_read += self._move(places, buffer, slots, writing=False)

    def write(self, places: Array, buffer: Array, slots: Array) -> None:
        self.bytes_written += self._move(places, buffer, slots, writing=True)

    def close(self) -> None:
        self._file.close()

    def _move(self, places: Array, buffer: Array, slots: Array, writing: bool) -> int:
        if not len(places):
            return 0
        descriptor, size = self._file.fileno(), 4 * buffer.shape[1]
        runs = np.empty((len(places), 3), np.int64)
        runs = runs[: _merge(places, slots, size, writing, runs)]
        # Writes too, since the kernel must read a page before it changes a part of it.
        _request_pages(descriptor, runs, np.zeros(3, np.int64))
        if failure := _transfer(descriptor, buffer.reshape(-1).view(np.uint8), runs, writing):
            raise OSError(failure, os.strerror(failure))
        return size * len(places)


@kernel
def _merge(places: Array, slots: Array, size: int, writing: bool, runs: Array) -> int:
    """Joins neighbours into runs of (file offset, buffer offset, bytes), and counts those."""
    count = 0
    for i in range(len(places)):
        follows = i > 0 and places[i] == places[i - 1] + 1 and slots[i] == slots[i - 1] + 1
        if follows and not (writing and places[i] * size % _LONGEST_WRITE < size):
            runs[count - 1, 2] += size
        else:
            runs[count, 0], runs[count, 1], runs[count, 2] = places[i] * size, slots[i] * size, size
            count += 1
    return count


@kernel
def _request_pages(descriptor: int, runs: Array, scratch: Array) -> None:
    """Has the disk fetch all runs together, unless a sample of them is in the page cache."""
    scratch[0], scratch[1] = scratch.ctypes.data + 16, 1  # An iovec for one byte of scratch[2].
    for sample in range(0, len(runs), _SAMPLE_EVERY):
        if _preadv2(descriptor, scratch.ctypes.data, 1, runs[sample, 0], _NOWAIT) < 0:
            for i in range(len(runs)):
                _fadvise(descriptor, runs[i, 0], runs[i, 2], _WILLNEED)
            return


@kernel
def _transfer(descriptor: int, buffer: Array, runs: Array, writing: bool) -> int:
    """Returns 0, or the errno of the first failure."""
    for i in range(len(runs)):
        offset, at, end = runs[i, 0], runs[i, 1], runs[i, 1] + runs[i, 2]
        while at < end:
            address = np.int64(buffer.ctypes.data) + at
            if writing:
                moved = _pwrite(descriptor, address, end - at, offset)
            else:
                moved = _pread(descriptor, address, end - at, offset)
            if moved > 0:
                offset, at = offset + moved, at + moved
            elif moved < 0:
                if _errno()[0] != errno.EINTR:
                    return _errno()[0]
            elif writing:
                return errno.ENOSPC
            else:  # Past the file's end.
                for byte in range(at, end):
                    buffer[byte] = 0
                break
    return 0
