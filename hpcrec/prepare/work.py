"""Stages of tasks that the ranks share. A task makes one file, and is done once that exists.

So a killed job goes on where it stood, on any number of ranks.
"""

import heapq
import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

from hpcrec.comm.world import World
from hpcrec.prepare.budget import Budget
from hpcrec.prepare.pack import PackWriter
from hpcrec.prepare.read_ahead import ReadAhead
from hpcrec.runtime.signals import asked_to_stop
from hpcrec.storage.atomic import atomic_path

logger = logging.getLogger(__name__)

_PROGRESS_SECONDS = 10
_MOST_UNSYNCED_FILES = 8
_MOST_RANKS_HELPED = 8


class Stopped(Exception):
    """A signal asked for it. Raised on all ranks."""


class WorkItem(NamedTuple):
    """A task: the file that it makes, its relative cost, and the call that makes it."""

    path: Path
    cost: float
    make: Callable[[], None]


class Work:
    """Runs this rank's share of each stage, and reports the progress."""

    def __init__(
        self,
        folder: Path,
        budget: Budget,
        world: World,
        check_lock: Callable[[], None],
        is_large: bool = False,
    ) -> None:
        self.folder, self.budget, self.world = folder, budget, world
        self.read_ahead = ReadAhead(budget.window) if is_large else None
        self._check_lock = check_lock
        self._syncer = ThreadPoolExecutor(1, thread_name_prefix="sync")
        self._syncing: list[Future[None]] = []
        self._started = self._reported = time.monotonic()
        self._title, self._resumed = "", False
        # Shares of the whole job: done by earlier launches, by this one, and in the task in hand.
        self._found = self._done = self._in_hand = 0.0

    def run(self, title: str, share: float, tasks: Sequence[WorkItem]) -> None:
        """Collective. `share` is about how much of the job's time this stage takes."""
        left = self.world.from_root(lambda: _unfinished(tasks))
        if len(left) < len(tasks) and not self._resumed:
            logger.info("Going on from the parts that an earlier launch finished.")
            self._resumed = True
        total = sum(task.cost + 1 for task in tasks)
        to_do = share * sum(tasks[i].cost + 1 for i in left) / total if left else 0
        own_cost = sum(tasks[i].cost + 1 for i in left) / self.world.size
        end = self._done + to_do
        self._title, self._found, stopped = title, self._found + share - to_do, False
        try:
            for task in self._claimed([tasks[i] for i in left]):
                self._in_hand = min(to_do * (task.cost + 1) / own_cost, end - self._done)
                self.advance(0)
                task.make()
                self._done += self._in_hand
        except Stopped:
            stopped = True
        self._sync(0)
        if any(self.world.allgather(stopped)):
            raise Stopped
        self._done = end
        self._check_lock()
        if left and share >= 0.1 and self._found + end < 0.999:
            self._report(end)

    def advance(self, share_of_task: float) -> None:
        """A long task calls this now and then."""
        if asked_to_stop():
            raise Stopped
        done = self._done + share_of_task * self._in_hand
        if done and time.monotonic() - self._reported > _PROGRESS_SECONDS:
            self._report(done)

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Files appear whole and in order. The next task runs while this one's reaches the disk."""
        with ExitStack() as stack:
            yield stack.enter_context(atomic_path(path))
            self._syncing.append(
                self._syncer.submit(self._commit, stack.pop_all(), self._syncing[-1:])
            )
        self._sync(_MOST_UNSYNCED_FILES)

    @contextmanager
    def packing(self, path: Path) -> Iterator[PackWriter]:
        with self.writing(path) as temporary, temporary.open("wb") as file:
            yield (writer := PackWriter(file))
            writer.finish()

    def pack_task(self, path: Path, cost: float, fill: Callable[[PackWriter], None]) -> WorkItem:
        def make() -> None:
            with self.packing(path) as pack:
                fill(pack)

        return WorkItem(path, cost, make)

    def close(self) -> None:
        if self.read_ahead:
            self.read_ahead.close()
        self._syncer.shutdown()

    def _claimed(self, tasks: list[WorkItem]) -> Iterator[WorkItem]:
        """This rank's tasks, and then the last ones of slower ranks. A file says who has which.

        Far smaller tasks wait for all large ones, so that no rank starts a large one last.
        """
        world, shares = self.world, _shares(tasks, self.world.size)
        if world.size == 1 or len(tasks) <= world.size:
            yield from (tasks[number] for number in shares[world.rank])
            return
        stage = world.from_root(lambda: uuid.uuid4().hex[:8])
        own, *others = shares[world.rank :] + shares[: world.rank]
        numbers = chain(own, *map(reversed, others[:_MOST_RANKS_HELPED]))
        small = max(task.cost for task in tasks) / 2
        for number in sorted(numbers, key=lambda number: tasks[number].cost < small):
            try:  # Hidden, so that the next launch removes it.
                (self.folder / f".{stage}.{number}").touch(exist_ok=False)
            except FileExistsError:
                continue
            yield tasks[number]

    @staticmethod
    def _commit(file: ExitStack, earlier: list[Future[None]]) -> None:
        with file:
            for commit in earlier:
                commit.result()  # After a failed one, a later file must not say that all is done.

    def _sync(self, most_left: int) -> None:
        while len(self._syncing) > most_left:
            self._syncing.pop(0).result()

    def _report(self, done: float) -> None:
        self._reported = time.monotonic()
        seconds = (self._reported - self._started) * max(0, 1 - self._found - done) / done
        logger.info(
            f"{self._title}: {self._found + done:.0%} of all, about {_spoken(seconds)} left"
        )


def _unfinished(tasks: Sequence[WorkItem]) -> list[int]:
    # By listing: NFS would remember a file that was asked for as missing.
    there = {path for folder in {task.path.parent for task in tasks} for path in folder.iterdir()}
    return [i for i, task in enumerate(tasks) if task.path not in there]


def _shares(tasks: list[WorkItem], ranks: int) -> list[list[int]]:
    """The numbers of each rank's tasks: the largest first, each to the rank with the least to do.

    Of equal tasks a rank gets neighbours, since those often need the same files.
    """
    loads, shares = [(0.0, rank) for rank in range(ranks)], [list[int]() for _ in range(ranks)]
    by_cost = sorted(range(len(tasks)), key=lambda number: -tasks[number].cost)
    for cost, equals in groupby(by_cost, lambda number: tasks[number].cost):
        numbers = list(equals)
        owners = [
            heapq.heapreplace(loads, (loads[0][0] + cost + 1, loads[0][1]))[1] for _ in numbers
        ]
        for rank, number in zip(sorted(owners), numbers, strict=True):
            shares[rank].append(number)
    return shares


def _spoken(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
