"""The `hpcrec` command. Each command imports what it needs only when it runs."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from hpcrec.advice.config import PlanConfig
from hpcrec.cli.flags import build
from hpcrec.cli.parser import evaluate_config, parse, train_config
from hpcrec.comm import launcher
from hpcrec.data.raw.config import PrepareConfig, SynthConfig
from hpcrec.errors import JobError, describe
from hpcrec.signals import noting_signals
from hpcrec.training.config import TrainConfig

_WAIT_FOR_RANK_0_SECONDS = 5


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        values = parse(arguments or ["--help"])
        on_all_ranks = {"train": _train, "evaluate": _evaluate, "doctor": _doctor}
        if values["command"] in on_all_ranks:
            launcher.refuse_torchrun(arguments)
            return on_all_ranks[values["command"]](values)
        if launcher.launched_rank() == 0:
            {"synth": _synth, "prepare": _prepare, "plan": _plan}[values["command"]](values)
    except (Exception, KeyboardInterrupt) as error:
        message, status = describe(error)
        if isinstance(error, JobError) and launcher.launched_rank() > 0:
            # Every rank has this error. Leaving first would get rank 0 killed before it reports.
            time.sleep(_WAIT_FOR_RANK_0_SECONDS)
        else:
            print(message, file=sys.stderr, flush=True)
        return status
    return 0


def _synth(values: dict[str, Any]) -> None:
    from hpcrec.data.raw.synth import synth_criteo

    config = build(SynthConfig, values)
    synth_criteo(values["file"], config)
    print(f"Wrote {config.rows:,} rows to {values['file']}.")


def _prepare(values: dict[str, Any]) -> None:
    from hpcrec.data.raw.prepare import prepare_criteo

    config = build(PrepareConfig, values)
    prepare_criteo(values["inputs"], values["out"], config, partial(print, flush=True))


def _plan(values: dict[str, Any]) -> None:
    config, job = train_config(values), build(PlanConfig, values)
    from hpcrec.advice.plan import plan

    print("\n".join(plan(config, job)))


def _doctor(values: dict[str, Any]) -> int:
    from hpcrec.comm.job import mpi_job

    with mpi_job() as world:
        from hpcrec.advice.doctor import doctor

        return doctor(world)


def _train(values: dict[str, Any]) -> int:
    with noting_signals():
        from hpcrec.comm.job import mpi_job

        config = _on_every_rank(train_config, values)
        with mpi_job() as world:
            from hpcrec.training.run import train

            return train(config, values["out"], values["overwrite"], world)


def _evaluate(values: dict[str, Any]) -> int:
    from hpcrec.comm.job import mpi_job

    config = _on_every_rank(evaluate_config, values)
    with mpi_job() as world:
        from hpcrec.training.evaluate import evaluate

        evaluate(config, values["run"], values["out"], world)
    return 0


def _on_every_rank(
    configure: Callable[[dict[str, Any]], TrainConfig], values: dict[str, Any]
) -> TrainConfig:
    from hpcrec.comm.job import mpi_job

    try:
        return configure(values)
    except JobError:
        if launcher.launched_size() == 1:
            raise
        with mpi_job():  # Other nodes may have read the recipe, and be waiting for this rank.
            raise
