"""The wrapper alone, with the variables that launchers would set."""

import shutil
import signal
import subprocess

import pytest

# In order of precedence.
RANK_VARIABLES = [
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "HOROVOD_LOCAL_RANK",
    "LOCAL_RANK",
    "SLURM_LOCALID",
]
PRINT_DEVICE = ["sh", "-c", 'echo "${CUDA_VISIBLE_DEVICES-unset}"']
PARTLY_SPLIT_BY_MIG = """\
GPU 0: NVIDIA A100 (UUID: GPU-first)
GPU 1: NVIDIA A100 (UUID: GPU-split)
  MIG 3g.20gb     Device  0: (UUID: MIG-left)
  MIG 3g.20gb     Device  1: (UUID: MIG-right)
GPU 2: NVIDIA A100 (UUID: GPU-last)
"""


@pytest.fixture
def wrap(wrapper):
    def run(environment, command=PRINT_DEVICE, **variables):
        return subprocess.run(
            [wrapper, *command],
            env=environment | {name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            timeout=30,
        )

    return run


@pytest.fixture
def device(wrap):
    def seen_by_command(environment, **variables):
        result = wrap(environment, **variables)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.removesuffix("\n")

    return seen_by_command


@pytest.mark.parametrize("variable", RANK_VARIABLES)
def test_first_rank_variable_that_is_set_wins(device, node, variable):
    later = dict.fromkeys(RANK_VARIABLES[RANK_VARIABLES.index(variable) + 1 :], 1)
    assert device(node(gpus=4), **later, **{variable: 2}) == "2"


def test_rank_zero_wins_too(device, node):
    assert device(node(gpus=4), MPI_LOCALRANKID=0, SLURM_LOCALID=3) == "0"


def test_empty_rank_variable_is_passed_over(device, node):
    assert device(node(gpus=4), LOCAL_RANK="", SLURM_LOCALID=3) == "3"


def test_without_a_launcher_the_first_gpu_is_taken(device, node):
    assert device(node(gpus=4)) == "0"


def test_ranks_are_decimal(device, node):
    assert device(node(gpus=16), LOCAL_RANK="010") == "10"


@pytest.mark.parametrize("value", ["one", "-1", "1.5"])
def test_malformed_rank_is_refused(wrap, node, value):
    result = wrap(node(gpus=2), LOCAL_RANK=value)
    assert (result.returncode, result.stdout) == (2, "")
    assert f"LOCAL_RANK is '{value}'" in result.stderr


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("2,3", ["2", "3"]),
        ("3, 1,", ["3", "1"]),
        ("GPU-8f1c-02,GPU-77ab-19", ["GPU-8f1c-02", "GPU-77ab-19"]),
        ("MIG-41b3,MIG-GPU-e917/1/0", ["MIG-41b3", "MIG-GPU-e917/1/0"]),
    ],
)
def test_ranks_index_a_preset_list(device, node, preset, expected):
    seen = [device(node(gpus=4), CUDA_VISIBLE_DEVICES=preset, LOCAL_RANK=rank) for rank in (0, 1)]
    assert seen == expected


@pytest.mark.parametrize("rank", [0, 3])
def test_per_task_binding_is_kept(device, node, rank):
    assert device(node(gpus=4), CUDA_VISIBLE_DEVICES=2, SLURM_LOCALID=rank) == "2"


@pytest.mark.parametrize("preset", ["", "-1", "-1,0"])
def test_hidden_gpus_stay_hidden(device, node, preset):
    assert device(node(gpus=4), CUDA_VISIBLE_DEVICES=preset, LOCAL_RANK=1) == preset


def test_mig_instances_replace_their_gpu(device, node):
    seen = [device(node(listing=PARTLY_SPLIT_BY_MIG), LOCAL_RANK=rank) for rank in range(4)]
    assert seen == ["GPU-first", "MIG-left", "MIG-right", "GPU-last"]


@pytest.mark.parametrize(
    ("listing", "status"),
    [("No devices found.\n", 6), ("NVIDIA-SMI has failed: no NVIDIA driver.\n", 9)],
)
def test_node_without_a_gpu_runs_every_rank(device, node, listing, status):
    assert device(node(listing=listing, status=status), LOCAL_RANK=5) == "unset"


def test_node_without_nvidia_smi_runs_every_rank(device, tmp_path):
    for program in ("bash", "sed", "sh"):
        (tmp_path / program).symlink_to(shutil.which(program))
    assert device({"PATH": str(tmp_path)}, LOCAL_RANK=5) == "unset"


@pytest.mark.parametrize(
    ("gpus", "variables"),
    [
        (1, {"LOCAL_RANK": 1}),
        (2, {"LOCAL_RANK": 2}),
        (2, {"LOCAL_RANK": 2, "HPCREC_SHARE_GPUS": 0}),
        (8, {"LOCAL_RANK": 2, "CUDA_VISIBLE_DEVICES": "2,3"}),
    ],
)
def test_more_ranks_than_gpus_is_refused(wrap, node, gpus, variables):
    result = wrap(node(gpus=gpus), **variables)
    assert (result.returncode, result.stdout) == (2, "")
    assert f"local rank {variables['LOCAL_RANK']} has no GPU" in result.stderr
    assert "HPCREC_SHARE_GPUS=1" in result.stderr


def test_gpus_are_shared_in_turn_when_asked(device, node):
    sharing = {"CUDA_VISIBLE_DEVICES": "2,3", "HPCREC_SHARE_GPUS": 1}
    seen = [device(node(gpus=4), LOCAL_RANK=rank, **sharing) for rank in range(5)]
    assert seen == ["2", "3", "2", "3", "2"]


def test_no_command_prints_the_usage(wrap, node):
    result = wrap(node(), command=[])
    assert result.returncode == 2
    assert "Usage:" in result.stderr


@pytest.mark.parametrize(
    ("gpus", "variables"), [(0, {}), (2, {}), (2, {"CUDA_VISIBLE_DEVICES": "1"})]
)
def test_command_replaces_the_wrapper(wrapper, node, gpus, variables):
    """Same process, so it gets the signals, and its arguments and exit status are untouched."""
    script = 'trap "exit 75" USR1; echo "$$|$1|$2|$3"; read -r _'
    with subprocess.Popen(
        [wrapper, "bash", "-c", script, "bash", "two words", "", "*"],
        env=node(gpus=gpus) | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout.readline() == f"{process.pid}|two words||*\n"
        process.send_signal(signal.SIGUSR1)
        process.stdin.close()
        assert process.wait(timeout=30) == 75
