"""The settings of `train`, from its flags and a recipe."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from hpcrec.cli.cached_embedding import add_spellings, translate
from hpcrec.cli.command import Values
from hpcrec.cli.flags import (
    Parser,
    add_flags,
    as_path,
    listing,
)
from hpcrec.cli.inherited import inherited
from hpcrec.cli.layering import location_in, merged_config
from hpcrec.cli.recipe_files import recipe_file, recipe_values
from hpcrec.cli.train_help import train_help
from hpcrec.comm import launcher
from hpcrec.errors import InputError, JobError
from hpcrec.models.registry import MODELS
from hpcrec.options import defaults_of
from hpcrec.recipes import description, shipped_recipes
from hpcrec.tasks.registry import DEFAULT_TASK, TASKS, task_of
from hpcrec.training.config import DeviceConfig, TrainConfig, flag_groups, settings_of

Config = TypeVar("Config")


def add_train_flags(parser: Parser) -> None:
    parser.add_argument(
        "--out", type=as_path, metavar="RUN", help="folder for the results (default: runs/TIME)"
    )
    parser.add_argument("--overwrite", action="store_true", help="start again, not resume")
    add_settings(parser)


def add_settings(parser: Parser) -> None:
    parser.add_argument(
        "--help-all", action="help", help="show every flag, and other tools' names for them"
    )
    parser.add_argument(
        "--recipe",
        type=recipe_file,
        metavar="NAME|FILE.toml",
        help="settings, which flags override; the names are listed below",
    )
    models = {name: f"for {TASKS[spec.task].data}" for name, spec in MODELS.items()}
    recipes = {name: description(path) for name, path in shipped_recipes().items()}
    parser.epilog = f"{listing('Models', models)}\n\n{listing('Recipes', recipes)}"
    others = (_task_defaults(task, {}) for task in TASKS)
    session_defaults = {name: value for one in others for name, value in one.items()}
    for group in flag_groups():
        help_of = partial(
            train_help,
            session_defaults=session_defaults,
            only_sessions=not defaults_of(group).keys() <= settings_of(DEFAULT_TASK),
            everything=parser.shows_all,
        )
        add_flags(parser, group, booleans_take_values=True, help_of=help_of)
    add_spellings(parser)


def on_every_rank(configure: Callable[[Values], Config], values: Values) -> Config:
    from hpcrec.comm.job import mpi_job

    try:
        return configure(values)
    except JobError:
        if launcher.launched_size() == 1:
            raise
        with mpi_job():  # Other nodes may have read the recipe, and be waiting for this rank.
            raise


def train_config(values: Values, say: Callable[[str], None] = lambda line: None) -> TrainConfig:
    recipe = recipe_values(values["recipe"]) if values["recipe"] else {}
    translation = translate(values, recipe)
    for line in translation.lines:  # First, as errors name the flags that it gives.
        say(line)
    earlier = inherited(recipe | values)
    defaults = {} if earlier else _task_defaults(task_of(location_in(recipe | values)), values)
    return merged_config([defaults, translation.defaults, earlier], recipe, translation.values)


def evaluate_config(values: Values) -> TrainConfig:
    """The run's own settings, but for those that belong to the machine that it ran on."""
    path = values["run"] / "config.toml"
    if not path.exists():
        raise InputError(f"{values['run']} has no config.toml. Give the --out of `hpcrec train`.")
    local = {"store_dir", "host_memory", *vars(DeviceConfig())}
    stored = {name: value for name, value in recipe_values(path).items() if name not in local}
    return merged_config([], stored, values)


def _task_defaults(task: str | None, values: Values) -> Values:
    """The fields' defaults suit clicks. Another task has a recipe, unless one is named."""
    shipped, own = shipped_recipes(), task and TASKS[task].recipe
    applies = own in shipped and values.get("recipe") not in shipped.values()
    return recipe_values(shipped[str(own)]) if applies else {}
