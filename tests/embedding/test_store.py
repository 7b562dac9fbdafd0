import os
import subprocess
import sys
import tempfile
import textwrap
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.stores.file import FileStore
from hpcrec.embedding.stores.host import HostStore
from hpcrec.errors import InputError, JobError
from hpcrec.jit.hashing import mix

MIB = 1 << 20


def layout_of(columns):
    return RowLayout(columns, "sgd")


def random_rows(random, count, columns):
    """Any bits, NaNs included."""
    return random.integers(1 << 32, size=(count, columns), dtype=np.uint32).view(np.float32)


def check_against_a_dict(store, columns, universe, random):
    expected = {}
    for step in range(1, 13):
        count = random.integers(len(universe) * step // 12 + 1) if step != 5 else 0
        keys = random.choice(universe, count, replace=False)
        rows = random_rows(random, count, columns)
        store.write(keys, rows)
        expected.update(zip(keys.tolist(), map(bytes, rows), strict=True))
        assert len(store) == len(expected)

        keys = random.choice(universe, len(universe) if step != 7 else 0)
        rows = random_rows(random, len(keys), columns)
        written = store.read_written(keys, rows)
        assert written.tolist() == [key in expected for key in keys.tolist()]
        assert rows[: written.sum()].tobytes() == b"".join(map(expected.get, keys[written]))
    items = [pair for piece in store.items() for pair in zip(*piece, strict=True)]
    assert len(items) == len(expected)
    assert {key: bytes(row) for key, row in items} == expected
    store.close()
    return [key for key, _ in items]


@pytest.mark.parametrize("hint", [0, 1_000, 1_000_000])
def test_a_wrong_or_late_hint_changes_nothing(hint):
    random, store = np.random.default_rng(hint), HostStore(layout_of(1))
    store.expect(hint)
    check_against_a_dict(store, 1, np.unique(random.integers(1 << 42, size=6_000)), random)
    store = HostStore(layout_of(1))
    store.write(np.array([7]), np.ones((1, 1), np.float32))
    store.expect(hint)
    assert store.places_of(np.array([7, 8])).tolist() == [0, -1]


@pytest.mark.parametrize(("columns", "count"), [(1, 6_000), (200, 3_000), (70_000, 6)])
@pytest.mark.parametrize("memory", [None, 20_000, 200_000, MIB, 1 << 70])
def test_behaves_as_a_dict_on_any_number_of_threads(tmp_path, memory, columns, count):
    def outcome(threads):
        random, layout = np.random.default_rng(columns), layout_of(columns)
        kind = partial(FileStore, layout, tmp_path, memory, 1 << 80)
        store = (kind if memory else partial(HostStore, layout))(threads=threads)
        universe = np.unique([0, *random.integers(1 << 42, size=count)])
        order = check_against_a_dict(store, columns, universe, random)
        return order, store.bytes_read, store.bytes_written

    assert outcome(1) == outcome(3)


@pytest.mark.parametrize(("in_file", "count"), [(False, 150_000), (True, 30_000)])
@pytest.mark.parametrize("crowded", [False, True])
def test_every_key_is_found_while_the_index_grows(tmp_path, in_file, count, crowded):
    random, layout = np.random.default_rng(count), layout_of(64)
    store = FileStore(layout, tmp_path, MIB, count) if in_file else HostStore(layout, threads=3)
    keys = random.permutation(np.unique(random.integers(1 << 42, size=count)))
    if crowded:  # Long runs of full entries lie across the border of what has moved.
        keys = np.array([key for key in keys[:30_000].tolist() if mix(key) >> 57 & 15 == 15])
    rows, done = random_rows(random, len(keys), 64), 0
    while done < len(keys):
        new = slice(done, done := done + random.integers(1, len(keys) // 100))
        store.write(keys[new], rows[new])
        asked = random.integers(len(keys), size=2500)
        written = store.read_written(keys[asked], read := np.empty((2500, 64), np.float32))
        assert np.array_equal(written, asked < done)
        assert read[: written.sum()].tobytes() == rows[asked[written]].tobytes()
    assert store.read_written(keys, read := np.empty_like(rows)).all()
    assert read.tobytes() == rows.tobytes()
    store.close()


def test_host_store_tells_apart_keys_with_equal_tags():
    # A table this large leaves 11 bits for a tag, so hundreds of probes meet the wrong key.
    store, keys = HostStore(layout_of(1)), np.arange(2_000_000)
    expected = keys[:1_500_000, None].astype(np.float32)
    store.write(keys[:1_500_000], expected)
    written = store.read_written(keys, rows := np.empty((2_000_000, 1), np.float32))
    assert np.array_equal(written, keys < 1_500_000)
    assert np.array_equal(rows[:1_500_000], expected)


@pytest.mark.parametrize("top_bits", [0, 7, 15])
def test_keys_may_crowd_into_few_buckets(tmp_path, top_bits):
    universe = np.array([key for key in range(10_000) if mix(key) >> 60 == top_bits])
    store = FileStore(layout_of(2), tmp_path, 100_000, most_rows=10)
    check_against_a_dict(store, 2, universe, np.random.default_rng(top_bits))


def test_only_rows_beyond_the_memory_reach_the_files_and_those_have_no_names(tmp_path):
    folder = tmp_path / "made" / "too"
    store = FileStore(layout_of(256), folder, MIB, most_rows=3000)
    keys, rows = np.arange(3000), np.ones((3000, 256), np.float32)
    store.write(keys[:500], rows[:500])
    store.read_written(keys, rows)
    assert (store.bytes_read, store.bytes_written) == (0, 0)
    store.write(keys, rows)
    store.read_written(keys, rows)
    assert min(store.bytes_read, store.bytes_written) > rows.nbytes - MIB
    assert list(folder.iterdir()) == []
    store.close()


@pytest.mark.parametrize("hot", [9_000, 2_000])
def test_rewrites_fill_holes_and_do_not_grow_the_files(tmp_path, hot):
    random, store = np.random.default_rng(0), FileStore(layout_of(256), tmp_path, MIB, 9_000)
    expected = random_rows(random, 9_000, 256)
    store.write(np.arange(9_000), expected)
    for count in random.integers(2_000, size=30):
        keys = random.choice(hot, count, replace=False)
        expected[keys] = random_rows(random, count, 256)
        store.write(keys, expected[keys])
    rows = np.empty_like(expected)
    store.read_written(np.arange(9_000), rows)
    assert rows.tobytes() == expected.tobytes()
    assert all(rows.tobytes() == expected[keys].tobytes() for keys, rows in store.items())
    with os.scandir("/proc/self/fd") as links:
        files = [link for link in links if Path(link).readlink().parent == tmp_path]
    assert 0 < sum(file.stat().st_size for file in files) <= expected.nbytes * 4 / 3
    store.close()


def test_a_folder_that_cannot_be_made_names_the_flag(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"--store-dir .*file/store.*Name a folder"):
        FileStore(layout_of(1), tmp_path / "file" / "store", MIB, 10)


def test_a_full_disk_says_what_to_do(tmp_path, monkeypatch):
    def full_file(**_):
        return os.fdopen(os.open("/dev/full", os.O_RDWR), "r+b", buffering=0)

    monkeypatch.setattr(tempfile, "TemporaryFile", full_file)
    store = FileStore(layout_of(256), tmp_path, MIB, 2000)
    with pytest.raises(JobError, match=rf"{tmp_path} .* 2,000 rows \(2 MB\).*Free some space"):
        store.write(np.arange(2000), np.ones((2000, 256), np.float32))
    store.close()


PRELUDE = """
import ctypes, re, resource, sys
from pathlib import Path
import numpy as np
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.stores.file import FileStore
from hpcrec.embedding.stores.host import HostStore
from hpcrec.errors import JobError

folder, layout = Path(sys.argv[1]), RowLayout(4, "sgd")

def fill(store, count):
    rows = np.ones((10_000, 4), np.float32)
    for start in range(0, count, len(rows)):
        keys = np.arange(start, start + len(rows))
        store.write(keys, rows)
        store.read_written(keys // 2, rows)
    assert sum(len(keys) for keys, _ in store.items()) == count

def status(name):
    return 1024 * int(re.search(name + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

def peak_growth(make_store, count):
    libc = ctypes.CDLL(None)  # As in training, malloc keeps what is freed.
    libc.mallopt(-1, 2**31 - 1), libc.mallopt(-4, 0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    fill(make_store(), count)
    return status("VmHWM") - before
"""


def run_alone(script, folder):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), str(folder)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_memory_stays_within_its_bounds(tmp_path):
    script = """
        fill(FileStore(layout, folder, 1 << 20, 1 << 60), 50_000)  # These two load the kernels.
        fill(HostStore(layout), 50_000)
        print(peak_growth(lambda: FileStore(layout, folder, 8 << 20, 1 << 60), 450_000))
        print(peak_growth(lambda: FileStore(layout, folder, 1 << 50, 1 << 60), 10_000))
        print(peak_growth(lambda: HostStore(layout), 1_710_000))  # Its table has just doubled.
    """
    limited, unused, host = map(int, run_alone(script, tmp_path).split())
    temporaries = 3 * MIB
    assert 6 * MIB < limited < 8 * MIB + temporaries
    assert unused < temporaries
    assert host < 1_710_000 * (16 * 9 / 8 + 20) + temporaries  # An eighth is mapped ahead.


def test_a_write_cut_short_by_the_file_size_limit_says_what_to_do(tmp_path):
    script = """
        fill(FileStore(layout, folder, 1 << 20, 1 << 60), 50_000)  # numba writes its cache first.
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_003, 1_000_003))
        try:
            fill(FileStore(layout, folder, 1 << 20, 1 << 60), 200_000)
        except JobError as error:
            print(error)
    """
    message = run_alone(script, tmp_path)
    assert str(tmp_path) in message
    assert "ulimit -f" in message
