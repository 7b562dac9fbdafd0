"""An exported model in Python: `hpcrec.load(MODEL).predict(table)`."""

import operator
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import torch

from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.inference.checksums import verify
from hpcrec.inference.config import PredictConfig, SpellingConfig
from hpcrec.inference.description import COPY_AGAIN, read_description
from hpcrec.inference.predict import inputs
from hpcrec.inference.scorer import SKIP_ADVICE, PredictJob, Scorer, UnseenCounts
from hpcrec.models.factory import ModelFactory, UsersClass
from hpcrec.runtime.gpu_support import gpu_is_usable, why_no_gpu
from hpcrec.storage.watching import WatchedFiles
from hpcrec.tasks.registry import TASKS, TaskSpec

_NOT_ARROW = (ValueError, TypeError, OverflowError, pa.ArrowException)


class Opened(NamedTuple):
    task: TaskSpec
    scorer: Scorer


def open_scorer(
    folder: Path, target: torch.device | None, model: UsersClass | None, warn: Callable[[str], None]
) -> Opened:
    """`model` is the user's class, for a model that was trained with one."""
    description = read_description(folder)
    try:
        task = TASKS[description.task]
        factory = ModelFactory.of_export(description.settings, description.task, model, warn)
        scorer = task.load("scorer")(folder, description, factory, target)
        verify(folder, description)  # Last, so that it also tells an export that came between.
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{folder} is damaged or changed ({error!r}). {COPY_AGAIN}") from error
    return Opened(task, scorer)


def watched_model(folder: Path) -> WatchedFiles:
    """Its tables are mapped, so a write to them would reach a job that has opened it."""
    return WatchedFiles(folder.rglob("*.safetensors"), kept_open=True)


def open_job(opened: Opened, config: PredictConfig, spelling: SpellingConfig) -> PredictJob:
    job: PredictJob = opened.task.load("job")(opened.scorer, config, spelling)
    for name in config.keep:
        if name in job.columns.names or config.keep.count(name) > 1:
            raise InputError(f"the output would have two columns {name}. Take one out of --keep.")
    return job


class Model:
    """What `hpcrec export` wrote. It starts no MPI, and maps its tables."""

    def __init__(self, folder: Path, device: torch.device, model: UsersClass | None) -> None:
        self._opened = open_scorer(folder, device, model, warnings.warn)
        self.unseen: dict[str, int] = {}
        """How many values of each column the last `predict` did not know."""

    def predict(
        self,
        table: Any,
        keep: str | Sequence[str] = (),
        top_k: int | None = None,
        encoded: bool = False,
        *,
        exclude_seen: bool | None = None,
        vectors: bool = False,
        **spelling: Any,
    ) -> Any:
        """Gives what `hpcrec predict` would write for these rows. `spelling` takes its flags too.

        A pandas DataFrame gives a DataFrame. Whatever else `pyarrow.table` takes gives a Table.
        """
        pandas = sys.modules.get("pandas")
        is_frame = pandas is not None and isinstance(table, pandas.DataFrame)
        names = (keep,) if isinstance(keep, str) else tuple(map(str, keep))
        k = None if top_k is None else operator.index(top_k)
        config = PredictConfig(names, k, exclude_seen, encoded, vectors=vectors)
        job, tally = open_job(self._opened, config, SpellingConfig.of(spelling)), UnseenCounts()
        source = inputs.of_table(*(_of_frame(table) if is_frame else (_of_other(table), {})), job)
        parts = [job.schema(source).empty_table()]
        try:
            for task in job.tasks(source, None, World.alone()):
                parts.append((scored := task()).table)
                tally.add(scored.tally)
        except InputError as error:  # Python has no such flag.
            raise InputError(str(error).removesuffix(SKIP_ADVICE)) from error.__cause__
        self.unseen = dict(tally.unseen.counts())
        for text in tally.unseen.warnings():
            warnings.warn(text, stacklevel=2)
        result = pa.concat_tables(parts).combine_chunks()
        if not is_frame:
            return result
        frame = result.to_pandas(integer_object_nulls=True)  # As floats, long ids lose digits.
        return frame.set_axis(table.index) if job.scores_each_row else frame


def load(
    folder: str | os.PathLike[str],
    device: str | torch.device = "cpu",
    *,
    model: UsersClass | None = None,
) -> Model:
    """Opens the --out of `hpcrec export`. It runs no code from that folder.

    If it was trained with your own class, `model` is that class, or what --model takes.
    """
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(device)):
        raise InputError(f'device is "cpu", "cuda" or "auto", not {device!r}.')
    if str(device) == "auto":
        device = "cuda" if gpu_is_usable() else "cpu"
    if str(device).startswith("cuda") and not gpu_is_usable():
        raise InputError(f'there is no usable GPU. {why_no_gpu()} Or give device="cpu".')
    return Model(Path(folder).expanduser().absolute(), torch.device(device), model)


def _of_frame(frame: Any) -> tuple[pa.Table, dict[int, str]]:
    """Also gives the faults of columns by their place. They matter only in those that are used."""
    columns, faults = [], {}
    # As in the files that pandas writes, an index with a name is a column.
    if levels := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(levels)
    for place in range(frame.shape[1]):
        try:
            columns.append(pa.array(_with_text_bins(frame.iloc[:, place]), from_pandas=True))
        except _NOT_ARROW as error:
            columns.append(pa.nulls(len(frame)))
            faults[place] = f"has no one type ({error}). Read it as text, as with dtype=str."
    return pa.table(columns, [*map(str, frame.columns)]), faults


def _with_text_bins(column: Any) -> Any:
    """What `pandas.cut` makes, as pandas writes it to CSV."""
    values = getattr(column.dtype, "categories", column)
    is_binned = str(values.dtype).startswith("interval")
    return column.astype(object).map(str, na_action="ignore") if is_binned else column


def _of_other(table: Any) -> pa.Table:
    try:
        return pa.table(table)
    except _NOT_ARROW as error:
        raise InputError(
            "predict takes a DataFrame, an Arrow table or a dict of columns, with one type in "
            f"each column ({error})."
        ) from error
