"""Runs hpcrec and rank scripts as users do: in processes of their own, under real mpirun."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from tests.forks.client import TURN
from tests.forks.servers import forking_python

ROOT = Path(__file__).parent.parent
HPCREC = [sys.executable, "-m", "hpcrec"]
TIMEOUT_SECONDS = 480  # Ends a hang. The longest launch shares two cores with other workers.
SMALL_MODEL = "--embedding-dim 8 --dense-arch-layer-sizes 16,8 --over-arch-layer-sizes 16,1"
MPIRUN_ON_ANY_MACHINE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
QUICK_MPIRUN = {
    "OMPI_MCA_pml": "ob1",  # The others search for network cards.
    "OMPI_MCA_hwloc_base_binding_policy": "none",  # Or all jobs would start on the first core.
    "OMPI_MCA_odls_base_sigkill_timeout": "0",  # Ends a failed job without pauses.
}
if (SLEEPING_YIELD := Path(sys.prefix, "sleeping_yield.so")).exists():  # `make test` builds it.
    QUICK_MPIRUN["LD_PRELOAD"] = f"{SLEEPING_YIELD} {os.environ.get('LD_PRELOAD', '')}".strip()
_launches = itertools.count()


def environment(**extra):
    return {
        **os.environ,
        "PYTHONPATH": str(ROOT),
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        "PYTHONDONTWRITEBYTECODE": "",  # Or each launch would compile hpcrec again.
        "PYTHONHASHSEED": "random",
        TURN: str(next(_launches)),
        **MPIRUN_ON_ANY_MACHINE,
        **QUICK_MPIRUN,
        **extra,
    }


def under_mpirun(ranks, command):
    return ["mpirun", "-np", ranks, ROOT / "wrappers/rank_to_device.sh", *command]


def run(command, ranks=None, cwd=None, check=True, cold=False, **extra_environment):
    """Python starts as a fork with torch imported (see tests/forks), unless `cold` is set.

    Set it to test what is imported, how much memory that takes, or who a process's parent is.
    """
    if command[0] == sys.executable and not cold:
        command = [forking_python(), *command[1:]]
    command = [str(part) for part in (under_mpirun(ranks, command) if ranks else command)]
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=environment(**extra_environment),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            out, err = process.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            process.terminate()  # Unlike a kill, this lets mpirun end its ranks.
            raise
    assert not check or process.returncode == 0, out + err
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def train_many(ranks, dataset, folder, runs, prelude="os", **options):
    """One launch for many runs, given as {name: flags}. Returns {name: its folder}.

    Each rank first imports the module `prelude`. The options are those of `run`.
    """
    commands = [
        ["train", "--dataset-dir", str(dataset), "--out", str(folder / name), *flags.split()]
        for name, flags in runs.items()
    ]
    script = f"import json, sys, {prelude}, hpcrec.cli.main as cli\n"
    script += "sys.exit(any(cli.main(command) for command in json.loads(sys.argv[1])))"
    run([sys.executable, "-c", script, json.dumps(commands)], ranks, **options)
    return {name: folder / name for name in runs}


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def flat(figures, path=()):
    """For pytest.approx, which takes no nested dictionaries."""
    if not isinstance(figures, dict):
        return {path: figures}
    return {k: v for name, own in figures.items() for k, v in flat(own, (*path, name)).items()}


def headline(figures):
    """A split's figures without those by label."""
    return {name: value for name, value in figures.items() if name != "labels"}


def losses(folder):
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return np.array([json.loads(line)["loss"] for line in lines])


def probabilities(folder):
    return pq.read_table(folder / "test_predictions.parquet")["probability"].to_numpy()


def assert_one_error(result, status, *words):
    output = result.stdout + result.stderr
    assert result.returncode == status, output
    assert output.count("hpcrec: error:") == 1, output
    assert "Traceback" not in output
    message = output.partition("hpcrec: error:")[2]
    for word in words:
        assert str(word) in message, message
