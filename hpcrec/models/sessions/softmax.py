"""Cross-entropy over shared candidates: the whole catalogue, or a sample of it."""

from typing import Any, NamedTuple

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.models.sessions.model import Answers
from hpcrec.models.sessions.rng import Subsets
from hpcrec.runtime.device import Device

_MOST_SCORES = 1 << 24  # At a time.
_LEAST_EXPONENT = -60  # Far below rounding. A CPU's exp is many times slower where it underflows.


class Candidates(NamedTuple):
    ids: Array  # Rising.
    rows: torch.Tensor
    log_chances: torch.Tensor | None = None  # Of being drawn. None for no correction.
    subsets: Subsets | None = None  # Without them, every query meets every candidate.


def cross_entropies(
    answers: Answers,
    targets: Array,
    target_rows: torch.Tensor,
    candidates: Candidates,
    device: Device,
    seen: Array | None = None,
) -> torch.Tensor:
    """For each query. Its target and its own items count exactly, and once.

    The items in its row of `seen` do not count at all, unless one is the target.

    A drawn candidate stands for 1 / chance items (the log-Q correction), so the sum over the
    others is estimated without bias.
    """
    among_own = answers.own_items == targets[:, None]
    plain = (answers.vectors * target_rows).sum(1, keepdim=True)
    scores = torch.cat([answers.own_scores, plain], dim=1)
    columns = np.column_stack([among_own, ~among_own.any(1)])
    wanted = scores.gather(1, device.put_index(columns.argmax(1))[:, None])[:, 0]
    repeated = np.column_stack([np.zeros_like(among_own), among_own.any(1)])
    scores = scores.masked_fill(device.put(repeated, torch.bool), -torch.inf)
    if seen is not None:
        scores = scores.masked_fill(device.put(~columns, torch.bool), -torch.inf)
    counted = np.column_stack([answers.own_items if seen is None else seen, targets])
    others = _LogSumExp.apply(answers.vectors, candidates.rows, candidates, counted, device)
    return torch.cat([scores, others[:, None]], dim=1).logsumexp(1) - wanted


def strike(scores: torch.Tensor, ids: Array, struck: Array, device: Device) -> None:
    """Takes the items struck[i] out of scores[i], whose columns are the rising `ids`."""
    queries, columns = np.nonzero(struck >= ids[0])  # Most are padding.
    items = struck[queries, columns]
    places = np.minimum(np.searchsorted(ids, items), len(ids) - 1)
    cells = device.put_index((queries * scores.shape[1] + places)[ids[places] == items])
    # Finite, so that a row with nothing left gives no NaN.
    scores.view(-1).index_fill_(0, cells, torch.finfo(scores.dtype).min)


class _LogSumExp(torch.autograd.Function):
    """Keeps one matrix of scores where autograd would make four, and only while it is small."""

    @staticmethod
    def forward(
        ctx: Any,
        vectors: torch.Tensor,
        rows: torch.Tensor,
        candidates: Candidates,
        struck: Array,
        device: Device,
    ) -> torch.Tensor:
        def exponentials(part: slice) -> tuple[torch.Tensor, torch.Tensor]:
            with torch.autocast(device.target.type, enabled=False):
                scores = vectors[part] @ rows.T
            if candidates.log_chances is not None:
                scores -= candidates.log_chances
            if candidates.subsets is not None:
                left_out = candidates.subsets.left_out(part, len(rows))
                scores.masked_fill_(left_out, torch.finfo(scores.dtype).min)
            strike(scores, candidates.ids, struck[part], device)
            peaks = scores.amax(1, keepdim=True)
            return scores.sub_(peaks).clamp_(min=_LEAST_EXPONENT).exp_(), peaks[:, 0]

        size = max(1, _MOST_SCORES // len(rows))
        ctx.parts = [slice(start, start + size) for start in range(0, len(vectors), size)]
        ctx.exponentials, ctx.sums = exponentials, vectors.new_empty(len(vectors))
        totals = torch.empty_like(ctx.sums)
        for part in ctx.parts:
            ctx.last, peaks = exponentials(part)
            ctx.sums[part] = ctx.last.sum(1)
            totals[part] = peaks + ctx.sums[part].log()
        ctx.save_for_backward(vectors, rows)
        return totals

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        vectors, rows = ctx.saved_tensors
        by_vector, by_row = torch.empty_like(vectors), torch.zeros_like(rows)
        factors = (gradient / ctx.sums)[:, None]
        for part in reversed(ctx.parts):
            shares = ctx.last if part is ctx.parts[-1] else ctx.exponentials(part)[0]
            by_vector[part] = factors[part] * (shares @ rows)
            by_row.addmm_(shares.T, factors[part] * vectors[part])
        ctx.last = ctx.exponentials = None
        return by_vector, by_row, None, None, None
