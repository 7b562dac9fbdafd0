"""Reads the state dict of TorchRec's DLRM, DLRM_DCN or DLRM_Projection, without loading tables."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.errors import InputError
from hpcrec.models.config import DlrmConfig
from hpcrec.models.dlrm.model import Dlrm
from hpcrec.models.dlrm.torchrec_names import from_torchrec
from hpcrec.schema import Schema
from hpcrec.storage.names import plain_name
from hpcrec.storage.tensor_files import BFLOAT16, TensorFile

TABLE_KEY = "sparse_arch.embedding_bag_collection.embedding_bags.{}.weight"

_PIECE_FLOATS = 1 << 20
_WRAPPERS = re.compile(r"^.*?(?=(sparse|dense|inter|over)_arch\.)")  # Such as `module.model.`
_HOW = "Save the unsharded model's state_dict() with torch.save or safetensors."


class TorchRecState:
    """The shapes give the model's settings."""

    def __init__(self, path: Path) -> None:
        self.path, is_ordered = path, path.suffix.lower() != ".safetensors"
        found = _from_torch(path) if is_ordered else _from_safetensors(path)
        state = {_WRAPPERS.sub("", name): value for name, value in found.items()}
        matches = (re.fullmatch(TABLE_KEY.format("(.+)"), name) for name in state)
        names = [match[1] for match in matches if match]
        self._tables = [state[TABLE_KEY.format(n)] for n in self._in_order(names, is_ordered)]
        try:
            self.config, numeric = _settings(state)
            self.dense = {n: _floats(v) for n, v in from_torchrec(state, self.config).items()}
            with torch.device("meta"):
                expected = Dlrm(numeric or 1, len(names), self.config).state_dict()
        except (KeyError, IndexError) as error:
            raise InputError(f"{path} is no DLRM's state dict: {error!r}. {_HOW}") from error
        shapes = {name: value.shape for name, value in expected.items()}
        shapes["bottom.0.weight"] = (self.config.dense_arch_layer_sizes[0], numeric)
        if (
            any(self.dense[name].shape != shape for name, shape in shapes.items())
            or any(table.shape[1:] != (self.config.embedding_dim,) for table in self._tables)
            or sum(name.split(".")[0].endswith("_arch") for name in state)
            > len(shapes) + len(names)
        ):
            raise InputError(
                f"the layers in {path} are not those of a DLRM with {len(names)} tables and one "
                f"feature for each. {_HOW}"
            )
        self.schema = Schema(
            tuple(f"int_{i}" for i in range(numeric)),
            tuple(f"cat_{i}" for i in range(len(names))),
            tuple(map(len, self._tables)),
        )

    def starts(self, table: int) -> range:
        """The first id of each piece."""
        return range(0, len(self._tables[table]), _PIECE_FLOATS // self.config.embedding_dim)

    def piece(self, table: int, start: int) -> Array:
        return _floats(self._tables[table][start : start + self.starts(table).step])

    def rows(self, table: int) -> Iterator[Array]:
        return (self.piece(table, start) for start in self.starts(table))

    def check_fits(self, data: Schema, prepared: bool) -> None:
        """Other sizes than a prepared dataset's would show that the ids mean something else."""
        own = self.schema
        if data.logits_shape or data.histories:
            raise InputError(
                f"{self.path} has one label and no histories, unlike the dataset. Give the "
                "dataset that it was trained on."
            )
        if (len(own.dense), len(own.categorical)) != (len(data.dense), len(data.categorical)):
            raise InputError(
                f"{self.path} takes {len(own.dense)} numeric and {len(own.categorical)} "
                f"categorical features, and the dataset has {len(data.dense)} and "
                f"{len(data.categorical)}. Give the dataset that it was trained on."
            )
        sizes = zip(data.categorical, own.table_sizes, data.table_sizes, strict=True)
        for name, rows, needed in sizes:
            if rows < needed or (prepared and rows > needed):
                raise InputError(
                    f"{self.path} has {rows:,} rows for {name}, and the dataset {needed:,}. Give "
                    "the dataset that it was trained on, and that run's --num-embeddings if any."
                )

    def _in_order(self, names: list[str], is_ordered: bool) -> list[str]:
        """A safetensors file sorts its tensors by name, which loses the order of the features."""
        if is_ordered or len(names) < 2:
            return names
        parts = [re.fullmatch(r"(.*?)(\d+)", name) for name in names]
        if not all(parts) or len({part[1] for part in parts if part}) > 1:
            raise InputError(
                f"{self.path} does not show in which order the model takes its tables. Name "
                "them t_0, t_1 and so on, or save the state dict with torch.save."
            )
        return [part[0] for part in sorted(filter(None, parts), key=lambda part: int(part[2]))]


def _settings(state: Mapping[str, torch.Tensor]) -> tuple[DlrmConfig, int]:
    """Also gives the number of numeric features."""

    def layers(pattern: str) -> list[torch.Tensor]:
        return [state[name] for name in takewhile(state.__contains__, map(pattern.format, count()))]

    def sizes(stack: str) -> tuple[int, ...]:
        return tuple(map(len, layers(stack + "._mlp.{}._linear.weight")))

    numeric = state["dense_arch.model._mlp.0._linear.weight"].shape[1]
    bottom = sizes("dense_arch.model")
    shared = bottom[-1], bottom, (*sizes("over_arch.model.0"), 1)
    if crosses := layers("inter_arch.crossnet.V_kernels.{}"):
        return DlrmConfig(*shared, "dcn", None, len(crosses), len(crosses[0])), numeric
    first, second = (sizes(f"inter_arch.interaction_branch{i}.model") for i in (1, 2))
    if not (first and second):
        return DlrmConfig(*shared, "dot"), numeric
    return DlrmConfig(
        *shared,
        "projection",
        interaction_branch1_layer_sizes=first,
        interaction_branch2_layer_sizes=second,
    ), numeric


def _from_torch(path: Path) -> dict[str, torch.Tensor]:
    """weights_only never runs code from the file."""
    try:
        with plain_name(path) as name:
            state = torch.load(name, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except OSError:
        raise
    except Exception as error:  # The unpickler raises whatever the bytes lead it to.
        raise InputError(f"{path} is damaged, or holds more than plain tensors. {_HOW}") from error
    for name in ("state_dict", "model_state_dict", "model"):
        if isinstance(state, Mapping) and isinstance(state.get(name), Mapping):
            state = state[name]
    items = state.items() if isinstance(state, Mapping) else ()
    return {str(name): value for name, value in items if isinstance(value, torch.Tensor)}


def _from_safetensors(path: Path) -> dict[str, torch.Tensor]:
    with warnings.catch_warnings(action="ignore"):  # That they cannot be written to.
        return {
            name: torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
            if value.dtype == BFLOAT16
            else torch.from_numpy(value)
            for name, value in TensorFile(path).tensors.items()
        }


def _floats(tensor: torch.Tensor) -> Array:
    return tensor.detach().to(torch.float32, copy=True).contiguous().numpy()
