"""A Dlrm's state under the names of TorchRec's DLRM, DLRM_DCN or DLRM_Projection, and back."""

from collections.abc import Mapping
from typing import TypeVar

from hpcrec.models.config import DlrmConfig

Value = TypeVar("Value")


def to_torchrec(state: Mapping[str, Value], config: DlrmConfig) -> dict[str, Value]:
    """All of TorchRec's state but its `sparse_arch`. Shapes need no change."""
    return {theirs: state[ours] for ours, theirs in _names(config).items()}


def from_torchrec(state: Mapping[str, Value], config: DlrmConfig) -> dict[str, Value]:
    """Leaves out the embedding tables."""
    return {ours: state[theirs] for ours, theirs in _names(config).items()}


def _names(config: DlrmConfig) -> dict[str, str]:
    hidden = len(config.over_arch_layer_sizes) - 1
    stacks = [
        ("bottom", "dense_arch.model", len(config.dense_arch_layer_sizes)),
        ("top", "over_arch.model.0", hidden),
    ]
    if config.interaction_kind == "projection":
        stacks += [
            (f"interaction.branch{i}", f"inter_arch.interaction_branch{i}.model", len(sizes))
            for i, sizes in enumerate(config.branches, 1)
        ]
    layers = {
        f"{ours}.{2 * i}": f"{theirs}._mlp.{i}._linear"
        for ours, theirs, count in stacks
        for i in range(count)
    } | {f"top.{2 * hidden}": "over_arch.model.1"}
    names = {
        f"{ours}.{part}": f"{theirs}.{part}"
        for ours, theirs in layers.items()
        for part in ("weight", "bias")
    }
    for i in range(config.dcn_num_layers if config.interaction_kind == "dcn" else 0):
        names[f"interaction.down.{i}.weight"] = f"inter_arch.crossnet.V_kernels.{i}"
        names[f"interaction.up.{i}.weight"] = f"inter_arch.crossnet.W_kernels.{i}"
        names[f"interaction.up.{i}.bias"] = f"inter_arch.crossnet.bias.{i}"
    return names
