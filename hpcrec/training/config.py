"""Settings of `train`."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from hpcrec.data.config import DatasetConfig, ReaderConfig
from hpcrec.data.sessions.config import DaysConfig
from hpcrec.data.sessions.folders import holds_sessions
from hpcrec.durations import Duration
from hpcrec.embedding.config import CacheConfig, Kernels, TableConfig
from hpcrec.models.config import DlrmConfig
from hpcrec.models.sessions.config import SessionConfig
from hpcrec.options import Options, option
from hpcrec.training.init_config import InitConfig
from hpcrec.training.optimizer_config import OptimizerConfig
from hpcrec.training.schedule import ScheduleConfig

PrecisionName = Literal["fp32", "tf32", "bf16", "fp16"]
Section = TypeVar("Section", bound=Options)


@dataclass(frozen=True)
class RunConfig(Options):
    """Run"""

    epochs: int | None = option(
        None,
        "passes over the training rows (default: 1, or as many as --max-steps needs)",
        at_least=1,
    )
    max_steps: int | None = option(None, "most steps, over all epochs", at_least=1)
    eval_every: int = option(
        0, "steps between validations, beside those after each epoch; 0 counts none", at_least=0
    )
    target_auroc: float | None = option(
        None, "end at the first validation that reaches it", at_least=0, at_most=1
    )
    early_stopping_patience: int | None = option(
        None,
        "end after this many validations without a better AUROC, and keep and test the best step",
        at_least=1,
    )
    seed: int = option(
        0, "seed of the first weights and the shuffle", at_least=0, at_most=2**63 - 1
    )
    log_every: int = option(100, "steps between lines of the log and metrics.jsonl", at_least=1)
    save_predictions: bool = option(
        False, "write RUN/test_predictions.parquet, and for sessions val_predictions.parquet"
    )
    tensorboard: bool = option(False, "write the log as events in RUN/tensorboard too")
    profile_dir: Path | None = option(None, "write a torch profiler trace for each rank there")

    @property
    def epoch_limit(self) -> float:
        return self.epochs or (math.inf if self.max_steps else 1)

    @property
    def keeps_best(self) -> bool:
        return self.early_stopping_patience is not None

    def most_steps(self, steps_per_epoch: int) -> int:
        if not steps_per_epoch:
            return 0
        return int(min(self.epoch_limit * steps_per_epoch, self.max_steps or math.inf))


@dataclass(frozen=True)
class CheckpointConfig(Options):
    """Checkpoints and stopping (the same command resumes)"""

    checkpoint_every: int = option(0, "steps between checkpoints; 0 counts none", at_least=0)
    checkpoint_minutes: float = option(30.0, "minutes between them; 0 counts none", at_least=0)
    keep_checkpoints: int = option(2, "how many stay; 0 removes all after success", at_least=0)
    time_limit: Duration | None = option(
        None,
        "save and exit with 75 before this much time is up: as in sbatch, or 90s, 30m, 12h "
        "(default: Slurm's end time)",
    )
    stall_timeout: float = option(
        1200.0, "seconds without progress that end the job; 0 never does", at_least=0, at_most=1e6
    )

    @property
    def kept_while_running(self) -> int:
        return self.keep_checkpoints or 2


@dataclass(frozen=True)
class DeviceConfig(Options):
    """Device and communication"""

    device: Literal["auto", "cpu", "cuda"] = option("auto", "auto takes a GPU if there is one")
    precision: PrecisionName = option("fp32", "number format of the dense layers in training")
    kernels: Kernels = option(
        "auto", "auto is numba on a CPU, and on a GPU the first of triton, fbgemm, torch that works"
    )
    memory_fraction: float | None = option(
        None, "share of its GPU's memory that a rank may take", at_least=0, at_most=1
    )
    buffer_size: int = option(
        1 << 18, "most rows in one page-locked buffer; 0 sets no limit", at_least=0
    )
    pin_memory: bool = option(False, "no effect: copies to a GPU always use page-locked memory")
    dense_backend: Literal["horovod", "nccl", "mpi"] | None = option(
        None, "what sums the dense gradients (default: horovod, else nccl on GPUs, else mpi)"
    )
    row_transport: Literal["nccl", "mpi", "horovod"] | None = option(
        None,
        "what carries rows and their gradients; on CPUs nccl means gloo "
        "(default: nccl between GPUs, else mpi)",
    )
    cuda_aware_mpi: bool = option(False, "hand MPI the rows in GPU memory")
    nondeterministic: bool = option(False, "let a GPU use faster sums whose rounding varies")
    host_threads: int | None = option(
        None,
        "CPUs that a rank uses to read, route and load ahead of a step; 1 does it all in the "
        "training thread (default: those that the rank has and the model leaves free)",
        at_least=1,
        at_most=1024,
    )
    no_overlap: bool = option(False, "do each part of a step in turn, for comparison")


@dataclass(frozen=True)
class TrainConfig:
    dataset: DatasetConfig
    reader: ReaderConfig
    model: DlrmConfig
    tables: TableConfig
    optimizer: OptimizerConfig
    schedule: ScheduleConfig
    cache: CacheConfig
    run: RunConfig
    checkpoints: CheckpointConfig
    device: DeviceConfig
    sessions: SessionConfig
    days: DaysConfig
    init: InitConfig = dataclasses.field(default_factory=InitConfig)

    def __post_init__(self) -> None:
        if not self.is_for_sessions:
            self.model.check_dense_width()

    @property
    def holds_sessions(self) -> bool:
        folder = self.dataset.location
        return isinstance(folder, Path) and holds_sessions(folder)

    @property
    def is_for_sessions(self) -> bool:
        """By its settings, or else by its data."""
        return (self.sessions, self.days) != (SessionConfig(), DaysConfig()) or self.holds_sessions

    def step_batch(self, ranks: int) -> int:
        """The samples of one training step, on all ranks."""
        return self.reader.global_batch(ranks) * self.optimizer.gradient_accumulation_steps

    def pinned(self, ranks: int) -> "TrainConfig":
        """The same run, spelled so that no rank count, working folder or default can change it."""
        epochs = self.run.epochs or (None if self.run.max_steps and not self.is_for_sessions else 1)
        return dataclasses.replace(
            self,
            model=dataclasses.replace(
                self.model, interaction=self.model.interaction_kind, interaction_type=None
            ),
            dataset=_with_absolute_paths(self.dataset),
            cache=_with_absolute_paths(self.cache),
            # The time that was left says nothing of the next launch.
            checkpoints=dataclasses.replace(self.checkpoints, time_limit=None),
            run=dataclasses.replace(_with_absolute_paths(self.run), epochs=epochs),
            reader=dataclasses.replace(
                self.reader, batch_size=None, global_batch_size=self.reader.global_batch(ranks)
            ),
            optimizer=self.optimizer.pinned(),
            init=self.init.pinned(),
        )


def _with_absolute_paths(section: Section) -> Section:
    paths = {name: v.absolute() for name, v in vars(section).items() if isinstance(v, Path)}
    return dataclasses.replace(section, **paths)
