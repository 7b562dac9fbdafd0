"""Chooses the course that suits the data."""

from pathlib import Path

from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.training.click_course import ClickCourse
from hpcrec.training.config import TrainConfig
from hpcrec.training.course import Course
from hpcrec.training.identity import Identity


def open_course(config: TrainConfig, world: World, earlier: Identity | None = None) -> Course:
    """Collective. `earlier` is the identity of trained weights, whose tables cannot shrink."""
    folder = config.dataset.location
    if isinstance(folder, Path) and world.from_root(lambda: config.holds_sessions):
        from hpcrec.training.session_course import SessionCourse

        return SessionCourse(config, folder, world, earlier or {})
    if config.is_for_sessions:
        problem = "no --dataset-dir is given" if folder is None else f"{folder} holds none"
        raise InputError(
            f"the settings are for sessions, but {problem}. Give the folder above the days, with "
            "DAY/train.parquet and DAY/valid.parquet. `hpcrec prepare sessions` makes one."
        )
    return ClickCourse(config, world, earlier or {})
