"""Arguments: the servers' folder, then Python's. Passes signals on, and ends as the fork does."""

import marshal
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

# The ranks of a job use different servers, and so do a rank's successive launches. Each server has
# its own seed for `hash` and its own addresses, so a result that depends on those still varies.
SERVERS = 3
TURN = "TESTS_FORKING_TURN"
# Variables that act when Python or a library is loaded. PMI_FD names a file that a fork lacks.
READ_AT_START = (
    "ARROW_", "CUDA_", "LANG", "LC_", "LD_", "MALLOC_", "MKL_", "NUMBA_", "OMP_", "OPENBLAS_",
    "PMI_FD", "PYTHON", "PYTORCH_", "TORCH_LOGS", "TZ",
)  # fmt: skip
FORWARDED = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def circumstances():
    """What a fork takes from its server. A client in which any of it differs runs by itself."""
    return (
        {name: value for name, value in os.environ.items() if name.startswith(READ_AT_START)},
        {link.name: link.stat().st_ino for link in Path("/proc/self/ns").iterdir()},
        Path("/proc/self/limits").read_text(),
        os.sched_getaffinity(0),
        os.getuid(),
    )


def main(folder, *arguments):
    turn = sum(int(os.environ.get(name, 0)) for name in (TURN, "OMPI_COMM_WORLD_RANK"))
    server = socket.socket(socket.AF_UNIX)
    server.connect(f"{folder}/{turn % SERVERS}")
    socket.send_fds(server, [b"."], [0, 1, 2])
    with server.makefile("rwb") as messages:
        marshal.dump((circumstances(), arguments, dict(os.environ), str(Path.cwd())), messages)
        messages.flush()
        if not (fork := marshal.load(messages)):
            os.execv(sys.executable, [sys.executable, *arguments])

        def forward(number, _):
            with suppress(ProcessLookupError):  # It has just ended.
                os.kill(fork, number)

        for number in FORWARDED:
            signal.signal(number, forward)
        status = marshal.load(messages)
    if status < 0:
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
