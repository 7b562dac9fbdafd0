"""`evaluate`: scores the validation and test rows with a run's best or newest checkpoint."""

import json
from pathlib import Path

from hpcrec.atomic import write_text
from hpcrec.checkpoints.shelf import Shelf
from hpcrec.comm.world import World
from hpcrec.data.dataset import open_dataset
from hpcrec.errors import InputError
from hpcrec.training import machine, report
from hpcrec.training.assembly import open_readers, open_trainer
from hpcrec.training.config import TrainConfig
from hpcrec.training.console import Console
from hpcrec.training.identity import for_scoring, identity_of, refuse_differences
from hpcrec.training.resuming import final_checkpoint
from hpcrec.training.run_folder import EVALUATION

_VERSION = 1


def evaluate(config: TrainConfig, run: Path, out: Path | None, world: World) -> None:
    machine.use_huge_pages()
    say = Console(world.is_root).say
    dataset = open_dataset(config.dataset, config.reader, config.run.seed, world)
    checkpoint = final_checkpoint(Shelf(run, world), say)
    if checkpoint is None:
        raise InputError(
            f"{run} has no checkpoint. Wait for its first, or train with --keep-checkpoints 1."
        )
    needed = for_scoring(config, identity_of(config, dataset, world.size))
    advice = "Give a dataset that is encoded like the one it trained on."
    refuse_differences(checkpoint.manifest.identity, needed, run, advice)

    say(f"Scoring {checkpoint.folder}.")
    readers, figures = open_readers(config, dataset, world), {}
    with open_trainer(config, dataset, checkpoint, world, say) as (trainer, _):
        for split, title in (("validation", "val"), ("test", "test")):
            figures[title] = trainer.evaluate(readers[split].batches())
            say("\n".join(report.result_lines(trainer.task, title, figures[title])))
    if world.is_root:
        steps = checkpoint.manifest.state["progress"]["run"]["steps"]
        content = {"format_version": _VERSION, "ranks": world.size, "steps": steps, **figures}
        write_text(out or run / EVALUATION, json.dumps(content, indent=2) + "\n")
