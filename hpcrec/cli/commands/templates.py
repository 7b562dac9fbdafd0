from pathlib import Path

from hpcrec.cli.command import Command, Values
from hpcrec.cli.flags import Parser, as_path
from hpcrec.tools.templates import copy_templates


def _add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "folder",
        type=as_path,
        nargs="?",
        default=Path(),
        metavar="FOLDER",
        help="gets slurm/ and wrappers/ (default: the working folder)",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace files that differ, except slurm/site.sh"
    )


def _run(values: Values) -> None:
    folder = values["folder"]
    copy_templates(folder, values.get("overwrite", False))
    print(
        f"Put your cluster's settings in {folder / 'slurm/site.sh'}. Then, in {folder.resolve()}:\n"
        "  DATA=/path/to/dataset sbatch slurm/try_cpu.sbatch"
    )


COMMAND = Command(
    "templates",
    "copy the Slurm templates into a folder, for use without a clone",
    "[FOLDER] [--overwrite]",
    _add_arguments,
    _run,
)
