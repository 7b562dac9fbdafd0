"""Turns an exported model into an ONNX file, and checks that file against `predict`."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime
import pyarrow as pa
import torch

from hpcrec.arrays import Array
from hpcrec.batch import join_samples
from hpcrec.errors import JobError
from hpcrec.inference.config import ExportConfig
from hpcrec.inference.description import ONNX_DESCRIPTION, read_description
from hpcrec.inference.export.weights import Weights
from hpcrec.inference.model import Model, open_scorer
from hpcrec.inference.onnx.graph import MODEL, Graph
from hpcrec.inference.onnx.inputs import Input, RawInputs
from hpcrec.storage.names import plain_name
from hpcrec.storage.versioned import Format
from hpcrec.training.state.kept_data import KEPT_ROWS, first_samples

logger = logging.getLogger(__name__)

TOLERANCE = 1e-5

_FORMAT = Format("hpcrec-onnx", 1, "Export the run again.")
_ONLY_FATAL = 4  # Of onnxruntime's log. Its errors are raised too.


class TaskGraph(Protocol):
    """A task's model as a graph. Built from its scorer, its folder, the --out and the flags."""

    graph: Graph
    inputs: RawInputs
    rows_at_a_time: int  # For the check.

    def raw_rows(self, samples: Array) -> tuple[dict[str, Array], pa.Table, dict[str, Any]]:
        """The same rows for the graph and for `predict`, and the keywords for that."""

    def made_up_samples(self, count: int) -> Array: ...

    def difference(self, outputs: dict[str, Array], predicted: pa.Table) -> float:
        """The largest."""


@dataclass(frozen=True)
class _Description:
    task: str
    inputs: list[Input]
    outputs: list[str]
    quantization: str
    check: dict[str, Any]
    source: dict[str, Any]


def write_onnx(
    folder: Path, out: Path, weights: Weights, config: ExportConfig, users_class: str | None
) -> None:
    """`folder` holds the model in hpcrec's own format."""
    model, description = Model(folder, torch.device("cpu"), users_class), read_description(folder)
    task, scorer = open_scorer(folder, None, users_class, logger.info)
    built: TaskGraph = task.load("onnx")(scorer, folder, description, out, config)
    built.graph.write(out)
    split, pieces = weights.held_out()
    if found := list(first_samples(KEPT_ROWS, pieces)):
        samples = join_samples(found, found[0].dtype)
    else:
        split, samples = "made-up", built.made_up_samples(KEPT_ROWS)
    outputs, difference = _check(out / MODEL, built, model, samples)
    logger.info(
        f"On {len(samples):,} {split} rows, onnxruntime and `predict` differ by at most "
        f"{difference:.1e}."
    )
    inputs = built.inputs.listed
    for note in _notes(inputs, description.encoding is None, config.max_vocabulary):
        logger.info(note)
    check = {"split": split, "rows": len(samples), "largest_difference": difference}
    content = description.task, inputs, outputs, config.quantize, check, description.source
    _FORMAT.write(out / ONNX_DESCRIPTION, _Description(*content))


def _check(path: Path, built: TaskGraph, model: Model, samples: Array) -> tuple[list[str], float]:
    """Of many rows at once, and of one alone. Also gives the names of the outputs."""
    options, differences = onnxruntime.SessionOptions(), []
    options.log_severity_level, options.intra_op_num_threads = _ONLY_FATAL, torch.get_num_threads()
    with _runtime_errors(), plain_name(path.parent) as folder:
        session = onnxruntime.InferenceSession(
            f"{folder}/{path.name}", options, ["CPUExecutionProvider"]
        )
    names = [output.name for output in session.get_outputs()]
    for part in (samples, samples[-1:]):
        feed, rows, keywords = built.raw_rows(part)
        step, count = built.rows_at_a_time, len(next(iter(feed.values())))
        with _runtime_errors():
            results = [
                session.run(None, {name: own[start : start + step] for name, own in feed.items()})
                for start in range(0, count, step)
            ]
        outputs = dict(zip(names, map(np.concatenate, zip(*results, strict=True)), strict=True))
        with warnings.catch_warnings(action="ignore"):  # Of the unseen values that it made up.
            differences.append(built.difference(outputs, model.predict(rows, **keywords)))
    if not (difference := float(np.max(differences))) <= TOLERANCE:
        raise JobError(
            f"onnxruntime's scores differ from those of `predict` by {difference:.1e}, over the "
            f"limit of {TOLERANCE:g}, so nothing was written. {_ADVICE}"
        )
    return names, difference


_ADVICE = (
    "A model of your own must compute the same for any size of batch, from its inputs alone. "
    "Change it, or leave --format onnx out."
)


@contextmanager
def _runtime_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no other base.
        raise JobError(f"onnxruntime cannot run the file ({error}). {_ADVICE}") from error


def _notes(inputs: list[Input], is_encoded: bool, most_values: int) -> Iterator[str]:
    if is_encoded:
        yield "It has no vocabularies, so it takes ids and numbers like those that it trained on."
    for is_hashed, reason in (
        (True, "their values are hashed"),
        (False, f"their vocabularies pass --max-vocabulary {most_values:,}, or 1 GiB in all"),
    ):
        own = (one for one in inputs if one.vocabulary and bool(one.hash_buckets) == is_hashed)
        if named := ", ".join(f"{one.name} ({one.vocabulary})" for one in own):
            yield f"These inputs take ids, as {reason}: {named}."
    for one in inputs:
        if one.name != one.column:
            yield f"The input {one.name} takes the column {one.column} as {one.takes}."
