"""DIN (Zhou et al., arXiv 1706.06978): attention from the candidate over the user's history."""

import torch
from torch import nn

from hpcrec.errors import InputError
from hpcrec.models.inputs import Features, Inputs
from hpcrec.models.layers.feature_stack import FeatureStack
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
        self.attention = nn.ModuleList(
            Attention(features.embedding_dim, config.attention_layer_sizes) for _ in self.attended
        )
        self.stack = FeatureStack(features)
        self.deep = hidden_layers((self.stack.width, *config.hidden_layer_sizes), config)
        self.head = nn.Linear(config.hidden_layer_sizes[-1], len(features.labels))
        xavier_init(self)

    def forward(self, inputs: Inputs) -> torch.Tensor:
        vectors = list(inputs.embeddings.unbind(1))
        for own, unit, history in zip(self.attended, self.attention, inputs.histories):  # noqa: B905
            vectors[own.feature] = unit(vectors[own.candidate], history.embeddings)
        flat = self.stack(inputs.dense, torch.stack(vectors, 1)).flatten(1)
        return self.head(self.deep(flat)).squeeze(1)


class Attention(nn.Module):
    """A weighted sum. As in the paper it has no softmax, so it shows an interest's strength."""

    def __init__(self, dim: int, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.network = Mlp(*relu_layers((4 * dim, *sizes)), nn.Linear(sizes[-1], 1))

    def forward(self, candidate: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """[batch, dim] and [batch, length, dim] to [batch, dim]."""
        candidate = candidate[:, None].expand_as(values)
        pairs = torch.cat([candidate, values, candidate - values, candidate * values], 2)
        weights = self.network(pairs.flatten(0, 1)).view(*values.shape[:2], 1)
        return (weights * values).sum(1)  # Padding is zero, so it needs no mask.
