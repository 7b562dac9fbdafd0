"""An item table that is partitioned over the ranks, as inference sees it."""

from collections.abc import Iterator

import numpy as np

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.embedding.keys import owners_of
from hpcrec.models.sessions.model import Shape
from hpcrec.models.sessions.ranking import PIECE_ITEMS, Scan, Shortlist, id_pieces


class PartitionedCatalogue:
    """Collective. Queries travel and rows stay: each rank scores its own items for all ranks.

    The items are table 0, so their ids are their keys.
    """

    def __init__(self, engine: EmbeddingEngine, shape: Shape, world: World) -> None:
        self._engine, self._shape, self._world = engine, shape, world

    def rows(self, ids: Array) -> Array:
        return self._engine.read(ids)

    def shortlist(self, scan: Scan, vectors: Array, struck: Array) -> Shortlist:
        world = self._world
        all_vectors, all_struck = zip(*world.allgather((vectors, struck)), strict=True)
        found = scan(self._own_pieces(), np.concatenate(all_vectors), np.concatenate(all_struck))
        exchange = world.agree_on(np.array([len(part) for part in all_vectors]))
        ids, scores, totals = (
            np.split(world.alltoall(column, exchange), world.size) for column in found
        )
        return Shortlist(np.hstack(ids), np.hstack(scores), np.logaddexp.reduce(totals))

    def _own_pieces(self) -> Iterator[tuple[Array, Array]]:
        world, shape = self._world, self._shape
        for ids in id_pieces(shape.first_item, shape.table_sizes[0], PIECE_ITEMS * world.size):
            own = ids[owners_of(ids, world.size) == world.rank]
            world.meter.beat()
            yield own, self.rows(own)
