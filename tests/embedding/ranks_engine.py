"""On every rank: engines of every sharding, against whole tables in plain PyTorch."""

import sys
from collections import deque
from itertools import pairwise, product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from hpcrec.checkpoints import parts
from hpcrec.checkpoints.manager import CheckpointManager
from hpcrec.comm.shared_memory import open_shared_memory
from hpcrec.comm.transport import RowTransport
from hpcrec.embedding.builder import open_engine
from hpcrec.embedding.config import CacheConfig, RowLayout
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.kernels.numba_kernels import NumbaKernels
from hpcrec.embedding.keys import by_table, pack_keys
from hpcrec.embedding.table import Table
from hpcrec.errors import JobError
from hpcrec.runtime.device import Device

WIDTH, STEPS, RATE = 7, 8, 0.1
# Three ranks pad the slices of all three widths, and one rank has none of the narrowest.
TABLES = [Table(90, 7), Table(3, 7, 0.5), Table(200, 4, centre=1), Table(40, 2), Table(30, 4)]
EVERY_KEY = np.concatenate([(i << 40) + np.arange(t.rows) for i, t in enumerate(TABLES)])


def batch(step, rank):
    """Some are empty."""
    random = np.random.default_rng([step, rank])
    count = 40 * ((step + rank) % 4 > 0)
    tables = random.integers(len(TABLES), size=count)
    ids = random.zipf(1.3, count) % np.array([table.rows for table in TABLES])[tables]
    targets = torch.from_numpy(random.standard_normal((count, WIDTH), np.float32))
    return tables, ids, targets


def padded(rows):
    return torch.nn.functional.pad(rows, (0, WIDTH - rows.shape[1]))


def train_plainly(optimizer, ranks):
    """The last weights of every key, and each step's squared norm."""
    weights, norms = [], []
    for i, table in enumerate(TABLES):
        first = RowInitializer.of(TABLES, RowLayout(table.width, "sgd"), seed=3)
        weights.append(torch.tensor(first.make((i << 40) + np.arange(table.rows))))
        weights[i].requires_grad_()
    kind = {"adam": torch.optim.SparseAdam, "adagrad": torch.optim.Adagrad}[optimizer]
    reference = kind(weights, RATE, eps=1e-8)
    for step in range(STEPS):
        reference.zero_grad()
        for tables, ids, targets in (batch(step, rank) for rank in range(ranks)):
            for i, table in enumerate(weights):
                own = torch.from_numpy(ids[tables == i])
                rows = padded(torch.nn.functional.embedding(own, table, sparse=True))
                (rows - targets[tables == i]).square().sum().backward()
        norms.append(sum(float(table.grad.to_dense().square().sum()) for table in weights))
        with torch.sparse.check_sparse_tensor_invariants():
            reference.step()
    return torch.cat([padded(table.detach()) for table in weights]).numpy(), norms


def opened(world, optimizer, sharding, channel=None, tables=TABLES, **cache):
    device = Device(torch.device("cpu"), world.meter)
    rest = NumbaKernels(), RowTransport(channel, world, device, False), world, device
    layout = RowLayout(WIDTH, optimizer)
    return open_engine(tables, layout, CacheConfig(**cache), 3, *rest, sharding=sharding, batch=9)


def train(engine, world, steps):
    frequent = EVERY_KEY[world.rank :: 5 * world.size]
    engine.warm_up(frequent, np.ones_like(frequent))
    batches, requests, norms = [batch(step, world.rank) for step in steps], deque(), []
    for done, step in enumerate(steps):
        for tables, ids, _ in batches[done + len(requests) : done + 3]:
            requests.append(engine.request(pack_keys(tables, ids)))
            engine.prefetch(requests[-1])
        # Neither a lookup out of turn nor a dropped request may leave a trace.
        dropped, early = engine.request(EVERY_KEY[step::9]), engine.request(EVERY_KEY[step::11])
        if step % 2:
            engine.prefetch(dropped)
        lookup = engine.fetch(early)
        assert np.array_equal(engine.expand(lookup).detach(), engine.read(EVERY_KEY[step::11]))
        engine.release(lookup)
        engine.cancel(dropped)

        lookup = engine.fetch(requests.popleft())
        # The ranks need not agree on where they sum.
        expanded = engine.expand(lookup, once=(step + world.rank) % 3 > 0)
        (expanded - batches[done][2]).square().sum().backward()
        gradients = engine.send_gradients(lookup)
        norms.append(sum(world.allgather(float(engine.squared_norm(lookup, gradients)))))
        engine.update(lookup, gradients, RATE, step + 1)
    return norms


def check(world, optimizer, folder):
    expected, expected_norms = world.from_root(lambda: train_plainly(optimizer, world.size))
    caches = [{"no_cache": True}, {"cache_rows": 0}, {"cache_rows": 100, "store_dir": folder}]
    results = []
    moves = product(pairwise(("row", "table", "column", "row")), pairwise([*caches, caches[0]]))
    for (sharding, other), (cache, later) in list(moves)[:: 2 if world.size > 1 else 1]:
        with opened(world, optimizer, sharding, **cache) as engine:
            norms = train(engine, world, range(STEPS // 2))
            saved = list(engine.changed_rows())
            slots = sum(world.allgather(engine.usage().slots))
            assert slots == cache.get("cache_rows", len(EVERY_KEY))
        ids = [(table, i) for table, ids, _ in by_table(saved) for i in ids.tolist()]
        ids = [pair for own in world.allgather(ids) for pair in own]
        used = (batch(step, rank) for step in range(STEPS // 2) for rank in range(world.size))
        assert sorted(ids) == sorted({p for b in used for p in zip(*b[:2], strict=True)})
        with opened(world, optimizer, other, **later) as engine:
            # In pairs, some of which are their rank's own. The others leave at different times.
            pairs = (
                (k[at : at + 2], r[at : at + 2]) for k, r in saved for at in range(0, len(k), 2)
            )
            with patch("hpcrec.embedding.engine._MOST_HELD_BACK_BYTES", 300):
                engine.restore(pairs)
            norms += train(engine, world, range(STEPS // 2, STEPS))
            results.append(engine.read(EVERY_KEY))
        np.testing.assert_allclose(norms, expected_norms, rtol=1e-4)
    np.testing.assert_allclose(results[0], expected, atol=1e-5)
    assert all(np.array_equal(results[0], result) for result in results)


def check_full_disk(world, folder):
    """One rank cannot write, but the others still need its slices of their rows."""
    write = OSError(28, "No space left") if world.rank == 1 else parts.write_rows
    with opened(world, "sgd", "column") as engine:
        train(engine, world, range(2))
        with (
            patch.object(parts, "write_rows", side_effect=write),
            np.testing.assert_raises_regex(JobError, "No space"),
        ):
            CheckpointManager(folder, world).save(2, {}, {}, {}, engine.changed_rows())


def check_shared_memory(world):
    """It gives the bits that MPI does, and steps keep finding a free inbox."""
    alike, in_inboxes, deliver = [Table(t.rows, WIDTH) for t in TABLES], [], NumbaKernels.deliver

    def counted(*arguments):  # A mock would keep them, and so their inboxes.
        in_inboxes.append(deliver(*arguments))

    for sharding, tables in product(("row", "table", "column"), (alike, TABLES)):
        results, shared = [], open_shared_memory(world)
        for channel, floats in ((None, 0), (shared, 250), (shared, 1000)):  # 250 may not do.
            with (
                patch("hpcrec.comm.shared_memory._INBOX_FLOATS", floats),
                opened(world, "adagrad", sharding, channel, tables, cache_rows=100) as engine,
                patch.object(NumbaKernels, "deliver", counted),
            ):
                train(engine, world, range(STEPS))
                results.append(engine.read(EVERY_KEY))
        assert all(np.array_equal(results[0], result) for result in results)
        assert bool(in_inboxes) == (tables is alike and sharding != "column")
        in_inboxes.clear()
    with (
        opened(world, "sgd", "row", shared, cache_rows=100) as engine,
        patch.object(RowTransport, "_send", side_effect=AssertionError),
    ):
        for step in range(STEPS):
            engine.release(lookup := engine.fetch(engine.request(EVERY_KEY[step::7])))
            assert np.array_equal(engine.expand(lookup).detach(), engine.read(EVERY_KEY[step::7]))


if __name__ == "__main__":
    from mpi4py import MPI

    from hpcrec.comm.world import World

    check(World(MPI.COMM_WORLD), "adam", Path(sys.argv[1]))
    check_shared_memory(World(MPI.COMM_WORLD))
    check_full_disk(World(MPI.COMM_WORLD), Path(sys.argv[1]))
