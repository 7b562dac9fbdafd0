"""The settings of `train`, from its flags and a recipe."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from hpcrec.cli.cached_embedding import add_spellings, translate
from hpcrec.cli.command import Values
from hpcrec.cli.flags import (
    Parser,
    add_flags,
    as_path,
    build,
    listing,
)
from hpcrec.cli.inherited import inherited
from hpcrec.cli.recipe_files import SECTIONS, recipe_file, recipe_values
from hpcrec.cli.train_help import train_help
from hpcrec.comm import launcher
from hpcrec.data.sessions.folders import holds_sessions
from hpcrec.errors import InputError, JobError
from hpcrec.recipes import description, shipped_recipes
from hpcrec.training.config import DeviceConfig, TrainConfig

_SESSION_RECIPE = "yoochoose"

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
    parser.epilog = listing(
        "Recipes", {name: description(path) for name, path in shipped_recipes().items()}
    )
    recipe = shipped_recipes().get(_SESSION_RECIPE)
    session_defaults = recipe_values(recipe) if recipe else {}
    for name, section in SECTIONS.items():
        help_of = partial(
            train_help,
            session_defaults=session_defaults,
            only_sessions=name in ("sessions", "days"),
            everything=parser.shows_all,
        )
        add_flags(parser, section, booleans_take_values=True, help_of=help_of)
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
    defaults = {} if earlier else _for_sessions(values, recipe)
    return _config(defaults, translation.defaults, earlier, recipe, translation.values)


def say_on_rank_0(line: str) -> None:
    if launcher.launched_rank() == 0:
        print(line, flush=True)


def evaluate_config(values: Values) -> TrainConfig:
    """The run's own settings, but for those that belong to the machine that it ran on."""
    path = values["run"] / "config.toml"
    if not path.exists():
        raise InputError(f"{values['run']} has no config.toml. Give the --out of `hpcrec train`.")
    local = {"store_dir", "host_memory", *vars(DeviceConfig())}
    return _config({k: v for k, v in recipe_values(path).items() if k not in local}, values)


def _for_sessions(values: Values, recipe: Values) -> Values:
    """The defaults suit clicks. Sessions start from their own, unless a recipe is named."""
    folder, shipped = (recipe | values).get("dataset_dir"), shipped_recipes()
    if values["recipe"] in shipped.values() or _SESSION_RECIPE not in shipped:
        return {}
    is_sessions = isinstance(folder, Path) and holds_sessions(folder)
    return recipe_values(shipped[_SESSION_RECIPE]) if is_sessions else {}


def _config(*layers: Values) -> TrainConfig:
    return TrainConfig(**{name: build(kind, *layers) for name, kind in SECTIONS.items()})
