"""Which version of a user's file a launch runs: the file as it is now, or the run's copy."""

import dataclasses
import json
from contextlib import suppress
from pathlib import Path

from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.models.code import file_in
from hpcrec.models.config import ModelConfig
from hpcrec.training.config import TrainConfig
from hpcrec.training.state.config_file import found_beside, read_recipe
from hpcrec.training.state.resuming import is_requeued, slurm_job


def with_one_code(
    config: TrainConfig, out: Path | None, overwrite: bool, world: World
) -> TrainConfig:
    """Collective. Rank 0 reads the file for all, so an edit cannot come between two ranks."""
    if (file := file_in(config.model.name)) is None:
        return config

    def choose() -> ModelConfig:
        model = config.model
        if out and (copy := _copy_in(out, model.name)):
            # With these flags the run's copy is only this job's own once it has begun.
            replaces = overwrite or config.checkpoints.allow_code_change
            goes_on = is_requeued() and (not replaces or _last_job(out) == slurm_job())
            if goes_on or not (replaces or file.exists()):
                model = dataclasses.replace(model, model=copy)
        assert model.code  # Reads the file.
        return model

    return dataclasses.replace(config, model=world.from_root(choose))


def _copy_in(run: Path, model: str) -> str | None:
    """If the run has one of a file and a class of the same names."""
    with suppress(InputError):
        kept = str(read_recipe(run / "config.toml").get("model", ""))
        if Path(kept).name == Path(model).name:
            return found_beside(kept, run / "config.toml")
    return None


def _last_job(run: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return json.loads((run / "launches.json").read_bytes())["launches"][-1]["slurm_job"]
    return None
