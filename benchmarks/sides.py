"""Runs one case on either side, in processes of its own, and returns its summary."""

import importlib.util
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.workload import Workload
from hpcrec.cli.flags import as_text
from hpcrec.errors import JobError
from hpcrec.models.config import DlrmConfig

Summary = dict[str, Any]

WRAPPER = Path(__file__).parent.parent / "wrappers/rank_to_device.sh"
_LEARNING_RATE = 0.1
_DEFAULT_MODEL = DlrmConfig()


@dataclass(frozen=True)
class Case:
    workload: Workload
    device: str
    ranks: int
    batch_size: int
    steps: int
    model: DlrmConfig = _DEFAULT_MODEL

    @property
    def samples(self) -> int:
        return self.ranks * self.batch_size * self.steps

    @property
    def out(self) -> Path:
        return self.workload.folder / "run"

    def flags(self) -> list[object]:
        """Both sides take hpcrec's flags."""
        settings = {
            "dataset_dir": self.workload.folder,
            "num_embeddings_per_feature": tuple(self.workload.table_sizes),
            "device": self.device,
            "batch_size": self.batch_size,
            "limit_train_batches": self.steps,
            "learning_rate": _LEARNING_RATE,
            "out": self.out,
            **vars(self.model),
        }
        return [
            f"--{name}={as_text(value)}" for name, value in settings.items() if value is not None
        ]


def has(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def hpcrec(case: Case, *flags: object, program: str | None = None) -> Summary:
    """`program` names a module in benchmarks/programs/ that takes the place of `hpcrec`."""
    # A full cache evicts from the first step on.
    fixed = "--warmup-ratio 1 --freq-sample-fraction 1 --limit-val-batches 0 --limit-test-batches 0"
    fixed += " --keep-checkpoints 0"  # TorchRec saves none either.
    return train(
        [*case.flags(), *fixed.split(), *flags], case.out, case.ranks, case.device, program
    )


def train(
    flags: Sequence[object], out: Path, ranks: int, device: str, program: str | None = None
) -> Summary:
    launcher = ["mpirun", "-np", ranks, WRAPPER] if ranks > 1 else []
    module = f"benchmarks.programs.{program}" if program else "hpcrec"
    backend = ["--dense-backend", "horovod"] if has("horovod") else []
    command = [sys.executable, "-m", module, "train", "--out", out, "--overwrite", *backend]
    return run([*launcher, *command, *flags], out, device)


def torchrec(case: Case, lookup_only: bool = False) -> Summary:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", case.ranks]
    module = ["--master-addr", "127.0.0.1", "-m", "benchmarks.programs.torchrec_baseline"]
    part = "lookup" if lookup_only else "step"
    summary = run([*launcher, *module, part, *case.flags()], case.out, case.device)
    (case.out / "summary.json").unlink()  # `train` would not replace another program's file.
    summary["launch_seconds"] -= summary["reading_seconds"]  # We made it read everything first.
    return summary


def run(command: Sequence[object], out: Path, device: str) -> Summary:
    threads = {"OMP_NUM_THREADS": "1"} if device == "cpu" else {}
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", **threads}
    out.mkdir(exist_ok=True)
    lines, started, launch = [], time.perf_counter(), None
    with subprocess.Popen(
        list(map(str, command)),
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for line in process.stdout or ():
            lines.append(line)
            if launch is None and "step 1/" in line:
                launch = time.perf_counter() - started
    if process.returncode:
        raise JobError(f"a benchmark failed:\n{''.join(lines[-60:])}")
    return json.loads((out / "summary.json").read_text()) | {"launch_seconds": launch}


def speed(summary: Summary) -> float:
    return summary["train"]["samples_per_second"]


def gigabytes(summary: Summary) -> float:
    return summary["peak_memory_bytes"] / 1e9
