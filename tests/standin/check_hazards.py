"""Each mistake shows, and its correction passes. `test_standin.py` runs this file."""

import ctypes

import pytest
import torch

from tests.standin import install

device = install()
gpu = torch.get_device_module(device)
with_and_without_wait = pytest.mark.parametrize("waits", [True, False])


@pytest.fixture(autouse=True)
def idle_device():
    gpu.synchronize()
    gpu.host_waits.clear()


@with_and_without_wait
def test_default_stream_reads_an_upload(waits):
    side, before = gpu.Stream(), gpu.side_stream_ops
    rows = torch.empty(4, device=device)
    with gpu.stream(side):
        rows.copy_(torch.ones(4).pin_memory(), non_blocking=True)
    if waits:
        gpu.current_stream().wait_stream(side)
    assert (float(rows.sum()) == 4) == waits
    assert gpu.side_stream_ops == before + 1
    side.synchronize()


@with_and_without_wait
@pytest.mark.parametrize("forced_by_default_stream", [False, True])
def test_side_stream_downloads_a_result(waits, forced_by_default_stream, monkeypatch):
    monkeypatch.setattr(gpu, "awaited_streams_run_first", forced_by_default_stream)
    side, host = gpu.Stream(), torch.empty(4, pin_memory=True)
    rows = torch.ones(4, device=device)
    if waits:
        side.wait_stream(gpu.current_stream())
    with gpu.stream(side):
        host.copy_(rows, non_blocking=True)
    gpu.current_stream().wait_stream(side)
    (gpu.current_stream() if forced_by_default_stream else side).synchronize()
    assert (host.tolist() == [1] * 4) == waits


def test_download_lands_at_its_event_and_no_later_work_runs():
    host, rows = torch.empty(4, pin_memory=True), torch.ones(2, device=device)
    host[:2].copy_(rows, non_blocking=True)
    first = gpu.current_stream().record_event()
    host[2:].copy_(rows, non_blocking=True)
    assert host.isnan().all() and not first.query()
    first.synchronize()
    assert host.isnan().tolist() == [False, False, True, True] and first.query()


@with_and_without_wait
def test_pinned_source_is_overwritten(waits):
    host = torch.ones(4, pin_memory=True)
    rows = torch.from_numpy(host.numpy()[1:]).to(device, non_blocking=True)
    if waits:
        gpu.current_stream().synchronize()
    host.zero_()
    assert (rows.tolist() == [1] * 3) == waits


def test_unpinned_source_is_read_at_once_without_a_wait():
    host = torch.ones(4)
    rows = host.to(device, non_blocking=True)
    host.zero_()
    assert gpu.host_waits == []
    assert rows.tolist() == [1] * 4


def test_pointer_is_stale_until_the_host_waits():
    rows = torch.ones(4, device=device)
    seen = ctypes.c_float.from_address(rows[2:].data_ptr())
    assert seen.value != 1
    gpu.synchronize()
    assert seen.value == 1


@pytest.mark.parametrize("protection", [None, "record_stream", "wait"])
def test_memory_freed_under_another_stream(protection):
    side, rows = gpu.Stream(), torch.empty(4, device=device)
    with gpu.stream(side):
        rows.zero_()
    if protection == "record_stream":
        rows.record_stream(side)
    if protection == "wait":
        gpu.current_stream().wait_stream(side)
    del rows
    if protection:
        torch.empty(4, device=device)
    else:
        with pytest.raises(RuntimeError, match="record_stream"):
            torch.empty(4, device=device)


@pytest.mark.parametrize(
    "mix",
    [
        lambda rows, index: rows + index,
        lambda rows, index: rows[index],
        lambda rows, index: rows.__setitem__(index, 0),
        lambda rows, index: rows.index_select(0, index),
        lambda rows, index: index.index_select(0, rows.long()),
        lambda rows, index: torch.cat([rows, index]),
        lambda rows, index: torch.zeros(()).add_(rows.sum()),
        lambda rows, index: rows.numpy(),
    ],
)
def test_mixing_devices_raises(mix):
    with pytest.raises((RuntimeError, TypeError), match="device"):
        mix(torch.ones(2, device=device), torch.arange(2))


def test_host_waits_are_listed():
    rows = torch.ones(2).to(device)
    bool(rows.all())
    torch.empty(2).copy_(rows, non_blocking=True)
    gpu.Event().synchronize()
    gpu.current_stream().synchronize()
    gpu.synchronize()
    assert gpu.host_waits == ["blocking copy", "item", "blocking copy", "event", "stream", "device"]


def test_memory_is_counted_and_limited(monkeypatch):
    monkeypatch.setattr(gpu, "total_memory", 8 << 20)
    monkeypatch.setattr(gpu, "memory_fraction", 1.0)
    gpu.set_per_process_memory_fraction(0.5)
    for _ in range(2):
        torch.zeros(3 << 20, dtype=torch.uint8, device=device)
        torch.empty(3 << 20, dtype=torch.uint8, pin_memory=True)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(5 << 20, dtype=torch.uint8, device=device)
    assert gpu.max_memory_allocated() >> 20 == gpu.peak_pinned_bytes >> 20 == 3
