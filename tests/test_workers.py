import threading
from unittest.mock import Mock

import pytest

from hpcrec.runtime.meter import Meter
from hpcrec.runtime.workers import Worker, Workers, holdup
from hpcrec.training.pipeline import Pipeline


@pytest.mark.parametrize("cpus", [1, 2, 4])
def test_calls_keep_their_order_and_leave_the_caller_only_with_a_spare_cpu(cpus):
    workers, seen = Workers(cpus), []
    for number in range(100):
        workers.planning.submit(workers.moving.submit, seen.append, number)
    workers.finish()
    assert seen == list(range(100))
    name = workers.moving.submit(lambda: threading.current_thread().name)
    assert name.result() == ("moving" if cpus > 1 else threading.current_thread().name)
    workers.close()


@pytest.mark.parametrize(("cpus", "has_thread"), [(3, False), (4, True)])
def test_without_a_store_few_cpus_get_no_moving_thread(cpus, has_thread):
    workers = Workers(cpus, has_store=False)
    assert workers.moving.threaded == has_thread
    workers.close()


def test_calls_that_are_put_off_all_run_in_order_once_a_result_is_needed():
    worker, seen = Worker("planning", threaded=False), []
    worker.put_calls_off()
    first, _, _ = (worker.submit(seen.append, number) for number in range(3))
    assert not seen
    first.result()
    later = worker.submit(len, seen)
    worker.submit(seen.append, 3)
    first.result()
    assert seen == [0, 1, 2]
    assert (later.result(), seen) == (3, [0, 1, 2, 3])

    failed, skipped = worker.submit(int, "not a number"), worker.submit(seen.append, 4)
    for wait in (worker.finish, worker.finish, failed.result, skipped.result):
        with pytest.raises(ValueError, match="not a number"):
            wait()
    assert 4 not in seen


def engine_calls(cpus, burst):
    """P for planning a batch, and F for fetching one."""
    calls, workers = [], Workers(cpus)
    engine = Mock(workers=workers)
    engine.prefetch, engine.fetch = lambda _: calls.append("P"), lambda _: calls.append("F")
    for _ in (pipeline := Pipeline(iter([Mock()] * 30), Mock(), engine, 4, burst, Meter())):
        pipeline.advance()
    workers.close()
    return "".join(calls)


def test_a_burst_plans_batches_in_a_row_unless_a_thread_is_waiting_for_the_plans():
    assert "PPPFFF" * 5 in engine_calls(cpus=1, burst=4)
    assert "PF" * 20 in engine_calls(cpus=1, burst=1)
    assert "PF" * 20 in engine_calls(cpus=2, burst=4)


def test_a_failure_that_nobody_awaits_fails_the_later_calls():
    worker, seen = Worker("moving", threaded=True), []
    worker.submit(int, "not a number")
    with pytest.raises(ValueError, match="not a number"):
        worker.submit(seen.append, 1).result()
    assert not seen
    worker.close()


def test_a_wait_is_traced_to_the_thread_that_holds_it_up():
    workers, caller = Workers(4), threading.get_ident()

    def is_blamed():
        pause = threading.Event()
        return any(holdup(caller) == threading.get_ident() or pause.wait(0.01) for _ in range(3000))

    assert workers.planning.submit(lambda: workers.moving.submit(is_blamed).result()).result()
    assert holdup(caller) == caller
    workers.close()
