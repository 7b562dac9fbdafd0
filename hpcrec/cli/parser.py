"""The commands and their flags. Nothing heavy is imported here, so that help comes at once."""

import argparse
import dataclasses
from functools import partial
from pathlib import Path
from typing import Any

from hpcrec import __version__
from hpcrec.advice.config import PlanConfig
from hpcrec.cli.flags import Parser, add_flags, as_text, build, convert, suggest, with_dashes
from hpcrec.data.raw.config import PrepareConfig, SynthConfig
from hpcrec.errors import InputError
from hpcrec.training.config import DeviceConfig, TrainConfig
from hpcrec.training.recipe import read_recipe

_SECTIONS: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(TrainConfig)}
_FOR_EVALUATE = ("dataset", "reader", "cache", "device")
_path = partial(convert, Path)


def parse(arguments: list[str]) -> dict[str, Any]:
    parser = Parser(
        prog="hpcrec",
        description="Trains recommendation models whose embedding tables exceed device memory.",
        epilog="Flags may be written with - or _. Exit status: 0 done, 2 bad input, "
        "75 stopped early with a checkpoint, 1 other.",
    )
    parser.add_argument("--version", action="version", version=f"hpcrec {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, usage: str) -> Parser:
        return commands.add_parser(name, help=text, description=text, usage=f"%(prog)s {usage}")

    synth = command("synth", "write a made-up raw log", "criteo FILE [flags]")
    synth.add_argument("layout", choices=["criteo"], help="the log's layout")
    synth.add_argument("file", type=_path, metavar="FILE", help="compressed if it ends in .gz")
    add_flags(synth, SynthConfig)

    prepare = command("prepare", "encode raw logs", "criteo INPUT... --out DATASET [flags]")
    prepare.add_argument("layout", choices=["criteo"], help="the logs' layout")
    prepare.add_argument("inputs", type=_path, nargs="+", metavar="INPUT", help="raw logs")
    prepare.add_argument("--out", type=_path, required=True, metavar="DATASET", help="a folder")
    add_flags(prepare, PrepareConfig)

    train = command(
        "train", "train and score a DLRM, alone or under mpirun", "--dataset-dir DIR [flags]"
    )
    plan = command("plan", "what a job of `train` will need", "--ranks N [flags of train]")
    add_flags(plan, PlanConfig)
    for either in (train, plan):
        either.add_argument(
            "--out", type=_path, metavar="RUN", help="folder for the results (default: runs/TIME)"
        )
        either.add_argument("--overwrite", action="store_true", help="start again, not resume")
        either.add_argument(
            "--recipe", type=_path, metavar="FILE.toml", help="settings, which flags override"
        )
        for section in _SECTIONS.values():
            add_flags(either, section, booleans_take_values=True)

    command("doctor", "check MPI, Horovod, devices and collectives, alone or under mpirun", "")
    evaluate = command("evaluate", "score a run's newest checkpoint", "RUN [flags]")
    evaluate.add_argument("run", type=_path, metavar="RUN", help="the --out of `train`")
    evaluate.add_argument(
        "--out", type=_path, metavar="FILE", help="for the figures (default: RUN/evaluation.json)"
    )
    for name in _FOR_EVALUATE:
        add_flags(evaluate, _SECTIONS[name], booleans_take_values=True)

    parsed, unknown = parser.parse_known_args(with_dashes(arguments))
    if unknown:
        chosen = commands.choices[parsed.command]
        hint = suggest(unknown[0].partition("=")[0], chosen._option_string_actions)
        raise InputError(f"unknown argument {unknown[0]}.{hint} See `{chosen.prog} --help`.")
    return vars(parsed)


def train_config(values: dict[str, Any]) -> TrainConfig:
    return _config(_recipe_values(values["recipe"]) if values["recipe"] else {}, values)


def evaluate_config(values: dict[str, Any]) -> TrainConfig:
    """The run's own settings, but for those that belong to the machine that it ran on."""
    path = values["run"] / "config.toml"
    if not path.exists():
        raise InputError(f"{values['run']} has no config.toml. Give the --out of `hpcrec train`.")
    local = {"store_dir", "host_memory", *vars(DeviceConfig())}
    return _config({k: v for k, v in _recipe_values(path).items() if k not in local}, values)


def _config(recipe: dict[str, Any], values: dict[str, Any]) -> TrainConfig:
    return TrainConfig(**{name: build(kind, recipe, values) for name, kind in _SECTIONS.items()})


def _recipe_values(path: Path) -> dict[str, Any]:
    kinds = {f.name: f.type for section in _SECTIONS.values() for f in dataclasses.fields(section)}
    values = {}
    for key, value in read_recipe(path).items():
        name = key.replace("-", "_")
        if name not in kinds:
            raise InputError(
                f"{path}: unknown key {key}.{suggest(name, kinds)} Keys are the flags of "
                "`hpcrec train`, without sections."
            )
        try:
            values[name] = convert(kinds[name], as_text(value))
        except argparse.ArgumentTypeError as error:
            raise InputError(f"{path}: {key}: {error}.") from error
    return values
