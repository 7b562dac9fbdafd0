"""What to measure on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Literal

from benchmarks import workload
from benchmarks.sides import Case, Summary
from hpcrec.data.clicks.manifest import read_manifest
from hpcrec.errors import InputError
from hpcrec.options import Options, option
from hpcrec.training.logs.progress import UNTIMED_STEPS


@dataclass(frozen=True)
class Setup(Options):
    """Setup"""

    device: Literal["cpu", "cuda"] = option("cpu", "for both sides")
    ranks: int = option(2, "with a core or a GPU each", at_least=1)
    batch_size: int = option(2048, "samples per step on each rank", at_least=1)
    steps: int = option(250, f"of which {UNTIMED_STEPS} are not timed", at_least=UNTIMED_STEPS + 1)
    rounds: int = option(3, "turns that each side gets", at_least=1)
    dataset_dir: Path | None = option(None, "your own dataset (default: Criteo Kaggle's shape)")
    num_embeddings_per_feature: tuple[int, ...] | None = option(
        None, "table sizes (default: the dataset's)", at_least=1
    )
    scratch: Path | None = option(None, "a folder on local disk with 15 GB free (default: TMPDIR)")
    baseline: Path | None = option(None, "another checkout, with which `feed` takes turns")
    real_data: Path | None = option(None, "the folder with amazon/ and yoochoose_by_day/")
    rectools_python: Path | None = option(None, "the Python of an environment with rectools[torch]")

    @property
    def table_sizes(self) -> Sequence[int]:
        if self.num_embeddings_per_feature or self.dataset_dir is None:
            return self.num_embeddings_per_feature or workload.KAGGLE
        manifest = read_manifest(self.dataset_dir)
        if manifest is None:
            raise InputError(
                f"{self.dataset_dir} has no manifest. Give --num-embeddings-per-feature."
            )
        return manifest.schema.table_sizes

    def on_cpus(self, target: float) -> float | None:
        """Speed and host memory have no targets on a GPU."""
        return target if self.device == "cpu" else None

    def folder(self) -> Path:
        return Path(mkdtemp(dir=self.scratch))

    def case(self, steps: int | None = None, sizes: Sequence[int] | None = None) -> Case:
        """On the user's dataset if there is one, unless other table sizes are asked for."""
        steps = steps or self.steps
        rows = self.ranks * self.batch_size * steps
        if self.dataset_dir is None or sizes is not None:
            data = workload.made_up(self.folder(), sizes or self.table_sizes, rows)
        else:
            data = workload.from_dataset(self.folder(), self.dataset_dir, self.table_sizes, rows)
        return Case(data, self.device, self.ranks, self.batch_size, steps)

    def in_turns(self, sides: Mapping[str, Callable[[], Summary]]) -> dict[str, list[Summary]]:
        results: dict[str, list[Summary]] = {name: [] for name in sides}
        for turn in range(self.rounds):
            # Forth and back, so that a machine that slows down favours no side.
            for name in list(sides)[:: -1 if turn % 2 else 1]:
                results[name].append(sides[name]())
        return results
