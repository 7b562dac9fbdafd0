from hpcrec.cli.command import Command, Values
from hpcrec.cli.flags import Parser, add_flags, build
from hpcrec.cli.settings import add_train_flags, train_config
from hpcrec.runtime.imports import heavy_imports
from hpcrec.tools.plan.config import PlanConfig


def _add_arguments(parser: Parser) -> None:
    add_flags(parser, PlanConfig)
    add_train_flags(parser)


def _run(values: Values) -> None:
    config, job = train_config(values, print), build(PlanConfig, values)
    with heavy_imports():
        from hpcrec.tools.plan.estimate import plan

    print("\n".join(plan(config, job)))


COMMAND = Command(
    "plan", "what a job of `train` will need", "--ranks N [flags of train]", _add_arguments, _run
)
