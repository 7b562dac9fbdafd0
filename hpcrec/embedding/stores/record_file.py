"""An unnamed file of fixed-size records, read and written a batch at a time."""

import errno
import os
import tempfile
from pathlib import Path

import numpy as np
from numba import types

from hpcrec.arrays import Array
from hpcrec.embedding.stores.team import Team, in_parts
from hpcrec.jit import kernel
from hpcrec.jit.prefetch import ROWS_AHEAD, prefetch

# Linux caches a long write as one large page, and then each small write into it is slow.
_LONGEST_WRITE = 1 << 14
_LEAST_CALLS = 64  # That are worth a thread.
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

    def __init__(self, folder: Path, team: Team) -> None:
        self._team = team
        self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        self.bytes_read = self.bytes_written = 0

    def read(self, places: Array, buffer: Array, slots: Array) -> None:
        if len(places):
            runs = _runs(places, buffer, slots, writing=False)
            self.bytes_read += len(places) * buffer[0].nbytes
            _read_cached(self._team.state, self._file.fileno(), _bytes(buffer), runs)
            self._transfer(buffer, runs, writing=False)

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

    def patch(self, places: Array, buffer: Array, slots: Array, window: int) -> None:
        """Writes rising places of one window together, with the records that lie between them.

        No two such spans may overlap.
        """
        team, descriptor = self._team.state, self._file.fileno()
        failure, read, written = _patch(team, descriptor, places, buffer, slots, window)
        _check(failure)
        self.bytes_read += read
        self.bytes_written += written

    def close(self) -> None:
        self._file.close()

    def _transfer(self, buffer: Array, runs: Array, writing: bool) -> None:
        _check(_transfer(self._team.state, self._file.fileno(), _bytes(buffer), runs, writing))


def _check(failure: int) -> None:
    if failure:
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
def _read_cached(team: Array, descriptor: int, buffer: Array, runs: Array) -> None:
    """Reads what the page cache has, and sets those runs' sizes to 0. Requests the others."""
    _read_cached_part(team, len(runs), _LEAST_CALLS, (descriptor, buffer, runs))


@in_parts
def _read_cached_part(start: int, stop: int, descriptor: int, buffer: Array, runs: Array) -> None:
    iovec, supported = np.empty(2, np.int64), True
    for i in range(start, stop):
        offset, at, size = runs[i, 0], runs[i, 1], runs[i, 2]
        if supported:
            iovec[0], iovec[1] = np.int64(buffer.ctypes.data) + at, size
            moved = _preadv2(descriptor, iovec.ctypes.data, 1, offset, _NOWAIT)
            if moved == size:
                runs[i, 2] = 0
                continue
            supported = moved >= 0 or _errno()[0] == errno.EAGAIN
        _fadvise(descriptor, offset, size, _WILLNEED)
    iovec[0] = 0  # numba frees an array after its last use, and cannot see uses by address.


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
def _transfer(team: Array, descriptor: int, buffer: Array, runs: Array, writing: bool) -> int:
    """Returns 0, or the errno of a failure."""
    failure = np.zeros(1, np.int64)
    # Writers of one file take turns in the kernel, so more threads would only wait there.
    least = len(runs) if writing else _LEAST_CALLS
    _transfer_part(team, len(runs), least, (descriptor, buffer, runs, writing, failure))
    return int(failure[0])


@in_parts
def _transfer_part(
    start: int, stop: int, descriptor: int, buffer: Array, runs: Array, writing: bool, failed: Array
) -> None:
    for i in range(start, stop):
        failure = _move(descriptor, buffer, runs[i, 0], runs[i, 1], runs[i, 2], writing)
        if failure:
            failed[0] = failure
            return


@kernel
def _patch(
    team: Array, descriptor: int, places: Array, buffer: Array, slots: Array, window: int
) -> tuple[int, int, int]:
    """Returns an errno or 0, and the bytes read and written."""
    borders, size = np.zeros(len(places) + 1, np.int64), 4 * buffer.shape[1]
    spans = read = written = 0
    for stop in range(1, len(places) + 1):
        last = places[stop - 1]
        if stop == len(places) or not last < places[stop] < (last // window + 1) * window:
            first = places[borders[spans]]
            written += (last + 1 - first) * size
            if last + 1 - first > stop - borders[spans]:
                read += (last + 1 - first) * size
                _fadvise(descriptor, first * size, (last + 1 - first) * size, _WILLNEED)
            spans += 1
            borders[spans] = stop
    failed = np.zeros(1, np.int64)
    _patch_part(team, spans, 1, (descriptor, borders, places, buffer, slots, window, failed))
    return failed[0], read, written


@in_parts
def _patch_part(
    start: int,
    stop: int,
    descriptor: int,
    borders: Array,
    places: Array,
    buffer: Array,
    slots: Array,
    window: int,
    failed: Array,
) -> None:
    records, size = np.empty((window, buffer.shape[1]), np.int32), 4 * buffer.shape[1]
    content = records.reshape(-1).view(np.uint8)
    for span in range(start, stop):
        low, high, failure = borders[span], borders[span + 1], 0
        first, count = places[low], places[high - 1] + 1 - places[low]
        if count > high - low:
            failure = _move(descriptor, content, first * size, 0, count * size, False)
        for i in range(low, high):
            prefetch(buffer, slots[min(i + ROWS_AHEAD, len(slots) - 1)])
            source, target = np.uint64(slots[i]), np.uint64(places[i] - first)
            for word in range(buffer.shape[1]):
                records[target, word] = buffer[source, word]
        failure = failure or _move(descriptor, content, first * size, 0, count * size, True)
        if failure:
            failed[0] = failure
            return


@kernel
def _move(descriptor: int, buffer: Array, offset: int, at: int, size: int, writing: bool) -> int:
    """Returns 0, or an errno."""
    end = at + size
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
                return int(_errno()[0])
        elif writing:
            return errno.ENOSPC
        else:  # Past the file's end.
            for byte in range(at, end):
                buffer[byte] = 0
            break
    return 0
