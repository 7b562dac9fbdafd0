from functools import partial

from hpcrec.cli.command import Command, Values
from hpcrec.cli.flags import Parser, add_flags, as_path, build, convert
from hpcrec.cli.recipe_files import KINDS
from hpcrec.cli.settings import evaluate_config
from hpcrec.data.config import DatasetConfig
from hpcrec.errors import InputError
from hpcrec.inference.config import ExportConfig
from hpcrec.runtime.imports import heavy_imports


def _add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "run", type=as_path, metavar="RUN", help="the --out of `train`, or a TorchRec state dict"
    )
    parser.add_argument(
        "--out", type=as_path, required=True, metavar="MODEL", help="a folder, or --format's file"
    )
    parser.add_argument(
        "--dataset-dir",
        type=partial(convert, KINDS["dataset_dir"]),
        metavar="PATH|URL",
        help="the dataset that it trained on (default: where that was, or what the run kept)",
    )
    add_flags(parser, ExportConfig)


def _run(values: Values) -> None:
    config, source = build(ExportConfig, values), values["run"]
    if not source.exists():
        raise InputError(f"{source} does not exist. Give a run, or a TorchRec state dict.")
    given = {name: values[name] for name in ("run", "dataset_dir") if values[name]}
    settings = build(DatasetConfig, given) if source.is_file() else evaluate_config(given)
    with heavy_imports():
        from hpcrec.inference.export.writer import export

    export(source, settings, values["out"], config, "dataset_dir" in given)


COMMAND = Command(
    "export",
    "write a run's model to one self-contained folder, or to ONNX",
    "RUN --out MODEL [flags]",
    _add_arguments,
    _run,
)
