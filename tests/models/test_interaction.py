import pytest
import torch

from hpcrec.models.dlrm.interaction import DotInteraction


def plain(dense, embedded):
    vectors = torch.cat([dense.unsqueeze(1), embedded], 1)
    first, second = torch.triu_indices(vectors.shape[1], vectors.shape[1], offset=1)
    return torch.cat([dense, (vectors[:, first] * vectors[:, second]).sum(2)], 1)


def example(batch, features, dim):
    torch.manual_seed(0)
    shapes = (dim,), (features, dim), (dim + features * (features + 1) // 2,)
    return [torch.randn(batch, *shape) for shape in shapes]


def both_passes(dense, embedded, upstream, function=None):
    inputs = dense.detach().requires_grad_(), embedded.detach().requires_grad_()
    out = (function or DotInteraction(embedded.shape[1]))(*inputs)
    return [out, *torch.autograd.grad(out, inputs, upstream.to(out.dtype))]


def is_fused(out):
    return "Fused" in out.grad_fn.name()


def assert_near(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(
        actual, expected, rtol=tolerance, atol=tolerance, check_dtype=False, equal_nan=True
    )


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)


@pytest.mark.parametrize("batch", [0, 1, 5])
@pytest.mark.parametrize("features", [0, 1, 3, 16, 17, 26, 41])
@pytest.mark.parametrize("dim", [1, 7, 16, 33, 64])
def test_both_paths_equal_the_definition(batch, features, dim):
    tensors = example(batch, features, dim)
    doubles = [tensor.double() for tensor in tensors]
    fused, unfused = both_passes(*tensors), both_passes(*doubles)
    assert is_fused(fused[0]) == (features > 0) and not is_fused(unfused[0])
    assert_near(fused, unfused)
    assert_near(unfused, both_passes(*doubles, plain), 1e-10)


@pytest.mark.parametrize(
    "move",
    [
        lambda tensor: torch.cat([torch.zeros(1), tensor.flatten()])[1:].view_as(tensor),
        lambda tensor: torch.nn.functional.pad(tensor, (0, 3))[..., :-3],
        lambda tensor: torch.stack([tensor, tensor], -1)[..., 0],
        lambda tensor: tensor.mT.contiguous().mT,
    ],
    ids=["misaligned", "padded", "strided", "transposed"],
)
def test_layout_changes_no_bit(move):
    tensors = example(6, 26, 37)
    assert_near(both_passes(*map(move, tensors)), both_passes(*tensors), 0)


def test_a_samples_place_changes_no_bit():
    tensors, chosen = example(9, 26, 37), [7, 0, 4]
    moved = both_passes(*(tensor[chosen] for tensor in tensors))
    assert_near(moved, [result[chosen] for result in both_passes(*tensors)], 0)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("spoiled", range(3))
def test_nan_and_infinity_spread_as_in_torch_and_stay_in_their_sample(spoiled, value):
    tensors = example(3, 5, 7)
    tensors[spoiled][1].view(-1)[-1] = value
    results = both_passes(*tensors)
    assert_near(results, both_passes(*(tensor.double() for tensor in tensors)))
    assert not results[2][1].isfinite().all()
    assert all(result[[0, 2]].isfinite().all() for result in results)


@pytest.mark.parametrize("low", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("dense_is_low", [True, False])
def test_autocast_with_the_backward_pass_outside_it(low, dense_is_low):
    dense, embedded, upstream = example(4, 5, 7)
    dense = dense.to(low) if dense_is_low else dense
    results = both_passes(dense, embedded, upstream, torch.autocast("cpu", low)(DotInteraction(5)))
    assert not is_fused(results[0])
    assert [gradient.dtype for gradient in results[1:]] == [dense.dtype, torch.float32]
    assert_near(results, both_passes(dense.float(), embedded, upstream), 0.05)


def test_many_threads_use_torch(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    assert not is_fused(both_passes(*example(2, 3, 4))[0])


@pytest.mark.parametrize("shape", [(3, 3, 4), (2, 5, 4), (2, 3, 8)])
def test_shapes_that_disagree_are_refused(shape):
    with pytest.raises(ValueError, match="batch, 3, dim"):
        DotInteraction(3)(torch.zeros(2, 4), torch.zeros(shape))
