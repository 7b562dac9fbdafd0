"""The rehearsal's stages. Each makes what later ones need, and returns what it took."""

import json
import math
import os
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.rehearsal.log import KAGGLE_ROWS, write_last_rows, write_log
from benchmarks.rehearsal.timeline import SAVED, STEP, WARM_STEPS, WARNED_EARLY
from benchmarks.rehearsal.watching import Record, call, now, run_here, run_job
from hpcrec.data.clicks.manifest import read_manifest
from hpcrec.errors import JobError
from hpcrec.storage.atomic import remove

ROOT = Path(__file__).parents[2]
# Two cores would take half an hour for an epoch of the recipe's own layers. Small ones also leave
# most of a step to the cache and the store, so that it shows if those slow down.
_MODEL = (
    "--recipe criteo-kaggle --embedding-dim 16 --dense-arch-layer-sizes 64,16 "
    "--over-arch-layer-sizes 64,1 --learning-rate 0.1 --cache-ratio 0.01 --device cpu"
)
_LARGEST_BATCH, _FEWEST_STEPS = 8192, 1500
_SAVES_IN_THE_EPOCH, _SAVES_WITH_A_SPARE_CORE, _LOG_EVERY = 12, 5, 5
_WARNING_SECONDS = 65  # Before the limit. Slurm may send it up to 30 seconds earlier.
_MOST_OF_A_LAUNCH = 0.24  # Of the epoch. So at least five launches are needed.
_SETTLING_SECONDS = 30  # A virtual machine provides memory that was just freed far faster.
_HPCREC = sys.executable, "-m", "hpcrec"
_TWO_NODES = "--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=1"


@dataclass(frozen=True)
class Rehearsal:
    folder: Path
    rows: int
    minutes: int  # The time limit of the training job.

    @property
    def is_full_size(self) -> bool:
        return self.rows >= KAGGLE_ROWS

    @property
    def log(self) -> Path:
        return self.folder / "clicks.tsv"

    @property
    def data(self) -> Path:
        return self.folder / "data"

    @property
    def run(self) -> Path:
        return self.folder / "run"

    @property
    def batch(self) -> int:
        """Smaller for a small log, which would else have too few steps to time."""
        return max(2, min(_LARGEST_BATCH, self.rows // _FEWEST_STEPS))

    @property
    def steps(self) -> int:
        return math.ceil(self.rows_in("train") / self.batch)

    def rows_in(self, split: str) -> int:
        manifest = read_manifest(self.data)
        assert manifest is not None
        return sum(part.rows for part in manifest.splits[split])

    def synth(self) -> Record:
        started = now()
        write_log(self.log, self.rows)
        os.sync()
        return Record(launches=[[started, now()]], disk_bytes=self.log.stat().st_size)

    def dry_run(self) -> Record:
        """First compiles the kernels, so that no later stage has to."""
        self._warm_up()
        command = *_HPCREC, "prepare", "criteo", self.log, "--out", self.data, "--dry-run"
        return run_here(command, self._output("dry_run"))

    def prepare(self) -> Record:
        return self._prepare(self.data, "prepare", nodes=2)

    def prepare_alone(self) -> Record:
        """Comes next, so that it finds the page cache and the free memory in a like state."""
        return self.prepare_again("prepare_alone", nodes=1)

    def prepare_again(self, stage: str, nodes: int) -> Record:
        """Only for its time."""
        record = self._prepare(data := self.folder / "data_again", stage, nodes)
        remove(data)
        return record

    def plan(self) -> Record:
        job = "--ranks", 2, "--ranks-per-node", 1, "--dataset-dir", self.data
        return run_here([*_HPCREC, "plan", *job, *self._flags()], self._output("plan"))

    def one_start(self) -> Record:
        """A run that has nothing to restore, and keeps nothing."""
        remove(run := self.folder / "one_start")
        flags = "--max-steps", 3 * WARM_STEPS, "--keep-checkpoints", 0, *self._little_scoring()
        arguments = *_TWO_NODES, ROOT / "slurm/terabyte_multinode.sbatch", *self._flags(), *flags
        return run_job(arguments, self._output("one_start"), DATA=self.data, RUN=run)

    def train(self) -> Record:
        remove(self.run)
        limit = f"--time={self.minutes}", f"--signal=B:USR1@{_WARNING_SECONDS}"
        flags = *self._flags(), "--checkpoint-every", self._steps_between_saves()
        arguments = *_TWO_NODES, *limit, ROOT / "slurm/terabyte_multinode.sbatch", *flags
        on_line = _Mishaps(self.steps, self._output("train"), not self.is_full_size).on_line
        return run_job(arguments, self._output("train"), on_line, DATA=self.data, RUN=self.run)

    def evaluate(self) -> Record:
        return self._on_two_nodes("evaluate", self.run, "--device", "cpu")

    def export(self) -> Record:
        remove(model := self.folder / "model")
        return self._on_two_nodes("export", self.run, "--out", model)

    def predict(self) -> Record:
        """Scores the raw rows of the test split."""
        raw, scores = self.folder / "test.tsv", self.folder / "scores.parquet"
        write_last_rows(self.log, self.rows_in("test"), raw)
        remove(scores)
        record = self._on_two_nodes("predict", self.folder / "model", raw, "--out", scores)
        if (scored := pq.read_metadata(scores).num_rows) != self.rows_in("test"):
            raise JobError(f"{scores} has {scored:,} rows, not {self.rows_in('test'):,}.")
        return record

    def cp(self) -> Record:
        """Writes and reads the last checkpoint's bytes. Each line has the figures of one round.

        The first copy of a round is made beside the earlier ones, as a checkpoint is. The second
        takes over the first one's page cache, which a virtual machine provides far faster.
        """
        source, copies, record = self._last_checkpoint(), self.folder / "copies", Record()
        size = sum(path.stat().st_size for path in source.iterdir())
        remove(copies)
        copies.mkdir()
        for number in range(3):
            seconds = [_copying_seconds(source, copies / str(number)) for _ in range(2)]
            record.lines.append((now(), json.dumps([size, *seconds])))
        remove(copies)
        return record

    def spare_core(self) -> Record:
        """One rank goes on for some steps, with a second core for the thread that saves."""
        remove(run := self.folder / "spare_core")
        last = self._last_checkpoint()
        shutil.copytree(last, run / "checkpoints" / last.name, copy_function=os.link)
        every = self._steps_between_saves()
        end = ((self.steps + WARM_STEPS) // every + _SAVES_WITH_A_SPARE_CORE + 1) * every - 1
        flags = "--epochs", 2, "--checkpoint-every", every, "--max-steps", end
        command = *_HPCREC, "train", "--dataset-dir", self.data, "--out", run, *self._flags()
        rest = "--host-threads", 1, "--keep-checkpoints", 0, *self._little_scoring()
        record = run_here([*command, *flags, *rest], self._output("spare_core"), OMP_NUM_THREADS=1)
        remove(run)
        return record

    def _prepare(self, data: Path, stage: str, nodes: int) -> Record:
        remove(data)
        os.sync()
        time.sleep(_SETTLING_SECONDS * min(self.rows / KAGGLE_ROWS, 1))
        template = ROOT / "slurm/prepare_criteo.sbatch"
        arguments = *_TWO_NODES, f"--nodes={nodes}", template, self.log
        return run_job(arguments, self._output(stage), DATA=data)

    def _warm_up(self) -> None:
        remove(small := self.folder / "warm_up")
        small.mkdir()
        write_log(log := small / "clicks.tsv", 20_000)
        call(*_HPCREC, "prepare", "criteo", log, "--out", small / "data")
        flags = *_MODEL.split(), "--global-batch-size", 512, "--replicate-below", 100
        given = "--dataset-dir", small / "data", "--out", small / "run", "--checkpoint-every", 9
        call("mpirun", "-np", 2, *_HPCREC, "train", *given, *flags)
        call(*_HPCREC, "export", small / "run", "--out", small / "model")
        call(*_HPCREC, "predict", small / "model", log, "--out", small / "scores.parquet")
        remove(small)

    def _on_two_nodes(self, command: str, *arguments: object) -> Record:
        template = ROOT / "slurm/own_program.sbatch"
        return run_job(
            [*_TWO_NODES, template, "hpcrec", command, *arguments], self._output(command)
        )

    def _flags(self) -> list[object]:
        return [*_MODEL.split(), "--global-batch-size", self.batch, "--log-every", _LOG_EVERY]

    def _steps_between_saves(self) -> int:
        return max(1, self.steps // _SAVES_IN_THE_EPOCH)

    def _little_scoring(self) -> list[object]:
        return ["--limit-val-batches", 1, "--limit-test-batches", 1]

    def _last_checkpoint(self) -> Path:
        return max((self.run / "checkpoints").glob("[0-9]*"))

    def _output(self, stage: str) -> Path:
        return self.folder / f"{stage}.log"


def again(number: int, nodes: int) -> str:
    """The stage of `prepare` in a later round."""
    return f"prepare_{number}_on_{nodes}"


def _copying_seconds(source: Path, copy: Path) -> float:
    remove(copy)
    os.sync()
    started = now()
    call("cp", "--recursive", "--reflink=never", source, copy)
    call("sync", *copy.iterdir())
    for path in copy.iterdir():
        call("cp", path, os.devnull)
    return now() - started


class _Mishaps:
    """Kills the batch host after two requeues and a periodic checkpoint. A spare one takes over.

    Slurm's limits are whole minutes, which a small log never reaches. So a launch that gets far
    in one is sent the time limit's warning early.
    """

    def __init__(self, steps: int, log: Path, warns_early: bool) -> None:
        self._steps, self._log = steps, log
        self._most_steps = _MOST_OF_A_LAUNCH * steps if warns_early else math.inf
        self._stops = self._first_step = 0
        self._is_ending = self._has_saved = self._has_killed = False

    def on_line(self, job: str, line: str) -> None:
        if line.startswith("Resuming after step"):
            self._first_step = int(line.split()[3].rstrip(","))
            self._is_ending = self._has_saved = False
        self._stops += line.startswith("Stopped for")
        self._has_saved |= bool(SAVED.match(line))
        if self._is_ending or not (logged := STEP.match(line)):
            return
        done, left = int(logged[1]) - self._first_step, self._steps - int(logged[1])
        is_due = self._stops >= 2 and self._has_saved and done > 2 * WARM_STEPS
        if is_due and not self._has_killed:
            self._is_ending = self._has_killed = True
            call(ROOT / "tests/slurm/node.sh", "kill", "node1")
        elif done > self._most_steps and left > 2 * WARM_STEPS:
            self._is_ending = True
            call("scancel", "--signal=USR1", "--batch", job)
            with self._log.open("a") as log:
                print(WARNED_EARLY, file=log)
