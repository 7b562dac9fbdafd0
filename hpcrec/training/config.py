"""Settings of `train`."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from hpcrec.data.config import DatasetConfig, ReaderConfig
from hpcrec.data.sessions.config import DaysConfig
from hpcrec.embedding.config import CacheConfig, Kernels, TableConfig
from hpcrec.models.config import ModelConfig
from hpcrec.models.registry import MODELS, config_class, default_model
from hpcrec.models.sessions.config import SessionConfig
from hpcrec.options import Options, defaults_of, option, values_of
from hpcrec.runtime.durations import Duration
from hpcrec.tasks.registry import DEFAULT_TASK, TASKS
from hpcrec.training.optim.config import OptimizerConfig
from hpcrec.training.optim.schedule import ScheduleConfig
from hpcrec.training.warm_start.config import InitConfig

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
        0, "steps between validations; with 0, only after each epoch", at_least=0
    )
    target_auroc: float | None = option(
        None, "end at the first validation that reaches it", at_least=0, at_most=1
    )
    early_stopping_patience: int | None = option(
        None,
        "end after this many validations without a better figure in --watch, and keep and test "
        "the best step",
        at_least=1,
    )
    watch: str | None = option(
        None,
        "the metric that early stopping and plateaus follow, such as gauc, log_loss, or for "
        "another label than the first auroc:bought (default: auroc, or ndcg@10 for sessions)",
    )
    label_weights: tuple[float, ...] | None = option(
        None, "what each label's loss counts for (default: 1 each)", at_least=0, at_most=1e6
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

    checkpoint_every: int = option(0, "steps between checkpoints; 0 turns this off", at_least=0)
    checkpoint_minutes: float = option(30.0, "minutes between them; 0 turns this off", at_least=0)
    keep_checkpoints: int = option(2, "how many stay; 0 removes all after success", at_least=0)
    time_limit: Duration | None = option(
        None,
        "save and exit with 75 before this much time is up: as in sbatch, or 90s, 30m, 12h "
        "(default: Slurm's end time)",
    )
    stall_timeout: float = option(
        1200.0,
        "seconds without progress that end the job; 0 turns this off",
        at_least=0,
        at_most=1e6,
    )
    allow_code_change: bool | None = option(
        None, "resume although the code of your own --model has changed"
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
        "(default: nccl between GPUs, shared memory between the CPU ranks of one node, else mpi)",
    )
    cuda_aware_mpi: bool = option(False, "hand MPI the rows in GPU memory")
    cuda_graphs: bool = option(False, "launch a click model's dense passes as CUDA graphs")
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
    """All settings of a run, with one section for each component."""

    dataset: DatasetConfig
    reader: ReaderConfig
    model: ModelConfig  # Of the class that the chosen model has.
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
    task: str = DEFAULT_TASK  # It has no flag, and follows from the data.

    @property
    def is_steered(self) -> bool:
        """Whether the watched figure of its validations changes the result."""
        return self.run.keeps_best or self.schedule.follows_plateaus

    def step_batch(self, ranks: int) -> int:
        """The samples of one training step, on all ranks."""
        return self.reader.global_batch(ranks) * self.optimizer.gradient_accumulation_steps

    def pinned(self, ranks: int) -> "TrainConfig":
        """The same run, spelled so that no rank count, working folder or default can change it."""
        per_day = TASKS[self.task].epochs_per_day
        epochs = self.run.epochs or (None if self.run.max_steps and not per_day else 1)
        return dataclasses.replace(
            self,
            model=self.model.pinned(),
            dataset=_with_absolute_paths(self.dataset),
            cache=_with_absolute_paths(self.cache),
            # The time that was left says nothing of the next launch.
            checkpoints=dataclasses.replace(
                self.checkpoints, time_limit=None, allow_code_change=None
            ),
            run=dataclasses.replace(_with_absolute_paths(self.run), epochs=epochs),
            reader=dataclasses.replace(
                self.reader, batch_size=None, global_batch_size=self.reader.global_batch(ranks)
            ),
            optimizer=self.optimizer.pinned(),
            init=self.init.pinned(),
        )


SECTIONS: dict[str, Any] = {
    field.name: field.type for field in dataclasses.fields(TrainConfig) if field.name != "task"
}


def split_watch(given: str | None) -> tuple[str, str]:
    """--watch as a metric's key and a label. Each is empty where it is not given."""
    metric, _, label = (given or "").partition(":")
    return metric.strip().lower().replace("-", "_"), label


def flag_groups() -> list[type[Options]]:
    """Every config that has flags of `train`. Those of models may share some."""
    models: list[Any] = list(
        dict.fromkeys([ModelConfig, *(spec.config for spec in MODELS.values())])
    )
    return [
        one for kind in SECTIONS.values() for one in (models if kind is ModelConfig else [kind])
    ]


def all_defaults(model: str | None = None) -> dict[str, Any]:
    """Of every setting, as a run's config.toml spells them.

    Where models share a flag, it has the default of this `model`, or else that of the first.
    """
    specs = [*reversed(MODELS.values()), *([MODELS[model]] if model in MODELS else [])]
    pinned = (spec.config().pinned() for spec in specs)
    defaults = {name: v for group in flag_groups() for name, v in defaults_of(group).items()}
    return defaults | {name: v for one in pinned for name, v in values_of(one).items()}


def settings_of(task: str, model: str | None = None) -> set[str]:
    """The names that a run of this task and model takes."""
    kinds = SECTIONS | {"model": config_class(model or default_model(task))}
    others = [spec for name, spec in TASKS.items() if name != task]
    own = (kind for name, kind in kinds.items() if not any(name in o.sections for o in others))
    names = {name for kind in own for name in defaults_of(kind)}
    return names.difference(*(other.settings for other in others))


def task_named_by(settings: Mapping[str, Any]) -> str:
    """For settings whose data is not at hand: the task that the default one cannot stand for."""
    if settings.get("model") in MODELS:
        return MODELS[settings["model"]].task
    usual = (settings_of(m.task, name) for name, m in MODELS.items() if m.task == DEFAULT_TASK)
    unusual = set(settings).difference(*usual)
    return next((task for task in TASKS if unusual & settings_of(task)), DEFAULT_TASK)


def _with_absolute_paths(section: Section) -> Section:
    paths = {name: v.absolute() for name, v in vars(section).items() if isinstance(v, Path)}
    return dataclasses.replace(section, **paths)
