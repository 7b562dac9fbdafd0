from hpcrec.cli.command import Command, Values
from hpcrec.cli.flags import Parser, as_path
from hpcrec.runtime.imports import heavy_imports


def _add_arguments(parser: Parser) -> None:
    parser.add_argument("folder", type=as_path, metavar="MODEL", help="the --out of `export`")
    parser.add_argument(
        "--table", required=True, metavar="COLUMN", help="a categorical column, as the log names it"
    )
    parser.add_argument(
        "--out", type=as_path, required=True, metavar="FILE", help="ends in .parquet"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace an output that is already there"
    )
    parser.add_argument(
        "--model",
        help="your own class, if it was trained with one: FILE.py:CLASS or MODULE:CLASS",
    )


def _run(values: Values) -> None:
    with heavy_imports():
        from hpcrec.inference.vectors import write_vectors

    write_vectors(*(values[name] for name in ("folder", "table", "out", "overwrite", "model")))


COMMAND = Command(
    "vectors",
    "write a table's values and their vectors to Parquet",
    "MODEL --table COLUMN --out FILE [flags]",
    _add_arguments,
    _run,
)
