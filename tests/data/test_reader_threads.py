"""Neither the number of the reader's threads nor their timing changes what it gives."""

import threading
import time
from contextlib import closing

import numpy as np
import pytest

from hpcrec.batch import sample_dtype
from hpcrec.cli.parser import parse, train_config
from hpcrec.data.config import ReaderConfig
from hpcrec.data.loader import order, read_ahead, reader
from hpcrec.errors import InputError
from hpcrec.schema import Schema
from hpcrec.training.training_plan import reader_config
from tests.data.one_rank import WORLD, open_alone

PIECE, WINDOW = 16, 300


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(order, "WINDOW_ROWS", WINDOW)
    monkeypatch.setattr(reader, "PIECE_ROWS", PIECE)
    monkeypatch.setattr(read_ahead, "PIECE_ROWS", PIECE)
    monkeypatch.setattr(reader, "MOST_ROWS_AHEAD", 4000)


class Numbered:
    """Each sample's id is its row's number. `before` is called with each piece's first row."""

    dtype = sample_dtype(Schema((), ("row",), (1 << 20,)))

    def __init__(self, group_rows, before=lambda row: None):
        self.group_rows, self.before = np.array(group_rows), before
        self.borders = np.cumsum([0, *group_rows])

    def read(self, group):
        rows = np.arange(*self.borders[group : group + 2])
        for piece in np.split(rows, range(PIECE, len(rows), PIECE)):
            self.before(piece[0])
            samples = np.zeros(len(piece), self.dtype)
            samples["ids"][:, 0] = piece
            yield samples


def delays(seed):
    random = np.random.default_rng(seed)
    return lambda *_: time.sleep(random.choice([0, 0, 0, 1e-4, 2e-3]))


def reading(source, threads, batch=50, shuffle=False):
    config = ReaderConfig(batch_size=batch, shuffle_batches=shuffle, num_workers=threads)
    return reader.Reader(source, "train", config, 7, WORLD)


def expected_order(source, shuffle):
    """As the docs define it."""
    if not shuffle:
        return np.arange(source.borders[-1])
    groups = order.permutation(len(source.group_rows), 7, 1, 0)
    stream = np.concatenate([np.arange(*source.borders[g : g + 2]) for g in groups])
    windows = enumerate(np.split(stream, range(WINDOW, len(stream), WINDOW)), 1)
    return np.concatenate([w[np.argsort(order.permutation(len(w), 7, 1, n))] for n, w in windows])


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_the_order_is_the_same_with_any_threads_and_delays(seed, shuffle):
    random = np.random.default_rng(seed)
    source = Numbered([*random.choice([0, 1, 16, 40, 100, 700], 12), 5], delays(seed))
    batch, pause = int(random.choice([7, 48, 450])), delays(seed + 100)
    skipped = int(random.integers(source.borders[-1] // batch + 1)) * (seed % 2)
    expected = expected_order(source, shuffle)[skipped * batch :]
    for threads in (0, 1, 2, 5):
        taken = []
        for one in reading(source, threads, batch, shuffle).batches(1, skipped):
            taken.append(one.samples)
            if len(taken) % 8 == 0:
                pause()
        samples = np.concatenate([np.empty(0, source.dtype), *taken])
        assert np.array_equal(samples["ids"][:, 0], expected)
        assert np.array_equal(samples["position"], skipped * batch + np.arange(len(expected)))


@pytest.mark.parametrize("shuffle", [False, True])
def test_all_threads_decode_at_once_until_the_end(shuffle):
    together = threading.Barrier(4, timeout=60)  # Breaks unless four groups begin side by side.
    source = Numbered([64] * 40, lambda row: row % 64 or together.wait())
    assert sum(len(one.samples) for one in reading(source, 4, 50, shuffle).batches(1)) == 64 * 40


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("group", [3, 64, 5000])
def test_threads_stay_near_the_batch_in_hand_and_end_with_the_pass(group, shuffle):
    most = min(4 * group + 24 * PIECE, 4000 + 8 * PIECE) + 2 * WINDOW * shuffle
    one = reading(Numbered([group] * (200_000 // group)), 4, 50, shuffle)
    with closing(one.batches(1)) as batches:
        for step in range(1, 30):
            next(batches)
            time.sleep(0.002)
            assert one.rows_decoded <= 50 * step + most
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("reader")]


def test_a_rank_decodes_at_the_pace_before_its_turn_but_within_its_limit():
    decoded, burst = threading.Semaphore(0), read_ahead.BURST_PIECES

    def pieces():
        while True:
            decoded.release()
            yield order.Piece(PIECE, None)

    with closing(read_ahead.ReadAhead(iter([pieces()]), 2, burst * PIECE, 20 * PIECE)) as ahead:
        for due, more in [(0, burst), (burst - 1, 0), (burst, burst), (9 * burst, 20 - 2 * burst)]:
            ahead.pace(due * PIECE)
            assert all(decoded.acquire(timeout=60) for _ in range(more))
            assert not decoded.acquire(timeout=0.02)


@pytest.mark.parametrize("threads", [0, 1, 4])
def test_the_first_fault_is_raised_after_the_batches_before_it(threads):
    def fail(row):
        if row in (224, 256):
            time.sleep(0.02 * (row == 224))  # The later fault is found first.
            raise InputError(f"row {row}")

    batches = reading(Numbered([64] * 10, fail), threads, 32).batches()
    assert [next(batches).samples["ids"][0, 0] for _ in range(7)] == list(range(0, 224, 32))
    with pytest.raises(InputError, match="row 224"):
        next(batches)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("promised", [60, 70])
def test_a_group_of_another_size_than_promised_is_refused(promised, shuffle):
    source = Numbered([64] * 10)
    source.group_rows[:] = promised
    with pytest.raises(InputError, match="more or fewer rows"):
        list(reading(source, 2, 50, shuffle).batches(1))


@pytest.mark.parametrize(
    "settings", [{}, {"undersampling_rate": 0.3}, {"multi_hot_sizes": (1, 3) * 13}]
)
def test_threads_share_parquet_files(encoded, settings, monkeypatch):
    source = open_alone(encoded, num_embeddings=20_000, **settings).splits["train"]
    expected = np.concatenate([one.samples for one in reading(source, 0, 50, True).batches(1)])
    read, pause = source.read, delays(0)
    monkeypatch.setattr(source, "read", lambda group: (pause() or one for one in read(group)))
    for threads in (2, 6):
        found = [one.samples for one in reading(source, threads, 50, True).batches(1)]
        assert np.array_equal(np.concatenate(found), expected)


@pytest.mark.parametrize(
    ("flags", "threads"),
    [
        ("--host-threads 2", 1),
        ("--host-threads 12", 4),
        ("--host-threads 12 --num-workers 0", 0),
        ("--num-workers 3 --no-overlap", 0),
    ],
)
def test_the_default_follows_the_ranks_threads(flags, threads):
    config = train_config(parse(["train", *flags.split()]))
    assert reader_config(config, 8, WORLD).num_workers == threads
