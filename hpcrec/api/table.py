"""What a user says about one embedding table."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Integral

import torch

from hpcrec.arrays import Array
from hpcrec.errors import InputError
from hpcrec.schema import MAX_TABLE_SIZE


@dataclass(frozen=True)
class Table:
    """Ids 0 to `num_embeddings` - 1, each with `embedding_dim` float32 weights.

    Weights start uniform in `init_range`, by default within sqrt(1 / num_embeddings) of zero.
    """

    num_embeddings: int
    embedding_dim: int
    _: KW_ONLY
    init_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        for name in ("num_embeddings", "embedding_dim"):
            value = getattr(self, name)
            if not isinstance(value, Integral) or not 1 <= int(value) <= MAX_TABLE_SIZE:
                raise InputError(f"{name} takes an integer from 1 to 2**40, not {value!r}.")
            object.__setattr__(self, name, int(value))
        try:
            low, high = first_range(self)
        except (TypeError, ValueError):
            raise InputError(f"init_range takes (low, high), not {self.init_range!r}.") from None
        if not -math.inf < low <= high < math.inf:
            raise InputError(f"weights cannot start between {low} and {high}. Give low, then high.")


def first_range(table: Table) -> tuple[float, float]:
    bound = math.sqrt(1 / table.num_embeddings)
    low, high = (-bound, bound) if table.init_range is None else table.init_range
    return float(low), float(high)


def integers_of(tensor: torch.Tensor, what: str) -> Array:
    """Flat, on the host, as int64."""
    if not isinstance(tensor, torch.Tensor):
        raise InputError(f"{what} must be a tensor, not a {type(tensor).__name__}.")
    inexact = tensor.is_floating_point() or tensor.is_complex()
    if tensor.numel() and (inexact or tensor.dtype == torch.bool):
        raise InputError(f"{what} must be integers, not {tensor.dtype}.")
    return tensor.detach().reshape(-1).to("cpu", torch.int64).contiguous().numpy()


def check_ids(ids: Array, feature: str, table: Table) -> None:
    size = table.num_embeddings
    if len(ids) and ids.view("uint64").max() >= size:
        raise InputError(
            f"{feature} has the id {ids[(ids < 0) | (ids >= size)][0]}, outside its table of "
            f"{size:,} rows. Raise num_embeddings, or map the ids into 0 to {size - 1}."
        )
