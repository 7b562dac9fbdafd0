"""Settings that a run on sessions refuses."""

import dataclasses
import socket

from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.host_memory import available_bytes
from hpcrec.models.sessions.config import SessionConfig
from hpcrec.models.sessions.model import Shape
from hpcrec.options import Options, flag
from hpcrec.training.config import TrainConfig

_TABLE_COPIES = 7  # Weights, two moments, the summed gradient, and those of a backward pass.


def refuse_click_flags(config: TrainConfig) -> None:
    pinned = ["interaction"] if config.model.interaction == "dot" else []  # In every config.toml.
    for_clicks = [
        *_changed(config.model) - {"embedding_dim", *pinned},
        *_changed(config.tables) - {"sharding", "store_precision"},
        *_changed(config.run) & {"target_auroc", "early_stopping_patience"},
        *_changed(config.dataset) & {"multi_hot_sizes", "undersampling_rate", "kaggle", "reader"},
    ]
    if for_clicks:
        raise InputError(
            f"{config.dataset.location} holds sessions, and these settings are for click data: "
            f"{', '.join(map(flag, sorted(for_clicks)))}. Leave them out of flags and recipe."
        )


def _changed(section: Options) -> set[str]:
    return {f.name for f in dataclasses.fields(section) if getattr(section, f.name) != f.default}


def check_item_table(shape: Shape, config: SessionConfig, world: World) -> None:
    """Collective."""
    host, items, refusal = socket.gethostname(), shape.table_sizes[0], None
    needed = world.allgather(host).count(host) * _TABLE_COPIES * 4 * items * shape.embedding_dim
    if config.softmax == "full" and needed > (memory := available_bytes()):
        refusal = (
            f"full softmax keeps all {items:,} items on every rank. That needs {needed / 1e9:,.1f} "
            f"GB on {host}, which has {memory / 1e9:,.1f} GB for this job. Give --softmax sampled."
        )
    if refusal := world.first_problem(refusal):
        raise InputError(refusal)
