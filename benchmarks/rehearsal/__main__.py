"""Takes a made-up log of Criteo Kaggle's size through sbatch, on two nodes of a test cluster.

It needs root and Slurm's daemons. Stages that are done are kept, so the same command goes on.
"""

import argparse
import dataclasses
import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

from benchmarks.rehearsal.log import KAGGLE_ROWS
from benchmarks.rehearsal.stages import ROOT, Rehearsal, again
from benchmarks.rehearsal.watching import Record
from benchmarks.sheet import Sheet
from hpcrec.errors import InputError, JobError, describe
from hpcrec.storage.atomic import write_text

_STAGES = (
    "synth", "dry_run", "prepare", "prepare_alone", "plan", "one_start", "train", "evaluate",
    "export", "predict", "cp", "spare_core",
)  # fmt: skip
_FEWEST_ROWS = 100_000


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rehearsal", description=__doc__)
    parser.add_argument("--rows", type=int, default=KAGGLE_ROWS, help="in the log")
    parser.add_argument("--folder", type=Path, help="for all files (default: runs/rehearsal_ROWS)")
    parser.add_argument("--minutes", type=int, default=2, help="the time limit of `train`")
    parser.add_argument("--until", choices=_STAGES, default=_STAGES[-1], help="the last stage")
    parser.add_argument("--rounds", type=int, default=1, help="of `prepare` on two nodes and one")
    given = parser.parse_args()
    if given.rows < _FEWEST_ROWS or given.minutes < 2:
        parser.error(f"give at least {_FEWEST_ROWS:,} rows and 2 minutes")
    folder = (given.folder or Path(f"runs/rehearsal_{given.rows}")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if "CLUSTER" not in os.environ:
        if os.geteuid() or not shutil.which("slurmctld"):
            raise InputError("the test cluster needs root, and Slurm's daemons. See .ci/run.")
        options = "--nodes", "3", "--pin", "--share", str(folder), "--share", sys.prefix
        command = sys.executable, "-m", "benchmarks.rehearsal", *sys.argv[1:]
        os.environ |= {"HPCREC_HOME": str(ROOT), "VENV": sys.prefix}
        os.execv(cluster := ROOT / "tests/slurm/cluster.sh", [cluster, *options, *command])

    rehearsal, records = Rehearsal(folder, given.rows, given.minutes), {}
    if not (stamp := folder / "rows").exists():
        write_text(stamp, str(given.rows))
    if stamp.read_text() != str(given.rows):
        raise InputError(f"{folder} has a log of {stamp.read_text()} rows. Give another --folder.")
    stages = {name: getattr(rehearsal, name) for name in _STAGES[: _STAGES.index(given.until) + 1]}
    for number in range(2, given.rounds + 1):
        for nodes in (2, 1) if number % 2 else (1, 2):  # Forth and back, which favours neither.
            stage = again(number, nodes)
            stages[stage] = partial(rehearsal.prepare_again, stage, nodes)
    for stage, run in stages.items():
        if not (kept := folder / f"{stage}.json").exists():
            print(f"{stage} ...", file=sys.stderr, flush=True)
            write_text(kept, json.dumps(dataclasses.asdict(run())))
        records[stage] = Record(**json.loads(kept.read_text()))

    from benchmarks.rehearsal.tables import print_tables  # It imports torch.

    print_tables(rehearsal, records, sheet := Sheet())
    if sheet.unchecked:
        sheet.note(f"Too few steps to time: {'; '.join(sheet.unchecked)}.")
    if sheet.missed:
        sheet.note(f"Missed: {'; '.join(sheet.missed)}.")
    sheet.note(f"The files are in {folder}. Delete it to start again.")
    return bool(sheet.missed or (sheet.unchecked and rehearsal.is_full_size))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (JobError, OSError) as error:
        message, status = describe(error)
        print(message, file=sys.stderr)
        sys.exit(status)
