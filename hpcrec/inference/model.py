"""An exported model in Python: `hpcrec.load(MODEL).predict(table)`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.inference import inputs
from hpcrec.inference.click_job import ClickJob
from hpcrec.inference.click_scorer import ClickScorer
from hpcrec.inference.config import PredictConfig, SpellingConfig
from hpcrec.inference.description import DESCRIPTION, read_description
from hpcrec.inference.scorer import Tally
from hpcrec.inference.session_job import SessionJob
from hpcrec.inference.session_scorer import SessionScorer

_SCORERS: dict[str, type[ClickScorer | SessionScorer]] = {
    "click": ClickScorer,
    "next-item": SessionScorer,
}


def open_scorer(folder: Path, target: torch.device | None = None) -> ClickScorer | SessionScorer:
    description = read_description(folder)
    try:
        return _SCORERS[description.task](folder, description, target)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{folder / DESCRIPTION} has been changed ({error!r}). Export the run again."
        ) from error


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
        """Gives what `hpcrec predict` would write for these rows, and takes its flags.

        A pandas DataFrame gives a DataFrame. Whatever else `pyarrow.table` takes gives a Table.
        """
        pandas = sys.modules.get("pandas")
        is_frame = pandas is not None and isinstance(table, pandas.DataFrame)
        config = PredictConfig((keep,) if isinstance(keep, str) else (*keep,), top_k, encoded)
        job, tally = open_job(self._scorer, config, SpellingConfig(**spelling)), Tally()
        source = inputs.of_table(_as_arrow(table, is_frame), job)
        parts = [job.schema(source).empty_table()]
        for task in job.tasks(source, None, World.alone()):
            parts.append((scored := task()).table)
            tally.add(scored.tally)
        self.unseen = dict(tally.unseen)
        result = pa.concat_tables(parts).combine_chunks()
        if not is_frame:
            return result
        frame = result.to_pandas()
        return frame.set_axis(table.index) if isinstance(job, ClickJob) else frame


def load(folder: str | os.PathLike[str], device: str | torch.device = "cpu") -> Model:
    """Opens the --out of `hpcrec export`."""
    return Model(Path(folder).expanduser().absolute(), torch.device(device))


def _as_arrow(table: Any, is_frame: bool) -> pa.Table:
    try:
        if is_frame:
            return pa.Table.from_pandas(table.rename(columns=str), preserve_index=False)
        return pa.table(table)
    except (ValueError, TypeError, OverflowError, pa.ArrowException) as error:
        raise InputError(
            f"predict takes an Arrow table or a DataFrame with one type in each column ({error}). "
            "Read categorical columns as text, as with dtype=str."
        ) from error
