"""The commands that are tortured. Each starts with its inputs and any earlier output."""

import shutil
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from tests.storage.project import COLUMNS, TRAIN, TRAIN_DAYS, click_log, hpcrec, write

PREPARE = f"prepare table log.csv {COLUMNS}"
_BOTH = "--save-predictions --stall-timeout 0"  # Watching for stalls would start MPI.
TRAIN_CLICKS = f"{TRAIN} --dataset-dir data {_BOTH} --cache-rows 20"
TRAIN_DAYS = f"{TRAIN_DAYS} --dataset-dir days {_BOTH} --global-batch-size 16"


class Scenario(NamedTuple):
    command: str  # Without --out.
    inputs: tuple[str, ...]
    earlier: str | None = None  # The command whose output is there at the start.
    out: str = "out"

    @property
    def line(self):
        return f"{self.command} --out {self.out}"


SCENARIOS = {
    "prepare": Scenario(PREPARE, ("log.csv",)),
    "prepare over a dataset": Scenario(
        f"prepare table faulty.csv {COLUMNS} --bad-rows skip --shuffle --overwrite",
        ("faulty.csv", "log.csv"),
        f"{PREPARE} --split 1",
    ),
    "prepare over sessions": Scenario(
        "prepare yoochoose two_days.dat --overwrite",
        ("two_days.dat", "clicks.dat"),
        "prepare yoochoose clicks.dat",
    ),
    "train": Scenario(f"{TRAIN_CLICKS} --checkpoint-every 2 --keep-checkpoints 1", ("data",)),
    "train over a run": Scenario(
        f"{TRAIN_CLICKS} --max-steps 1 --overwrite", ("data",), f"{TRAIN_CLICKS} --seed 1"
    ),
    "train on, and keep the best": Scenario(
        f"{TRAIN_CLICKS} --eval-every 2 --early-stopping-patience 9 --max-steps 4",
        ("data",),
        f"{TRAIN_CLICKS} --eval-every 2 --early-stopping-patience 9 --max-steps 2",
    ),
    "train on sessions": Scenario(TRAIN_DAYS, ("days",)),
    "evaluate": Scenario("evaluate run --dense-backend mpi", ("run",), out="out.json"),
    "export": Scenario("export run", ("run",)),
    "export over a model": Scenario(
        "export run --quantize int8 --overwrite", ("run", "days_run"), "export days_run"
    ),
    "export for TorchRec": Scenario("export run --format torchrec", ("run",), out="out.pt"),
    "predict": Scenario("predict model log.csv", ("model", "log.csv"), out="out.csv"),
    "predict over scores": Scenario(
        "predict days_model clicks.dat --overwrite",
        ("days_model", "clicks.dat", "two_days.dat"),
        "predict days_model two_days.dat",
        "out.parquet",
    ),
}

# Under mpirun, with many saves and tasks.
ON_RANKS = {
    "train": Scenario(f"{TRAIN_CLICKS} --checkpoint-every 1 --epochs 2", ("data",)),
    "prepare": SCENARIOS["prepare over a dataset"],
    "predict": SCENARIOS["predict"],
}


def make_inputs(folder):
    folder.mkdir()
    with chdir(folder):
        Path("log.csv").write_text(click_log(200))
        Path("faulty.csv").write_text(click_log(150, seed=1) + "1,cheap,u1,i1\n")
        hpcrec("synth yoochoose clicks.dat --rows 600")
        clicks = Path("clicks.dat").read_text().splitlines(keepends=True)
        Path("two_days.dat").write_text("".join(clicks[:230]))
        hpcrec(f"{PREPARE} --out data")
        hpcrec("prepare yoochoose two_days.dat --out days")
        hpcrec(f"{TRAIN_CLICKS} --out run")
        hpcrec(f"{TRAIN_DAYS} --out days_run")
        hpcrec("export run --out model")
        hpcrec("export days_run --out days_model")


def set_up(scenario, inputs, folder):
    folder.mkdir()
    for name in scenario.inputs:
        (shutil.copytree if (inputs / name).is_dir() else shutil.copy2)(
            inputs / name, folder / name
        )
    if scenario.earlier:
        with chdir(folder):
            hpcrec(f"{scenario.earlier} --out {scenario.out}")
        if (folder / scenario.out).is_dir():
            write(folder / scenario.out, "2024/notes.txt", "vocabulary/notes.txt")
