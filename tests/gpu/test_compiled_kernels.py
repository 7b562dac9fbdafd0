"""Triton's compiled kernels at the sizes of a real step, which its interpreter is too slow for."""

import numpy as np
import pytest
import torch

from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.initializer import RowInitializer, default_scales
from hpcrec.embedding.kernels.interface import put_index
from hpcrec.embedding.kernels.numba_kernels import NumbaKernels
from hpcrec.embedding.keys import ID_BITS
from hpcrec.models.config import DlrmConfig
from hpcrec.models.dlrm.model import Dlrm
from hpcrec.models.dlrm.taped_step import TapedStep
from hpcrec.models.layers.fusion import using_triton
from hpcrec.models.layers.loss import click_loss
from hpcrec.runtime.device import Device
from hpcrec.runtime.meter import Meter

ROWS, ITEMS = 30_000, 100_000
HOST = torch.device("cpu")


@pytest.fixture
def triton():
    pytest.importorskip("triton")
    from hpcrec.embedding.kernels.triton_kernels import TritonKernels

    return TritonKernels()


def step(kernels, layout, target, first_slot=0):
    """The first values, a lookup, the gradients' sums, and the rows after two updates."""
    random, device = np.random.default_rng(0), Device(target, Meter())
    slots = device.put_index(first_slot + random.permutation(ROWS))
    keys = device.put_index(random.integers(2 << ID_BITS, size=ROWS))
    places = put_index(random.zipf(1.1, ITEMS) % ROWS, ROWS, kernels, device)
    # Positive, so that no sum is near zero, where Adagrad's step would follow its rounding.
    gradients = device.put(random.random((ITEMS, layout.width)) + 0.1)
    table = kernels.table(first_slot + ROWS, layout, target)
    table.initialize(slots, keys, RowInitializer(layout, default_scales([10, 1000]), seed=7))
    results = [table.read(slots), table.lookup(slots, places)]
    results.append(kernels.sum_by_index(gradients, places))
    for number in (1, 2):
        table.update(slots, places, gradients, 0.01, number)
    return [result.cpu() for result in (*results, table.read(slots))]


@pytest.mark.parametrize(
    ("optimizer", "width"), [("sgd", 128), ("adagrad", 64), ("rowwise-adagrad", 128), ("adam", 20)]
)
def test_rows_equal_numbas_and_repeat_bit_for_bit(triton, device, optimizer, width):
    layout = RowLayout(width, optimizer)
    ours, expected = step(triton, layout, device), step(NumbaKernels(), layout, HOST)
    torch.testing.assert_close(ours[:2], expected[:2], rtol=0, atol=0)
    torch.testing.assert_close(ours[2:], expected[2:], rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(step(triton, layout, device), ours, rtol=0, atol=0)


def test_a_table_may_exceed_32_bit_offsets(triton, device):
    if torch.cuda.mem_get_info()[0] < 10e9:
        pytest.skip("needs 10 GB on the GPU")
    layout = RowLayout(128, "sgd")
    far = step(triton, layout, device, first_slot=(1 << 31) // 128)
    torch.cuda.empty_cache()
    torch.testing.assert_close(far, step(triton, layout, device), rtol=0, atol=0)


@pytest.mark.parametrize(("low_precision", "tolerance"), [(False, 0.01), (True, 0.2)])
def test_the_terabyte_model_equals_torchs(triton, device, low_precision, tolerance):
    """Rounding flips a few ReLUs, so gradients agree only by their norms."""
    torch.manual_seed(0)
    model = Dlrm(13, 26, DlrmConfig(128, (512, 256, 128), (1024, 1024, 512, 256, 1))).to(device)
    dense, labels = torch.rand(4099, 13).to(device), torch.rand(4099).round().to(device)
    rows = (torch.rand(4099, 26, 128) - 0.5).to(device).requires_grad_()

    def results(fused):
        with using_triton(fused), torch.autocast(device.type, torch.bfloat16, low_precision):
            loss = click_loss(model(dense, rows), labels)
        return [loss.detach(), *torch.autograd.grad(loss, [rows, *model.parameters()])]

    ours = results(True)
    for own, expected in zip(ours, results(False), strict=True):
        assert (own - expected).norm() <= tolerance * expected.norm()
    torch.testing.assert_close(results(True), ours, rtol=0, atol=0)
    gradients = {parameter: torch.zeros_like(parameter) for parameter in model.parameters()}
    with torch.autocast(device.type, torch.bfloat16, low_precision):
        taped = TapedStep(model, gradients, dense, labels)
    loss, of_rows = taped(rows.detach(), dense.new_ones(()))
    found = [loss, of_rows.view_as(rows), *gradients.values()]
    torch.testing.assert_close(found, ours, rtol=0, atol=0)
