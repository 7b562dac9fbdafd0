"""In Triton's interpreter, and through its compiler. tests/gpu runs them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import numpy as np
import pytest
import torch

from hpcrec.embedding.config import Optimizer, RowLayout
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.kernels import triton_kernels
from hpcrec.embedding.kernels.choice import choose_kernels
from hpcrec.embedding.kernels.interface import Index, put_index
from hpcrec.embedding.kernels.numba_kernels import NumbaKernels
from hpcrec.embedding.kernels.triton_kernels import TritonKernels
from hpcrec.embedding.keys import ID_BITS
from hpcrec.errors import InputError
from hpcrec.jit import triton_launch
from hpcrec.runtime.device import Device
from tests.data.one_rank import WORLD
from tests.triton_compiling import compile_launches

CPU, META = torch.device("cpu"), torch.device("meta")
TRITON, NUMBA = TritonKernels(), NumbaKernels()
RANGES = np.array([[0.3, 1e-3, 1e-33], [0, 1, 0]], np.float32)


def index_of(targets, count):
    return put_index(np.asarray(targets), count, TRITON, Device(CPU, WORLD.meter))


@pytest.fixture
def blocks_of_a_gpu(monkeypatch):
    for name in ("_summing", "_copying"):
        choose = getattr(triton_kernels, name)
        monkeypatch.setattr(triton_kernels, name, lambda *given, f=choose: f(*given[:-1], False))
    monkeypatch.setattr(triton_kernels, "_LEAST_PROGRAMS", 3)


@pytest.mark.usefixtures("blocks_of_a_gpu")
@pytest.mark.parametrize(
    ("optimizer", "width"), list(zip(get_args(Optimizer), (128, 1, 70, 300, 16), strict=True))
)
def test_a_step_in_a_gpus_blocks_equals_numbas(optimizer, width):
    random, layout = np.random.default_rng(0), RowLayout(width, optimizer, weight_decay=0.1)
    torch.manual_seed(0)
    places = index_of(random.zipf(1.3, 500) % 40, 45)
    slots, rows = torch.randperm(60)[:45], torch.rand(60, layout.columns + 3)[:, 3:]
    gradients = torch.rand(500, width + 1)[:, 1:]

    def step(kernels):
        table = kernels.table(60, layout, CPU)
        table.write(torch.arange(60), rows)
        table.update(slots, places, gradients, 0.01, 3)
        table.update(slots, None, gradients[:45], 0.01, 4)
        found = table.lookup(slots, places), table.lookup(slots, None)
        return *found, table.read(torch.arange(60)), kernels.sum_by_index(gradients, places)

    torch.testing.assert_close(step(TRITON), step(NUMBA), rtol=1e-5, atol=1e-6)


@pytest.mark.usefixtures("blocks_of_a_gpu")
def test_a_sum_does_not_depend_on_its_neighbours():
    torch.manual_seed(0)
    targets = np.repeat(np.arange(6), [1, 16, 0, 17, 150, 129])
    rows = torch.randn(len(targets), 128)
    together = TRITON.sum_by_index(rows, index_of(targets, 6))
    for target, total in enumerate(together):
        own = rows[targets == target]
        assert torch.equal(TRITON.sum_by_index(own, index_of([0] * len(own), 1))[0], total)


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 1 << 31, (1 << 63) - 1])
def test_first_values_are_the_hosts_bit_for_bit(seed):
    random, layout = np.random.default_rng(seed), RowLayout(131, "adagrad")
    first = RowInitializer(layout, RANGES[0], seed, RANGES[1], first_column=seed % 5)
    keys, slots = random.integers(3 << ID_BITS, size=300), torch.randperm(300)
    table = TRITON.table(300, layout, CPU)
    table.write(slots, torch.ones(300, layout.columns))
    table.initialize(slots, torch.from_numpy(keys), first)
    assert table.read(slots).numpy().tobytes() == first.make(keys).tobytes()


def test_rows_beyond_two_to_the_31_numbers(tmp_path):
    far = torch.from_file(str(tmp_path / "sparse"), True, (1 << 31) + 4).unfold(0, 4, 1 << 30)
    far[2] = 7
    assert TRITON.gather(far, torch.tensor([2], dtype=torch.int32)).tolist() == [[7] * 4]
    assert TRITON.sum_by_index(far, index_of([0, 0, 0], 1)).tolist() == [[7] * 4]


def test_two_threads_share_the_interpreter():
    rows, targets = torch.randn(50, 8), torch.randint(50, (20, 30))
    with ThreadPoolExecutor(2) as pool:
        gathered = list(pool.map(lambda own: TRITON.gather(rows, own), targets))
    assert torch.equal(torch.stack(gathered), rows[targets])


@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernels_compile_once_for_all_sizes(monkeypatch, capability):
    compiled = compile_launches(monkeypatch, capability)
    layouts = [RowLayout(128, optimizer) for optimizer in get_args(Optimizer)]
    first_steps = []
    for size, offset in ((64, 0), (1, 1), (37, 3)):
        narrow, slots = (
            torch.empty(99, dtype=dtype, device=META)[offset : offset + size]
            for dtype in (torch.int32, torch.int64)
        )
        places, table = Index(narrow, size, narrow, narrow), TRITON.table(9, layouts[0], META)
        table.initialize(slots, slots, RowInitializer(layouts[0], RANGES[0], size, None, offset))
        table.write(slots, table.read(slots))
        rows = TRITON.sum_by_index(table.lookup(slots, places), places)
        table.update(slots, places, TRITON.gather(rows, narrow), offset)
        for layout in layouts:
            TRITON.table(9, layout, META).update(slots, None, rows, offset, size)
        first_steps = first_steps or list(compiled)
    assert compiled == 3 * first_steps
    for kernel in compiled:
        assert kernel.asm["cubin"]
        assert f".target sm_{capability}" in kernel.asm["ptx"]
        assert "atom." not in kernel.asm["ptx"]
    assert "fma." not in compiled[0].asm["ptx"]  # It would change the first values' last bit.


def test_the_interpreter_is_chosen_by_name_and_leaves_the_random_numbers():
    said, before = [], torch.get_rng_state()
    assert choose_kernels("triton", RowLayout(3, "adam"), CPU, WORLD, said.append).name == "triton"
    assert "slow" in said[0]
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        (RuntimeError("Failed to find C compiler. Please specify via CC"), "gcc or in CC"),
        (subprocess.CalledProcessError(1, "gcc"), "Python's headers"),
        (PermissionError(13, "Permission denied", "/home/a/.triton"), "TRITON_CACHE_DIR"),
        (None, "Triton is not installed"),
    ],
)
def test_a_gpu_on_which_triton_fails_takes_the_next_kernels(monkeypatch, error, fix):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(triton_launch, "launch", fail)
    if error is None:
        monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setattr("hpcrec.embedding.kernels.choice._try_fbgemm", lambda *_: NUMBA)
    said, layout = [], RowLayout(8, "sgd")
    assert choose_kernels("auto", layout, META, WORLD, said.append) is NUMBA
    assert fix in said[0]
    assert said[0].endswith("This run uses FBGEMM's kernels instead.")
    with pytest.raises(InputError, match=f"{fix}.*--kernels torch"):
        choose_kernels("triton", layout, CPU, WORLD, pytest.fail)


@pytest.mark.parametrize(
    ("kernel", "what"),
    [("initialize_rows", "first values"), ("sum_rows", "sums"), ("update_rows", "updates")],
)
@pytest.mark.parametrize("fault", [1.001, torch.nan])
def test_kernels_that_differ_are_refused(monkeypatch, kernel, what, fault):
    launch = triton_launch.launch

    def launch_wrongly(launched, programs, result, *arguments, **constants):
        launch(launched, programs, result, *arguments, **constants)
        if launched.__name__ == kernel:
            result.mul_(fault)

    monkeypatch.setattr(triton_launch, "launch", launch_wrongly)
    with pytest.raises(InputError, match=f"differ from torch's in {what}"):
        choose_kernels("triton", RowLayout(8, "sgd"), CPU, WORLD, pytest.fail)


def test_a_rank_whose_kernels_work_follows_one_whose_do_not(monkeypatch):
    monkeypatch.setattr(triton_launch, "launch", lambda *_, **__: None)
    said, layout = [], RowLayout(8, "adam")
    assert choose_kernels("auto", layout, META, WORLD, pytest.fail).name == "triton"
    monkeypatch.setattr(WORLD, "allgather", lambda own: [own, "It failed elsewhere"])
    assert choose_kernels("auto", layout, META, WORLD, said.append).name == "torch"
    assert said[0].startswith("It failed elsewhere. ")
