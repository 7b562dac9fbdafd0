import errno
import fcntl
import socket
from contextlib import ExitStack

import pytest

from hpcrec.errors import InputError, JobError
from hpcrec.storage import lock


@pytest.fixture(autouse=True)
def quick_beats(monkeypatch):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.02)
    monkeypatch.setattr(lock, "_BEATS_UNTIL_DEAD", 50)


def without_flock(*_):
    raise OSError(errno.ENOSYS, "no locks")


@pytest.mark.parametrize("other", ["this node", "another node", "no flock"])
def test_a_live_job_keeps_another_out(tmp_path, monkeypatch, other):
    monkeypatch.setattr(lock, "_BEATS_UNTIL_DEAD", 1000)  # A busy disk delays the beats.
    with lock.output_folder(tmp_path) as check:
        if other == "another node":
            monkeypatch.setattr(socket, "gethostname", lambda: "elsewhere")
        if other == "no flock":
            monkeypatch.setattr(fcntl, "flock", without_flock)
        with pytest.raises(InputError, match="another job"), lock.output_folder(tmp_path):
            pass
        check()
    assert not any(tmp_path.iterdir())


def test_a_dead_nodes_lock_is_taken_over_though_its_flock_stays(tmp_path):
    with (tmp_path / ".lock").open("wb", buffering=0) as stale:
        stale.write(b"elsewhere 1234 7")
        fcntl.flock(stale, fcntl.LOCK_EX)
        with lock.output_folder(tmp_path) as check:
            check()


def test_a_job_that_was_taken_for_dead_stops_and_leaves_the_new_lock(tmp_path):
    with ExitStack() as later:
        with lock.output_folder(tmp_path) as check:
            (tmp_path / ".lock").unlink()
            check_later = later.enter_context(lock.output_folder(tmp_path))
            with pytest.raises(JobError, match="taken over"):
                check()
        check_later()
