"""Cached tables that look up tensors of ids, as a dictionary of `nn.Embedding`s would."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import torch

from hpcrec.api.lookahead import Batch
from hpcrec.api.module import CachedModule, Folder
from hpcrec.api.table import Table, check_ids, integers_of
from hpcrec.arrays import Array
from hpcrec.embedding.keys import ID_BITS
from hpcrec.errors import InputError


class CachedEmbeddings(CachedModule):
    """Named tables, partitioned over the ranks, of which the device holds only a cache.

    The optimizer that is given this module's `parameters()` trains the rows. `cache_ratio` or
    `cache_rows` sizes the cache over all ranks, and changes no result. Rows that are not cached
    lie in host memory, or in files in `store_dir`. All ranks must make the same calls.
    """

    def __init__(
        self,
        tables: Mapping[str, Table],
        *,
        device: torch.device | str | None = None,
        cache_ratio: float | None = None,
        cache_rows: int | None = None,
        store_dir: Folder | None = None,
    ) -> None:
        if not isinstance(tables, Mapping) or not all(
            isinstance(t, Table) for t in tables.values()
        ):
            raise InputError("give tables by name, as in {'user': hpcrec.Table(1000, 16)}.")
        super().__init__(tables, device, cache_ratio, cache_rows, store_dir)

    # torch.compile would trace numpy as torch.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, ids: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Takes ids of any shape for any of the tables. Gives [*shape, embedding_dim] for each."""
        specs, rows = self._tables.specs, self._look_up(self._keys_of(ids))
        names = [name for name in specs if name in ids]
        parts = dict(zip(names, rows.split([ids[name].numel() for name in names]), strict=True))
        # Copies, since the views that `split` gives may not be changed in place.
        return {
            name: parts[name][:, : specs[name].embedding_dim]
            .to(self.rows.dtype, copy=True)
            .view(*own.shape, specs[name].embedding_dim)
            for name, own in ids.items()
        }

    def lookahead(
        self, batches: Iterable[Batch], ids_of: Callable[[Batch], Mapping[str, torch.Tensor]]
    ) -> Iterator[Batch]:
        """Yields the batches, and prepares the next ones' rows while the model computes.

        `ids_of(batch)` is what this module will be called with. It changes no result.
        """
        return self._lookahead.over(batches, lambda batch: copy.copy(ids_of(batch)), self._keys_of)

    def _keys_of(self, ids: Mapping[str, torch.Tensor]) -> Array:
        specs = self._tables.specs
        if not isinstance(ids, Mapping):
            raise InputError(f"give ids by table, as in {{{next(iter(specs))!r}: ids}}.")
        if unknown := [name for name in ids if name not in specs]:
            raise InputError(f"there is no table {unknown[0]!r}. The tables are {list(specs)}.")
        parts = [np.empty(0, np.int64)]
        for number, (name, table) in enumerate(specs.items()):
            if name in ids:
                own = integers_of(ids[name], f"the ids of {name!r}")
                check_ids(own, repr(name), table)
                parts.append(own + (number << ID_BITS))
        return np.concatenate(parts)
