"""--init-from and --init-vectors: finds and checks a new run's first weights. All collective.

The run saves them before its first step, so that it never needs their source again.
"""

import dataclasses
import hashlib
import json
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.checkpoints.manager import Checkpoint, CheckpointManager
from hpcrec.checkpoints.manifest import Manifest
from hpcrec.comm.world import World
from hpcrec.embedding.config import TableConfig
from hpcrec.embedding.keys import pack_keys
from hpcrec.errors import InputError
from hpcrec.models.config import DlrmConfig
from hpcrec.models.registry import NAME
from hpcrec.options import flag
from hpcrec.training.config import TrainConfig
from hpcrec.training.optim.config import dense_partner
from hpcrec.training.replica import BUFFERS, WEIGHTS
from hpcrec.training.state import resuming
from hpcrec.training.state.fingerprint import RunFingerprint, refuse_differences
from hpcrec.training.state.old_defaults import kept_values, settings_of, unmarked, with_values
from hpcrec.training.state.run_folder import RunFolder
from hpcrec.training.training_plan import TrainingPlan
from hpcrec.training.warm_start.lineage import check_lineage, known_ids
from hpcrec.training.warm_start.origin import FIRST_ROWS, PARENT, STARTED_FROM, FirstRows, as_parent
from hpcrec.training.warm_start.torchrec_state import TorchRecState
from hpcrec.training.warm_start.vectors import from_vectors
from hpcrec.training.warm_start.weights import Initial

logger = logging.getLogger(__name__)

_FREE = ("optimizer", "dense_optimizer", "seed", "table_sizes", "encoding")
_MARKS = (FIRST_ROWS, STARTED_FROM, PARENT)
_VECTORS, _TORCHREC = "vectors", "torchrec"


@dataclass(frozen=True)
class Origin:
    config: TrainConfig  # With a state dict's model.
    earlier: RunFingerprint = field(default_factory=dict)  # For `open_plan`.
    state: TorchRecState | None = None
    kept: tuple[str, ...] = ()  # The settings that have an earlier release's default.

    def identity(self, plan: TrainingPlan) -> RunFingerprint:
        marks = {name: v for name, v in self.earlier.items() if name in _MARKS}
        return unmarked(plan.identity(), self.kept) | marks

    def initial(
        self, plan: TrainingPlan, identity: RunFingerprint, out: Path, world: World
    ) -> Initial | None:
        """For a run that has no checkpoint of its own."""
        config, source = self.config, self.config.init.init_from
        if self.state is not None:
            return _from_torchrec(self.state, config, plan, identity)
        if source is None:
            return from_vectors(config, plan, out) if config.init.init_vectors else None
        parent = resuming.final_checkpoint(CheckpointManager(source, world))
        if parent is None:
            raise _no_checkpoint(source)
        stored = parent.manifest.identity
        model = {name: v for name, v in plan.for_scoring(identity).items() if name not in _FREE}
        refuse_differences(stored, model, source, "Leave such flags out, and its own apply.")
        world.from_root(lambda: check_lineage(config, identity, source, stored))
        renewed = known_ids(config, plan, stored, world).renewed
        _refuse_shared_rows(renewed, identity, config)
        grown = sum(identity["table_sizes"]) - sum(stored["table_sizes"])
        fresh = f", and {count:,} that start afresh" if (count := sum(map(len, renewed))) else ""
        first = from_run(parent, identity, renewed)
        note = "" if first.keeps_state else " The optimizer is another, so its state starts anew."
        logger.info(f"Starting from {parent.folder}, with {grown:,} more ids{fresh}.{note}")
        if (offset := stored.get("logit_offset")) and offset != identity.get("logit_offset"):
            logger.warning(
                f"{source} was trained with --undersampling-rate {math.exp(offset):g}, and this "
                "run is not, so its scores are off until it has relearned the rate of clicks. "
                "Give the same flag to avoid that."
            )
        return first


def find_origin(config: TrainConfig, out: Path | None, overwrite: bool, world: World) -> Origin:
    source = config.init.init_from
    if source and out and source.resolve() == out.resolve():
        raise InputError("--init-from leaves its run as it is. Give another folder as --out.")
    own = _own_identity(out, overwrite, world) if out else {}
    is_file = world.from_root(lambda: source is not None and source.is_file())
    parent = CheckpointManager(source, world).newest_manifest() if source and not is_file else None
    stored = own or (parent and parent.identity)
    kept = kept_values(config, stored, is_parent=not own) if stored else {}
    for name, value in kept.items():
        if (given := settings_of(config)[name]) not in (None, value):
            logger.warning(
                f"The earlier run had {flag(name)} {value}, so that stays in place of {given}. "
                "Only a run that starts afresh can take the new value."
            )
    config = with_values(config, kept)
    config = dataclasses.replace(config, dataset=config.dataset.settled(own))
    mark = _VECTORS if config.init.init_vectors else _TORCHREC if is_file else _mark(parent)
    if own:
        began = own.get(STARTED_FROM)
        if (source or mark) and (began is None or mark not in (None, began)):
            raise InputError(
                f"{out} holds a run that began from other weights. Give --overwrite to replace "
                "it, or another --out."
            )
        return Origin(config, own if began else {}, kept=(*kept,))
    if source is None:
        return Origin(config, {STARTED_FROM: mark} if mark else {})
    if is_file:
        state = TorchRecState(source)
        if config.model == DlrmConfig():
            config = dataclasses.replace(config, model=state.config)
        sizes = state.schema.table_sizes
        earlier = {"table_sizes": list(sizes), **FirstRows(config.run.seed, sizes).marks()}
        return Origin(config, earlier | {STARTED_FROM: mark, PARENT: as_parent(earlier)}, state)
    if parent is None or "table_sizes" not in parent.identity:
        raise _no_checkpoint(source)
    marks = {STARTED_FROM: mark, PARENT: as_parent(parent.identity)}
    earlier = parent.identity | FirstRows.of(parent.identity).marks() | marks
    return Origin(config, earlier, kept=(*kept,))


def _own_identity(out: Path, overwrite: bool, world: World) -> RunFingerprint:
    """Of the run that is about to be resumed, if any."""
    if resuming.wants_overwrite(overwrite, manager := CheckpointManager(out, world)):
        return {}
    if manifest := manager.newest_manifest():
        return manifest.identity
    folder = RunFolder(out, False, lambda: None)
    summary = world.from_root(lambda: folder.earlier_summary() if out.is_dir() else None)
    return dict((summary or {}).get("identity", {}))


def _mark(parent: Manifest | None) -> str | None:
    if parent is None:
        return None
    return hashlib.sha256(json.dumps(parent.identity, sort_keys=True).encode()).hexdigest()[:16]


def _no_checkpoint(source: Path) -> InputError:
    return InputError(
        f"--init-from {source} {'has no checkpoint' if source.exists() else 'does not exist'}. "
        "Give the --out of `hpcrec train`, with --keep-checkpoints 1 or more."
    )


def _refuse_shared_rows(
    renewed: Sequence[Array], identity: RunFingerprint, config: TrainConfig
) -> None:
    for table, size in enumerate(FirstRows.of(identity).table_sizes):
        if len(renewed[table]) and size > (config.tables.qr_threshold or size):
            raise InputError(
                f"under --qr-threshold the ids of table {table} share rows, so those that "
                "--forget-after has retired cannot start afresh. Extend the run's dataset again "
                "with --forget-after 0, or train a new run without --qr-threshold."
            )


def from_run(parent: Checkpoint, identity: RunFingerprint, renewed: Sequence[Array]) -> Initial:
    """For tables that may have grown since."""
    stored, steps = parent.manifest.identity, resuming.position_in(parent.manifest)[1]
    kinds = stored["optimizer"], stored.get("dense_optimizer", dense_partner(stored["optimizer"]))
    same = kinds == (identity["optimizer"], identity["dense_optimizer"])
    kept = WEIGHTS, BUFFERS
    tensors = {n: v for n, v in parent.tensors().items() if same or n.startswith(kept)}
    updates = parent.manifest.state.get("updates", steps) if same else 0
    return Initial(parent.rows, tensors, keeps_state=same, updates=updates, renewed=renewed)


def _from_torchrec(
    state: TorchRecState, config: TrainConfig, plan: TrainingPlan, identity: RunFingerprint
) -> Initial:
    model = {"task": "click", NAME: state.config.name, **state.config.settings()}
    stored = identity | model | TableConfig(pooling=config.tables.pooling).identity()
    refuse_differences(stored, identity, state.path, "Leave such flags out, and its own apply.")
    state.check_fits(plan.schema, prepared=True)  # type: ignore[attr-defined]  # It is of clicks.
    dense = {f"weights.{name}": value for name, value in state.dense.items()}
    return Initial(partial(_torchrec_rows, state), dense)


def _torchrec_rows(state: TorchRecState, world: World) -> Iterator[tuple[Array, Array]]:
    for table in range(len(state.schema.categorical)):
        for start in islice(state.starts(table), world.rank, None, world.size):
            rows = state.piece(table, start)
            yield pack_keys(np.array(table), start + np.arange(len(rows))), rows
