import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.launch import ROOT, run
from tests.slurm.jobs import wait_for


@pytest.fixture(scope="session")
def slurm():
    if os.geteuid() or not shutil.which("slurmctld"):
        pytest.skip("needs root, and Slurm's daemons")
    namespaces = ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [*namespaces, Path(__file__).parent / "cluster.sh", folder], stdin=subprocess.PIPE
        ) as cluster,
    ):

        def call(*command, cwd, check=True, **variables):
            inside = ["nsenter", f"--net=/proc/{cluster.pid}/ns/net"]
            settings = {"SLURM_CONF": f"{folder}/slurm.conf", "HPCREC_HOME": str(ROOT)}
            settings |= {"VENV": sys.prefix, **variables}
            return run([*inside, *command], cwd=cwd, check=check, **settings)

        try:
            wait_for(
                Path(folder, "ready").exists,
                lambda: "".join(log.read_text() for log in Path(folder).glob("*.log")),
            )
            yield call
        finally:
            cluster.kill()
