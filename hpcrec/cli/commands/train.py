import logging
from functools import partial

from hpcrec.cli.command import Command, Values
from hpcrec.cli.settings import add_train_flags, on_every_rank, train_config
from hpcrec.runtime.imports import heavy_imports
from hpcrec.runtime.signals import noting_signals

logger = logging.getLogger(__name__)


def _run(values: Values) -> int:
    with noting_signals():
        from hpcrec.comm.job import mpi_job

        config = on_every_rank(partial(train_config, notify=logger.info), values)
        with mpi_job() as world:
            with heavy_imports():
                from hpcrec.training.run import train

            return train(config, values["out"], values["overwrite"], world)


COMMAND = Command(
    "train",
    "train and score a model, alone or under mpirun",
    "--dataset-dir DIR [flags]",
    add_train_flags,
    _run,
    on_all_ranks=True,
)
