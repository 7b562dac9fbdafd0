"""On every rank: runs of `train` on the timed stand-in, and then work whose cost is known."""

import json
import sys

import pytest
import torch

from benchmarks.programs import fed_device
from benchmarks.timed_device import costs, install, ledger, runtime

del torch.Tensor.backward  # The steps are taped.
for arguments in json.loads(sys.argv[1]):
    assert fed_device.main(*arguments) == 0

device, own = install(), ledger.local.ledger
own.launches.clear()
own.counts.clear()
ledger.step_began = 0

square = torch.empty(1 << 17, 1 << 17, device=device)
assert not own.launches and square.T[5:].shape == ((1 << 17) - 5, 1 << 17)
first, second = runtime.Stream(), runtime.Stream()
with runtime.stream(first):
    (square @ square).relu_()
assert own.launches == {"mm": 1, "relu": 1}
start, end = ledger.kernel_spans[-2]
assert end - start == pytest.approx(2 * (1 << 17) ** 3 / costs.MATRIX_FLOPS)
assert runtime.current_stream().free_at < end, "streams are independent"

second.wait_event(first.record_event())
with runtime.stream(second):
    staged = torch.empty(1000, 250, pin_memory=True)
    staged.to(device, non_blocking=True)
assert second.free_at - first.free_at == pytest.approx(costs.COPY_SECONDS + 1e6 / 64e9, rel=1e-3)
assert own.counts == {"copies": 1, "pcie_bytes": 1e6}
assert not second.record_event().query()

square[0, 0].item()
torch.ones(3).to(device, non_blocking=True)  # From pageable memory.
assert own.counts["waits"] == 2

address = staged.data_ptr()
del staged
assert torch.empty(999, 250, pin_memory=True).data_ptr() == address
