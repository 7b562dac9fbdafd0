from hpcrec.cli.command import Command, Values
from hpcrec.cli.flags import Parser, as_path
from hpcrec.runtime.imports import heavy_imports


def _add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "folders", type=as_path, nargs="+", metavar="FOLDER", help="a dataset, a run or a model"
    )


def _run(values: Values) -> None:
    with heavy_imports():
        from hpcrec.tools.verify import verify

    for folder in values["folders"]:
        print(f"{folder} {verify(folder)}", flush=True)


COMMAND = Command(
    "verify", "check every checksum of a dataset, run or model", "FOLDER...", _add_arguments, _run
)
