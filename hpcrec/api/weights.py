"""Whole tables as tensors, for those that fit in host memory. Everything here is collective."""

from collections.abc import Collection, Mapping

import numpy as np
import torch

from hpcrec.api.job import current_job
from hpcrec.api.table import Table
from hpcrec.api.tables import Tables
from hpcrec.embedding.group import Pieces
from hpcrec.embedding.keys import ID_BITS
from hpcrec.embedding.stores.store import item_pieces
from hpcrec.errors import InputError
from hpcrec.runtime.host_memory import available_bytes


def check_room(tables: Collection[Table], copies: int, purpose: str, fix: str) -> None:
    world = current_job().world
    size = sum(4 * table.num_embeddings * table.embedding_dim for table in tables)
    left = min(world.allgather(available_bytes()))
    if copies * size > left:
        raise InputError(
            f"{purpose} needs {copies * size / 1e9:,.1f} GB of host memory for whole tables, and "
            f"{left / 1e9:,.1f} GB are left. {fix}"
        )


def read_weights(tables: Tables) -> dict[str, torch.Tensor]:
    """Every rank gets a copy of all of them."""
    weights = {}
    for number, (name, table) in enumerate(tables.specs.items()):
        whole = np.empty((table.num_embeddings, table.embedding_dim), np.float32)
        for ids in item_pieces(*whole.shape):
            keys = np.arange(ids.start, ids.stop) + (number << ID_BITS)
            whole[ids] = tables.rows.engine.read(keys)[:, : table.embedding_dim]
        weights[name] = torch.from_numpy(whole)
    return weights


def write_weights(tables: Tables, weights: Mapping[str, torch.Tensor]) -> None:
    """Takes rank 0's tensors, and forgets these tables' optimizer state."""
    numbers = {name: number for number, name in enumerate(tables.specs)}

    def pieces() -> Pieces:
        for keys, rows in tables.rows.engine.changed_rows():
            kept = ~np.isin(keys >> ID_BITS, [numbers[name] for name in weights])
            yield keys[kept], rows[kept]
        for name in weights if tables.world.is_root else ():
            for ids in item_pieces(*weights[name].shape):
                keys = np.arange(ids.start, ids.stop) + (numbers[name] << ID_BITS)
                yield keys, weights[name][ids].detach().to("cpu", torch.float32).numpy()

    if weights:
        tables.refill(pieces())
    if len(weights) == len(numbers):
        tables.steps = 0
