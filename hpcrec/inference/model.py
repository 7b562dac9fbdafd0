"""An exported model in Python: `hpcrec.load(MODEL).predict(table)`."""

import operator
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.inference import inputs
from hpcrec.inference.checksums import verify
from hpcrec.inference.click_job import ClickJob
from hpcrec.inference.click_scorer import ClickScorer
from hpcrec.inference.config import PredictConfig, SpellingConfig
from hpcrec.inference.description import COPY_AGAIN, read_description
from hpcrec.inference.scorer import Tally
from hpcrec.inference.session_job import SessionJob
from hpcrec.inference.session_scorer import SessionScorer

_SCORERS: dict[str, type[ClickScorer | SessionScorer]] = {
    "click": ClickScorer,
    "next-item": SessionScorer,
}
_NOT_ARROW = (ValueError, TypeError, OverflowError, pa.ArrowException)


def open_scorer(folder: Path, target: torch.device | None = None) -> ClickScorer | SessionScorer:
    description = read_description(folder)
    try:
        scorer = _SCORERS[description.task](folder, description, target)
        verify(folder, description)  # Last, so that it also tells an export that came between.
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{folder} is damaged or changed ({error!r}). {COPY_AGAIN}") from error
    return scorer


def open_job(
    scorer: ClickScorer | SessionScorer, config: PredictConfig, spelling: SpellingConfig
) -> ClickJob | SessionJob:
    job: ClickJob | SessionJob
    if isinstance(scorer, ClickScorer):
        job = ClickJob(scorer, config, spelling)
    else:
        job = SessionJob(scorer, config, spelling)
    for name in config.keep:
        if name in job.columns.names or config.keep.count(name) > 1:
            raise InputError(f"the output would have two columns {name}. Take one out of --keep.")
    return job


class Model:
    """What `hpcrec export` wrote. It starts no MPI, and maps its tables."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self._scorer = open_scorer(folder, device)
        self.unseen: dict[str, int] = {}
        """How many values of each column the last `predict` did not know."""

    def predict(
        self,
        table: Any,
        keep: str | Sequence[str] = (),
        top_k: int | None = None,
        encoded: bool = False,
        **spelling: Any,
    ) -> Any:
        """Gives what `hpcrec predict` would write for these rows. `spelling` takes its flags too.

        A pandas DataFrame gives a DataFrame. Whatever else `pyarrow.table` takes gives a Table.
        """
        pandas = sys.modules.get("pandas")
        is_frame = pandas is not None and isinstance(table, pandas.DataFrame)
        names = (keep,) if isinstance(keep, str) else tuple(map(str, keep))
        config = PredictConfig(names, None if top_k is None else operator.index(top_k), encoded)
        job, tally = open_job(self._scorer, config, SpellingConfig.of(spelling)), Tally()
        source = inputs.of_table(*(_of_frame(table) if is_frame else (_of_other(table), {})), job)
        parts = [job.schema(source).empty_table()]
        for task in job.tasks(source, None, World.alone()):
            parts.append((scored := task()).table)
            tally.add(scored.tally)
        self.unseen = dict(tally.unseen)
        result = pa.concat_tables(parts).combine_chunks()
        if not is_frame:
            return result
        frame = result.to_pandas(integer_object_nulls=True)  # As floats, long ids lose digits.
        return frame.set_axis(table.index) if isinstance(job, ClickJob) else frame


def load(folder: str | os.PathLike[str], device: str | torch.device = "cpu") -> Model:
    """Opens the --out of `hpcrec export`."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(device)):
        raise InputError(f'device is "cpu", "cuda" or "auto", not {device!r}.')
    if str(device) == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if str(device).startswith("cuda") and not torch.cuda.is_available():
        raise InputError('there is no usable GPU. Give device="cpu".')
    return Model(Path(folder).expanduser().absolute(), torch.device(device))


def _of_frame(frame: Any) -> tuple[pa.Table, dict[int, str]]:
    """Also gives the faults of columns by their place. They matter only in those that are used."""
    columns, faults = [], {}
    for place in range(frame.shape[1]):
        try:
            columns.append(pa.array(frame.iloc[:, place], from_pandas=True))
        except _NOT_ARROW as error:
            columns.append(pa.nulls(len(frame)))
            faults[place] = f"has no one type ({error}). Read it as text, as with dtype=str."
    return pa.table(columns, [*map(str, frame.columns)]), faults


def _of_other(table: Any) -> pa.Table:
    try:
        return pa.table(table)
    except _NOT_ARROW as error:
        raise InputError(
            "predict takes a DataFrame, an Arrow table or a dict of columns, with one type in "
            f"each column ({error})."
        ) from error
