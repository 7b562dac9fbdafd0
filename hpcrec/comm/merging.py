"""Brings together on rank 0 what the ranks have worked out apart, in bounded memory."""

from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np

from hpcrec.arrays import Array
from hpcrec.comm.world import World

T = TypeVar("T")

PIECE_BYTES = 1 << 22
_ARRAY_BYTES = 128  # About what an empty array takes.


def merged(own: T, merge: Callable[[T, T], T], world: World) -> T:
    """Collective. Only rank 0 gets the whole. mpi4py merges in a tree, two values at a time."""
    if world.size == 1:
        return own
    with world.meter.phase("exchange"):
        whole = world.comm.reduce(own, merge)
    return cast(T, whole) if world.is_root else own


class InRowOrder:
    """Collective. Takes the ranks' consecutive shares of batches, and sends many at a time."""

    def __init__(self, take: Callable[[Array], object], world: World) -> None:
        """Only rank 0 calls `take`."""
        self._take, self._world = take, world
        self._waiting: list[Array] = []
        self._bytes = 0  # On all ranks, so that they agree when to send.

    def add(self, share: Array, global_size: int) -> None:
        self._waiting.append(share)
        self._bytes += global_size * share.itemsize + _ARRAY_BYTES * self._world.size
        if self._bytes >= PIECE_BYTES:
            self.flush()

    def flush(self) -> None:
        by_batch = zip(*self._world.collect(self._waiting), strict=True)
        self._waiting, self._bytes = [], 0
        if shares := [share for batch in by_batch for share in batch]:
            self._take(np.concatenate(shares))
