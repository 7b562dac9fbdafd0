"""Starts cluster.sh from Python, with or without pytest."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.launch import ROOT, environment, run

HERE = Path(__file__).parent


def available():
    return os.geteuid() == 0 and shutil.which("slurmctld") is not None


class Cluster:
    """A Slurm for the length of a `with`. Its nodes share the given folders."""

    def __init__(self, *shared, nodes=3, timeout=30, pin=False):
        self._options = ["--nodes", str(nodes), "--timeout", str(timeout), *["--pin"] * pin]
        for folder in (*shared, sys.prefix, sys.base_prefix):
            self._options += ["--share", str(folder)]

    def __enter__(self):
        self._process = subprocess.Popen(
            [HERE / "cluster.sh", *self._options, "sh", "-c", 'echo "$CLUSTER"; exec cat'],
            env=environment(PYTHONPATH=os.environ.get("PYTHONPATH", "")),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.folder = Path(self._process.stdout.readline().strip())
        assert self.folder.name, "The cluster did not start."
        pid = self._process.pid
        self._unshare = Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()
        return self

    def __exit__(self, failure, *_):
        for log in sorted(self.folder.glob("*.log")) if failure else ():
            print(log.name, log.read_text(), sep="\n")
        self._process.terminate()
        self._process.communicate()

    def __call__(self, *command, cwd="/", check=True, **variables):
        """Runs a command on the login node."""
        login = ["nsenter", "--target", self._unshare, "--net", "--uts", "--mount"]
        login += [f"--pid=/proc/{self._unshare}/ns/pid_for_children", "env", f"--chdir={cwd}"]
        settings = {"CLUSTER": str(self.folder), "SLURM_CONF": str(self.folder / "slurm.conf")}
        settings |= {"HPCREC_HOME": str(ROOT), "VENV": sys.prefix}
        settings |= {name: str(value) for name, value in variables.items()}
        return run([*login, *command], check=check, **settings)

    def node(self, action, name, *command):
        """See node.sh."""
        return self(HERE / "node.sh", action, name, *command)
