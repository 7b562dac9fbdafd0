"""Settings of `train`."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

from hpcrec.data.config import DatasetConfig, ReaderConfig
from hpcrec.embedding.config import CacheConfig, Optimizer
from hpcrec.models.config import DlrmConfig
from hpcrec.options import Options, option

DEFAULT_LEARNING_RATES = {"sgd": 1.0, "adagrad": 0.005, "rowwise-adagrad": 0.005}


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
    device: Literal["auto", "cpu", "cuda"] = option("auto", "auto takes a GPU if there is one")
    pin_memory: bool = option(False, "copy batches to a GPU from page-locked memory")
    dense_backend: Literal["horovod", "mpi"] | None = option(
        None, "what sums the dense gradients (default: horovod where it works, else mpi)"
    )


@dataclass(frozen=True)
class TrainConfig:
    dataset: DatasetConfig
    reader: ReaderConfig
    model: DlrmConfig
    optimizer: OptimizerConfig
    cache: CacheConfig
    run: RunConfig

    def pinned(self, ranks: int) -> "TrainConfig":
        """The same run, spelled so that no rank count, working folder or default can change it."""
        folder = self.dataset.dataset_dir
        return dataclasses.replace(
            self,
            dataset=dataclasses.replace(self.dataset, dataset_dir=folder and folder.absolute()),
            reader=dataclasses.replace(
                self.reader, batch_size=None, global_batch_size=self.reader.global_batch(ranks)
            ),
            optimizer=OptimizerConfig(self.optimizer.kind, self.optimizer.rate),
        )
