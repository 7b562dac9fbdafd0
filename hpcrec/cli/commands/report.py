from hpcrec.cli.command import Command, Values
from hpcrec.cli.flags import Parser, add_flags, as_path, build
from hpcrec.tools.config import ReportConfig


def _add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "runs", type=as_path, nargs="+", metavar="RUN", help="a run, or a folder of runs"
    )
    add_flags(parser, ReportConfig)


def _run(values: Values) -> None:
    from hpcrec.tools.report.driver import report

    report(values["runs"], build(ReportConfig, values))


COMMAND = Command(
    "report", "compare runs in a table and in plots", "RUN... [flags]", _add_arguments, _run
)
