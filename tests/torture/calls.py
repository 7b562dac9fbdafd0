"""Runs a child process, and decides the fate of each of its system calls that changes a file.

The kernel stops the calls (seccomp's user notification, Linux 5.5 or later), so it is all the same
whether Python, Arrow, torch or the C library makes them, and in which thread or descendant.
"""

import ctypes
import enum
import errno
import fcntl
import os
import platform
import select
import signal
import socket
import struct
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TIMEOUT_SECONDS = 300

# The numbers on x86-64 and on ARM64, and which arguments hold a descriptor and a path.
_CALLS = {
    "write": (1, 64, 0, None),
    "pwrite": (18, 68, 0, None),
    "writev": (20, 66, 0, None),
    "pwritev": (296, 70, 0, None),
    "pwritev2": (328, 287, 0, None),
    "sendfile": (40, 71, 0, None),
    "splice": (275, 76, 2, None),
    "copy_file_range": (326, 285, 2, None),
    "fallocate": (285, 47, 0, None),
    "ftruncate": (77, 46, 0, None),
    "truncate": (76, 45, None, 0),
    "fsync": (74, 82, 0, None),
    "fdatasync": (75, 83, 0, None),
    "sync_file_range": (277, 84, 0, None),
    "creat": (85, None, None, 0),
    "open": (2, None, None, 0),
    "openat": (257, 56, 0, 1),
    "mkdir": (83, None, None, 0),
    "mkdirat": (258, 34, 0, 1),
    "rename": (82, None, None, 1),
    "renameat": (264, 38, 2, 3),
    "renameat2": (316, 276, 2, 3),
    "link": (86, None, None, 1),
    "linkat": (265, 37, 2, 3),
    "symlink": (88, None, None, 1),
    "symlinkat": (266, 36, 1, 2),
    "unlink": (87, None, None, 0),
    "unlinkat": (263, 35, 0, 1),
    "rmdir": (84, None, None, 0),
}
_MACHINE = ["x86_64", "aarch64"].index(platform.machine())
_NAMES = {call[_MACHINE]: name for name, call in _CALLS.items() if call[_MACHINE] is not None}
_SECCOMP = (317, 277)[_MACHINE]
_CHANGING = os.O_CREAT | os.O_TRUNC | os.O_TMPFILE & ~os.O_DIRECTORY
_RECEIVE, _SEND = 0xC0502100, 0xC0182101


class Call(NamedTuple):
    name: str
    path: Path
    thread: int


class Fate(enum.Enum):
    PASS = "pass"
    KILL = "kill"  # The process, before the call has any effect.
    FULL = "full"  # It fails with ENOSPC.


class Ended(NamedTuple):
    status: int  # Negative for a signal.
    output: str


def run_child(function, folder, decide=None):
    """Forks, and calls `function` in `folder`. `decide` gives a Fate for each Call within it."""
    ours, theirs = socket.socketpair()
    with ours, theirs, tempfile.TemporaryFile() as output:
        sys.stdout.flush()
        if (child := os.fork()) == 0:
            _be_child(function, folder, output, theirs if decide else None)
        theirs.close()
        listeners = socket.recv_fds(ours, 1, 1)[1] if decide else []
        ended = os.pidfd_open(child)
        try:
            _supervise(ended, listeners, folder, decide)
        finally:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGTERM)  # If it hangs. This lets mpirun end its ranks.
            for descriptor in (ended, *listeners):
                os.close(descriptor)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        return Ended(status, output.read().decode(errors="replace"))


def _be_child(function, folder, output, parent):
    status = 99
    try:
        os.chdir(folder)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
        sys.stdout, sys.stderr = (os.fdopen(descriptor, "w", 1) for descriptor in (1, 2))
        if parent:
            socket.send_fds(parent, [b"."], [listener := _stop_calls()])
            os.close(listener)
        status = function()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _stop_calls():
    """Gives the descriptor on which the stopped calls arrive."""
    load, equals, has_bits, answer = 0x20, 0x15, 0x45, 0x06
    stop, allow = (answer, 0, 0, 0x7FC00000), (answer, 0, 0, 0x7FFF0000)
    program = [(load, 0, 0, 0)]
    for number, name in _NAMES.items():
        steps = [stop]
        if name in ("open", "openat"):
            flags = 16 + 8 * (_CALLS[name][3] + 1)
            steps = [(load, 0, 0, flags), (has_bits, 0, 1, _CHANGING), stop, allow]
        program += [(equals, 0, len(steps), number), *steps]
    program.append(allow)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    libc = ctypes.CDLL(None, use_errno=True)
    no_new_privileges, set_filter, new_listener = 38, 1, 8
    libc.prctl(no_new_privileges, 1, 0, 0, 0)
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    if (listener := libc.syscall(_SECCOMP, set_filter, new_listener, described)) < 0:
        raise OSError(ctypes.get_errno(), "the kernel cannot stop system calls")
    return listener


def _supervise(ended, listeners, folder, decide):
    poller, deadline = select.poll(), time.monotonic() + TIMEOUT_SECONDS
    for descriptor in (ended, *listeners):
        poller.register(descriptor, select.POLLIN)
    while ended not in (events := dict(poller.poll(1000))):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the job in {folder} hangs")
        for listener, event in events.items():
            if event & select.POLLIN:
                with suppress(FileNotFoundError, ProcessLookupError):  # The caller has died.
                    _answer(listener, folder, decide)
            else:
                poller.unregister(listener)


def _answer(listener, folder, decide):
    fcntl.ioctl(listener, _RECEIVE, received := bytearray(80))
    ticket, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", received)
    fate = Fate.PASS
    try:
        path = _path_of(_NAMES[number], arguments, thread)
    except OSError:
        path = Path()  # A bad descriptor, which the call itself will report.
    if path.is_relative_to(folder):
        fate = decide(Call(_NAMES[number], path.relative_to(folder), thread))
    if fate == Fate.KILL:
        os.kill(thread, signal.SIGKILL)
        return
    error, goes_on = (-errno.ENOSPC, 0) if fate == Fate.FULL else (0, 1)
    fcntl.ioctl(listener, _SEND, struct.pack("QqiI", ticket, 0, error, goes_on))


def _path_of(name, arguments, thread):
    *_, descriptor_at, path_at = _CALLS[name]
    descriptor = -1 if descriptor_at is None else ctypes.c_int(arguments[descriptor_at]).value
    base = Path(f"/proc/{thread}", "cwd" if descriptor < 0 else f"fd/{descriptor}").readlink()
    if path_at is None:
        return base
    with Path(f"/proc/{thread}/mem").open("rb", buffering=0) as memory:
        text = os.pread(memory.fileno(), 4096, arguments[path_at])
    return base / os.fsdecode(text.partition(b"\0")[0])
