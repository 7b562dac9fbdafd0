"""`export`: writes a model's folder in bounded memory. It appears whole or not at all."""

import logging
import shutil
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from hpcrec import __version__
from hpcrec.arrays import Array
from hpcrec.checkpoints.manager import CheckpointManager
from hpcrec.comm.world import World
from hpcrec.data.config import DatasetConfig
from hpcrec.data.vocabulary_index import write_index
from hpcrec.embedding.config import TableConfig
from hpcrec.errors import InputError
from hpcrec.inference.checksums import add_checksums
from hpcrec.inference.config import ExportConfig
from hpcrec.inference.description import (
    DENSE,
    DESCRIPTION,
    ONNX_DESCRIPTION,
    STAGING,
    TABLES,
    VOCABULARY,
    index_path,
)
from hpcrec.inference.export.quantizing import quantize
from hpcrec.inference.export.weights import OWN_DATASET, Weights, finite
from hpcrec.models.code import FOLDER as CODE_FOLDER
from hpcrec.models.config import DlrmConfig, ModelConfig
from hpcrec.storage.outputs import FolderFormat, check_file, new_file, scratch_beside
from hpcrec.storage.tensor_files import Streamed, write_tensors
from hpcrec.storage.watching import WatchedFiles
from hpcrec.tasks.registry import DEFAULT_TASK, TASKS
from hpcrec.training.config import TrainConfig
from hpcrec.training.state.kept_data import ExportData, has_kept_data, read_kept_data
from hpcrec.training.state.resuming import final_checkpoint

logger = logging.getLogger(__name__)

_CODE = f"{CODE_FOLDER}/{'[0-9a-f]' * 12}/*.py"


def _released_files(description: Any, folder: Path) -> list[str]:
    """Those with checksums, which leave a user's code out."""
    code = (str(path.relative_to(folder)) for path in folder.glob(_CODE))
    return [VOCABULARY, *description["checksums"], *code] if description["checksums"] else []


_USUAL = DENSE, TABLES, f"{VOCABULARY}/*.safetensors", f"{VOCABULARY}/sessions.json", _CODE
_MODEL = FolderFormat("a model", "export", DESCRIPTION, STAGING, _released_files, _USUAL)
_ONNX = FolderFormat("an ONNX model", "export", ONNX_DESCRIPTION, STAGING, usual=("model.onnx*",))
_ONNX_PACKAGES = "onnx", "onnxruntime", "onnxscript"


def export(
    source: Path,
    settings: TrainConfig | DatasetConfig,
    out: Path,
    config: ExportConfig,
    names_dataset: bool,
) -> None:
    """The source is a run with its settings, or a TorchRec state dict with a dataset's.

    A dataset that the user `names` must be the run's own.
    """
    if config.format == "onnx" and not all(map(find_spec, _ONNX_PACKAGES)):
        raise InputError(
            f"--format onnx needs more packages: pip install {' '.join(_ONNX_PACKAGES)}"
        )
    if config.format == "torchrec":
        out = _check_state_file(out, source, config.overwrite)
    else:
        out = _check_folder(out, source, config)
    state = WatchedFiles([source] if source.is_file() else [], kept_open=True)
    if isinstance(settings, DatasetConfig):
        tables = TableConfig(pooling=config.pooling or "sum")
        weights = TASKS[DEFAULT_TASK].load("from_torchrec")(source, settings, tables)
    elif config.pooling:
        raise InputError("--pooling is for a TorchRec state dict. A run knows its own.")
    else:
        weights = _of_run(source, settings, config.format != "hpcrec", names_dataset)
    model = settings.model if isinstance(settings, TrainConfig) else DlrmConfig()
    weights.description.source.update(name=source.resolve().name, hpcrec_version=__version__)
    if config.format == "torchrec":
        if not isinstance(model, DlrmConfig):
            raise InputError(f"{source} is no DLRM, so TorchRec has none like it. Drop --format.")
        if model.batch_norm:
            raise InputError(f"{source} has batch norm, and TorchRec's DLRM none. Drop --format.")
        with new_file(out) as temporary, scratch_beside(out) as staging, state.checking():
            _write(weights, staging, copies=2)
            TASKS[DEFAULT_TASK].load("to_torchrec")(staging, temporary)
    elif config.format == "onnx":
        from hpcrec.inference.onnx.writer import write_onnx

        with _ONNX.staged(out, [source], config.overwrite) as staging, state.checking():
            (own := staging / ".model").mkdir()  # Hidden names are not published.
            _write_model(weights, own, model, config)
            write_onnx(own, staging, weights, config, model.model)
    else:
        with _MODEL.staged(out, [source], config.overwrite) as staging, state.checking():
            _write_model(weights, staging, model, config)
            if model.code:
                model.code.keep(staging)  # To be read. Opening the model never runs it.
            add_checksums(staging)
    size = sum(path.stat().st_size for path in [out, *out.glob("**/*")] if path.is_file())
    logger.info(f"Wrote {out}: {size:,} bytes.")
    if model.code and config.format == "hpcrec":
        logger.info(f"`hpcrec predict` needs the class {model.code.class_name} again, in --model.")
    if weights.description.encoding is None and config.format == "hpcrec":
        logger.info(
            "It has no vocabularies, so it takes encoded rows like those that it trained on."
        )


def _of_run(run: Path, config: TrainConfig, every_row: bool, names_dataset: bool) -> Weights:
    checkpoint = final_checkpoint(CheckpointManager(run, World.alone()))
    if checkpoint is None:
        raise InputError(
            f"{run} has no checkpoint. Wait for its first, or train with --keep-checkpoints 1."
        )
    identity = checkpoint.manifest.identity
    task = TASKS[identity.get("task", DEFAULT_TASK)]
    kept = read_kept_data(run) if has_kept_data(run) and not names_dataset else None
    try:
        if isinstance(folder := config.dataset.location, Path) and not folder.exists():
            raise InputError(f"{folder} does not exist. {OWN_DATASET}")
        data: ExportData = task.load("export_data")(config, identity, run)
    except (InputError, OSError):
        if kept is None:
            raise
        logger.info(f"The dataset is gone or changed, so what {run} kept of it is used.")
        data = kept
    # The dataset has more held-out rows, but a purge may have taken some of its vocabularies.
    data = data._replace(manifest=(kept or data).manifest)
    logger.info(f"Exporting {checkpoint.folder}.")
    weights: Weights = task.load("export")(checkpoint, config, data, every_row)
    weights.description.source["steps"] = checkpoint.manifest.state["progress"]["run"]["steps"]
    return weights


def _is_state_file(path: Path) -> bool:
    return path.suffix.lower() in (".safetensors", ".pt", ".pth", ".bin")


def _check_state_file(out: Path, source: Path, overwrite: bool) -> Path:
    if not _is_state_file(out):
        raise InputError("--format torchrec writes one file. End --out in .safetensors or .pt.")
    return check_file(out, [source / "checkpoints" if source.is_dir() else source], overwrite)


def _check_folder(out: Path, source: Path, config: ExportConfig) -> Path:
    if _is_state_file(out) and not out.is_dir():
        raise InputError(f"a model is a folder. For the one file {out}, add --format torchrec.")
    if out.suffix.lower() == ".onnx" and not out.is_dir():
        raise InputError(f"--out {out} names a file. Name a folder, in which it writes model.onnx.")
    return (_ONNX if config.format == "onnx" else _MODEL).check(out, [source], config.overwrite)


def _write_model(weights: Weights, folder: Path, model: ModelConfig, config: ExportConfig) -> None:
    """In hpcrec's own format, without checksums."""
    with WatchedFiles(path for path, _ in weights.vocabularies.values()).checking():
        _write(weights, folder, copies=1 + (config.quantize == "int8" or config.format == "onnx"))
        for name, (path, size) in weights.vocabularies.items():
            write_index(path, size, index_path(folder, name))
        weights.write_more(folder)
    if config.quantize == "int8":
        quantize(folder, weights, config.check_rows, model.model)


def _write(weights: Weights, folder: Path, copies: int) -> None:
    shapes = weights.description.tables
    needed = copies * sum(4 * rows * width for rows, width in shapes.values())
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"the tables need {needed:,} bytes, and the disk of --out has {free:,}. Give an --out "
            "on a larger one."
        )
    (folder / VOCABULARY).mkdir()
    dense = {name: Streamed.of(value) for name, value in weights.dense.items()}
    write_tensors(folder / DENSE, dense)
    tables = weights.tables(folder)

    def next_table() -> Iterable[Array]:
        yield from map(finite, next(tables))

    streamed = {
        name: Streamed(np.float32, (*shape,), next_table()) for name, shape in shapes.items()
    }
    write_tensors(folder / TABLES, streamed)
    next(tables, None)  # Lets go of its temporary files.
    weights.description.write(folder)
