"""Next-item prediction behind the loop's interface."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.data.sessions.columns import SCORING
from hpcrec.data.sessions.config import DaysConfig
from hpcrec.data.sessions.days import Days
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.embedding.keys import owners_of, pack_keys
from hpcrec.embedding.table import Table
from hpcrec.models.factory import ModelFactory
from hpcrec.models.sessions import rng
from hpcrec.models.sessions.config import SessionConfig
from hpcrec.models.sessions.model import NextItemModel, Shape, first_row_bound
from hpcrec.models.sessions.objective import count_targets, summed_loss
from hpcrec.models.sessions.prompts import Sessions
from hpcrec.models.sessions.ranking import (
    PIECE_ITEMS,
    ArrayCatalogue,
    Catalogue,
    Recommender,
    Scan,
    Shortlist,
    Without,
    histories_of,
    id_pieces,
)
from hpcrec.models.sessions.softmax import Candidates
from hpcrec.models.sessions.successors import SUCCESSORS, add_day
from hpcrec.runtime.device import Device
from hpcrec.tasks.next_item.records import newest_first, score_dtype, unpack
from hpcrec.tasks.next_item.seen import SEEN
from hpcrec.training.replica import Replica, set_tensors
from hpcrec.training.task import Scores


def shape_of(days: Days, embedding_dim: int) -> Shape:
    records = days.records
    return Shape(records.table_sizes, len(records.columns.numeric), embedding_dim, days.first_item)


def engine_tables(shape: Shape, config: SessionConfig) -> list[Table]:
    """With full softmax the model holds the items, and table 0 only keeps their place."""
    items = 1 if config.softmax == "full" else shape.table_sizes[0]
    sizes = items, *shape.table_sizes[1:]
    return [Table(rows, shape.embedding_dim, first_row_bound(config)) for rows in sizes]


def mark_for_training(
    samples: Array, step: int, config: SessionConfig, first_item: int, seed: int, world: World
) -> None:
    """Collective. The weight turns the loop's mean over sessions into one over targets."""
    samples["step"] = step
    draw = rng.Draw(seed, step, samples["position"])
    own = len(samples), count_targets(unpack(samples), config, first_item, draw)
    sessions, targets = np.sum(world.allgather(own), axis=0)
    samples["weight"] = sessions / max(targets, 1)


class NextItemTask:
    """A next-item model with its tables' keys and its loss."""

    def __init__(
        self,
        shape: Shape,
        config: SessionConfig,
        encoder: ModelFactory,
        days: DaysConfig,
        seed: int,
        engine: EmbeddingEngine,
        world: World,
        device: Device,
    ) -> None:
        self._model = NextItemModel(shape, config, encoder, device.target)
        self.model: torch.nn.Module = self._model
        self.replica, self._encoder = Replica(self.model, seed, world, device), encoder
        self.width = shape.embedding_dim
        self._shape, self._config, self._seed = shape, config, seed
        self._top_k, self._exclude_seen = max(*days.all_cutoffs, days.top_k), days.exclude_seen
        self._cached_tables = np.arange(config.softmax == "full", len(shape.table_sizes))
        self._partitioned = PartitionedCatalogue(engine, shape, world)
        self._device = device
        self.is_left_out: Callable[[Array], Array] | None = None  # Items not to be recommended.
        # Takes a step. Collective, and gives the counted successors of a day that begins with it.
        self.new_successors: Callable[[int], dict[str, Array] | None] = lambda step: None

    def set_successors(self, buffers: dict[str, Array]) -> None:
        assert self._model.successors is not None
        set_tensors(self._model.successors, buffers, self._device)

    def describe(self) -> str:
        config, weights = self._config, sum(p.numel() for p in self.model.parameters())
        return (
            f"{self._encoder.describe()}, width {config.model_width}, "
            f"{config.objective} training, {config.softmax} softmax over "
            f"{self._shape.table_sizes[0] - self._shape.first_item:,} items, "
            f"{weights:,} dense weights"
        )

    def begin_step(self, step: int) -> None:
        self.replica.begin_step(step)
        if today := self.new_successors(step):
            self.set_successors(add_day(self.replica.buffers_of(SUCCESSORS), today))

    def keys(self, samples: Array) -> Array:
        """The events' come first, and then the negatives'. Scoring looks up no target."""
        if not len(samples) or samples["step"][0] == SCORING:
            return self._keys_of(self._histories(samples))
        keys = self._keys_of(unpack(samples))
        if self._config.softmax == "full":
            return keys
        return np.concatenate([keys, self._negatives(samples)[0]])

    def loss(self, samples: Array, embedded: torch.Tensor) -> torch.Tensor:
        if not len(samples):
            return embedded.sum()
        model, sessions = self._model, unpack(samples)
        rows = self._rows(sessions, embedded)
        if model.items is None:
            ids, log_chances = self._negatives(samples)
            corrections = self._device.put(log_chances) if self._config.log_q else None
            candidates = Candidates(ids, embedded[sessions.ids.size :], corrections)
        else:
            ids = np.arange(self._shape.first_item, len(model.items))
            candidates = Candidates(ids, model.items[self._shape.first_item :])
        draw = rng.Draw(self._seed, int(samples["step"][0]), samples["position"])
        loss = summed_loss(
            model, sessions, rows, candidates, draw, self._device, self._exclude_seen
        )
        return float(samples["weight"][0]) * loss

    def direct_step(self) -> None:
        """The shapes change in every step."""

    def score(self, samples: Array, embedded: torch.Tensor) -> Scores:
        """Collective. It waits for the device, since the host chooses among the best items."""
        self.replica.begin_scoring()
        histories, scored = self._histories(samples), np.flatnonzero(samples["length"])
        seen = samples[SEEN][scored] if self._exclude_seen else None
        ranking = Recommender(self._model, self._device).rank(
            histories, self._rows(histories, embedded), self._catalogue(), self._top_k, seen
        )
        if seen is None:
            span = self._config.max_session_length
            seen = newest_first(histories.lengths, histories.ids[:, 0], span - 1)
        targets = samples["ids"][scored, samples["length"][scored] - 1, 0].astype(np.int64)
        records = np.zeros(len(samples), score_dtype(self._top_k, seen.shape[1]))
        records["target"][scored] = targets
        records["loss"][scored] = ranking.log_totals - ranking.score_of(targets)
        records["items"][scored], records["scores"][scored] = ranking.ids, ranking.scores
        records["history"][scored] = seen
        return lambda: records

    def _histories(self, samples: Array) -> Sessions:
        return histories_of(unpack(samples[samples["length"] > 0]).without_last(), self._config)

    def _keys_of(self, sessions: Sessions) -> Array:
        return pack_keys(self._cached_tables, sessions.ids[:, self._cached_tables]).reshape(-1)

    def _negatives(self, samples: Array) -> tuple[Array, Array]:
        step, shape = int(samples["step"][0]), self._shape
        draws, skew = self._config.drawn_negatives, self._config.negative_skew
        return rng.negatives(self._seed, step, draws, shape.first_item, shape.table_sizes[0], skew)

    def _rows(self, sessions: Sessions, embedded: torch.Tensor) -> torch.Tensor:
        events, tables = len(sessions.ids), len(self._cached_tables)
        cached = embedded[: events * tables].view(events, tables, self.width)
        if self._model.items is None:
            return cached
        ids = self._device.put(sessions.ids[:, 0], torch.int64)
        return torch.cat([self._model.items.index_select(0, ids)[:, None], cached], dim=1)

    def _catalogue(self) -> Catalogue:
        whole = self._whole_catalogue()
        return whole if self.is_left_out is None else Without(whole, self.is_left_out)

    def _whole_catalogue(self) -> Catalogue:
        if self._model.items is None:
            return self._partitioned
        table = self._device.collect(self._device.download(self._model.items.detach()))
        return ArrayCatalogue(table.numpy(), self._shape.first_item)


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
