"""`make torture`: a kill and a full disk at every call that changes a file, then random kills.

A job on one rank is a fork of this process, which has its imports and kernels ready and has not
started MPI. So a fault and its repetition take a fraction of a second.
"""

import argparse
import gc
import io
import random
import sys
import tempfile
from collections import Counter
from contextlib import chdir, nullcontext, redirect_stdout
from pathlib import Path

import torch

from hpcrec.comm import job
from hpcrec.comm.world import World
from tests.storage.project import hpcrec
from tests.torture.faults import Trial
from tests.torture.ranks import kill_at_random, trial_on
from tests.torture.scenarios import ON_RANKS, SCENARIOS, make_inputs


def main(folder, chosen, sample, kills, rank_counts, seed):
    draw, tally = random.Random(seed), Counter()
    torch.set_num_threads(1)
    job.mpi_job = lambda: nullcontext(World.alone())  # MPI does not survive a fork.
    with redirect_stdout(io.StringIO()):
        make_inputs(inputs := folder / "inputs")
    for number, name in enumerate(chosen):
        with redirect_stdout(io.StringIO()):
            trial = Trial(SCENARIOS[name], inputs, folder / str(number))
            trial.reset()
            with chdir(trial.folder):
                hpcrec(trial.scenario.line)  # So that its children find all that it loads.
        assert "mpi4py.MPI" not in sys.modules
        gc.freeze()  # Or a child's collector would copy every page.
        faults = trial.faults()
        for place, kind in draw.sample(faults, min(sample or len(faults), len(faults))):
            try:
                tally[kind if trial.inject(place, kind) else "not reached"] += 1
            except AssertionError as error:
                tally["FAILED"] += 1
                print(f"FAILED: {name}, {kind} at {place}: {error}")
        print(f"{name}: {len(trial.places)} calls. So far {dict(tally)}", flush=True)
    for ranks in rank_counts if kills else ():
        for name, scenario in ON_RANKS.items():
            with redirect_stdout(io.StringIO()):
                trial = trial_on(ranks, scenario, inputs, folder / f"{name}{ranks}")
            try:
                tally[f"kill on {ranks} ranks"] += kill_at_random(trial, kills, draw)
            except AssertionError as error:
                tally["FAILED"] += 1
                print(f"FAILED: {name} on {ranks} ranks: {error}")
            print(f"{name} on {ranks} ranks. So far {dict(tally)}", flush=True)
    failed, missed = tally.pop("FAILED", 0), tally.pop("not reached", 0)
    print(f"{tally.total() + failed} faults, {failed} failed, {missed} more not reached.")
    return failed > 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.torture", description=__doc__)
    parser.add_argument("--only", nargs="*", choices=SCENARIOS, default=SCENARIOS, metavar="NAME")
    parser.add_argument("--sample", type=int, help="faults of each scenario (default: all)")
    parser.add_argument("--kills", type=int, default=4, help="for each job under mpirun")
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 3], help="of those jobs")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="torture") as scratch:
        sys.exit(
            main(
                Path(scratch).resolve(),
                given.only,
                given.sample,
                given.kills,
                given.ranks,
                given.seed,
            )
        )
