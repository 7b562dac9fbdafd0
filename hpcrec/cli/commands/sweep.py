from hpcrec.cli.command import Command, Values
from hpcrec.cli.flags import Parser, add_flags, as_path, as_text, build, listing
from hpcrec.cli.grids import make_trials, read_axes
from hpcrec.cli.settings import add_settings
from hpcrec.options import flag
from hpcrec.tools.config import GRIDS, SweepConfig
from hpcrec.tools.plan.config import PlanConfig


def _add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--out", type=as_path, required=True, metavar="SWEEP", help="a folder for all the runs"
    )
    parser.add_argument(
        "--vary",
        action="append",
        nargs="+",
        default=[],
        metavar=("FLAG", "VALUE"),
        help="`ranks`, a flag of train without its dashes or an argument of --model, and its "
        "values; may be repeated",
    )
    parser.add_argument(
        "--grid",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME|FILE.toml",
        help="flags and their values; the names are listed below",
    )
    parser.add_argument(
        "--sbatch",
        action="extend",
        nargs="+",
        default=[],
        metavar="OPTION=VALUE",
        help="options of sbatch, without their dashes, such as time=4:00:00 partition=gpu",
    )
    add_flags(parser, SweepConfig)
    add_flags(parser, PlanConfig)
    add_settings(parser)
    grids = {name: f"{flag(key)} {as_text(values)}" for name, (key, values) in GRIDS.items()}
    parser.epilog = f"{listing('Grids', grids)}\n\n{parser.epilog}"


def _run(values: Values) -> int:
    from hpcrec.tools.sweep.driver import sweep

    config, job = build(SweepConfig, values), build(PlanConfig, values)
    own = {"command", "out", "vary", "grid", "sbatch", *vars(config), *vars(job)}
    fixed = {name: value for name, value in values.items() if name not in own}
    axes = read_axes(values["grid"], values["vary"], has_arguments="model" in fixed)
    trials = make_trials(fixed | {"ranks": job.ranks}, axes, config.one_at_a_time)
    return sweep(trials, values["out"], config, job, values["sbatch"])


COMMAND = Command(
    "sweep",
    "train over a grid of flags, here or as Slurm jobs",
    "--out SWEEP (--vary FLAG VALUE... | --grid NAME)... [flags of train]",
    _add_arguments,
    _run,
)
