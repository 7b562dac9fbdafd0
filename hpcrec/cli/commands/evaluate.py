import re
from dataclasses import Field
from typing import Any

from hpcrec.cli.command import Command, Values
from hpcrec.cli.flags import Parser, add_flags, as_path
from hpcrec.cli.settings import evaluate_config, on_every_rank
from hpcrec.runtime.imports import heavy_imports
from hpcrec.training.config import SECTIONS


def _add_arguments(parser: Parser) -> None:
    parser.add_argument("run", type=as_path, metavar="RUN", help="the --out of `train`")
    parser.add_argument(
        "--out", type=as_path, metavar="FILE", help="for the figures (default: RUN/evaluation.json)"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace an --out that is not from `evaluate`"
    )
    for name, section in SECTIONS.items():
        if name in ("dataset", "days", "reader", "cache", "device"):
            add_flags(parser, section, booleans_take_values=True, help_of=_without_default)
    parser.epilog = "Flags default to the run's settings, except for the store and the device."


def _without_default(field: Field[Any]) -> str:
    return re.sub(r" \(default: .*\)$", "", field.metadata["help"])


def _run(values: Values) -> None:
    from hpcrec.comm.job import mpi_job

    config = on_every_rank(evaluate_config, values)
    with mpi_job() as world:
        with heavy_imports():
            from hpcrec.training.evaluate import evaluate

        evaluate(config, values["run"], values["out"], values["overwrite"], world)


COMMAND = Command(
    "evaluate",
    "score a run's best or newest checkpoint",
    "RUN [flags]",
    _add_arguments,
    _run,
    on_all_ranks=True,
)
