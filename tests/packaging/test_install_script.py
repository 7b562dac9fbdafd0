"""The decisions of envs/install.sh, on a machine whose pip only records what it is asked."""

import shutil
import subprocess
from pathlib import Path

import pytest

SHELL_TOOLS = "bash cat dirname grep mkdir mv realpath rm rmdir sha256sum stat uname"
RECORDING_PYTHON = """
site=$VENV/lib/python3.11/site-packages
case "$*" in
    *"pip uninstall"*) rmdir "$site/${!#}-1.dist-info" ;;
    *requirements-openmpi.txt) mkdir -p "$site/openmpi-1.dist-info" ;;
    *get_vendor*) echo 4.1 ;;
esac
if [[ $2 == pip ]]; then echo "$*" >>"$VENV/pip.log"; fi
"""
HOROVOD_BUILDS = 'mkdir -p "$VENV/lib/python3.11/site-packages/horovod-1.dist-info"'
HOROVOD_FAILS = "echo 'no compiler' >&2; exit 1"
NVIDIA_SMI = """case $1 in
    *=driver_version) printf '%s\\n' {driver} {driver} ;;
    *=compute_cap) printf '%s\\n' {capability} {capability} ;;
esac"""


def write_script(path: Path, body: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/usr/bin/env bash\n{body}\n")
    path.chmod(0o755)


class Machine:
    """A checkout in a path with spaces, and a PATH with no MPI, GPU or Python."""

    def __init__(self, repository: Path, root: Path) -> None:
        self.bin = root / "bin"
        self.envs = root / "my checkout" / "envs"
        self.venv = root / "my checkout" / ".venv"
        for folder in ("envs", "wrappers"):
            shutil.copytree(repository / folder, self.envs.parent / folder)
        shutil.copy(repository / "setup.cfg", self.envs.parent)
        self.bin.mkdir()
        for tool in SHELL_TOOLS.split():
            (self.bin / tool).symlink_to(shutil.which(tool))
        write_script(self.venv / "bin" / "python", RECORDING_PYTHON)
        write_script(self.venv / "bin" / "pip", "exit 1")
        write_script(self.envs / "build_horovod.sh", HOROVOD_BUILDS)

    def run(self, **variables: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.envs / "install.sh"],
            env={"PATH": f"{self.venv / 'bin'}:{self.bin}", "VENV": str(self.venv)} | variables,
            capture_output=True,
            text=True,
            timeout=60,
        )

    def install(self, **variables: str) -> str:
        """Returns the pip commands of a successful install."""
        log = self.venv / "pip.log"
        log.write_text("")
        result = self.run(**variables)
        assert result.returncode == 0, result.stderr
        return log.read_text()

    def add_gpus(self, driver: str, capability: str) -> None:
        script = NVIDIA_SMI.format(driver=driver, capability=capability)
        write_script(self.bin / "nvidia-smi", script)

    def has(self, package: str) -> bool:
        return any(self.venv.glob(f"lib/*/site-packages/{package}-*"))


@pytest.fixture
def machine(pytestconfig, tmp_path):
    return Machine(pytestconfig.rootpath, tmp_path)


def test_second_run_installs_nothing_until_a_pin_changes(machine):
    assert "requirements-cpu.txt" in machine.install()
    assert machine.install() == ""
    (machine.envs / "requirements-dev.txt").write_text("pytest==9.0.0\n")
    assert "requirements-dev.txt" in machine.install()


@pytest.mark.parametrize(
    ("variables", "device"),
    [({}, "cuda"), ({"CUDA_VISIBLE_DEVICES": ""}, "cpu"), ({"DEVICE": "cpu"}, "cpu")],
)
def test_device_on_a_machine_with_a_gpu(machine, variables, device):
    machine.add_gpus("580.65.06", "9.0")
    assert f"requirements-{device}.txt" in machine.install(**variables)


def test_cuda_stack_stays_on_a_login_node_until_another_is_asked_for(machine):
    assert "requirements-cuda.txt" in machine.install(DEVICE="cuda")
    assert machine.install() == ""
    assert "requirements-cpu.txt" in machine.install(DEVICE="cpu")


@pytest.mark.parametrize(
    ("driver", "capability", "requirements"),
    [
        ("580.65.06", "7.5", "cuda.txt"),
        ("590.44", "12.0", "cuda.txt"),
        ("575.57.08", "9.0", "cuda12.txt"),
        ("525.60.13", "8.0", "cuda12.txt"),
        ("580.65.06", "7.0", "cuda12.txt"),
    ],
)
def test_cuda_version_follows_the_driver_and_the_gpu(machine, driver, capability, requirements):
    machine.add_gpus(driver, capability)
    commands = machine.install()
    assert f"requirements-{requirements}" in commands
    assert ("torch==2.13.0+cu126 fbgemm-gpu==1.8.0+cu126" in commands) == ("12" in requirements)


@pytest.mark.parametrize(("driver", "capability"), [("470.82.01", "Unknown"), ("570.86", "10.0")])
def test_a_driver_that_no_build_fits_is_named(machine, driver, capability):
    machine.add_gpus(driver, capability)
    refused = machine.run(DEVICE="cuda")
    assert refused.returncode == 1
    assert f"driver {driver} is too old" in refused.stderr
    assert "requirements-cpu.txt" in machine.install()
    assert "requirements-cuda12.txt" in machine.install(DEVICE="cuda12")


def test_changing_the_cuda_version_removes_the_others_libraries(machine):
    machine.install(DEVICE="cuda")
    (machine.venv / "hpcrec-device").write_text("cuda\n")  # As earlier versions wrote it.
    site = machine.venv / "lib/python3.11/site-packages"
    for package in ("nvidia_nccl_cu13", "fbgemm_gpu"):
        (site / f"{package}-1.dist-info").mkdir()
    assert machine.install() == ""

    machine.install(DEVICE="cuda12")
    assert not machine.has("nvidia_nccl_cu13")
    assert not machine.has("fbgemm_gpu")
    assert machine.install(DEVICE="cuda") == "", "a login node's lack of a driver undid the choice"


def test_a_login_node_without_an_mpi_module_is_told_so_first(machine):
    write_script(machine.bin / "sbatch", "exit 1")
    result = machine.run()
    assert result.returncode == 0
    assert "no MPI module is loaded" in result.stderr.splitlines()[0]

    write_script(machine.bin / "mpirun", "echo 'mpirun (Open MPI) 4.1.4'")
    assert "MPI module" not in machine.run().stderr


def test_unknown_device_is_refused(machine):
    result = machine.run(DEVICE="gpu")
    assert result.returncode == 1
    assert "DEVICE=cpu or DEVICE=cuda" in result.stderr


def test_cpu_torch_comes_from_the_users_own_indexes_first(machine):
    commands = machine.install()
    assert "+cpu" in commands
    assert "--index-url" not in commands


def test_packaged_mpi_gives_way_to_the_machines(machine):
    machine.install()
    assert machine.has("openmpi")

    write_script(machine.venv / "bin" / "mpirun", "echo 'mpirun (Open MPI) 5.0.11'")
    assert machine.install() == "", "the environment's own mpirun was taken for the machine's"

    write_script(machine.bin / "mpirun", "echo 'mpirun (Open MPI) 4.1.4'")
    assert "--no-binary mpi4py" not in machine.install()
    assert not machine.has("openmpi")


def test_forgetting_to_load_the_mpi_module_brings_no_packaged_mpi(machine):
    write_script(machine.bin / "mpirun", "echo 'mpirun (Open MPI) 4.1.4'")
    machine.install()
    (machine.bin / "mpirun").unlink()

    result = machine.run()
    assert result.returncode == 1
    assert "Load its module" in result.stderr
    assert not machine.has("openmpi")


def test_mpi4py_is_compiled_when_its_wheel_loads_another_mpi(machine):
    write_script(machine.bin / "mpirun", "echo 'mpirun (Open MPI) 5.0.3'")
    assert "--no-binary mpi4py" in machine.install()


def test_install_goes_on_without_horovod_except_in_ci(machine):
    machine.install()
    write_script(machine.envs / "build_horovod.sh", HOROVOD_FAILS)

    result = machine.run()
    assert result.returncode == 0
    assert "no compiler" in result.stderr
    assert "mpi4py will sum the dense gradients" in result.stderr
    assert not machine.has("horovod"), "a Horovod built for the earlier stack was left"

    assert machine.run(CI="true").returncode == 1


def test_old_python_is_refused(machine):
    shutil.rmtree(machine.venv)
    write_script(machine.bin / "python3", "exit 1")
    result = machine.run()
    assert result.returncode == 1
    assert "Python 3.11 or newer" in result.stderr
    assert not machine.venv.exists()
