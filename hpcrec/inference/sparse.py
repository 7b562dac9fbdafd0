"""Tables of which training changed few rows. A model stores those, and makes the others again."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.checkpoints.manager import Checkpoint
from hpcrec.comm.world import World
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.keys import ID_BITS, pack_keys
from hpcrec.embedding.table import Table
from hpcrec.inference.description import Description, index_path
from hpcrec.inference.tables import MappedTables, id_ranges
from hpcrec.schema import MAX_TABLE_SIZE
from hpcrec.storage.tensor_files import Streamed, TensorFile, write_tensors

SPARSE = "sparse"  # Among a description's features: the `tables`' numbers, and the `seed`.

_KEYS = "trained_keys"
_FEWEST_ROWS, _MOST_TRAINED = 1 << 20, 0.25  # Other tables are worth their faster lookup.


class TrainedKeys:
    """Of the sparse tables, in rising order, which is also that of their stored rows."""

    def __init__(self, keys: Array, is_sparse: Array) -> None:
        self._keys, self.is_sparse = keys, is_sparse
        self._borders = np.searchsorted(keys, np.arange(len(is_sparse) + 1) << ID_BITS)

    @staticmethod
    def of(checkpoint: Checkpoint, tables: Sequence[Table]) -> "TrainedKeys | None":
        sizes, counts = np.array([table.rows for table in tables]), np.zeros(len(tables))
        for keys, _ in checkpoint.rows(World.alone()) if (sizes > _FEWEST_ROWS).any() else ():
            counts += np.bincount(keys >> ID_BITS, minlength=len(tables))
        if not (is_sparse := (sizes > _FEWEST_ROWS) & (counts < _MOST_TRAINED * sizes)).any():
            return None
        found, end = np.empty(int(counts[is_sparse].sum()), np.int64), 0
        for keys, _ in checkpoint.rows(World.alone()):
            own = keys[is_sparse[keys >> ID_BITS]]
            found[end : end + len(own)], end = own, end + len(own)
        found.sort()
        return TrainedKeys(found, is_sparse)

    def stored_rows(self, tables: Sequence[Table]) -> list[int]:
        return np.where(self.is_sparse, np.diff(self._borders), [t.rows for t in tables]).tolist()

    def stored(self, keys: Array) -> tuple[Array, Array]:
        """Whether each key's row is stored, and its key with that row's place for its id."""
        tables, stored = keys >> ID_BITS, keys.copy()
        is_stored = ~self.is_sparse[tables]
        own = np.flatnonzero(~is_stored if len(self._keys) else ())
        places = np.minimum(np.searchsorted(self._keys, keys[own]), len(self._keys) - 1)
        is_stored[own] = self._keys[places] == keys[own]
        stored[own] = pack_keys(tables[own], places - self._borders[tables[own]])
        return is_stored, stored

    def ids(self, table: int) -> Array:
        return self._keys[self._borders[table] : self._borders[table + 1]] % MAX_TABLE_SIZE

    def write(self, folder: Path) -> None:
        write_tensors(index_path(folder, _KEYS), {_KEYS: Streamed.of(self._keys)})


class SparseTables:
    def __init__(self, folder: Path, description: Description, tables: Sequence[Table]) -> None:
        self._mapped, sparse = MappedTables(folder, description), description.features[SPARSE]
        keys = TensorFile(index_path(folder, _KEYS), read_at_random=True).tensors[_KEYS]
        self._trained = TrainedKeys(keys, np.isin(np.arange(len(tables)), sparse["tables"]))
        layout = RowLayout(max(table.width for table in tables), "sgd")
        self._first_values = RowInitializer.of(tables, layout, sparse["seed"])

    def stored_ids(self, table: int) -> Iterator[Array]:
        """In pieces."""
        places = id_ranges(self._mapped.sizes[table], int(self._mapped.widths[table]))
        return (
            map(self._trained.ids(table).take, places) if self._trained.is_sparse[table] else places
        )

    def rows(self, keys: Array, width: int) -> Array:
        """As those of `MappedTables`."""
        is_stored, stored = self._trained.stored(keys)
        rows = np.zeros((len(keys), width), np.float32)
        rows[is_stored] = self._mapped.rows(stored[is_stored], width)
        made = self._first_values.make(others := keys[~is_stored])[:, :width]
        made[np.arange(made.shape[1]) >= self._mapped.widths[others >> ID_BITS, None]] = 0
        rows[~is_stored, : made.shape[1]] = made
        return rows
