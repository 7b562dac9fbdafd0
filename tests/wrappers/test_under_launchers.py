"""The wrapper under real launchers, on a node with made-up GPUs."""

import subprocess

import pytest

from tests.launch import MPIRUN_ON_ANY_MACHINE

# By local rank, since Open MPI 5 does not always number those in rank order.
RECORD_DEVICE = 'echo "$CUDA_VISIBLE_DEVICES" >"rank_$OMPI_COMM_WORLD_LOCAL_RANK$MPI_LOCALRANKID"'


@pytest.fixture(params=["mpirun", "horovodrun"])
def launch_three_ranks(request, wrapper, tmp_path):
    launcher = request.param
    if launcher == "horovodrun":
        pytest.importorskip("horovod", reason="Horovod is missing: run envs/build_horovod.sh")

    def launch(environment):
        # `timeout` sends TERM first, on which a launcher ends its ranks.
        limited = ["timeout", "--kill-after", "10", "120"]
        return subprocess.run(
            [*limited, launcher, "-np", "3", wrapper, "sh", "-c", RECORD_DEVICE],
            env=environment | MPIRUN_ON_ANY_MACHINE,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    return launch


def test_each_rank_gets_its_own_gpu(launch_three_ranks, node, tmp_path):
    # What a batch script hands to every rank that its mpirun starts.
    from_sbatch = {"SLURM_LOCALID": "0", "CUDA_VISIBLE_DEVICES": "5,6,7"}
    result = launch_three_ranks(node(gpus=8) | from_sbatch)
    assert result.returncode == 0, result.stderr
    assert [(tmp_path / f"rank_{rank}").read_text() for rank in range(3)] == ["5\n", "6\n", "7\n"]


def test_a_rank_without_a_gpu_fails_the_job(launch_three_ranks, node):
    result = launch_three_ranks(node(gpus=2))
    assert result.returncode == 2
    assert "local rank 2 has no GPU" in result.stderr
