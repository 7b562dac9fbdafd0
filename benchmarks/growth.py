"""Ten times the samples, and ten times the table sizes."""

import dataclasses
from functools import partial

from benchmarks.settings import Setup
from benchmarks.sheet import Sheet
from benchmarks.sides import Case, Summary, gigabytes, hpcrec, speed

_FACTOR = 10


def measure_growth(setup: Setup, sheet: Sheet) -> None:
    longer = setup.case(steps=_FACTOR * setup.steps, sizes=setup.table_sizes)
    usual = dataclasses.replace(longer, steps=setup.steps)
    larger = setup.case(sizes=[_FACTOR * size for size in setup.table_sizes])
    slots = "--cache-rows", sum(setup.table_sizes) // 100
    runs = setup.in_turns(
        {"larger": partial(hpcrec, larger, *slots), "usual": partial(hpcrec, usual, *slots)}
    )
    long_run, after = hpcrec(longer, *slots), hpcrec(usual, *slots)

    def step_ms(summary: Summary) -> float:
        return 1e3 * setup.ranks * setup.batch_size / speed(summary)

    def beside_rows(case: Case, summary: Summary) -> list[float]:
        touched = case.workload.rows_touched(case.samples)
        return [gigabytes(summary) - touched * case.model.embedding_dim * 4 / 1e9]

    sheet.comparisons("Ten times as large, against the usual case at equal slots")
    times = ([step_ms(summary) for summary in runs[side]] for side in ("larger", "usual"))
    sheet.compare("Step in ms, ten times the table sizes", *times, at_most=1.1)
    around = (step_ms(runs["usual"][-1]) + step_ms(after)) / 2
    sheet.compare("Step in ms, ten times the samples", [step_ms(long_run)], [around], at_most=1.1)
    for what, case, summary in (
        ("table sizes", larger, runs["larger"][0]),
        ("samples", longer, long_run),
    ):
        name = f"GB beside the rows touched, ten times the {what} ({gigabytes(summary):.1f} in all)"
        sheet.compare(name, beside_rows(case, summary), beside_rows(usual, after), 2, at_most=1.1)
