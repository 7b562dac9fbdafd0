"""Which bytes a large job loads into the page cache, and which it drops."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from hpcrec.prepare import read_ahead
from hpcrec.prepare.read_ahead import ReadAhead
from tests.prepare.checking import contents, prepare_to


@pytest.fixture
def hints(monkeypatch):
    """The file's name, the first byte and the end of each, as the kernel gets them."""
    found, sendfile = SimpleNamespace(forgotten=[], loaded=[]), os.sendfile

    def name_of(descriptor):
        return Path(f"/proc/self/fd/{descriptor}").resolve().name

    def forget(descriptor, start, length, advice):
        assert advice == os.POSIX_FADV_DONTNEED
        found.forgotten.append((name_of(descriptor), start, start + length))

    def load(sink, descriptor, start, length):
        end = start + sendfile(sink, descriptor, start, length)
        found.loaded.append((name_of(descriptor), start, end))

    at_once = SimpleNamespace(submit=lambda call, *given: call(*given), shutdown=lambda **_: None)
    monkeypatch.setattr(read_ahead, "ThreadPoolExecutor", lambda *_, **__: at_once)
    monkeypatch.setattr(os, "posix_fadvise", forget)
    monkeypatch.setattr(os, "sendfile", load)
    return found


def test_it_passes_a_pieces_end_only_among_neighbours(hints, tmp_path):
    (path := tmp_path / "log").write_bytes(bytes(5000))
    ahead = ReadAhead(window=240)

    def loaded_for(start):
        hints.loaded.clear()
        piece = SimpleNamespace(layout=SimpleNamespace(path=path), start=start, end=start + 300)
        blocks = [SimpleNamespace(end=start + end) for end in (100, 110, 200, 300)]
        assert list(ahead.along(piece, iter(blocks))) == blocks
        return [(first - start, end - start) for _, first, end in hints.loaded]

    assert loaded_for(1000) == [(100, 300)]
    assert hints.forgotten == [("log", 1000, end) for end in (1100, 1200, 1300, 1300)]
    assert loaded_for(1300) == [(100, 340), (340, 440), (440, 540)]
    assert loaded_for(700) == [(100, 300)]


def test_files_are_loaded_once_and_at_least_one_ahead(hints, tmp_path):
    paths, borders = [tmp_path / name for name in "abcde"], [0, 50, 60, 70, 900, 910]
    for path in paths:
        path.write_bytes(bytes(1000))
    ahead = ReadAhead(window=15)

    def loaded_for(number):
        hints.loaded.clear()
        ahead.reach(number, paths, borders)
        return {name: end for name, _, end in hints.loaded}

    in_order = [{"a": 50, "b": 10, "c": 10}, {"d": 830}, {}, {"e": 10}, {}]
    assert [*map(loaded_for, range(5))] == in_order
    assert loaded_for(2) == {"c": 10, "d": 830}


def test_only_a_large_log_is_read_ahead_and_dropped(hints, raw_log, tmp_path, monkeypatch):
    def prepared(logs_that_fit):
        monkeypatch.setattr(read_ahead, "available_bytes", lambda: logs_that_fit * size)
        out = tmp_path / str(logs_that_fit)
        assert prepare_to(out, raw_log, "--split", "0.8,0.1,0.1", "--memory", "5M") == 0
        return contents(out)

    def bytes_of_log(spans):
        own = (range(start, end) for name, start, end in spans if name == raw_log.name)
        return len(set().union(*own))

    size = raw_log.stat().st_size
    small = prepared(5)
    chunks = {name for name, *_ in hints.forgotten}
    assert len(chunks) > 2 and raw_log.name not in chunks and not hints.loaded
    assert prepared(3) == small
    assert bytes_of_log(hints.forgotten) == size and bytes_of_log(hints.loaded) > 0.9 * size
    assert {name for name, start, end in hints.loaded if start < end} == {raw_log.name, *chunks}
