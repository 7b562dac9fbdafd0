"""How the ranks divide a stage's tasks. Threads play the ranks."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from hpcrec.data.raw.own_tables import NameFinder
from hpcrec.data.raw.pieces import cut_into_pieces
from hpcrec.data.raw.text.layout import find_layout
from hpcrec.prepare.budget import Budget
from hpcrec.prepare.work import Work, WorkItem, _shares


def test_shares_are_even_and_equal_tasks_stay_together():
    tasks = [WorkItem(Path(), cost, None) for cost in (9, 9, 9, 9, 9, 9, 19)]
    assert _shares(tasks, 2) == [[6, 0, 1], [2, 3, 4, 5]]


def test_a_rank_takes_over_from_a_slow_one_and_no_task_runs_twice(tmp_path):
    made, has_begun, may_end = [], threading.Event(), threading.Event()

    def run_rank(rank):
        def make(number):
            made.append((rank, number))
            if rank == 0:
                has_begun.set()
                assert may_end.wait(60)

        world = SimpleNamespace(rank=rank, size=2, from_root=lambda _: "stage")
        tasks = [WorkItem(Path(), 1, lambda number=number: make(number)) for number in range(6)]
        for task in Work(tmp_path, Budget(1), world, lambda: None)._claimed(tasks):
            task.make()

    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(run_rank, 0)
        assert has_begun.wait(60)
        run_rank(1)
        may_end.set()
        slow.result()
    assert made == [(0, 0), (1, 3), (1, 4), (1, 5), (1, 2), (1, 1)]


def test_small_tasks_wait_for_the_large_ones_of_a_slow_rank(tmp_path):
    world = SimpleNamespace(rank=1, size=2, from_root=lambda _: "stage")
    tasks = [WorkItem(Path(), cost, None) for cost in (400, 401, 400, 401, 100, 100, 100, 100)]
    claimed = Work(tmp_path, Budget(1), world, lambda: None)._claimed(tasks)
    assert [task.cost // 100 for task in claimed] == [4] * 4 + [1] * 4


def test_a_large_file_ends_in_small_pieces(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\n" + "1,2\n" * 3200)
    pieces = cut_into_pieces(find_layout(path, NameFinder(("a",))), 401)
    assert [(piece.end - piece.start) // 100 for piece in pieces] == [4] * 30 + [1] * 8
