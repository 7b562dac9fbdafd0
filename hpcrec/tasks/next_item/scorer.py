"""An exported session model. Any number of threads may score with it."""

import dataclasses
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.data.sessions.columns import SessionColumns, SessionRecords
from hpcrec.data.unseen import is_among
from hpcrec.embedding.keys import pack_keys
from hpcrec.inference.columns import IdColumn
from hpcrec.inference.description import Description
from hpcrec.inference.scorer import load_dense, on_device
from hpcrec.inference.tables import MappedTables, id_ranges
from hpcrec.models.factory import ModelFactory
from hpcrec.models.sessions.config import SessionConfig
from hpcrec.models.sessions.model import NextItemModel, Shape
from hpcrec.models.sessions.prompts import Sessions
from hpcrec.models.sessions.ranking import (
    PIECE_ITEMS,
    Catalogue,
    Ranking,
    Recommender,
    Scan,
    Shortlist,
    Without,
    histories_of,
    id_pieces,
)
from hpcrec.options import from_json
from hpcrec.tasks.next_item.encoding import SessionEncoder
from hpcrec.tasks.next_item.records import newest_first, unpack

BATCH_SESSIONS = 512
_CHECKED_CUTOFF = 20


class SessionScorer:
    """It is its own catalogue of items."""

    def __init__(
        self,
        folder: Path,
        description: Description,
        factory: ModelFactory,
        target: torch.device | None = None,
    ) -> None:
        self._shape = shape = from_json(Shape, description.features)
        # The model then holds no item table.
        config = from_json(SessionConfig, description.settings)
        self._config = dataclasses.replace(config, softmax="sampled")
        columns, span = from_json(SessionColumns, description.features), config.max_session_length
        self.records = SessionRecords(columns, shape.table_sizes, span, shortest=1)
        self.encoder = SessionEncoder(folder) if description.encoding else None
        self.excludes_seen = bool(description.settings.get("exclude_seen"))
        self.scaling = None if self.encoder is None else self.encoder.manifest.numeric
        self._tables, self._device = MappedTables(folder, description), on_device(target)
        with torch.random.fork_rng([]):
            model = NextItemModel(shape, self._config, factory, self._device.target)
        load_dense(model, folder, self._device)
        self.model, self._recommender = model, Recommender(model, self._device)
        self.id_columns = [*map(IdColumn, columns.categorical, shape.table_sizes, repeat(None))]
        if self.encoder is not None:
            raw = dict(zip(self.encoder.indexes, self.encoder.id_columns, strict=True))
            self.id_columns = [raw[name] for name in columns.categorical]
        self._catalogue: Catalogue = self
        if (index := self.id_columns[0].index) and len(retired := index.retired_ids()):
            self._catalogue = Without(self, partial(is_among, rising=retired))

    def rank(self, sessions: Sessions, k: int, seen: Array | None = None) -> Ranking:
        """Each session needs an event at least. Its row of `seen` is never recommended."""
        return self._recommender.rank(*self._histories(sessions), self._catalogue, k, seen)

    def query_vectors(self, sessions: Sessions) -> Array:
        """[sessions, dimension]. Each needs an event at least."""
        return self._recommender.answers(*self._histories(sessions))[0]

    def table_vectors(self, table: int) -> Iterator[tuple[Array, Array]]:
        """Ids and their vectors, in pieces. An item's score is its vector times the query's."""
        for ids in id_ranges(self._shape.table_sizes[table], self._shape.embedding_dim):
            if table:
                yield ids, self._tables.of_table(table, ids)
            else:
                items = ids[ids >= self._shape.first_item]
                yield items, self.model.comparable(torch.from_numpy(self.rows(items))).numpy()

    def quality(self, pieces: Iterable[Array]) -> tuple[str, int, float | None]:
        hits = count = 0
        for piece in pieces:
            piece = piece[piece["length"] > 0]
            for start in range(0, len(piece), BATCH_SESSIONS):
                sessions = unpack(piece[start : start + BATCH_SESSIONS])
                targets = sessions.newest(1).ids[:, :1]
                earlier, seen = sessions.without_last(), None
                if self.excludes_seen:  # As far back as the records go.
                    seen = newest_first(earlier.lengths, earlier.ids[:, 0], self.records.span)
                hits += int((self.rank(earlier, _CHECKED_CUTOFF, seen).ids == targets).sum())
            count += len(piece)
        return f"Recall@{_CHECKED_CUTOFF}", count, hits / count if count else None

    def _histories(self, sessions: Sessions) -> tuple[Sessions, torch.Tensor]:
        """The events that the model reads, and their rows."""
        if self.encoder and self.encoder.longest:
            sessions = sessions.newest(self.encoder.longest)
        histories, width = histories_of(sessions, self._config), self._shape.embedding_dim
        keys = pack_keys(np.arange(histories.ids.shape[1]), histories.ids)
        rows = self._tables.rows(keys.reshape(-1), width).reshape(*keys.shape, width)
        return histories, self._device.put(rows)

    def rows(self, ids: Array) -> Array:
        return self._tables.of_table(0, ids)

    def shortlist(self, scan: Scan, vectors: Array, struck: Array) -> Shortlist:
        pieces = id_pieces(self._shape.first_item, self._shape.table_sizes[0], PIECE_ITEMS)
        return scan(((ids, self.rows(ids)) for ids in pieces), vectors, struck)
