"""DLRM's forward pass, loss and backward pass as a list of launches, with no autograd.

On a GPU, modules and autograd cost the host several times what the launches do. These are the
same launches, so the results are the same bit for bit.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeGuard

import torch
from torch import nn

from hpcrec.models.dlrm.interaction import DotInteraction
from hpcrec.models.dlrm.model import Dlrm, DlrmModel
from hpcrec.models.layers.mlp import Mlp


def can_be_taped(model: nn.Module) -> TypeGuard[Dlrm]:
    """Whether Triton has all of its layers. --cuda-graphs replaces `forward`, and goes first."""
    return (
        type(model) in (Dlrm, DlrmModel)
        and "forward" not in vars(model)
        and isinstance(model.interaction, DotInteraction)
        and model.interaction.suits_triton
        and all(isinstance(mlp, Mlp) and mlp.is_all_fused for mlp in (model.bottom, model.top))
    )


class TapedStep:
    """For batches of one size. Each call reads `dense` and `labels` again, and reuses all memory.

    It adds to `gradients`, which has one for each of the model's parameters.
    """

    def __init__(
        self,
        model: Dlrm,
        gradients: Mapping[Any, torch.Tensor],
        dense: torch.Tensor,
        labels: torch.Tensor,
    ) -> None:
        """Make it under the autocast that it is for."""
        from hpcrec.models.dlrm.triton_interaction import interact, interact_backward
        from hpcrec.models.layers.triton_loss import loss_and_slopes

        assert isinstance(model.top, Mlp) and isinstance(model.interaction, DotInteraction)
        (below, bottom), (above, top) = (m.fused(dense.device) for m in (model.bottom, model.top))
        self._calls: list[Callable[[], object]] = []
        self._shape = len(dense), model.interaction.features, bottom[-1].numel()
        # These two get other memory in each call.
        self._embedded, self._share = dense.new_empty(self._shape), dense.new_empty(())
        run, embedded = self._note, self._embedded

        lower = below.forward(run, bottom, dense)
        upper = above.forward(run, top, interact(run, lower[-1], embedded))
        self._loss, slopes = loss_and_slopes(run, upper[-1].view(-1), labels)
        run(slopes.mul_, self._share)
        upstream = above.backward(run, top, upper, slopes, [gradients[each] for each in top])
        upstream, of_rows = interact_backward(run, upstream, lower[-1], embedded)
        below.backward(run, bottom, lower, upstream, [gradients[each] for each in bottom], False)
        self._gradient = of_rows.flatten(0, 1)

    def __call__(
        self, rows: torch.Tensor, share: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The summed loss, and `share` of its gradient by `rows`: [batch * features, dim]."""
        self._embedded.data, self._share.data = rows.view(self._shape), share
        for call in self._calls:
            call()
        return self._loss, self._gradient

    def _note(self, function: Callable[..., object], *arguments: Any, **options: Any) -> None:
        self._calls.append(partial(function, *arguments, **options))
