"""A stand-in for `python` that has torch and the other slow libraries imported already.

Imports take 4 of the 5 CPU-seconds of a short run. So a launched process, or a rank under the real
mpirun, is only `client.py`, which has a server fork and do the work in its place. The fork has
imported nothing of hpcrec, MPI or Horovod.
"""

import os
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.forks.client import SERVERS

HERE = Path(__file__).parent
VARIABLE = "TESTS_FORKING_PYTHON"


def forking_python():
    """The stand-in's path, or outside `serving` the real Python's."""
    return os.environ.get(VARIABLE, sys.executable)


@contextmanager
def serving(environment):
    """For this process and its descendants. A server imports nothing until it is first called."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        python = Path(folder, "python")
        client = shlex.join([sys.executable, "-IS", str(HERE / "client.py"), folder])
        python.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        python.chmod(0o755)
        for number in range(SERVERS):
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(f"{folder}/{number}")
                listener.listen()
                server = subprocess.Popen(
                    [sys.executable, HERE / "server.py", str(listener.fileno()), python],
                    env=environment,
                    stdin=subprocess.PIPE,  # It ends when this closes.
                    pass_fds=[listener.fileno()],
                    start_new_session=True,
                )
            servers.enter_context(server)
        os.environ[VARIABLE] = str(python)
        try:
            yield
        finally:
            del os.environ[VARIABLE]
