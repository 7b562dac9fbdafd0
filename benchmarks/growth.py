"""Ten times the samples, and ten times the table sizes."""

import dataclasses

import numpy as np

from benchmarks.settings import Setup
from benchmarks.sheet import Sheet
from benchmarks.sides import Case, Summary, gigabytes, hpcrec, speed

_FACTOR = 10


def measure_larger_tables(setup: Setup, sheet: Sheet) -> None:
    usual = setup.case(sizes=setup.table_sizes)
    larger = setup.case(sizes=[_FACTOR * size for size in setup.table_sizes])
    flags = *_slots(setup), "--first", *larger.flags(), "--second"
    sides = hpcrec(usual, *flags, program="in_turns")["sides"]
    stretches = (np.array_split(side["step_seconds"], setup.rounds) for side in sides)
    sheet.comparisons("Ten times the table sizes, in turns by step at equal slots")
    times = ([1e3 * part.mean() for part in side] for side in stretches)
    sheet.compare("Step in ms, ten times the table sizes", *times, at_most=1.1)


def measure_growth(setup: Setup, sheet: Sheet) -> None:
    longer = setup.case(steps=_FACTOR * setup.steps, sizes=setup.table_sizes)
    usual = dataclasses.replace(longer, steps=setup.steps)
    larger = setup.case(sizes=[_FACTOR * size for size in setup.table_sizes])
    large_run, before, long_run, after = (
        hpcrec(case, *_slots(setup)) for case in (larger, usual, longer, usual)
    )

    def step_ms(summary: Summary) -> float:
        return 1e3 * setup.ranks * setup.batch_size / speed(summary)

    def beside_rows(case: Case, summary: Summary) -> list[float]:
        touched = case.workload.rows_touched(case.samples)
        return [gigabytes(summary) - touched * case.model.embedding_dim * 4 / 1e9]

    sheet.comparisons("Ten times as large, against the usual case at equal slots")
    around = (step_ms(before) + step_ms(after)) / 2
    sheet.compare("Step in ms, ten times the samples", [step_ms(long_run)], [around], at_most=1.1)
    for what, case, summary in (
        ("table sizes", larger, large_run),
        ("samples", longer, long_run),
    ):
        name = f"GB beside the rows touched, ten times the {what} ({gigabytes(summary):.1f} in all)"
        sheet.compare(name, beside_rows(case, summary), beside_rows(usual, after), 2, at_most=1.1)


def _slots(setup: Setup) -> tuple[str, int]:
    return "--cache-rows", sum(setup.table_sizes) // 100
