import contextlib
import gzip
import itertools
import signal
import subprocess
import time

import pytest

from hpcrec.data.clicks.manifest import read_manifest
from hpcrec.errors import InputError
from hpcrec.prepare import work
from hpcrec.prepare.clicks import chunks
from hpcrec.prepare.destination import Destination
from tests.launch import HPCREC, assert_one_error, environment, run
from tests.prepare.checking import contents, prepare_to

FLAGS = ("--split", "0.8,0.1,0.1", "--memory", "2M")


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_after(monkeypatch, owner, name, calls):
    original, made = getattr(owner, name), itertools.count()

    def call(*arguments):
        if next(made) >= calls:
            raise Killed
        return original(*arguments)

    with monkeypatch.context() as patch, contextlib.suppress(Killed):
        patch.setattr(owner, name, call)
        yield


def test_a_job_that_is_killed_again_and_again_gets_there(raw_log, prepared, tmp_path, monkeypatch):
    (log := tmp_path / "log.gz").write_bytes(gzip.compress(raw_log.read_bytes(), 1))
    out, parsed, add = tmp_path / "out", [], chunks.ClickCollector.add

    def counting(collector, block):
        parsed.append(len(block.row_lines))
        return add(collector, block)

    monkeypatch.setattr(chunks.ClickCollector, "add", counting)
    for launches in itertools.count():
        with killed_after(monkeypatch, work.Work, "writing", 30):
            assert prepare_to(out, log, *FLAGS) == 0
            break
        with pytest.raises(InputError, match="half prepared"):
            read_manifest(out)
        assert launches < 40
    assert launches > 6
    assert sum(parsed) < 4001 * 1.15
    assert contents(out) == contents(prepared)


def test_other_flags_or_inputs_take_nothing_stale(raw_log, prepared, tmp_path, monkeypatch):
    (log := tmp_path / "log").write_text(raw_log.read_text().replace("0\t", "1\t"))
    out = tmp_path / "out"
    for flags in ([], ["--max-size", 5]):
        with killed_after(monkeypatch, Destination, "_publish", 0):
            prepare_to(out, log, *FLAGS[:2], *flags)
        log.write_bytes(raw_log.read_bytes())
    assert prepare_to(out, log, *FLAGS[:2]) == 0
    assert contents(out) == contents(prepared)


def test_a_mended_file_leaves_the_others_parsed(raw_log, tmp_path, capsys):
    (second := tmp_path / "second").write_text(raw_log.read_text()[:5000] + "\n1\t2\n")
    assert prepare_to(tmp_path / "out", raw_log, second) == 2
    second.write_text("".join(raw_log.read_text().splitlines(True)[:9]))
    assert prepare_to(tmp_path / "out", raw_log, second) == 0
    assert "Going on from" in capsys.readouterr().out


def test_three_ranks_finish_what_signals_ended(raw_log, prepared, tmp_path):
    before = raw_log.stat().st_mtime_ns, raw_log.read_bytes()
    command = [*HPCREC, "prepare", "criteo", raw_log, "--out", tmp_path, *FLAGS]
    for sent, status, made in (
        (signal.SIGUSR1, 75, "parsed/*.0"),
        (signal.SIGKILL, -9, "scratch/c*"),
    ):
        with subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and not any(tmp_path.glob(f".preparing/{made}")):
                time.sleep(0.002)
            process.send_signal(sent)
        assert process.returncode == status
    said = run(command, ranks=3).stdout
    assert said.count("Prepared") == 1
    assert contents(tmp_path) == contents(prepared)
    assert (raw_log.stat().st_mtime_ns, raw_log.read_bytes()) == before


def test_a_fault_on_one_rank_is_one_message(raw_log, tmp_path):
    lines = raw_log.read_text().splitlines(keepends=True)
    (log := tmp_path / "log").write_text("".join([*lines[:1500], "1\t2\n", *lines[1500:]]))
    command = [*HPCREC, "prepare", "criteo", log, "--out", tmp_path / "out", *FLAGS]
    assert_one_error(run(command, ranks=2, check=False), 2, "log, line 1501: 2 columns")
