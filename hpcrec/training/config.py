"""Settings of `train`."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from hpcrec.data.config import DatasetConfig, ReaderConfig
from hpcrec.durations import Duration
from hpcrec.embedding.config import CacheConfig, Kernels, Optimizer
from hpcrec.models.config import DlrmConfig
from hpcrec.options import Options, option

DEFAULT_LEARNING_RATES = {"sgd": 1.0, "adagrad": 0.005, "rowwise-adagrad": 0.005}

PrecisionName = Literal["fp32", "tf32", "bf16", "fp16"]
Section = TypeVar("Section", bound=Options)


@dataclass(frozen=True)
class OptimizerConfig(Options):
    """Optimizer"""

    optimizer: Optimizer | None = option(
        None,
        "for the rows; dense layers take Adagrad beside either Adagrad "
        "(default: adagrad, or sgd if only a learning rate is given)",
    )
    learning_rate: float | None = option(
        None,
        f"(default: {DEFAULT_LEARNING_RATES['sgd']} for sgd, else "
        f"{DEFAULT_LEARNING_RATES['adagrad']})",
        at_least=0,
        at_most=1e38,
    )

    @property
    def kind(self) -> Optimizer:
        return self.optimizer or ("adagrad" if self.learning_rate is None else "sgd")

    @property
    def rate(self) -> float:
        given = self.learning_rate
        return DEFAULT_LEARNING_RATES[self.kind] if given is None else given


@dataclass(frozen=True)
class RunConfig(Options):
    """Run"""

    epochs: int = option(1, "passes over the training rows", at_least=1)
    seed: int = option(
        0, "seed of the first weights and the shuffle", at_least=0, at_most=2**63 - 1
    )
    log_every: int = option(100, "steps between lines of the log and metrics.jsonl", at_least=1)
    save_predictions: bool = option(False, "write RUN/test_predictions.parquet")
    profile_dir: Path | None = option(None, "write a torch profiler trace for each rank there")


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
        "auto", "row kernels; auto is numba on a CPU, and fbgemm or else torch on a GPU"
    )
    memory_fraction: float | None = option(
        None, "share of its GPU's memory that a rank may take", at_least=0, at_most=1
    )
    buffer_size: int = option(
        1 << 18, "most rows in one page-locked buffer; 0 sets no limit", at_least=0
    )
    pin_memory: bool = option(False, "no effect: copies to a GPU always use page-locked memory")
    dense_backend: Literal["horovod", "mpi"] | None = option(
        None, "what sums the dense gradients (default: horovod where it works, else mpi)"
    )
    row_transport: Literal["mpi", "horovod"] = option(
        "mpi", "what carries rows and their gradients; horovod uses NCCL on GPUs"
    )
    cuda_aware_mpi: bool = option(False, "hand MPI the rows in GPU memory")
    no_overlap: bool = option(False, "do each part of a step in turn, for comparison")


@dataclass(frozen=True)
class TrainConfig:
    dataset: DatasetConfig
    reader: ReaderConfig
    model: DlrmConfig
    optimizer: OptimizerConfig
    cache: CacheConfig
    run: RunConfig
    checkpoints: CheckpointConfig
    device: DeviceConfig

    def pinned(self, ranks: int) -> "TrainConfig":
        """The same run, spelled so that no rank count, working folder or default can change it."""
        return dataclasses.replace(
            self,
            dataset=_with_absolute_paths(self.dataset),
            cache=_with_absolute_paths(self.cache),
            # The time that was left says nothing of the next launch.
            checkpoints=dataclasses.replace(self.checkpoints, time_limit=None),
            run=_with_absolute_paths(self.run),
            reader=dataclasses.replace(
                self.reader, batch_size=None, global_batch_size=self.reader.global_batch(ranks)
            ),
            optimizer=OptimizerConfig(self.optimizer.kind, self.optimizer.rate),
        )


def _with_absolute_paths(section: Section) -> Section:
    paths = {name: v.absolute() for name, v in vars(section).items() if isinstance(v, Path)}
    return dataclasses.replace(section, **paths)
