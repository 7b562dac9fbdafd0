"""Rows of text as a table whose columns line up."""

from collections.abc import Container, Sequence


def aligned(
    rows: Sequence[Sequence[str]], left: Container[int] = (0,), gap: str = "  "
) -> list[str]:
    """One line for each row. The columns numbered in `left` are flush left, the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    signs = ["<" if number in left else ">" for number in range(len(widths))]
    return [
        gap.join(
            f"{text:{sign}{width}}" for text, sign, width in zip(row, signs, widths, strict=True)
        ).rstrip()
        for row in rows
    ]
