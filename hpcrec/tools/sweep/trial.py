"""One run of a sweep, and the command that starts it."""

import os
import shlex
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from hpcrec.errors import InputError
from hpcrec.models.code import file_in
from hpcrec.tools.templates import PACKAGED
from hpcrec.training.config import TrainConfig
from hpcrec.training.state.config_file import format_recipe

HPCREC = [sys.executable, "-m", "hpcrec"]


@dataclass(frozen=True)
class Trial:
    """One combination of a sweep's values."""

    name: str
    ranks: int
    arguments: list[str]  # Of `train`.
    outcome: TrainConfig | InputError  # What `train` makes of them.

    @property
    def config(self) -> TrainConfig:
        if isinstance(self.outcome, InputError):
            raise self.outcome
        return self.outcome

    def recipe(self) -> str:
        """The config.toml that it will write."""
        return format_recipe(self.config.pinned(self.ranks))

    def meaning(self) -> tuple[int, str]:
        return self.ranks, self.name if isinstance(self.outcome, InputError) else self.recipe()

    def log(self, sweep: Path) -> Path:
        return sweep / "jobs" / f"{self.name}.log"

    def program(self, launcher: str | None) -> list[str]:
        """Without Slurm."""
        if self.ranks == 1:
            return [*HPCREC, "train"]
        start = launcher_command(launcher or "mpirun --bind-to none")
        return [*start, "-n", str(self.ranks), _find("rank_to_device.sh"), *HPCREC, "train"]

    def flags(self, sweep: Path) -> list[str]:
        """A user's file is taken from the sweep's copy, which a dry run does not make."""
        copy = (code := self.config.model.code) and code.kept_in(sweep)
        kept = [f"--model={copy}"] if copy and (file := file_in(copy)) and file.exists() else []
        arguments = [one for one in self.arguments if not (kept and one.startswith("--model="))]
        return [f"--out={sweep / self.name}", *arguments, *kept]


def launcher_command(launcher: str) -> list[str]:
    try:
        name, *options = shlex.split(launcher)
    except ValueError as error:
        raise InputError(f"--launcher {launcher!r} is not a command ({error}).") from error
    return [_find(name), *options]


def _find(program: str) -> str:
    """In this environment, which need not be active, then on PATH, then in a clone."""
    clone = (PACKAGED / "wrappers").resolve()
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path(), str(clone)]
    if found := shutil.which(program, path=os.pathsep.join(folders)):
        return found
    raise InputError(
        f"runs on several ranks need {program}, which is not on PATH. Load your MPI's module, or "
        "name another program in --launcher."
    )
