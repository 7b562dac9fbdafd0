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
_CALLS_PER_WAIT = 32  # System calls that take as long as one wait for the disk.
_NOWAIT = 8  # RWF_NOWAIT, which Pythons built on an old glibc do not name.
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
        if len(places):
            runs = _runs(places, buffer, slots, writing=False)
            self.bytes_read += len(places) * buffer[0].nbytes
            left = _read_cached(self._file.fileno(), _bytes(buffer), runs, np.empty(2, np.int64))
            self._transfer(buffer, runs[:left], writing=False)

    def write(self, places: Array, buffer: Array, slots: Array) -> None:
        if len(places):
            runs = _runs(places, buffer, slots, writing=True)
            self.bytes_written += len(places) * buffer[0].nbytes
            # The kernel must read a page before it changes a part of it.
            _request_if_cold(self._file.fileno(), runs, np.empty(3, np.int64))
            self._transfer(buffer, runs, writing=True)

    def read_span(self, first: int, records: Array) -> None:
        self.bytes_read += records.nbytes
        self._transfer(records, _one_run(first, records), writing=False)

    def write_span(self, first: int, records: Array) -> None:
        self.bytes_written += records.nbytes
        self._transfer(records, _one_run(first, records), writing=True)

    def request(self, offset: int, size: int) -> None:
        """Starts fetching bytes that will soon be read."""
        os.posix_fadvise(self._file.fileno(), offset, size, _WILLNEED)

    def close(self) -> None:
        self._file.close()

    def _transfer(self, buffer: Array, runs: Array, writing: bool) -> None:
        if failure := _transfer(self._file.fileno(), _bytes(buffer), runs, writing):
            raise OSError(failure, os.strerror(failure))


def _bytes(buffer: Array) -> Array:
    return buffer.reshape(-1).view(np.uint8)


def _one_run(first: int, records: Array) -> Array:
    return np.array([[first * records[0].nbytes, 0, records.nbytes]])


def _runs(places: Array, buffer: Array, slots: Array, writing: bool) -> Array:
    runs = np.empty((len(places), 3), np.int64)
    return runs[: _merge(places, slots, buffer[0].nbytes, writing, runs)]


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
def _read_cached(descriptor: int, buffer: Array, runs: Array, iovec: Array) -> int:
    """Reads what the page cache has. Requests the other runs, and counts them into the front."""
    left, supported = 0, True
    for i in range(len(runs)):
        offset, at, size = runs[i, 0], runs[i, 1], runs[i, 2]
        if supported:
            iovec[0], iovec[1] = np.int64(buffer.ctypes.data) + at, size
            moved = _preadv2(descriptor, iovec.ctypes.data, 1, offset, _NOWAIT)
            if moved == size:
                continue
            supported = moved >= 0 or _errno()[0] == errno.EAGAIN
        _fadvise(descriptor, offset, size, _WILLNEED)
        runs[left, 0], runs[left, 1], runs[left, 2] = offset, at, size
        left += 1
    return left


@kernel
def _request_if_cold(descriptor: int, runs: Array, scratch: Array) -> None:
    """Has the disk fetch all runs together, if a sample says that this saves time."""
    scratch[0], scratch[1] = scratch.ctypes.data + 16, 1  # An iovec for one byte of scratch[2].
    cold = 0
    for i in range(0, len(runs), _SAMPLE_EVERY):
        cold += _preadv2(descriptor, scratch.ctypes.data, 1, runs[i, 0], _NOWAIT) < 0
    if cold * _SAMPLE_EVERY * _CALLS_PER_WAIT > len(runs):
        for i in range(len(runs)):
            _fadvise(descriptor, runs[i, 0], runs[i, 2], _WILLNEED)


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
