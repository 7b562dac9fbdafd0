"""Which errors are worth a requeue. tests/slurm follows the notes to the job script."""

import re
import sys

import pytest
import torch

from hpcrec.comm.job import LostContact
from hpcrec.comm.notes import may_not_recur
from hpcrec.errors import InputError, JobError
from tests.launch import run

FINALIZING = "import os, sys, hpcrec; hpcrec.rank(); from mpi4py import MPI; MPI.Finalize(); "


def test_errors_of_the_network_or_a_gpu_may_not_recur():
    kinds = LostContact, torch.distributed.DistNetworkError, torch.AcceleratorError
    assert all(may_not_recur(kind("failed")) for kind in kinds)


def test_nor_may_those_of_horovod():
    assert may_not_recur(pytest.importorskip("horovod.common.exceptions").HorovodInternalError())


def test_nor_may_those_of_mpi():
    script = "from mpi4py import MPI; from hpcrec.comm.notes import may_not_recur\n"
    run([sys.executable, "-c", script + "assert may_not_recur(MPI.Exception(MPI.ERR_OTHER))"])


def test_a_users_faults_recur():
    kinds = InputError, JobError, RuntimeError, OSError, MemoryError, torch.OutOfMemoryError
    assert not any(may_not_recur(kind("failed")) for kind in kinds)
    assert not may_not_recur(torch.AcceleratorError("CUDA error: device-side assert triggered"))


@pytest.mark.parametrize(
    ("ending", "status"), [("pass", 0), ("sys.exit(3)", 3), ("raise ValueError('mine')", 1)]
)
def test_a_program_that_finalizes_mpi_itself_has_not_crashed(ending, status, tmp_path):
    command = [sys.executable, "-c", FINALIZING + ending]
    result = run(command, ranks=2, check=False, cold=True, HPCREC_NOTES=str(tmp_path))
    assert result.returncode == status
    assert not list(tmp_path.iterdir())
    assert ("Traceback" in result.stderr) == ("ValueError: mine" in result.stderr) == (status == 1)


def test_its_traceback_is_one_write_so_that_other_ranks_cannot_tear_it():
    bracket_writes = "sys.stderr.write = lambda text: os.write(2, f'\\x02{text}\\x03'.encode()); "
    command = [sys.executable, "-c", FINALIZING + bracket_writes + "raise ValueError('mine')"]
    output = run(command, ranks=2, check=False, cold=True).stderr
    assert re.search("\x02Traceback[^\x02\x03]*ValueError: mine\n\x03", output), output
