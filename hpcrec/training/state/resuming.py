"""Where a launch takes up a run: at its start, at a checkpoint, or nowhere, as it is finished."""

import dataclasses
import logging
import os
from typing import Any, Literal

from hpcrec.checkpoints.manager import Checkpoint, CheckpointManager
from hpcrec.checkpoints.manifest import Manifest
from hpcrec.errors import InputError
from hpcrec.training.config import RunConfig
from hpcrec.training.state.fingerprint import RunFingerprint, refuse_differences
from hpcrec.training.state.records import SUMMARY
from hpcrec.training.state.run_folder import RunFolder
from hpcrec.training.stopping import Position, Watch
from hpcrec.training.training_plan import TrainingPlan

logger = logging.getLogger(__name__)

_ADVICE = "Give the earlier settings to go on with it, --overwrite to replace it, or another --out."


def slurm_job() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def is_requeued() -> bool:
    return os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def wants_overwrite(asked: bool, manager: CheckpointManager) -> bool:
    """A requeued job repeats its command, but must not erase its own checkpoints."""
    if not (asked and manager.world.from_root(is_requeued)):
        return asked
    manifest = manager.newest_manifest()
    return manifest is None or manifest.state["slurm_job"] != manager.world.from_root(slurm_job)


def starting_point(
    folder: RunFolder,
    manager: CheckpointManager,
    identity: RunFingerprint,
    plan: TrainingPlan,
) -> Checkpoint | Literal["start", "finished"]:
    """Collective."""
    run, summary = plan.run, manager.world.from_root(folder.earlier_summary)
    is_damaged = summary is None and manager.world.from_root((folder.path / SUMMARY).exists)
    if summary is not None:
        if "identity" not in summary:
            raise InputError(
                f"{folder.path} holds a finished run. Give --overwrite, or another --out."
            )
        refuse_differences(summary["identity"], identity, folder.path, _ADVICE)
        if _is_finished(summary, run, plan.watch):
            return "finished"
    if manifest := manager.newest_manifest():
        refuse_differences(manifest.identity, identity, folder.path, _ADVICE)
    checkpoint = manager.newest_whole(logger.info)
    if checkpoint is None:
        if summary is not None:
            raise InputError(
                f"{folder.path} holds a finished run of {summary['train']['steps']} steps, "
                "and no checkpoint to go on from. Give --overwrite, or another --out."
            )
        if is_damaged:
            raise InputError(
                f"{folder.path / SUMMARY} is damaged, and the run has no checkpoint to write it "
                "again from. Restore it from a copy, or give --overwrite to train again."
            )
        return "start"
    if is_damaged:
        logger.warning(f"{folder.path / SUMMARY} is damaged, and will be written again.")
    if overshoot := _overshoot(*position_in(checkpoint.manifest), run):
        raise InputError(f"{folder.path} has reached {overshoot}. {_ADVICE}")
    return checkpoint


def position_in(manifest: Manifest) -> tuple[Position, int]:
    """Also gives the steps over all epochs."""
    steps = manifest.state["progress"]["run"]["steps"]
    return Position.from_json(manifest.state["position"], steps), steps


def final_checkpoint(manager: CheckpointManager) -> Checkpoint | None:
    """Collective. The run's model: its best step with early stopping, and else its newest.

    The run may still be training, so the checkpoint's files are held open.
    """
    best = _best_step(manager)
    while (
        checkpoint := manager.newest_whole(logger.info, best, held=True)
    ) is None and best is not None:
        if (newer := _best_step(manager)) == best:
            raise _lost(best)
        best = newer
    return checkpoint


def checkpoint_of(best_step: int, manager: CheckpointManager) -> Checkpoint:
    """Collective."""
    if (checkpoint := manager.newest_whole(logger.info, best_step)) is None:
        raise _lost(best_step)
    return checkpoint


def _best_step(manager: CheckpointManager) -> int | None:
    manifest = manager.newest_manifest()
    if manifest is None or not manifest.identity.get("early_stopping"):
        return None
    return best["step"] if (best := position_in(manifest)[0].best()) else None


def _lost(best_step: int) -> InputError:
    return InputError(
        f"the checkpoint of step {best_step}, the run's best, is missing. Restore it from a "
        "copy, or start again with `hpcrec train --overwrite`."
    )


def _is_finished(summary: dict[str, Any], run: RunConfig, watch: Watch) -> bool:
    steps, by_epoch = summary["train"]["steps"], summary["val_by_epoch"]
    history = summary.get("val_by_step")
    stored = {"epoch": len(by_epoch) + 1, "step": 0, "validations": by_epoch, "history": history}
    position = dataclasses.replace(Position.from_json(stored, steps), watch=watch)
    return position.ending(run, steps) is not None and not _overshoot(position, steps, run)


def _overshoot(position: Position, steps: int, run: RunConfig) -> str | None:
    validated = position.history[-1]["epoch"] if position.history else 0
    begun = position.epoch if position.step else validated
    if begun > run.epoch_limit:
        return f"epoch {begun}, past --epochs {run.epoch_limit}"
    if run.max_steps is not None and steps > run.max_steps:
        return f"step {steps}, past --max-steps {run.max_steps}"
    return None
