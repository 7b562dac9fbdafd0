"""Forks for each client. Arguments: the listening socket, and the path of the stand-in."""

import atexit
import ctypes
import gc
import importlib.util
import marshal
import os
import runpy
import select
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from tests.forks.client import circumstances

PRELOADED = ("numpy", "torch", "numba", "pyarrow", "pandas", "torchmetrics")


def preload():
    gc.disable()
    for name in filter(importlib.util.find_spec, PRELOADED):
        importlib.import_module(name)
    sys.modules["numba"].njit(lambda: 0)()  # It imports its other half for the first kernel.
    gc.freeze()  # Or the collector would make each fork copy all of these pages.
    gc.enable()
    atexit.register(spare, [name for name in sys.modules if name.startswith(PRELOADED)])
    libc = ctypes.CDLL(None)
    libc.on_exit(libc._exit, None)  # Their C++ destructors would run after this.


def spare(names):
    """Keeps Python from taking these modules apart as it exits, which is a quarter of a run."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([sys.modules.pop(name, None) for name in names]))


def tell(client, value):
    with suppress(OSError):  # It was killed.
        client.sendall(marshal.dumps(value))


def serve(listener):
    """Returns only in a fork, with what its client asks for."""
    own, is_loaded = circumstances(), False
    forks = {}  # By a pipe that closes when a fork ends: its process id and its client.
    watched = [0, listener]
    while True:
        ready = select.select([*watched, *forks], [], [])[0][0]
        if ready == 0:
            for fork, _ in forks.values():
                os.kill(fork, signal.SIGKILL)
            os._exit(0)
        elif ready in forks:
            fork, client = forks.pop(ready)
            os.close(ready)
            tell(client, os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
            if client in watched:
                watched.remove(client)
            client.close()
        elif ready is not listener:  # A client was killed.
            watched.remove(ready)
            os.kill(next(f for f, client in forks.values() if client is ready), signal.SIGKILL)
        else:
            client = listener.accept()[0]
            streams, request = receive(client)
            if request is None or request[0] != own or not is_program(request[1]):
                tell(client, None)
                client.close()
            else:
                if not is_loaded:
                    preload()
                    is_loaded = True
                ended, running = os.pipe()
                forks[ended] = os.fork(), client
                if not (fork := forks[ended][0]):
                    for pipe, (_, connection) in forks.items():
                        os.close(pipe)
                        connection.close()
                    listener.close()
                    return streams, *request[1:]
                os.close(running)
                watched.append(client)
                tell(client, fork)
            for stream in streams:
                os.close(stream)


def receive(client):
    streams = []
    with suppress(OSError, EOFError), client.makefile("rb") as messages:  # It may be killed.
        streams = socket.recv_fds(client, 1, 3)[1]
        return streams, marshal.load(messages)
    return streams, None


def is_program(arguments):
    """Python's other flags, and a script on the standard input, need a new Python."""
    return bool(arguments) and (arguments[0] in ("-c", "-m") or not arguments[0].startswith("-"))


def become(streams, environment, folder):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin = sys.__stdin__ = reopen(sys.stdin, 0, "r")
    sys.stdout = sys.__stdout__ = reopen(sys.stdout, 1, "w")
    sys.stderr = sys.__stderr__ = reopen(sys.stderr, 2, "w")
    sys.stderr.reconfigure(line_buffering=True)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.modules["tempfile"].tempdir = None
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].default_generator.seed()


def reopen(old, number, mode):
    return os.fdopen(number, mode, encoding=old.encoding, errors=old.errors, closefd=False)


def run_program(first, *rest):
    if first == "-m":
        sys.argv, sys.path[0] = list(rest), str(Path.cwd())
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv, sys.path[0] = [first, *rest[1:]], ""
        program = sys.modules["__main__"] = type(sys)("__main__")
        exec(rest[0], vars(program))
    else:
        sys.argv, sys.path[0] = [first, *rest], str(Path(first).resolve().parent)
        runpy.run_path(first, run_name="__main__")


if __name__ == "__main__":
    stand_in = sys.argv[2]
    streams, arguments, environment, folder = serve(socket.socket(fileno=int(sys.argv[1])))
    become(streams, environment, folder)
    sys.executable = stand_in  # So a sweep's runs are forks too.
    run_program(*arguments)
