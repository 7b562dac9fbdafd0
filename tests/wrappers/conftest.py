import os
from collections.abc import Callable
from pathlib import Path

import pytest

INHERITED_FROM_A_JOB = ("CUDA_VISIBLE_DEVICES", "HPCREC_SHARE_GPUS", "SLURM_", "LOCAL_RANK")


@pytest.fixture
def wrapper(pytestconfig: pytest.Config) -> Path:
    return pytestconfig.rootpath / "wrappers" / "rank_to_device.sh"


@pytest.fixture
def node(tmp_path: Path) -> Callable[..., dict[str, str]]:
    """Makes the environment of a node with whole GPUs, or with a given `nvidia-smi -L` output."""

    def environment(gpus: int = 0, listing: str = "", status: int = 0) -> dict[str, str]:
        listing += "".join(f"GPU {n}: NVIDIA H100 (UUID: GPU-{n}f3a)\n" for n in range(gpus))
        nvidia_smi = tmp_path / "nvidia-smi"
        nvidia_smi.write_text(
            f'#!/bin/sh\n[ "$*" = -L ] || exit 2\ncat <<END\n{listing}END\nexit {status}\n'
        )
        nvidia_smi.chmod(0o755)
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(INHERITED_FROM_A_JOB)
        }
        return kept | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}

    return environment
