"""Weights from elsewhere, fitted to a new run's tables and optimizers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.data.unseen import is_among
from hpcrec.embedding.config import Optimizer, RowLayout
from hpcrec.embedding.group import Pieces
from hpcrec.embedding.keys import ID_BITS, pack_keys
from hpcrec.embedding.table import Table
from hpcrec.errors import InputError
from hpcrec.models.sessions.successors import SUCCESSORS, carried_over
from hpcrec.training.replica import BUFFERS, WEIGHTS, Replica
from hpcrec.training.trainer import Trainer

ITEMS = "weights.items"  # The item table, where full softmax keeps it among the dense weights.


@dataclass(frozen=True)
class Initial:
    """The rows and dense tensors that a new run starts from."""

    pieces: Callable[[World], Pieces]  # Each from any one rank, and of one width.
    tensors: dict[str, Array] = field(default_factory=dict)  # Named as in a checkpoint.
    keeps_state: bool = False  # Of the optimizers. Otherwise only the rows' weights count.
    updates: int = 0
    item_rows: Callable[[], Pieces] | None = None  # Ids and rows to put into ITEMS.
    # By table, the rising ids that start afresh, as they now stand for other values or for none.
    renewed: Sequence[Array] = ()

    def rows(self, tables: Sequence[Table], kind: Optimizer, world: World) -> Pieces:
        pieces = self.pieces(world) if self.keeps_state else self._fresh(tables, kind, world)
        keys = [pack_keys(np.array(table), ids) for table, ids in enumerate(self.renewed)]
        return _without(np.concatenate(keys), pieces) if any(map(len, keys)) else pieces

    def put_into(self, trainer: Trainer) -> None:
        device, own = trainer.device, trainer.dense.state()
        if self.tensors and (new := {n for n in own if n.startswith(WEIGHTS)} - {*self.tensors}):
            raise InputError(f"the model in --init-from has no {min(new)}. Give the same model.")
        self._restore_buffers(trainer.task.replica)
        for name, value in self.tensors.items():
            if name.startswith(("precision.", BUFFERS, "rank_")):  # The loss scale starts anew.
                continue
            grown = name.endswith(".items") and name in own
            target = own[name][: len(value)] if grown else own.get(name)
            if target is None or target.shape != value.shape:
                raise InputError(
                    "the model in --init-from takes other features than the dataset has, or has "
                    "other layers. Give a dataset with the same columns, and the same model."
                )
            if grown and self.renewed and len(self.renewed[0]):
                renewed = device.put_index(self.renewed[0])
                fresh = target.index_select(0, renewed)
                target.copy_(device.put(value)).index_copy_(0, renewed, fresh)
            else:
                target.copy_(device.put(value))
        for ids, rows in self.item_rows() if self.item_rows else ():
            own[ITEMS].index_copy_(0, device.put_index(ids), device.put(rows))
        trainer.update.count = self.updates

    def _restore_buffers(self, replica: Replica) -> None:
        own = replica.buffers_of(SUCCESSORS)
        replica.restore(self.tensors)
        if own and self.renewed:
            fitted = carried_over(
                replica.buffers_of(SUCCESSORS), len(own["items"]), self.renewed[0]
            )
            replica.restore({BUFFERS + SUCCESSORS + name: one for name, one in fitted.items()})

    def _fresh(
        self, tables: Sequence[Table], kind: Optimizer, world: World
    ) -> Iterator[tuple[Array, Array]]:
        for keys, stored in self.pieces(world):
            if len(keys):
                width = tables[keys[0] >> ID_BITS].width
                rows = np.zeros((len(keys), RowLayout(width, kind).columns), np.float32)
                rows[:, :width] = stored[:, :width]
                yield keys, rows


def _without(dropped: Array, pieces: Pieces) -> Pieces:
    """A row that is not restored has its first weights, and no optimizer state."""
    for keys, rows in pieces:
        if (kept := ~is_among(keys, dropped)).any():
            yield keys[kept], rows[kept]
