"""Every use of torch's private API, none of which has a public equivalent.

Check each before raising the bound on torch's version in setup.cfg.
"""

import torch

NO_BACKWARD_PASS = -1


def current_backward_pass() -> int:
    """A number that tells the running backward pass from all others."""
    return torch._C._current_graph_task_id()


def is_plain_backward() -> bool:
    """Whether the running pass adds to every `.grad`, unlike that of `torch.autograd.grad`."""
    return torch.autograd._is_checkpoint_valid()


# From a bias, inputs and weights to `relu(inputs @ weights + bias)`, in one launch on a GPU.
addmm_relu = torch._addmm_activation


def onednn_product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """`left @ right` on a CPU, with no gradient. `torch.mm` always takes MKL for float32."""
    # With gaps between its rows or columns, `right` would get a far slower kernel.
    weights = right.T if right.is_contiguous() else right.T.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, weights, None, "none", [], "")
