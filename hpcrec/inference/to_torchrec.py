"""A click model as the state dict of TorchRec's DLRM, DLRM_DCN or DLRM_Projection."""

import dataclasses
import warnings
from pathlib import Path

import numpy as np
import torch

from hpcrec.atomic import atomic_path
from hpcrec.errors import InputError
from hpcrec.inference.click_scorer import ClickScorer
from hpcrec.inference.description import read_description
from hpcrec.inference.output import refuse_to_replace
from hpcrec.inference.tables import id_ranges
from hpcrec.models.config import DlrmConfig
from hpcrec.models.factory import ModelFactory
from hpcrec.models.torchrec_names import to_torchrec
from hpcrec.options import restored
from hpcrec.tensor_files import Streamed, TensorFile, write_tensors
from hpcrec.training.init_torchrec import TABLE_KEY

_SAFETENSORS, _TORCH = ".safetensors", (".pt", ".pth", ".bin")


def is_state_file(path: Path) -> bool:
    return path.suffix.lower() in (_SAFETENSORS, *_TORCH)


def check_state_file(out: Path, source: Path, overwrite: bool) -> None:
    if not is_state_file(out):
        raise InputError("--format torchrec writes one file. End --out in .safetensors or .pt.")
    refuse_to_replace(out, [source], overwrite)


def write_state_dict(model: Path, out: Path) -> None:
    """Split and narrow tables are multiplied out, since TorchRec's DLRM has only plain ones."""
    description = dataclasses.replace(read_description(model), encoding=None)
    config = restored(DlrmConfig, description.settings)
    scorer = ClickScorer(model, description, ModelFactory(config))
    width, schema = config.embedding_dim, scorer.schema
    tensors = {}
    for feature, (name, size) in enumerate(
        zip(schema.categorical, schema.table_sizes, strict=True)
    ):
        pieces = scorer.vectors_of(feature, id_ranges(size, width))
        tensors[TABLE_KEY.format(f"t_{name}")] = Streamed(np.float32, (size, width), pieces)
    for name, value in to_torchrec(scorer.model.state_dict(), config).items():
        tensors[name] = Streamed.of(value.numpy())
    with atomic_path(out) as temporary:
        if out.suffix.lower() == _SAFETENSORS:
            write_tensors(temporary, tensors)
            return
        write_tensors(whole := model / "state.safetensors", tensors)
        with warnings.catch_warnings(action="ignore"):  # That they cannot be written to.
            state = {name: torch.from_numpy(v) for name, v in TensorFile(whole).tensors.items()}
        with temporary.open("wb") as file:
            torch.save(state, file)
