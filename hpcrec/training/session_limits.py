"""Whether the item table of full softmax fits."""

import socket

from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.host_memory import available_bytes
from hpcrec.models.sessions.config import SessionConfig
from hpcrec.models.sessions.model import Shape

_TABLE_COPIES = 7  # Weights, two moments, the summed gradient, and those of a backward pass.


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
