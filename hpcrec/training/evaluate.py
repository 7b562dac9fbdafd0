"""`evaluate`: scores the validation and test rows with a run's best or newest checkpoint."""

import json
from pathlib import Path

from hpcrec.checkpoints.manager import CheckpointManager
from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.models.registry import CODE
from hpcrec.storage.outputs import check_file, new_file
from hpcrec.training.config import TrainConfig
from hpcrec.training.logs.console import Console
from hpcrec.training.setup import machine
from hpcrec.training.setup.builder import open_trainer
from hpcrec.training.state.fingerprint import refuse_differences
from hpcrec.training.state.resuming import final_checkpoint
from hpcrec.training.state.run_folder import EVALUATION, is_evaluation, own_paths
from hpcrec.training.training_plan import TITLES, open_plan

_VERSION = 1


def evaluate(
    config: TrainConfig, run: Path, out: Path | None, overwrite: bool, world: World
) -> None:
    out = world.from_root(lambda: _check_out(config, run, out or run / EVALUATION, overwrite))
    machine.use_huge_pages()
    say = Console(world.is_root).say
    checkpoint = final_checkpoint(CheckpointManager(run, world), say)
    if checkpoint is None:
        raise InputError(
            f"{run} has no checkpoint. Wait for its first, or train with --keep-checkpoints 1."
        )
    plan = open_plan(config, world, checkpoint.manifest.identity)
    needed = plan.for_scoring(identity := plan.identity())
    if identity.get(CODE) != checkpoint.manifest.identity.get(CODE):
        say(f"Warning: {config.model.name} is not the code that the checkpoint was trained with.")
    advice = "Give a dataset that is encoded like the one it trained on."
    refuse_differences(checkpoint.manifest.identity, needed, run, advice)

    say(f"Scoring {checkpoint.folder}.")
    last_epoch, figures = plan.run.epochs or 1, {}
    with open_trainer(config, plan, checkpoint, world, say) as (trainer, _):
        for split, title in TITLES.items():
            batches = plan.reader(split, last_epoch).batches()
            figures[title] = trainer.evaluate(batches, plan.evaluation(split, last_epoch, None))
            say("\n".join(plan.result_lines(split, figures[title])))
    if world.is_root:
        steps = checkpoint.manifest.state["progress"]["run"]["steps"]
        content = {"format_version": _VERSION, "ranks": world.size, "steps": steps, **figures}
        with new_file(out) as temporary:
            temporary.write_text(json.dumps(content, indent=2) + "\n")


def _check_out(config: TrainConfig, run: Path, out: Path, overwrite: bool) -> Path:
    dataset = config.dataset.location
    inputs = [*own_paths(run), *([dataset] if isinstance(dataset, Path) else [])]
    return check_file(out, inputs, overwrite, is_own=is_evaluation)
