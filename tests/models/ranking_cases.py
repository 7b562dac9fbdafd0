"""Small ranking models with made-up weights and inputs, which are the same on any machine."""

import zlib

import numpy as np
import torch

from hpcrec.models.factory import ModelFactory
from hpcrec.models.inputs import Features, History, HistoryFeature, Inputs
from hpcrec.models.registry import MODELS

BATCH, DIM, LENGTH = 5, 3, 4
NAMES = "user", "item", "past"
CASES = {  # The model, its settings, its numeric features and its labels.
    "deepfm": ("deepfm", {}, 2, 1),
    "deepfm without numbers": ("deepfm", {"batch_norm": False}, 0, 1),
    "dcnv2": ("dcnv2", {"dcn_num_layers": 2}, 2, 1),
    "dcnv2 stacked": ("dcnv2", {"dcn_structure": "stacked"}, 0, 1),
    "dcnv2 low rank": ("dcnv2", {"dcn_low_rank_dim": 2, "batch_norm": False}, 2, 2),
    "finalmlp": ("finalmlp", {}, 2, 1),
    "finalmlp with heads": ("finalmlp", {"fusion_heads": 2, "first_gate_columns": NAMES[:2]}, 1, 2),
    "din": ("din", {"attention_layer_sizes": (5, 2)}, 2, 1),
    "mmoe": ("mmoe", {"num_experts": 3, "tower_layer_sizes": (3,)}, 0, 2),
}


def numbers(name, *shape):
    return torch.tensor(np.random.RandomState(zlib.crc32(name.encode())).randn(*shape)).float()


def build(case):
    """The config, the model and its inputs."""
    name, settings, dense, labels = CASES[case]
    shared = {"embedding_dim": DIM, "hidden_layer_sizes": (6, 4), "batch_norm": True}
    config = MODELS[name].config(model=name, **shared | settings)
    features = Features(
        dense=dense,
        names=NAMES,
        embedding_dim=config.row_width,
        labels=("a", "b")[:labels],
        histories=(HistoryFeature(name="past", feature=2, candidate=1, max_length=LENGTH),),
    )
    model = ModelFactory(config).build(features, torch.device("cpu"))
    for own, parameter in model.named_parameters():
        parameter.data = 0.5 * numbers(own, *parameter.shape) + 0.3 * (parameter.ndim == 1)
    history = History(
        embeddings=numbers("past", BATCH, LENGTH, config.row_width), lengths=torch.arange(BATCH)
    )
    history.embeddings *= history.mask[..., None]
    rows = numbers("rows", BATCH, len(NAMES), config.row_width).requires_grad_()
    inputs = Inputs(dense=numbers("dense", BATCH, dense), embeddings=rows, histories=(history,))
    return config, model, inputs


def results(model, logits_of, leaves):
    """Logits in training, their gradient for the rows, and logits in evaluation after that step."""
    model.train()
    (trained := logits_of().flatten()).backward(numbers("upstream", len(trained)))
    model.eval()
    return {"train": trained, "gradient": leaves().flatten(), "eval": logits_of().flatten()}
