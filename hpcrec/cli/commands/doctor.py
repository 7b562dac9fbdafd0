from hpcrec.cli.command import Command, Values
from hpcrec.runtime.imports import heavy_imports


def _run(values: Values) -> int:
    from hpcrec.comm.job import mpi_job

    with mpi_job() as world:
        with heavy_imports():
            from hpcrec.tools.doctor import doctor

        return doctor(world)


COMMAND = Command(
    "doctor",
    "check MPI, Horovod, devices and collectives, alone or under mpirun",
    "",
    lambda parser: None,
    _run,
    on_all_ranks=True,
)
