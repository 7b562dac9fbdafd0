"""What the one loop needs to know of a kind of data: its task, its tables and its order."""

import dataclasses
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from hpcrec.checkpoints.manager import Checkpoint
from hpcrec.comm.transport import RowTransport
from hpcrec.comm.world import World
from hpcrec.data.config import ReaderConfig
from hpcrec.data.loader.reader import Reader
from hpcrec.data.unseen import KnownIds
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.embedding.table import Table
from hpcrec.errors import InputError
from hpcrec.options import flag, values_of
from hpcrec.runtime.device import Device
from hpcrec.tasks.registry import DEFAULT_TASK, TASKS, task_of
from hpcrec.training.config import SECTIONS, RunConfig, TrainConfig, all_defaults, settings_of
from hpcrec.training.memory.sizing import Sizing
from hpcrec.training.setup.machine import host_threads
from hpcrec.training.state.fingerprint import RunFingerprint
from hpcrec.training.state.kept_data import ExportData
from hpcrec.training.stopping import Validation, Watch
from hpcrec.training.task import Evaluation, Metrics, Task
from hpcrec.training.warm_start.weights import Initial

Setup = dict[str, int | str]  # Choices that were made, under their names in the summary.
Start = Checkpoint | Initial | None
Opened = tuple[Task, EmbeddingEngine, Setup]

TITLES = {"validation": "val", "test": "test"}


class TrainingPlan(Protocol):
    """Epochs and steps count from 1, over the whole run."""

    run: RunConfig  # With the epochs of the whole run.
    watch: Watch
    total_steps: int
    tables: list[Table]  # In the engine.
    table_rows: int
    dense_table: int | None  # The one, if any, that lies among the dense weights.
    feature_sizes: dict[str, int]  # The ids of each categorical column.
    vocabularies: dict[int, Path]  # By table, if the dataset was prepared.
    sizing: Sizing  # Of the cache and the store, from `open_task` on.

    def identity(self) -> RunFingerprint:
        """Collective."""

    def for_scoring(self, identity: RunFingerprint) -> RunFingerprint:
        """The part that scoring needs to be the same."""

    def export_data(self) -> ExportData: ...

    def check_trainable(self) -> None: ...

    def open_task(
        self, start: Start, transport: RowTransport, device: Device
    ) -> AbstractContextManager[Opened]:
        """Collective."""

    def reader(self, split: str, epoch: int) -> Reader: ...

    def rows_decoded(self) -> int:
        """For training, by this rank."""

    def rate_factor(self, step: int) -> float: ...

    def validates_after(self, epoch: int) -> bool: ...

    def evaluation(self, split: str, epoch: int, predictions: Path | None) -> Evaluation: ...

    def scoring_as(
        self, earlier: RunFingerprint, known: KnownIds, task: Task
    ) -> AbstractContextManager[None]:
        """Meanwhile held-out rows are scored as that run's exported model would score them."""

    def predicted_splits(self, epoch: int) -> list[str]:
        """Those that --save-predictions writes."""

    def opening_lines(self, task: Task) -> list[str]: ...

    def warnings(self) -> list[str]: ...

    def result_lines(self, split: str, figures: Metrics) -> list[str]: ...

    def results(self, history: list[Validation]) -> dict[str, Any]:
        """What it adds to the summary."""

    def result_files(self, summary: dict[str, Any]) -> dict[str, Any]:
        """JSON files of its own in a finished run, by name."""

    def test_details(self) -> dict[str, Any]:
        """What it adds once the test set is scored, on rank 0."""


def reader_config(config: TrainConfig, global_batch: int, world: World) -> ReaderConfig:
    """Collective."""
    threads = 0 if config.device.no_overlap else config.reader.num_workers
    if threads is None:
        threads = max(1, host_threads(config.device, world) // 3)
    return dataclasses.replace(
        config.reader, batch_size=None, global_batch_size=global_batch, num_workers=threads
    )


def open_plan(
    config: TrainConfig, world: World, earlier: RunFingerprint | None = None
) -> TrainingPlan:
    """Collective. `earlier` is the identity of trained weights, whose tables cannot shrink."""
    task, folder = TASKS[config.task], config.dataset.location
    # The default task also has random data, and says itself what is wrong with a folder.
    if config.task != DEFAULT_TASK and world.from_root(lambda: task_of(folder)) != config.task:
        usual, defaults = settings_of(DEFAULT_TASK), all_defaults()
        values = (item for name in SECTIONS for item in values_of(getattr(config, name)).items())
        own = [flag(name) for name, v in values if name not in usual and v != defaults[name]]
        named = f" ({', '.join(own[:3])})" if own else ""
        problem = "no --dataset-dir is given" if folder is None else f"{folder} holds none"
        raise InputError(
            f"some settings{named} are for {task.data}, but {problem}. {task.wanted_folder}"
        )
    plan: TrainingPlan = task.load("training")(config, world, earlier or {})
    return plan
