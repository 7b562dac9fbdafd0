"""`hpcrec train` on the timed stand-in device. Writes each rank's figures to RUN/feed_RANK.json.

Usage: CHECKOUT CORES FIRST LAST train FLAGS. It runs the hpcrec package in CHECKOUT on that many
cores (0 for all), and times the steps after FIRST up to LAST. The flag --hold-all stands for
the checkout's best way to keep every row on the device.
"""

import importlib
import json
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

_in_store: Counter[int] = Counter()  # CPU seconds, by the thread that called it.


def module(*names: str) -> Any:
    """The first of these that the checkout has, or None. Older ones have other folders."""
    package = Path(importlib.import_module("hpcrec").__path__[0])
    found = (name for name in names if (package / f"{name.replace('.', '/')}.py").exists())
    return next((importlib.import_module(f"hpcrec.{name}") for name in found), None)


class Snapshot:
    def __init__(self) -> None:
        from benchmarks.timed_device import ledger

        self.time, self.cpu = time.perf_counter(), time.process_time()
        self.threads: dict[int, tuple[str, float]] = {}
        names = {thread.native_id: thread.name for thread in threading.enumerate()}
        names[threading.get_native_id()] = "training"
        for task in Path("/proc/self/task").iterdir():
            with suppress(OSError):  # The thread has just ended.
                number = int(task.name)
                seconds = time.clock_gettime(~number << 3 | 6)  # Linux's clock of a thread's CPU.
                self.threads[number] = names.get(number, "native"), seconds
        self.in_store = _in_store.copy()
        ledgers = ledger.by_thread.copy()
        self.own = Counter({number: each.own_seconds for number, each in ledgers.items()})
        self.counts = sum((Counter(dict(each.counts)) for each in ledgers.values()), Counter())
        self.launches = sum((Counter(dict(each.launches)) for each in ledgers.values()), Counter())
        self.counts["waits"] = ledger.local.ledger.counts["waits"]


def figures(before: Snapshot, after: Snapshot, steps: list[Any]) -> dict[str, Any]:
    from benchmarks.timed_device import ledger

    own, seconds = after.own - before.own, after.time - before.time
    threads: Counter[str] = Counter()
    for number, (name, cpu) in after.threads.items():
        threads[name] += cpu - before.threads.get(number, ("", 0))[1] - own[number]
        if name == "moving":
            stored = after.in_store[number] - before.in_store[number]
            threads.update({"moving": -stored, "store": stored})
    load = sum((Counter(step.reading.load) for step in steps), Counter())
    return {
        "steps": len(steps),
        "seconds": seconds,
        "busy_seconds": ledger.busy_seconds(before.time, after.time),
        "cpu_seconds": after.cpu - before.cpu - own.total(),
        "stand_in_seconds": own.total(),
        "thread_seconds": threads,
        "launches_by_operation": after.launches - before.launches,
        "launches": after.launches.total() - before.launches.total(),
        **{n: after.counts[n] - before.counts[n] for n in ("copies", "pcie_bytes", "waits")},
        **{name: load[name] for name in ("samples", "keys", "misses", "evictions")},
    }


def watching(first: int, last: int, out: Path) -> AbstractContextManager[object]:
    from benchmarks.timed_device import ledger
    from benchmarks.warm_memory import WarmMemory
    from hpcrec.comm.launcher import launched_rank

    free_some = ledger.overhead(WarmMemory(last - first).free_some)
    progress = module("training.logs.progress", "training.progress").Progress

    def watched(steps: Iterator[Any]) -> Iterator[Any]:
        timed = []
        for step in steps:
            ledger.step_began = time.perf_counter()
            if step.number >= first:
                free_some()
            if step.number == first:
                before = Snapshot()
            elif first < step.number <= last:
                timed.append(step)
            if step.number == last:
                result = figures(before, Snapshot(), timed)
                (out / f"feed_{launched_rank()}.json").write_text(json.dumps(result))
            yield step

    follow = progress.follow
    return patch.object(
        progress,
        "follow",
        lambda own, epoch, steps, *rest: follow(own, epoch, watched(steps), *rest),
    )


def replace_libraries() -> None:
    """An older checkout may use neither."""
    from benchmarks.timed_device.libraries import Nccl, launch_triton

    if triton := module("jit.triton_launch"):
        triton.launch = launch_triton
    if group := module("comm.group"):
        module("training.setup.channels").open_group = lambda world, _: group.Group(
            "nccl", Nccl(world.size), world.rank, world.size
        )


@cache
def time_the_store() -> None:
    """The moving thread runs the store's loops, which more CPUs share among more threads."""

    def timed(method: Any) -> Any:
        def call(*arguments: object) -> object:
            began = time.thread_time()
            result = method(*arguments)
            _in_store[threading.get_native_id()] += time.thread_time() - began
            return result

        return call

    store = module("embedding.stores.host").HostStore
    for name in {"write", "read_written"} & set(vars(store)):
        setattr(store, name, timed(getattr(store, name)))


def holding_all() -> list[str]:
    from hpcrec.embedding.config import CacheConfig

    has_auto = "auto" in CacheConfig.__dataclass_fields__["cache_ratio"].metadata["help"]
    return ["--cache-ratio", "auto"] if has_auto else ["--no-cache"]


def main(checkout: str, cores: str, first: str, last: str, *flags: str) -> int:
    # Before any import of torch or hpcrec, as libraries start threads and count the CPUs.
    if int(cores):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    sys.path.insert(0, checkout)
    sys.modules["horovod"] = sys.modules["fbgemm_gpu"] = None  # They cannot use the stand-in.

    from benchmarks import timed_device
    from hpcrec.cli.main import main as run

    device = timed_device.install()
    module("training.setup.machine", "training.machine").choose_device = lambda *_: device
    replace_libraries()
    time_the_store()
    expanded = (holding_all() if flag == "--hold-all" else [flag] for flag in flags)
    with watching(int(first), int(last), Path(flags[flags.index("--out") + 1])):
        return run([word for words in expanded for word in words])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
