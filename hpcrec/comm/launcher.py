"""What the launcher's environment says, before MPI starts."""

import os
import shlex
import sys
from pathlib import Path

from hpcrec.errors import InputError

# (rank, size) variables, innermost launcher first: mpirun inside Slurm inherits Slurm's too.
# SLURM_NTASKS is absent on purpose, since a batch script has it without launching anything.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_MPIRUN_NAMES = (b"mpirun", b"mpiexec", b"orterun", b"prterun", b"prte")


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def _variables() -> tuple[str, str] | None:
    launchers = (("RANK", "WORLD_SIZE"),) if _under_torchrun() else _LAUNCHERS
    return next((pair for pair in launchers if all(name in os.environ for name in pair)), None)


def launched_rank() -> int:
    variables = _variables()
    return int(os.environ[variables[0]]) if variables else 0


def launched_size() -> int:
    variables = _variables()
    return int(os.environ[variables[1]]) if variables else 1


def refuse_torchrun(arguments: list[str]) -> None:
    if _under_torchrun():
        line = f"mpirun -np {launched_size()} rank_to_device.sh hpcrec {shlex.join(arguments)}"
        raise InputError(f"hpcrec runs under MPI, not torchrun. Start it with:\n  {line}")


def check_size(mpi_size: int, library: str) -> None:
    """Stops N copies of a one-rank job from writing the same files."""
    variables = _variables()
    if variables and mpi_size < launched_size():
        raise InputError(
            f"the launcher started {launched_size()} ranks ({variables[1]}), but MPI sees "
            f"{mpi_size}: they do not belong together. mpi4py uses {library}. Launch with that "
            "MPI's own mpirun, with `srun --mpi=pmix` (`--mpi=pmi2` for MPICH), or with "
            "`horovodrun --mpi`."
        )


def gpus_may_be_shared() -> bool:
    return os.environ.get("HPCREC_SHARE_GPUS") == "1"


def output_is_terminal() -> bool:
    """Open MPI gives ranks a terminal even when its own output is a file, so look at mpirun."""
    variables = _variables()
    if variables is None or variables[0] == "SLURM_PROCID":
        return sys.stdout.isatty()
    if Path("/proc/self/fd/1").is_file():  # Redirected between mpirun and here.
        return False
    process = Path("/proc", str(os.getppid()))
    try:
        # As bytes, since Linux cuts a program's name short, even within a character.
        while not (process / "comm").read_bytes().startswith(_MPIRUN_NAMES):
            parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
            process = Path("/proc", str(int(parent)))
        return str((process / "fd/1").readlink()).startswith(("/dev/pts/", "/dev/tty"))
    except OSError:  # mpirun is on another node, or outside this container.
        return False
