"""`evaluate`: scores the validation and test rows with a run's best or newest checkpoint."""

import json
from pathlib import Path

from hpcrec.atomic import write_text
from hpcrec.checkpoints.shelf import Shelf
from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.models.registry import CODE
from hpcrec.training import machine
from hpcrec.training.assembly import open_trainer
from hpcrec.training.config import TrainConfig
from hpcrec.training.console import Console
from hpcrec.training.course import TITLES
from hpcrec.training.courses import open_course
from hpcrec.training.identity import refuse_differences
from hpcrec.training.resuming import final_checkpoint
from hpcrec.training.run_folder import EVALUATION

_VERSION = 1


def evaluate(config: TrainConfig, run: Path, out: Path | None, world: World) -> None:
    machine.use_huge_pages()
    say = Console(world.is_root).say
    checkpoint = final_checkpoint(Shelf(run, world), say)
    if checkpoint is None:
        raise InputError(
            f"{run} has no checkpoint. Wait for its first, or train with --keep-checkpoints 1."
        )
    course = open_course(config, world, checkpoint.manifest.identity)
    needed = course.for_scoring(identity := course.identity())
    if identity.get(CODE) != checkpoint.manifest.identity.get(CODE):
        say(f"Warning: {config.model.name} is not the code that the checkpoint was trained with.")
    advice = "Give a dataset that is encoded like the one it trained on."
    refuse_differences(checkpoint.manifest.identity, needed, run, advice)

    say(f"Scoring {checkpoint.folder}.")
    last_epoch, figures = course.run.epochs or 1, {}
    with open_trainer(config, course, checkpoint, world, say) as (trainer, _):
        for split, title in TITLES.items():
            batches = course.reader(split, last_epoch).batches()
            figures[title] = trainer.evaluate(batches, course.evaluation(split, last_epoch, None))
            say("\n".join(course.result_lines(split, figures[title])))
    if world.is_root:
        steps = checkpoint.manifest.state["progress"]["run"]["steps"]
        content = {"format_version": _VERSION, "ranks": world.size, "steps": steps, **figures}
        write_text(out or run / EVALUATION, json.dumps(content, indent=2) + "\n")
