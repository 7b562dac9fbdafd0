"""DIN (Zhou et al., arXiv 1706.06978): attention from the candidate over the user's history."""

import torch
from torch import nn

from hpcrec.errors import InputError
from hpcrec.models.inputs import Features, History, Inputs
from hpcrec.models.layers.feature_stack import FeatureStack
from hpcrec.models.layers.fusion import kernels_apply
from hpcrec.models.layers.hidden import hidden_layers, xavier_init
from hpcrec.models.layers.mlp import Mlp, relu_layers
from hpcrec.models.ranking.config import DinConfig


class Din(nn.Module):
    """With ReLU where the paper has PReLU or Dice."""

    def __init__(self, features: Features, config: DinConfig) -> None:
        super().__init__()
        if not features.histories:
            raise InputError(
                "--model din needs a history, and this dataset has none. Give another --model, or "
                "prepare the log with --history LIST_COLUMN=CANDIDATE_COLUMN."
            )
        self.attended = () if config.no_attention else features.histories
        sizes = config.attention_layer_sizes
        units = [Attention(features.embedding_dim, sizes) for _ in self.attended]
        self.attention = nn.ModuleList(units)
        self.stack = FeatureStack(features)
        self.deep = hidden_layers((self.stack.width, *config.hidden_layer_sizes), config)
        self.head = nn.Linear(config.hidden_layer_sizes[-1], len(features.labels))
        xavier_init(self)
        for unit in units:  # From weights near zero, the history would take long to count.
            nn.init.ones_(unit.network[-1].get_parameter("bias"))

    def forward(self, inputs: Inputs) -> torch.Tensor:
        vectors = list(inputs.embeddings.unbind(1))
        for own, unit, history in zip(self.attended, self.attention, inputs.histories):  # noqa: B905
            vectors[own.feature] = unit(vectors[own.candidate], history)
        flat = self.stack(inputs.dense, torch.stack(vectors, 1)).flatten(1)
        return self.head(self.deep(flat)).squeeze(1)


class Attention(nn.Module):
    """A weighted sum. As in the paper it has no softmax, so it shows an interest's strength."""

    def __init__(self, dim: int, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.network = Mlp(*relu_layers((4 * dim, *sizes)), nn.Linear(sizes[-1], 1))

    def forward(self, candidate: torch.Tensor, history: History) -> torch.Tensor:
        """[batch, dim], and a history of the same vectors, to [batch, dim]."""
        values = history.embeddings
        if kernels_apply(values):  # Skips the padding. A GPU would have to wait for the lengths.
            samples, places = history.mask.nonzero(as_tuple=True)
            present = values.flatten(0, 1).index_select(0, samples * values.shape[1] + places)
            weighted = self._weighted(candidate.index_select(0, samples), present)
            return torch.zeros_like(candidate).index_add_(0, samples, weighted)
        repeated = candidate[:, None].expand_as(values).flatten(0, 1)
        return self._weighted(repeated, values.flatten(0, 1)).view_as(values).sum(1)

    def _weighted(self, candidates: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """All are [pairs, dim]. Padding is zero, and stays so."""
        pairs = torch.cat([candidates, values, candidates - values, candidates * values], 1)
        return self.network(pairs) * values
