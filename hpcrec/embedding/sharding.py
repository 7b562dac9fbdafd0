"""How the keys, rows and gradients of one width are divided for their ranks, and joined again."""

import dataclasses

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.keys import Route, route
from hpcrec.embedding.placement import Placement


class WholeRows:
    """Each key goes to its one owner."""

    copies = 1  # Of a key that is sent.

    def __init__(self, layout: RowLayout, placement: Placement) -> None:
        self.placement = placement
        self.layout = layout
        self.held = dataclasses.replace(layout, width=placement.held_width(layout.width))

    def first_column(self, rank: int) -> int:
        return 0

    def route(self, keys: Array) -> Route:
        return route(keys, self.placement.ranks, self.placement.owners)

    def holders(self, keys: Array) -> Array:
        """The rank of each item that `cut` makes of these keys' rows."""
        return self.placement.owners(keys)

    def cut(self, rows: torch.Tensor) -> torch.Tensor:
        """Takes weights, gradients or whole rows."""
        return rows

    def join(self, items: torch.Tensor) -> torch.Tensor:
        """Undoes `cut`."""
        return items


class ColumnSlices(WholeRows):
    """Each key goes to every rank. A slice holds some weights, and then their optimizer state."""

    def __init__(self, layout: RowLayout, placement: Placement) -> None:
        super().__init__(layout, placement)
        self.copies = placement.ranks

    def first_column(self, rank: int) -> int:
        return rank * self.held.width

    def route(self, keys: Array) -> Route:
        return Route(np.tile(keys, self.copies), None, np.full(self.copies, len(keys)))

    def holders(self, keys: Array) -> Array:
        return np.repeat(np.arange(self.copies), len(keys))

    def cut(self, rows: torch.Tensor) -> torch.Tensor:
        """[rows, parts x width] to [ranks x rows, parts x held width]."""
        ranks, width, held = self.copies, self.layout.width, self.held.width
        count, parts = len(rows), rows.shape[1] // width
        rows = rows.reshape(count, parts, width)
        if ranks * held > width:
            rows = torch.nn.functional.pad(rows, (0, ranks * held - width))
        by_rank = rows.reshape(count, parts, ranks, held).permute(2, 0, 1, 3)
        return by_rank.contiguous().view(ranks * count, parts * held)

    def join(self, items: torch.Tensor) -> torch.Tensor:
        ranks, width, held = self.copies, self.layout.width, self.held.width
        count, parts = len(items) // ranks, items.shape[1] // held
        by_row = items.view(ranks, count, parts, held).permute(1, 2, 0, 3)
        rows = by_row.reshape(count, parts, ranks * held)[:, :, :width]
        return rows.contiguous().view(count, parts * width)
