"""Writes peers.json: what other libraries compute from the weights and inputs of each case.

pip install fuxictr==2.3.10 deepctr-torch==0.3.0  # Best in an environment of its own.
python -m tests.models.record_peers
"""

import json
import sys
from importlib.util import find_spec, module_from_spec
from pathlib import Path

import torch
from fuxictr.pytorch.layers import DIN_Attention
from torch import nn
from torchrec.modules.crossnet import LowRankCrossNet

from benchmarks.programs import fuxictr_models as fuxi
from tests.models.ranking_cases import BATCH, CASES, DIM, NAMES, build, results

# Leaves out the package's own start, which asks the internet for a newer version.
sys.modules["deepctr_torch"] = module_from_spec(find_spec("deepctr_torch"))
from deepctr_torch.inputs import DenseFeat  # noqa: E402
from deepctr_torch.models import MMOE  # noqa: E402


def copy_layers(theirs, *ours):
    """Each kind of layer in order. A bias that ours lacks is zero."""
    for kind in (nn.Linear, nn.BatchNorm1d):
        sources = [layer for one in ours for layer in one.modules() if isinstance(layer, kind)]
        targets = [layer for layer in theirs.modules() if isinstance(layer, kind)]
        for target, source in zip(targets, sources, strict=True):
            assert target.weight.shape == source.weight.shape
            target.weight.data = source.weight.data
            if target.bias is not None:
                target.bias.data = 0 * target.bias.data if source.bias is None else source.bias.data


class Given(nn.Module):
    """A table with one row for each sample, through which the gradient reaches our inputs."""

    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def forward(self, ids):
        return self.rows[ids]


def fill(embedding, ours, inputs, columns):
    layers = embedding.embedding_layer.embedding_layers
    for name in list(layers):
        if name in NAMES:
            layers[name] = Given(inputs.embeddings[:, NAMES.index(name), columns])
        else:
            layers[name].weight.data = ours.stack.numeric.data[int(name), columns, None]


def of_fuxictr(config, ours, inputs, labels):
    numeric = [str(i) for i in range(inputs.dense.shape[1])]
    features = fuxi.feature_map(numeric, dict.fromkeys(NAMES, BATCH), DIM)
    columns = dict(zip(numeric, inputs.dense.T, strict=True))
    columns |= dict.fromkeys(NAMES, torch.arange(BATCH))
    theirs = fuxi.MODELS.get(config.name, fuxi.DeepFm)(features, vars(config))
    fill(theirs.embedding, ours, inputs, slice(DIM))
    if config.name == "deepfm":
        fill(theirs.fm.lr_layer.embedding_layer, ours, inputs, slice(DIM, None))
        copy_layers(theirs.deep, ours.deep, ours.head)
    elif config.name == "dcnv2":
        theirs.head = nn.Linear(theirs.head.in_features, labels)
        copy_layers(nn.Sequential(theirs.deep, theirs.head), ours.deep, ours.head)
        if config.dcn_low_rank_dim is None:
            copy_layers(theirs.cross, ours.cross)
        else:
            theirs.cross = net = LowRankCrossNet(theirs.width, len(ours.cross), 2)
            for i, (down, up) in enumerate(ours.cross):
                net.V_kernels[i], net.W_kernels[i], net.bias[i] = down.weight, up.weight, up.bias
    elif config.name == "finalmlp":
        theirs.fusion = fuxi.InteractionAggregation(4, 4, labels, config.fusion_heads)
        copy_layers(nn.Sequential(theirs.first, theirs.second), ours.first, ours.second)
        copy_layers(theirs.fusion, ours.fusion)
        theirs.fusion.w_xy.data = ours.fusion.blocks.data.reshape(-1, labels)
        for name, gate in {"fs1": ours.first_gate, "fs2": ours.second_gate}.items():
            if gate.places:
                fill(getattr(theirs.gates, f"{name}_ctx_emb"), ours, inputs, slice(DIM))
                copy_layers(getattr(theirs.gates, f"{name}_gate"), gate)
            else:  # Its input is zero, so only its last bias counts.
                getattr(theirs.gates, f"{name}_gate").mlp[2].bias.data = gate.constant.data
    else:
        (history,), attention = inputs.histories, DIN_Attention(DIM, [5, 2])
        copy_layers(nn.Sequential(attention, theirs.deep), ours.attention, ours.deep, ours.head)

        def logits(columns):
            *others, item, _ = theirs.embedding(columns).unbind(1)
            interest = attention(item, history.embeddings, history.mask)
            return theirs.deep(torch.cat([*others, item, interest], 1))

        theirs.logits = logits
    return theirs, lambda: theirs.logits(columns)


def of_deepctr(config, ours, inputs, labels):
    columns = [DenseFeat("rows", len(NAMES) * DIM)]
    theirs = MMOE(columns, 3, config.hidden_layer_sizes, (), (3,), dnn_use_bn=True)
    copy_layers(theirs.expert_dnn, ours.experts)
    copy_layers(theirs.gate_dnn_final_layer, ours.gates)
    for i, tower in enumerate(ours.towers):
        copy_layers(nn.Sequential(theirs.tower_dnn[i], theirs.tower_dnn_final_layer[i]), tower)
        theirs.out[i].bias.data, theirs.out[i].task = tower[-1].bias.data, "regression"
    return theirs, lambda: theirs(inputs.embeddings.flatten(1))


def record(case):
    config, ours, inputs = build(case)
    peer = of_deepctr if config.name == "mmoe" else of_fuxictr
    found = results(*peer(config, ours, inputs, CASES[case][3]), lambda: inputs.embeddings.grad)
    return {name: [float(f"{x:.7g}") for x in own.tolist()] for name, own in found.items()}


if __name__ == "__main__":
    lines = (f"{json.dumps(case)}: {json.dumps(record(case))}" for case in CASES)
    Path(__file__).with_name("peers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
