"""The whole training step of hpcrec and of TorchRec, in turns, on two CPU ranks."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.workload import TABLE_SIZES, write_workload

RANKS, BATCH_SIZE, STEPS, LEARNING_RATE, ROUNDS = 2, 2048, 250, 0.1, 3


def commands(workload: Path, run: Path) -> dict[str, list[object]]:
    ours = (
        f"--batch-size {BATCH_SIZE} --learning-rate {LEARNING_RATE} --cache-ratio 0.01 "
        f"--num-embeddings-per-feature {','.join(map(str, TABLE_SIZES.values()))} "
        "--device cpu --dense-backend horovod --limit-val-batches 0 --overwrite "
        "--freq-sample-fraction 0"  # Counts of the timed rows would tell the cache the future.
    )
    hpcrec = ["mpirun", "-np", RANKS, sys.executable, "-m", "hpcrec", "train", *ours.split()]
    torchrun = f"torchrun --nproc-per-node {RANKS} --master-addr 127.0.0.1 -m".split()
    baseline = ["benchmarks.torchrec_baseline", workload, BATCH_SIZE, LEARNING_RATE]
    return {
        "hpcrec": [*hpcrec, "--dataset-dir", workload, "--out", run],
        "TorchRec": [*torchrun, *baseline, run / "summary.json"],
    }


def measure(command: list[object], run: Path) -> dict[str, Any]:
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(result.stdout + result.stderr)
    return json.loads((run / "summary.json").read_text())


def spread(values: list[float], digits: int) -> str:
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (statistics.median, min, max))
    return f"{middle} ({low} to {high})"


def main() -> None:
    speed: dict[str, list[float]] = {"hpcrec": [], "TorchRec": []}
    memory: dict[str, list[float]] = {"hpcrec": [], "TorchRec": []}
    with tempfile.TemporaryDirectory() as scratch:
        workload, run = Path(scratch, "workload"), Path(scratch, "run")
        write_workload(workload, RANKS * BATCH_SIZE * STEPS)
        for _ in range(ROUNDS):
            for side, command in commands(workload, run).items():
                summary = measure(command, run)
                speed[side].append(summary["train"]["samples_per_second"])
                memory[side].append(summary["peak_memory_bytes"] / 1e9)
                print(
                    f"{side}: {speed[side][-1]:,.0f} samples/s",
                    summary.get("cache", ""),
                    flush=True,
                )

    print("\n| Median (range) | hpcrec | TorchRec | Ratio |\n|---|---|---|---|")
    for title, figures, digits in (("Samples/s", speed, 0), ("Peak memory, GB", memory, 1)):
        ours, theirs = figures.values()
        ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
        print(
            f"| {title} | {spread(ours, digits)} | {spread(theirs, digits)} | {spread(ratios, 2)} |"
        )


if __name__ == "__main__":
    main()
