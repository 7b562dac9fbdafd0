from contextlib import nullcontext

from hpcrec.cli.command import Command, Values
from hpcrec.cli.flags import Parser, add_flags, as_path, build
from hpcrec.comm import launcher
from hpcrec.inference.config import PredictConfig, SpellingConfig
from hpcrec.runtime.imports import heavy_imports


def _add_arguments(parser: Parser) -> None:
    parser.add_argument("folder", type=as_path, metavar="MODEL", help="the --out of `export`")
    parser.add_argument(
        "inputs", type=as_path, nargs="+", metavar="INPUT", help="raw logs, or folders of them"
    )
    parser.add_argument(
        "--out", type=as_path, required=True, metavar="FILE", help="ends in .parquet or .csv"
    )
    add_flags(parser, PredictConfig)
    parser.add_argument(
        "--nondeterministic",
        action="store_true",
        help="let a GPU use faster sums whose rounding varies",
    )
    add_flags(parser, SpellingConfig, booleans_take_values=True)


def _run(values: Values) -> None:
    configs = build(PredictConfig, values), build(SpellingConfig, values)
    with heavy_imports():
        from hpcrec.comm.job import mpi_job
        from hpcrec.comm.world import World
        from hpcrec.inference.predict.driver import predict
        from hpcrec.runtime.gpu_support import gpu_is_usable
        from hpcrec.training.setup.determinism import deterministic

    on_gpu = configs[0].device != "cpu" and gpu_is_usable()
    with (
        mpi_job() if launcher.launched_size() > 1 else nullcontext(World.alone()) as world,
        deterministic(on_gpu and not values["nondeterministic"]),
    ):
        predict(values["folder"], values["inputs"], values["out"], *configs, world)


COMMAND = Command(
    "predict",
    "score raw rows with an exported model, alone or under mpirun",
    "MODEL INPUT... --out FILE [flags]",
    _add_arguments,
    _run,
    on_all_ranks=True,
)
