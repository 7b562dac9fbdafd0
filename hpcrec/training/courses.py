"""Opens the course of the run's task."""

from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.options import flag, values_of
from hpcrec.tasks.registry import DEFAULT_TASK, TASKS, task_of
from hpcrec.training.config import SECTIONS, TrainConfig, all_defaults, settings_of
from hpcrec.training.course import Course
from hpcrec.training.identity import Identity


def open_course(config: TrainConfig, world: World, earlier: Identity | None = None) -> Course:
    """Collective. `earlier` is the identity of trained weights, whose tables cannot shrink."""
    task, folder = TASKS[config.task], config.dataset.location
    # The default task also has random data, and says itself what is wrong with a folder.
    if config.task != DEFAULT_TASK and world.from_root(lambda: task_of(folder)) != config.task:
        usual, defaults = settings_of(DEFAULT_TASK), all_defaults()
        values = (item for name in SECTIONS for item in values_of(getattr(config, name)).items())
        own = [flag(name) for name, v in values if name not in usual and v != defaults[name]]
        named = f" ({', '.join(own[:3])})" if own else ""
        problem = "no --dataset-dir is given" if folder is None else f"{folder} holds none"
        raise InputError(
            f"some settings{named} are for {task.data}, but {problem}. {task.wanted_folder}"
        )
    course: Course = task.load("course")(config, world, earlier or {})
    return course
