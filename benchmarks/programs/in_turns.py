"""Two trainers in one job, which take turns by step. Flags: SHARED --first OWN --second OWN.

This shows differences that are smaller than those between two runs of either.
"""

import json
import sys
from contextlib import ExitStack
from pathlib import Path

from hpcrec.cli.parser import parse, train_config
from hpcrec.comm.job import mpi_job
from hpcrec.comm.world import World
from hpcrec.training.config import TrainConfig
from hpcrec.training.logs import overview
from hpcrec.training.logs.progress import UNTIMED_STEPS, Totals
from hpcrec.training.setup import machine
from hpcrec.training.setup.builder import open_trainer
from hpcrec.training.training_plan import open_plan


def main(configs: list[TrainConfig], out: Path, world: World) -> None:
    machine.use_huge_pages()
    with ExitStack() as stack:
        trainers, passes = [], []
        for config in configs:
            plan = open_plan(config, world)
            trainer, _ = stack.enter_context(open_trainer(config, plan, None, world))
            trainers.append(trainer)
            passes.append(trainer.train(plan.reader("train", 1).batches()))
        turns = list(zip(*passes, strict=True))[UNTIMED_STEPS:]
        sides = []
        for trainer, steps in zip(trainers, zip(*turns, strict=True), strict=True):
            totals = Totals()
            for step in steps:
                totals.add(step)
            cache = overview.cache_figures(trainer.engine, world)
            sides.append(
                {
                    "step_seconds": [sum(step.reading.seconds.values()) for step in steps],
                    "train": {"timed_steps": totals.steps},
                    "cache": cache | {"hit_rate": totals.hit_rate(world)},
                    **overview.resource_figures(totals.reading, trainer.device, world),
                }
            )
    if world.is_root:
        (out / "summary.json").write_text(json.dumps({"sides": sides}))


if __name__ == "__main__":
    first, second = sys.argv.index("--first"), sys.argv.index("--second")
    shared, owns = sys.argv[1:first], (sys.argv[first + 1 : second], sys.argv[second + 1 :])
    with mpi_job() as job:
        main([train_config(parse(shared + own)) for own in owns], parse(shared)["out"], job)
