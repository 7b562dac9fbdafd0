from functools import partial

from hpcrec.cli.command import Command, Values
from hpcrec.cli.flags import Parser, add_flags, as_path, build
from hpcrec.data.raw.config import PrepareConfig


def _add_arguments(parser: Parser) -> None:
    parser.add_argument("layout", choices=["criteo"], help="the logs' layout")
    parser.add_argument("inputs", type=as_path, nargs="+", metavar="INPUT", help="raw logs")
    parser.add_argument("--out", type=as_path, required=True, metavar="DATASET", help="a folder")
    add_flags(parser, PrepareConfig)


def _run(values: Values) -> None:
    from hpcrec.data.raw.prepare import prepare_criteo

    config = build(PrepareConfig, values)
    prepare_criteo(values["inputs"], values["out"], config, partial(print, flush=True))


COMMAND = Command(
    "prepare", "encode raw logs", "criteo INPUT... --out DATASET [flags]", _add_arguments, _run
)
