"""A snapshot gives the rows of its moment, however its reader and the steps take turns."""

import threading

import numpy as np
import pytest
import torch

from hpcrec.embedding.cache import snapshot as snapshots
from hpcrec.embedding.cache.device_rows import DeviceRows
from hpcrec.embedding.cache.snapshot import Abandoned, Snapshot
from hpcrec.embedding.config import CacheConfig, RowLayout
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.kernels.numba_kernels import NumbaKernels
from hpcrec.embedding.stores import store, swept_file
from hpcrec.embedding.stores.file import FileStore
from hpcrec.embedding.stores.host import HostStore
from hpcrec.runtime.device import Device
from hpcrec.runtime.meter import Meter
from hpcrec.runtime.workers import Workers

KEYS = 1500
FIRST = RowInitializer(RowLayout(4, "sgd"), np.ones(1, np.float32), seed=0)
DEVICE = Device(torch.device("cpu"), Meter())
# The slots, and the memory of a store in files. 30,000 bytes sweep a quarter of the rows.
CACHES = {
    "in memory": (200, None),
    "borrowing": (3, None),
    "no cache": (KEYS, None),
    "swept file": (200, 120_000),
    "partly swept file": (100, 30_000),
    "file that stays in memory": (100, 1 << 24),
}


class Rows:
    """A cache beside a plain dictionary of its changed rows."""

    def __init__(self, kind, folder, seed=0):
        slots, memory = CACHES[kind]
        layout, config = FIRST.layout, CacheConfig(no_cache=kind == "no cache")
        held = FileStore(layout, folder, memory, KEYS) if memory else HostStore(layout)
        rest = FIRST, held, NumbaKernels(), Workers(), DEVICE, Meter()
        self.cache = DeviceRows(slots, np.array([KEYS]), config, *rest)
        self.close, self.changed, self.random = held.close, {}, np.random.default_rng(seed)

    def step(self):
        keys = np.unique(self.random.integers(KEYS, size=self.random.integers(1, 90)))
        slots, trains = self.cache.pin(keys, may_borrow=True).slots, self.random.random() < 0.8
        if trains:
            rows = self.random.standard_normal((len(keys), 4), np.float32)
            self.cache.table.write(torch.from_numpy(slots), torch.from_numpy(rows))
            self.changed |= dict(zip(keys.tolist(), rows.tolist(), strict=True))
        self.cache.release(slots, trains)

    def snapshot(self):
        self.cache.freeze(snapshot := Snapshot(DEVICE))
        return snapshot, sorted(self.changed.items())


def listed(pieces):
    return sorted(p for k, rows in pieces for p in zip(k.tolist(), rows.tolist(), strict=True))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", CACHES)
def test_steps_between_its_pieces_change_nothing(kind, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_ITEMS_PIECE_BYTES", 700)
    monkeypatch.setattr(swept_file, "_WINDOW_BYTES", 256)
    rows = Rows(kind, tmp_path, seed)
    for steps in (2, 20, 60):
        for _ in range(steps):
            rows.step()
        (snapshot, expected), pieces = rows.snapshot(), []
        for _ in range(seed):
            rows.step()
        for piece in snapshot:
            pieces.append(piece)
            if rows.random.random() < 0.25:
                rows.step()
        assert listed(pieces) == expected
        assert listed(rows.cache.changed_rows()) == sorted(rows.changed.items())
    rows.close()


@pytest.mark.parametrize("ending", ["read", "closed"])
def test_a_full_backlog_holds_training_back(ending, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "MOST_BACKLOG_BYTES", 1000)
    rows = Rows("in memory", tmp_path)
    for _ in range(100):
        rows.step()
    snapshot, expected = rows.snapshot()
    training = threading.Thread(target=lambda: [rows.step() for _ in range(100)], daemon=True)
    training.start()
    training.join(0.2)
    assert training.is_alive()
    assert snapshot._backlog_bytes <= 1000 + 2 * 90 * 16  # A step's victims and its own rows.
    if ending == "read":
        assert listed(snapshot) == expected
    else:
        snapshot.close()
        with pytest.raises(Abandoned):
            listed(snapshot)
    training.join(60)
    assert not training.is_alive()
