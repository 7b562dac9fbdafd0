"""The `hpcrec` command. Each command imports what it needs only when it runs."""

import sys
import time
from functools import partial
from typing import Any

from hpcrec.cli.flags import build
from hpcrec.cli.parser import parse, train_config
from hpcrec.comm import launcher
from hpcrec.data.raw.config import PrepareConfig, SynthConfig
from hpcrec.errors import JobError, describe

_WAIT_FOR_RANK_0_SECONDS = 5


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        values = parse(arguments or ["--help"])
        if values["command"] == "train":
            launcher.refuse_torchrun(arguments)
            _train(values)
        elif launcher.launched_rank() == 0:
            {"synth": _synth, "prepare": _prepare}[values["command"]](values)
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


def _train(values: dict[str, Any]) -> None:
    from hpcrec.comm.job import mpi_job

    try:
        config = train_config(values)
    except JobError:
        if launcher.launched_size() == 1:
            raise
        with mpi_job():  # Other nodes may have read the recipe, and be waiting for this rank.
            raise
    with mpi_job() as world:
        from hpcrec.training.run import train

        train(config, values["out"], values["overwrite"], world)
