import sys

import pytest

from hpcrec.errors import InputError
from hpcrec.runtime.host_memory import available_bytes
from hpcrec.training.memory import guard
from tests.data.one_rank import WORLD
from tests.launch import SMALL_MODEL, assert_one_error, run, summary, train_many
from tests.log import logged
from tests.training.demands import job

FILLING = """
import itertools, sys
from hpcrec.cli.main import main
from hpcrec.comm.launcher import launched_rank
from hpcrec.training.memory import guard
guard._SMALLEST_CULPRIT_BYTES = guard._SECONDS_BETWEEN_LOOKS = 0
left = itertools.count(1 << 30, -(300 << 20) * launched_rank())
guard.available_bytes = lambda: next(left)
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("own", "folder", "files"),
    [
        ("0::/job/task", "job", {"memory.max": "5000", "memory.stat": "anon 900\nshmem 100"}),
        ("0::/caf\udce9", "caf\udce9", {"memory.max": "4000", "memory.stat": "anon 0\nshmem 0"}),
        (
            "4:memory:/job/task\n0::/",
            "memory/job",
            {"memory.limit_in_bytes": "5000", "memory.stat": "total_rss 900\ntotal_shmem 100"},
        ),
    ],
)
def test_an_enclosing_cgroup_limits_the_memory(tmp_path, own, folder, files):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, errors="surrogateescape")

    write("proc/meminfo", "MemTotal: 99 kB\nMemAvailable: 8 kB\nHugePages_Free: 0")
    write("proc/self/cgroup", own)
    write("sys/fs/cgroup/job/task/memory.max", "max")
    assert available_bytes(tmp_path) == 8192
    for name, text in files.items():
        write(f"sys/fs/cgroup/{folder}/{name}", text)
    assert available_bytes(tmp_path) == 4000


def warnings(flags, rows, on_gpu=False):
    with logged() as said:
        guard.check_fit(*job(flags, (rows,) * 26), on_gpu, WORLD)
    return " ".join(said)


def test_what_cannot_fit_is_refused_and_what_may_not_is_warned_of(monkeypatch, tmp_path):
    monkeypatch.setattr(guard, "available_bytes", lambda: 10**10)
    assert not warnings("", 10**5)
    assert "will need --store-dir" in warnings("", 10**6)
    assert not warnings(f"--store-dir {tmp_path}/new --host-memory 9G", 10**4)
    assert "Lower --host-memory" in warnings(f"--store-dir {tmp_path} --host-memory 10G", 10**6)
    assert "larger disk" in warnings(f"--store-dir {tmp_path}/new --cache-rows 9", 10**12)
    assert not warnings("--no-cache", 10**6, on_gpu=True)
    with pytest.raises(InputError, match=r"need 14\.\d GB.*--cache-ratio"):
        warnings("--no-cache", 10**6)


@pytest.mark.parametrize(("saving_bytes", "is_full"), [(400 << 20, False), (600 << 20, True)])
def test_room_is_left_for_what_a_save_takes(saving_bytes, is_full, monkeypatch):
    monkeypatch.setattr(guard, "available_bytes", lambda: 1 << 30)
    monkeypatch.setattr(guard, "_SECONDS_BETWEEN_LOOKS", 0)
    watch = guard.MemoryWatch(iter([10**9, 10**9 + 1]).__next__, saving_bytes, WORLD)
    assert [watch.is_full(), watch.is_full()] == [False, is_full]


def test_a_store_that_fills_the_memory_is_saved_and_goes_on_in_a_file(prepared, tmp_path):
    command = ["train", "--dataset-dir", prepared, "--out", tmp_path / "run", *SMALL_MODEL.split()]
    result = run([sys.executable, "-c", FILLING, *command], ranks=2, check=False)
    assert_one_error(result, 1, "filled the memory", "--store-dir")
    train_many(None, prepared, tmp_path, {"run": f"{SMALL_MODEL} --store-dir {tmp_path}"})
    assert (summary(tmp_path / "run")["restarts"], summary(tmp_path / "run")["train"]["steps"]) == (
        1,
        13,
    )
