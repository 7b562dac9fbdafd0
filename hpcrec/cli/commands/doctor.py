from hpcrec.cli.command import Command, Values
from hpcrec.cli.flags import Parser, as_path
from hpcrec.runtime.imports import heavy_imports


def _add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "folder",
        type=as_path,
        nargs="?",
        metavar="FOLDER",
        help="a run folder, in which every rank tries locking and renaming",
    )


def _run(values: Values) -> int:
    from hpcrec.comm.job import mpi_job

    with mpi_job() as world:
        with heavy_imports():
            from hpcrec.tools.doctor.checks import doctor

        return doctor(world, values["folder"])


COMMAND = Command(
    "doctor",
    "check MPI, Horovod, devices, the network and a run folder, alone or under mpirun",
    "[FOLDER]",
    _add_arguments,
    _run,
    on_all_ranks=True,
)
