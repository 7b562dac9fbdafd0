import sys
from types import SimpleNamespace

import pytest
import torch

from hpcrec.errors import InputError
from hpcrec.jit import triton_launch
from hpcrec.models.config import DlrmConfig
from hpcrec.models.dlrm.model import Dlrm
from hpcrec.models.dlrm.taped_step import TapedStep
from hpcrec.models.layers.fusion import tape_is_on, triton_is_on
from hpcrec.training.optim.precision import Precision
from hpcrec.training.setup.fusing import fused_layers, try_kernels
from tests.data.one_rank import WORLD
from tests.launch import run
from tests.log import logged

CPU = torch.device("cpu")
CONFIG = DlrmConfig(embedding_dim=4, dense_arch_layer_sizes=(9, 4), over_arch_layer_sizes=(16, 1))


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Dlrm(3, 2, CONFIG)


def fused(model, wanted="auto", rows="triton", precision="fp32", notices=0, tape=True):
    task, kernels = SimpleNamespace(model=model, width=4), SimpleNamespace(name=rows)
    with logged() as said, fused_layers(task, kernels, wanted, Precision(precision, CPU), WORLD):
        assert len(said) == notices
        assert tape_is_on() == (tape and triton_is_on())
        return triton_is_on()


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_the_trial_passes_and_leaves_no_trace(model, precision):
    before = torch.get_rng_state()
    assert fused(model, precision=precision)
    assert not triton_is_on()
    assert torch.equal(torch.get_rng_state(), before)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_other_row_kernels_keep_triton_out(model):
    assert not fused(model, rows="fbgemm")


@pytest.mark.parametrize(
    ("kernel", "what"),
    [
        ("head", "an MLP"),
        ("relu_backward", "an MLP"),
        ("interact_backward", "the interaction"),
        ("click_loss", "the loss"),
    ],
)
def test_layers_that_differ_give_way_to_torch(monkeypatch, model, kernel, what):
    launch = triton_launch.launch

    def launch_wrongly(launched, programs, result, *arguments, **constants):
        launch(launched, programs, result, *arguments, **constants)
        if launched.__name__ == kernel:
            result.mul_(0.9)

    monkeypatch.setattr(triton_launch, "launch", launch_wrongly)
    with logged() as said:
        assert not fused(model, notices=1)
    assert f"differ from torch's in {what};" in said[0]
    assert said[0].endswith("This run's dense layers use plain torch instead.")


def test_a_tape_that_differs_gives_way_to_autograd_with_the_same_kernels(monkeypatch, model):
    note = TapedStep._note

    def note_all_but_products(step, function, *arguments, **options):
        if function is torch.mm:
            options["out"].zero_()
        else:
            note(step, function, *arguments, **options)

    monkeypatch.setattr(TapedStep, "_note", note_all_but_products)
    with logged() as said:
        assert fused(model, wanted="triton", notices=1, tape=False)
    assert "in the taped step;" in said[0]
    assert said[0].endswith("use autograd instead of a tape.")


def test_a_failure_in_a_backward_pass_is_found_too(monkeypatch, model):
    def launch(kernel, *_, **__):
        if kernel.__name__ == "add_gradients":
            raise RuntimeError("at line 3\nout of resource: shared memory")

    monkeypatch.setattr(triton_launch, "launch", launch)
    with pytest.raises(InputError, match=r"\(out of resource: shared memory\).*--kernels torch"):
        fused(model, wanted="triton")
    said, gpu = [], torch.device("meta")
    assert try_kernels(gpu, WORLD, said.append) == "triton for rows, torch for dense layers"
    assert "shared memory" in said[0]
    monkeypatch.setattr(triton_launch, "launch", lambda *_, **__: None)
    assert try_kernels(gpu, WORLD, pytest.fail) == "triton for rows, triton for dense layers"


def test_triton_is_not_imported_until_it_is_chosen():
    script = (
        "import sys, hpcrec.training.setup.builder, hpcrec.tasks.click.task, hpcrec.api.tables\n"
    )
    run([sys.executable, "-c", script + "assert 'triton' not in sys.modules"])
