"""Results as Markdown tables, and the targets that they missed."""

import math
import statistics
from collections.abc import Sequence


def spread(values: Sequence[float], digits: int = 0) -> str:
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (statistics.median, min, max))
    return middle if len(values) == 1 else f"{middle} ({low} to {high})"


class Sheet:
    def __init__(self) -> None:
        self.missed: list[str] = []
        self.unchecked: list[str] = []

    def table(self, title: str, *columns: str) -> None:
        print(f"\n### {title}\n")
        self.row(*columns)
        print("|" + "---|" * len(columns), flush=True)

    def row(self, *cells: object) -> None:
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

    def note(self, text: str) -> None:
        print(f"\n{text}", flush=True)

    def require(self, name: str, holds: bool) -> str:
        if not holds:
            self.missed.append(name)
        return "holds" if holds else "MISSED"

    def comparisons(self, title: str) -> None:
        self.table(title, "Measure", "hpcrec", "Reference", "Ratio", "Target")

    def compare(
        self,
        name: str,
        ours: Sequence[float],
        reference: Sequence[float],
        digits: int = 0,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """One value from each round. A target is for the median of the rounds' ratios."""
        if not reference:
            self.row(name, spread(ours, digits), "not run", "", "")
            self.unchecked += [name] if at_least or at_most else []
            return
        ratios = [own / other for own, other in zip(ours, reference, strict=True)]
        bounds = {"at least": at_least, "at most": at_most}
        target = " and ".join(f"{words} {bound:.3g}" for words, bound in bounds.items() if bound)
        if target:
            holds = (at_least or -math.inf) <= statistics.median(ratios) <= (at_most or math.inf)
            target += f": {self.require(name, holds)}"
        self.row(name, spread(ours, digits), spread(reference, digits), spread(ratios, 2), target)
