"""`make image` with an Apptainer that only records its arguments, and what the images agree on."""

import re
import shutil
import subprocess

import pytest

from tests.launch import ROOT
from tests.packaging.test_install_script import Machine, write_script

RECORDING_APPTAINER = 'test -f "${!#}" && printf "%s\\n" "$@" >"${@: -2:1}"'


@pytest.fixture
def machine(tmp_path):
    machine = Machine(ROOT, tmp_path)
    write_script(machine.bin / "apptainer", RECORDING_APPTAINER)
    return machine


def build(machine, *options, **variables):
    return subprocess.run(
        [machine.envs / "build_image.sh", *options],
        env={"PATH": str(machine.bin)} | variables,
        cwd=machine.bin.parent,
        capture_output=True,
        text=True,
        timeout=60,
    )


@pytest.mark.parametrize(
    ("variables", "driver", "definition", "base"),
    [
        ({}, None, "hpcrec.def", None),
        ({}, "550.54", "hpcrec.def", "nvidia/cuda:12.6.3-devel-ubuntu24.04"),
        ({"DEVICE": "cuda13"}, "550.54", "hpcrec.def", None),
        ({"DEVICE": "cpu"}, None, "hpcrec-cpu.def", None),
        ({"BASE": "docker://mirror/cuda:13"}, "470.82", "hpcrec.def", "mirror/cuda:13"),
    ],
)
def test_definition_and_base(machine, variables, driver, definition, base):
    if driver:
        machine.add_gpus(driver, "8.0")
    assert build(machine, **variables).returncode == 0
    arguments = (machine.envs.parent / "hpcrec.sif").read_text()
    assert arguments.endswith(f"\nenvs/{definition}\n")
    assert re.findall("BASE=(.*)", arguments) == ([base] if base else [])


def test_paths_are_the_callers_and_a_failed_build_leaves_the_old_image(machine, tmp_path):
    (tmp_path / "my base.sif").touch()
    assert build(machine, "--sandbox", BASE="my base.sif", IMAGE="my.sif").returncode == 0
    arguments = (tmp_path / "my.sif").read_text().splitlines()
    assert {"BOOTSTRAP=localimage", f"BASE={tmp_path}/my base.sif", "--sandbox"} < set(arguments)

    write_script(machine.bin / "apptainer", 'echo half >"${@: -2:1}"; exit 1')
    assert "the build failed" in build(machine, IMAGE="my.sif").stderr
    assert [path.read_text().splitlines() for path in tmp_path.glob("my.sif*")] == [arguments]


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"BASE": "typo.sif"}, "does not exist"),
        ({"IMAGE": "bin"}, "is a folder"),
        ({"IMAGE": "no/such.sif"}, "Set IMAGE"),
        ({"DEVICE": "gpu"}, "DEVICE=cpu or DEVICE=cuda"),
    ],
)
def test_mistakes_are_refused_before_the_build(machine, variables, words):
    result = build(machine, **variables)
    assert result.returncode == 1
    assert words in result.stderr
    assert not list(machine.bin.parent.rglob("*.sif*"))


def test_horovod_is_not_built_with_the_nvcc_of_another_cuda(machine):
    shutil.copy(ROOT / "envs/build_horovod.sh", machine.envs)
    (machine.bin / "sed").symlink_to(shutil.which("sed"))
    write_script(machine.venv / "bin/python", "echo 2.13.0+cu990 99.0")
    write_script(machine.bin / "nvcc", "echo 'Cuda compilation tools, release 12.6, V12.6.85'")
    result = subprocess.run(
        [machine.envs / "build_horovod.sh"],
        env={"PATH": str(machine.bin), "HOROVOD_GPU_OPERATIONS": "NCCL"},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 1
    assert "nvcc is of CUDA 12.6, but torch is built for 99.0" in result.stderr
    assert "not built with NCCL" in result.stderr


def test_docker_and_apptainer_copy_the_same_files_onto_the_same_base():
    docker = (ROOT / "envs/Dockerfile").read_text()
    copied = {name for line in re.findall(r"(?m)^COPY (.*) ", docker) for name in line.split()}
    assert all((ROOT / name).exists() for name in copied)
    definitions = [(ROOT / "envs" / name).read_text() for name in ("hpcrec.def", "hpcrec-cpu.def")]
    for definition in definitions:
        assert set(re.findall(r"(\S+) /opt/hpcrec/\n", definition)) == copied
    assert re.search("ARG (BASE=.*)", docker)[1] in definitions[0]
