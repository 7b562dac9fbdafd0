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
from hpcrec.training.config import TrainConfig
from hpcrec.training.state.config_file import format_recipe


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

    def program(self, launcher: str) -> list[str]:
        train = [sys.executable, "-m", "hpcrec", "train"]
        if self.ranks == 1:
            return train
        try:
            name, *options = shlex.split(launcher)
        except ValueError as error:
            raise InputError(f"--launcher {launcher!r} is not a command ({error}).") from error
        return [_find(name), *options, "-n", str(self.ranks), _find("rank_to_device.sh"), *train]

    def flags(self, sweep: Path) -> list[str]:
        """A user's file is taken from the sweep's copy, which a dry run does not make."""
        copy = (code := self.config.model.code) and code.kept_in(sweep)
        kept = [f"--model={copy}"] if copy and (file := file_in(copy)) and file.exists() else []
        arguments = [one for one in self.arguments if not (kept and one.startswith("--model="))]
        return [f"--out={sweep / self.name}", *arguments, *kept]


def _find(program: str) -> str:
    """In this environment, which need not be active, then on PATH, then in a clone."""
    clone = Path(__file__).parents[3] / "wrappers"
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path(), str(clone)]
    if found := shutil.which(program, path=os.pathsep.join(folders)):
        return found
    raise InputError(
        f"runs on several ranks need {program}, which is not on PATH. Load your MPI's module, or "
        "name another program in --launcher."
    )
