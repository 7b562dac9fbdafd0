"""What a job is told when it cannot use its GPU, on imitations of drivers and builds of torch."""

import pytest
import torch

from hpcrec.cli.main import printing_log
from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.runtime import gpu_support
from hpcrec.training.setup.machine import choose_device

PROPRIETARY = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  {}  Sat Aug 19 01:15:15 UTC 2023"
OPEN = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {}  Release Build"
ARCHITECTURES = {"12.6": "sm_50 sm_70 sm_80 sm_90", "13.0": "sm_75 sm_80 sm_90 sm_120 compute_120"}


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Without a capability, CUDA does not start."""

    def make(driver, cuda, capability=None, line=PROPRIETARY):
        if driver:
            (tmp_path / "version").write_text(f"{line.format(driver)}\nGCC version:  gcc 12.2.0\n")
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Card")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ARCHITECTURES[cuda].split())

    monkeypatch.setattr(gpu_support, "_DRIVER_FILE", tmp_path / "version")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    for variable in ("SLURM_JOB_ID", "APPTAINER_CONTAINER", "SINGULARITY_CONTAINER"):
        monkeypatch.delenv(variable, raising=False)
    return make


def printed_on_choosing_the_cpu(wanted, capsys):
    with printing_log(is_root=True):
        assert choose_device(wanted, World.alone()).type == "cpu"
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("driver", "cuda", "capability", "words"),
    [
        ("535.104.05", "13.0", None, "needs 580 or newer. Run `make install DEVICE=cuda12`"),
        ("470.82.01", "12.6", None, "needs 525 or newer. Ask your admins"),
        ("550.78", None, None, "built for CPUs. Run `make install DEVICE=cuda12`"),
        ("580.65.06", None, None, "built for CPUs. Run `make install DEVICE=cuda13`"),
        ("580.65.06", "13.0", (7, 0), "no kernels for the Card. Run `make install DEVICE=cuda12`"),
        ("580.65.06", "12.6", (10, 0), "no kernels for the Card. Run `make install DEVICE=cuda13`"),
        ("570.86.15", "12.6", (10, 0), "Ask your admins for driver 580"),
    ],
)
def test_an_error_under_cuda_and_a_warning_under_auto(
    node, capsys, driver, cuda, capability, words
):
    node(driver, cuda, capability)
    with pytest.raises(InputError) as error:
        choose_device("cuda", World.alone())
    warning = printed_on_choosing_the_cpu("auto", capsys)
    assert warning.startswith("hpcrec: warning: THE GPUS STAY IDLE")
    for message in (str(error.value), warning):
        assert f"The NVIDIA driver is {driver}, but torch" in message
        assert words in message
    assert not printed_on_choosing_the_cpu("cpu", capsys)


@pytest.mark.parametrize(("cuda", "gpu"), [("12.6", (7, 0)), ("13.0", (8, 9)), ("13.0", (13, 0))])
def test_gpus_that_a_build_has_kernels_for(node, cuda, gpu):
    node("580.65.06", cuda, gpu)
    assert gpu_support.gpu_is_usable()


@pytest.mark.parametrize(
    ("visible", "job", "warned"),
    [("", None, False), ("-1", None, False), ("NoDevFiles", "7", False), (None, "7", False),
     (None, None, True), ("GPU-0f3a", "7", True)],
)  # fmt: skip
def test_only_a_job_that_was_given_a_gpu_is_warned(node, capsys, monkeypatch, visible, job, warned):
    node("535.104.05", "13.0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    for variable, value in ("CUDA_VISIBLE_DEVICES", visible), ("SLURM_JOB_ID", job):
        if value is not None:
            monkeypatch.setenv(variable, value)
    assert bool(printed_on_choosing_the_cpu("auto", capsys)) == warned


def test_in_a_container(node, monkeypatch):
    def no_library(name):
        raise OSError(name)

    monkeypatch.setenv("APPTAINER_CONTAINER", "hpcrec.sif")
    monkeypatch.setattr(gpu_support.ctypes, "CDLL", no_library)
    node("535.104.05", "13.0")
    assert "`make image DEVICE=cuda12`" in gpu_support.why_no_gpu()
    node("580.65.06", "13.0", line=OPEN)
    assert "580.65.06, but its libcuda.so.1 is not found" in gpu_support.why_no_gpu()


def test_torchs_own_reason_is_passed_on(node, monkeypatch):
    def fail():
        raise RuntimeError("Error 34: CUDA driver is a stub library.\nMore")

    monkeypatch.setattr(gpu_support.ctypes, "CDLL", lambda name: None)
    monkeypatch.setattr(torch.cuda, "init", fail)
    node("580.65.06", "13.0")
    assert "torch says: Error 34: CUDA driver is a stub library. Check" in gpu_support.why_no_gpu()


def test_no_driver(node):
    node(None, "13.0")
    assert "no NVIDIA driver" in gpu_support.why_no_gpu()
