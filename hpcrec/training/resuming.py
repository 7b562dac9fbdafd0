"""Where a launch takes up a run: at its start, at a checkpoint, or nowhere, as it is finished."""

import os
from collections.abc import Callable
from typing import Literal

from hpcrec.checkpoints.shelf import Checkpoint, Shelf
from hpcrec.errors import InputError
from hpcrec.training.identity import Identity, refuse_differences
from hpcrec.training.run_folder import RunFolder

_ADVICE = "Give the earlier settings to go on with it, --overwrite to replace it, or another --out."


def slurm_job() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def wants_overwrite(asked: bool, shelf: Shelf) -> bool:
    """A requeued job repeats its command, but must not erase its own checkpoints."""
    requeued = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    if not (asked and shelf.world.from_root(lambda: requeued)):
        return asked
    manifest = shelf.newest_manifest()
    return manifest is None or manifest.state["slurm_job"] != shelf.world.from_root(slurm_job)


def starting_point(
    folder: RunFolder, shelf: Shelf, identity: Identity, epochs: int, say: Callable[[str], None]
) -> Checkpoint | Literal["start", "finished"]:
    """Collective."""
    summary = shelf.world.from_root(folder.earlier_summary)
    if summary is not None:
        if "identity" not in summary:
            raise InputError(
                f"{folder.path} holds a finished run. Give --overwrite, or another --out."
            )
        refuse_differences(summary["identity"], identity, folder.path, _ADVICE)
        if epochs == len(summary["val_by_epoch"]):
            return "finished"
    if manifest := shelf.newest_manifest():
        refuse_differences(manifest.identity, identity, folder.path, _ADVICE)
    checkpoint = shelf.newest_whole(say)
    if checkpoint is None:
        if summary is not None:
            raise InputError(
                f"{folder.path} holds a finished run of {len(summary['val_by_epoch'])} epochs, "
                "and no checkpoint to go on from. Give --overwrite, or another --out."
            )
        return "start"
    position = checkpoint.manifest.state["position"]
    begun = position["epoch"] - (position["step"] == 0)
    if begun > epochs:
        raise InputError(
            f"{folder.path} has reached epoch {begun}, past --epochs {epochs}. {_ADVICE}"
        )
    return checkpoint
