"""The three ways to divide the tables over the ranks. These have no targets."""

from functools import partial
from typing import get_args

from benchmarks.settings import Setup
from benchmarks.sheet import Sheet, spread
from benchmarks.sides import gigabytes, hpcrec, speed
from hpcrec.embedding.config import Sharding


def measure_sharding(setup: Setup, sheet: Sheet) -> None:
    case, kinds = setup.case(), get_args(Sharding)
    whole, alone = (
        setup.in_turns(
            {kind: partial(hpcrec, case, "--sharding", kind, program=program) for kind in kinds}
        )
        for program in (None, "lookup_alone")
    )
    sheet.table(
        f"Sharding over {setup.ranks} ranks",
        *("Sharding", "Samples/s", "Lookup and update alone", "Peak host GB", "Hit rate"),
        *("Keys sent, MB a step", "Rows and gradients, MB a step", "Busiest rank's keys", "Loss"),
    )
    for kind, runs in whole.items():
        first = runs[0]
        sent = {k: v / first["train"]["timed_steps"] / 1e6 for k, v in first["bytes_moved"].items()}
        keys = [rank["keys"] for rank in first["load_by_rank"]]
        sheet.row(
            kind,
            *(spread(list(map(speed, side))) for side in (runs, alone[kind])),
            spread(list(map(gigabytes, runs)), 2),
            f"{first['cache']['hit_rate']:.1%}",
            f"{sent['keys']:.2f}",
            f"{sent['rows'] + sent['gradients']:.2f}",
            f"{max(keys) * len(keys) / sum(keys):.2f} x",
            f"{first['train']['loss']:.6f}",
        )
    losses = [runs[0]["train"]["loss"] for runs in whole.values()]
    agree = sheet.require("One loss under every sharding", max(losses) - min(losses) < 1e-4)
    sheet.note(f"One loss under every sharding: {agree}.")
