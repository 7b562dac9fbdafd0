"""Embedding tables, partitioned over the ranks or replicated on all of them.

Every rank makes the same calls in the same order: `request` and `prefetch` some batches ahead,
then for each request `fetch`, and later either `send_gradients` and `update`, or `release`.
Tables may differ in width. Narrower rows are padded with zeros only once they have arrived.

Where the workers have threads, `request` runs on the routing thread, `prefetch` on the planning
thread, and all else on the training thread.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.embedding.cache.device_rows import Usage
from hpcrec.embedding.cache.snapshot import MOST_BACKLOG_BYTES, Snapshot
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.group import OwnerLookup, PendingKeys, Pieces, RowGroup, in_step
from hpcrec.embedding.kernels.differentiable import GatherLeavingTerms, GatherRows
from hpcrec.embedding.kernels.interface import Index, RowKernels, put_index
from hpcrec.embedding.keys import ID_BITS, PARTITIONED, Keys, deduplicate, number_keys, renumber
from hpcrec.embedding.replicated import ReplicatedRows
from hpcrec.embedding.table import Table
from hpcrec.runtime.device import Device, Event
from hpcrec.runtime.workers import Pending, Workers

_MOST_HELD_BACK_BYTES = 32 << 20


class Request(NamedTuple):
    """One batch's keys on their way to their owners."""

    inverse: Array  # From each key to its row in the lookup's weights.
    uploaded: Pending[tuple[Index, Event]]  # The same on the device, after that event.
    parts: list[PendingKeys]  # One for each width.


@dataclass(frozen=True)
class Lookup:
    """A batch's rows. Their owners keep them pinned until `update` or `release`."""

    # [replicated rows + distinct other keys, width], a leaf that collects the gradient.
    weights: torch.Tensor
    inverse: Index
    request: Request
    parts: Sequence[OwnerLookup]
    terms: list[torch.Tensor] = field(default_factory=list)  # See `expand`.


class EmbeddingEngine:
    """Looks rows up and updates them, wherever they are held."""

    def __init__(
        self,
        tables: Sequence[Table],
        layout: RowLayout,
        groups: list[RowGroup],
        replicas: list[ReplicatedRows],
        kernels: RowKernels,
        workers: Workers,
        world: World,
        device: Device,
    ) -> None:
        self.layout = layout
        self.kernels = kernels
        self.workers = workers
        self.replicated_floats = sum(rows.count * rows.layout.width for rows in replicas)
        self._groups, self._replicas = groups, replicas
        self._world = world
        self._device = device
        self._widths = np.array([0 if table.replicated else table.width for table in tables])
        self._replicated_rows = 0
        self._first_rows = np.full(len(tables), PARTITIONED)
        for rows in replicas:
            own = rows.sizes > 0
            self._first_rows[own] = self._replicated_rows + rows.first_slots[own]
            self._replicated_rows += rows.count
        self._sums_in_inboxes = not replicas and all(
            group.sums_in_inboxes and group.layout.width == layout.width for group in groups
        )

    def warm_up(self, keys: Array, counts: Array) -> None:
        """Takes the dataset's most frequent keys, each from any one rank."""
        for group, own in self._by_group(keys):
            group.warm_up(keys[own], counts[own])

    def request(self, keys: Keys) -> Request:
        """Sends a batch's distinct keys to their owners."""
        distinct, inverse = number_keys(keys, self._first_rows, self._replicated_rows)
        if len(self._groups) == 1:
            asked, moved = self._groups[0].request(distinct)
            parts = [asked]
        else:
            parts, moved = [], np.empty(len(distinct), np.int64)
            for group, own in self._by_group(distinct):
                asked, places = group.request(distinct[own])
                before = sum(part.distinct for part in parts)
                moved[own] = before + (np.arange(len(own)) if places is None else places)
                parts.append(asked)
        if moved is not None:
            renumber(inverse, moved, self._replicated_rows)
        count = self._replicated_rows + len(distinct)
        return Request(inverse, self.workers.indexing.submit(self._upload, inverse, count), parts)

    def prefetch(self, request: Request | None) -> None:
        """Loads its rows, after those of earlier calls, as far as they fit. It awaits the keys."""
        for number, group in enumerate(self._groups):
            group.prefetch(request and request.parts[number])

    def fetch(self, request: Request) -> Lookup:
        """Once for each request. Taking the oldest first spares the cache."""
        fetched = list(map(RowGroup.fetch, self._groups, request.parts))
        with self._world.meter.phase("cache"):
            rows = [*map(ReplicatedRows.weights, self._replicas), *(own for own, _ in fetched)]
            weights = _joined([self._padded(own) for own in rows])
            index, uploaded = request.uploaded.result()
            self._device.receive(uploaded, index)
        parts = [served for _, served in fetched]
        return Lookup(weights.requires_grad_(), index, request, parts)

    def cancel(self, request: Request) -> None:
        """In place of `fetch`."""
        self.workers.finish()
        for group, asked in zip(self._groups, request.parts, strict=True):
            group.cancel(asked)

    def expand(self, lookup: Lookup, once: bool = False) -> torch.Tensor:
        """[keys, width]: one differentiable row of weights for each key of the request.

        `once` promises that the lookup is expanded once, and that only `send_gradients` needs its
        gradient. That can then sum the `terms` in their owners' shared memory, without `.grad`.
        """
        gathering = lookup.weights, lookup.inverse, self.kernels
        expanded: torch.Tensor
        if once and self._sums_in_inboxes:
            expanded = GatherLeavingTerms.apply(*gathering, lookup.terms)
        else:
            expanded = GatherRows.apply(*gathering)
        return expanded

    def split(self, lookup: Lookup, sizes: Sequence[int]) -> list[Lookup]:
        """Lookups of the same rows, for consecutive runs of so many of the request's keys."""
        runs = np.split(lookup.request.inverse, np.cumsum(sizes)[:-1])
        indexes = (put_index(run, len(lookup.weights), self.kernels, self._device) for run in runs)
        return [replace(lookup, inverse=index) for index in indexes]

    def send_gradients(self, lookup: Lookup) -> torch.Tensor:
        """Returns those that arrive for this rank's own rows, flat. The caller may scale them."""
        if len(lookup.terms) == 1:
            (group,), (served,) = self._groups, lookup.parts
            return group.send_sums(served, lookup.terms.pop(), lookup.inverse).view(-1)
        while lookup.terms:  # A user's model may have backward passes of its own.
            sums = self.kernels.sum_by_index(lookup.terms.pop(0), lookup.inverse)
            earlier = lookup.weights.grad
            lookup.weights.grad = sums if earlier is None else earlier.add_(sums)
        assert lookup.weights.grad is not None, "this comes after backward()"
        own: Sequence[torch.Tensor] = [lookup.weights.grad]
        if len(self._groups) != 1 or self._replicas:
            sizes = [self._replicated_rows, *(asked.distinct for asked in lookup.request.parts)]
            own = lookup.weights.grad.split_with_sizes(sizes)[1:]
        arrived = [
            group.send_gradients(served, _narrowed(rows, group.layout.width)).view(-1)
            for group, served, rows in zip(self._groups, lookup.parts, own, strict=True)
        ]
        return _joined(arrived) if arrived else lookup.weights.new_empty(0)

    def copy_replicated_gradients(self, lookup: Lookup, flat: torch.Tensor) -> None:
        """Fills `replicated_floats` floats, which the caller sums over the ranks."""
        assert lookup.weights.grad is not None, "this comes after backward()"
        start = 0
        for rows, own in self._by_replica(flat):
            own.copy_(lookup.weights.grad[start : start + rows.count, : rows.layout.width])
            start += rows.count

    def update_replicated(self, flat: torch.Tensor, learning_rate: float, step: int) -> None:
        """Takes that sum."""
        for rows, own in self._by_replica(flat):
            rows.update(own, learning_rate, step)

    def add_l2_gradients(
        self, lookup: Lookup, gradients: torch.Tensor, replicated: torch.Tensor, strength: float
    ) -> None:
        """Of strength / 2 times the squares of all replicated rows, and of the lookup's others.

        Takes the result of `send_gradients`, and the replicated rows' gradients once summed.
        """
        for rows, own in self._by_replica(replicated):
            own.add_(rows.weights(), alpha=strength)
        for group, served, own in self._arrived(lookup, gradients):
            weights = group.rows.table.lookup(served.slots, served.places)
            if (places := served.places) is not None:  # A row counts once, whoever asked for it.
                askers = self.kernels.sum_by_index(torch.ones_like(own), places)
                weights = weights / self.kernels.gather(askers, places.targets)
            own.add_(weights, alpha=strength)

    def squared_norm(
        self, lookup: Lookup, gradients: torch.Tensor, dtype: torch.dtype = torch.float32
    ) -> torch.Tensor:
        """Of the gradients that `update` would apply on this rank, once each row's are summed."""
        sums = (
            own if served.places is None else self.kernels.sum_by_index(own, served.places)
            for _, served, own in self._arrived(lookup, gradients)
        )
        norms = [rows.square().sum(dtype=dtype) for rows in sums]
        return sum(norms[1:], norms[0]) if norms else gradients.new_zeros((), dtype=dtype)

    def retune(self, layout: RowLayout) -> None:
        """Takes other settings of the same optimizer. The rows stay where they are."""
        assert (layout.width, layout.optimizer) == (self.layout.width, self.layout.optimizer)
        assert not self._replicas, "only the library retunes, and it replicates no table"
        self.layout = layout
        for group in self._groups:
            group.rows.retune(replace(layout, width=group.rows.layout.width))

    def update(
        self, lookup: Lookup, gradients: torch.Tensor, learning_rate: float, step: int = 0
    ) -> None:
        """Adam needs the `step`, which counts updates from 1."""
        with self._world.meter.phase("cache"):
            for group, served, own in self._arrived(lookup, gradients):
                group.rows.table.update(served.slots, served.places, own, learning_rate, step)
                group.rows.release(served.pinned.slots, changed=True)

    def release(self, lookup: Lookup) -> None:
        for group, served in zip(self._groups, lookup.parts, strict=True):
            group.rows.release(served.pinned.slots, changed=False)

    def read(self, keys: Array) -> Array:
        """[keys, width]: the weights as they are now, on the host. The cache stays as it is."""
        self.workers.finish()
        distinct, inverse = deduplicate(keys)
        weights = np.zeros((len(distinct), self.layout.width), np.float32)
        for holder, own in self._by_holder(distinct):
            width = holder.layout.width
            weights[own, :width] = holder.read(distinct[own])[:, :width]
        return weights if len(distinct) == len(keys) else weights[inverse]

    def changed_rows(self) -> Pieces:
        """This rank's share of the whole rows that differ from their first values, by width.

        Collective, so every rank must run it to its end.
        """
        self.workers.finish()
        holders: list[RowGroup | ReplicatedRows] = [*self._groups, *self._replicas]
        for holder in sorted(holders, key=lambda holder: -holder.layout.width):
            yield from holder.changed_rows()

    def snapshot(self) -> Snapshot | None:
        """Those rows, for another thread to read while steps go on. No lookup may be under way.

        None where rows are cut into columns, since joining those takes all ranks.
        """
        if not all(group.holds_whole_rows for group in self._groups):
            return None
        self.workers.finish()
        snapshot = Snapshot(self._device)
        for rows in self._replicas:
            snapshot.include_pieces(rows.changed_rows())
        for group in self._groups:
            group.rows.freeze(snapshot)
        return snapshot

    def snapshot_bytes(self) -> int:
        """The host memory that a snapshot may take: a key for each slot, and a full backlog."""
        return 8 * sum(len(group.rows.table) for group in self._groups) + MOST_BACKLOG_BYTES

    def bytes_in_use(self) -> int:
        """Any thread may ask."""
        replicated = sum(rows.count * (8 + 4 * rows.layout.columns) for rows in self._replicas)
        own = sum(group.rows.bytes_in_use() for group in self._groups)
        return own + replicated // self._world.size

    def restore(self, pieces: Pieces, counts: Mapping[int, int] | None = None) -> None:
        """Takes saved rows, each from any one rank, before the warm-up.

        It is quicker with `counts`: how many all ranks have together, by their columns.
        """
        for group in self._groups:
            group.rows.expect((counts or {}).get(group.layout.columns, 0) // self._world.size)
        for keys, rows in in_step(self._keeping_own(pieces), self._world):
            for holder, own in self._by_holder(keys):
                chosen = (
                    np.require(rows, None, ["C", "W"]) if 0 < len(own) == len(keys) else rows[own]
                )
                holder.restore(keys[own], chosen.reshape(len(own), holder.layout.columns))

    def usage(self) -> Usage:
        """Of the cache, which replicated rows are no part of."""
        self.workers.finish()
        usages = [group.usage() for group in self._groups]
        total = Usage(*map(sum, zip(*map(astuple, usages), strict=True)))
        if all(usage.peak_needed <= usage.slots for usage in usages):
            return total
        # Each width gets an equal share, so all must have what the neediest does.
        needed = len(usages) * max(usage.peak_needed for usage in usages)
        return replace(total, peak_needed=max(needed, total.slots + 1))

    def _upload(self, inverse: Array, count: int) -> tuple[Index, Event]:
        with self._device.upload_stream():
            return put_index(inverse, count, self.kernels, self._device), self._device.mark()

    def _keeping_own(self, pieces: Pieces) -> Pieces:
        """Restores those that need no other rank, as most do if the ranks are those that saved.

        The others are held back and given together, since ranks wait for each other at each.
        """
        others, size = [], 0
        for keys, rows in pieces:
            self._world.meter.beat()
            widths = self._widths[keys >> ID_BITS]
            for group in self._groups if len(keys) else ():
                if (widths == group.layout.width).all() and group.owns_all(keys):
                    whole = np.require(rows, None, ["C", "W"])
                    group.rows.restore(keys, whole.reshape(len(keys), group.layout.columns))
                    break
            else:
                others.append((keys, rows))
                size += rows.nbytes
            if size > _MOST_HELD_BACK_BYTES:
                yield from others
                others, size = [], 0
        yield from others

    def _by_group(self, keys: Array) -> Iterator[tuple[RowGroup, Array]]:
        widths = self._widths[keys >> ID_BITS]
        return ((group, np.flatnonzero(widths == group.layout.width)) for group in self._groups)

    def _by_holder(self, keys: Array) -> Iterator[tuple[RowGroup | ReplicatedRows, Array]]:
        yield from self._by_group(keys)
        for rows in self._replicas:
            yield rows, np.flatnonzero(rows.sizes[keys >> ID_BITS])

    def _by_replica(self, flat: torch.Tensor) -> Iterator[tuple[ReplicatedRows, torch.Tensor]]:
        end = 0
        for rows in self._replicas:
            start, end = end, end + rows.count * rows.layout.width
            yield rows, flat[start:end].view(rows.count, rows.layout.width)

    def _padded(self, rows: torch.Tensor) -> torch.Tensor:
        missing = self.layout.width - rows.shape[1]
        return torch.nn.functional.pad(rows, (0, missing)) if missing else rows

    def _arrived(
        self, lookup: Lookup, gradients: torch.Tensor
    ) -> Iterator[tuple[RowGroup, OwnerLookup, torch.Tensor]]:
        end = 0
        for group, served in zip(self._groups, lookup.parts, strict=True):
            shape = served.items, group.rows.layout.width
            start, end = end, end + shape[0] * shape[1]
            own = gradients if len(self._groups) == 1 else gradients[start:end]
            yield group, served, own.view(shape)


def _narrowed(rows: torch.Tensor, width: int) -> torch.Tensor:
    return (rows if rows.shape[1] == width else rows[:, :width]).contiguous()


def _joined(tensors: list[torch.Tensor]) -> torch.Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)
