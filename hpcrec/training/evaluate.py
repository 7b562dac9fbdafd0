"""`evaluate`: scores the validation and test rows with a run's best or newest checkpoint."""

import json
import logging
from contextlib import ExitStack
from pathlib import Path

from hpcrec.checkpoints.manager import CheckpointManager
from hpcrec.comm.world import World
from hpcrec.data.location import folder_at
from hpcrec.data.unseen_shares import warnings_for_a_run
from hpcrec.errors import InputError
from hpcrec.models.registry import CODE
from hpcrec.storage.outputs import check_file, new_file
from hpcrec.training.config import TrainConfig
from hpcrec.training.setup import machine
from hpcrec.training.setup.builder import open_trainer
from hpcrec.training.state.fingerprint import refuse_differences
from hpcrec.training.state.resuming import final_checkpoint
from hpcrec.training.state.run_folder import EVALUATION, is_evaluation, own_paths
from hpcrec.training.training_plan import TITLES, open_plan
from hpcrec.training.warm_start.lineage import check_lineage, known_ids
from hpcrec.training.warm_start.origin import FirstRows
from hpcrec.training.warm_start.sources import from_run

logger = logging.getLogger(__name__)

_VERSION = 1


def evaluate(
    config: TrainConfig, run: Path, out: Path | None, overwrite: bool, world: World
) -> None:
    out = world.from_root(lambda: _check_out(config, run, out or run / EVALUATION, overwrite))
    machine.use_huge_pages()
    checkpoint = final_checkpoint(CheckpointManager(run, world))
    if checkpoint is None:
        raise InputError(
            f"{run} has no checkpoint. Wait for its first, or train with --keep-checkpoints 1."
        )
    stored = checkpoint.manifest.identity
    plan = open_plan(config, world, stored | FirstRows.of(stored).marks())
    needed = plan.for_scoring(identity := plan.identity())
    if identity.get(CODE) != stored.get(CODE):
        logger.warning(f"{config.model.name} is not the code that the checkpoint was trained with.")
    advice = "Give a dataset that is encoded like the one it trained on."
    # Other sizes by flag mean other ids, since those of .npy files are taken modulo them.
    is_sized = config.dataset.num_embeddings or config.dataset.num_embeddings_per_feature
    free = ("encoding",) if is_sized else ("encoding", "table_sizes")
    refuse_differences(stored, {n: v for n, v in needed.items() if n not in free}, run, advice)
    is_extended = any(stored[name] != identity[name] for name in free)
    if is_extended or stored["encoding"]:  # Unrelated datasets may have the same digest.
        world.from_root(lambda: check_lineage(config, identity, run, stored))

    logger.info(f"Scoring {checkpoint.folder}.")
    last_epoch, figures = plan.run.epochs or 1, {}
    known = known_ids(config, plan, stored, world) if is_extended else None
    # Renewed ids are hidden, and may share their rows. Only counted successors could name them.
    renewed = known.renewed if known and config.sessions.successor_boost else ()
    start = from_run(checkpoint, identity, renewed) if is_extended else checkpoint
    with open_trainer(config, plan, start, world) as (trainer, _), ExitStack() as stack:
        if known is not None:
            stack.enter_context(plan.scoring_as(stored, known, trainer.task))
        for split, title in TITLES.items():
            batches = plan.reader(split, last_epoch).batches()
            figures[title] = trainer.evaluate(batches, plan.evaluation(split, last_epoch, None))
            logger.info("\n".join(plan.result_lines(split, figures[title])))
    if world.is_root:
        if (location := config.dataset.location) is not None and stored["encoding"]:
            folder = folder_at(location, config.dataset.reader)
            for text in warnings_for_a_run(folder, stored["encoding"]):
                logger.warning(text)
        steps = checkpoint.manifest.state["progress"]["run"]["steps"]
        content = {"format_version": _VERSION, "ranks": world.size, "steps": steps, **figures}
        with new_file(out) as temporary:
            temporary.write_text(json.dumps(content, indent=2) + "\n")


def _check_out(config: TrainConfig, run: Path, out: Path, overwrite: bool) -> Path:
    dataset = config.dataset.location
    inputs = [*own_paths(run), *([dataset] if isinstance(dataset, Path) else [])]
    return check_file(out, inputs, overwrite, is_own=is_evaluation)
