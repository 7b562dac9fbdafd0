"""A report as one HTML page that needs no network and runs no script."""

from datetime import datetime
from html import escape

from hpcrec.tools.report.formats import is_numeric, printable, shown
from hpcrec.tools.report.runs import Run
from hpcrec.tools.report.svg import colour
from hpcrec.tools.report.table import Column, environment

_STYLE = """
body { font: 14px/1.4 sans-serif; color: #111827; background: #f3f4f6; margin: 0; padding: 20px }
h1 { font-size: 20px; margin: 0 0 12px }
h1 small, td small, footer { font-size: 12px; font-weight: normal; color: #6b7280 }
.card { background: white; border: 1px solid #e5e7eb; border-radius: 6px; overflow-x: auto }
.warning { background: #fef3c7; border-left: 4px solid #d97706; padding: 8px 12px }
table { border-collapse: collapse; width: 100%; font-size: 13px }
th, td { padding: 6px 8px; text-align: left; font-variant-numeric: tabular-nums }
th { vertical-align: bottom; color: #4b5563; font-size: 12px }
td { border-top: 1px solid #e5e7eb; white-space: nowrap }
tbody tr:hover { background: #f9fafb }
.number { text-align: right }
.key { display: inline-block; width: 10px; height: 10px; border-radius: 2px; margin-right: 6px }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(400px, 100%), 1fr));
  gap: 12px; margin: 12px 0 }
svg { display: block; width: 100%; height: auto }
svg g:hover polyline { stroke-width: 3.5 }
"""


def as_page(
    runs: list[Run],
    table: list[Column],
    warnings: list[str],
    plots: list[str],
    segments: list[Column],
) -> str:
    count = f"{len(runs)} run{'s' * (len(runs) > 1)}"
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>hpcrec report</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
            f"<h1>hpcrec report <small>{count}, {datetime.now():%Y-%m-%d %H:%M}</small></h1>",
            *(f'<p class="warning">{escape(printable(warning))}</p>' for warning in warnings),
            _table(table, has_keys=True),
            '<div class="plots">',
            *(f'<div class="card">{plot}</div>' for plot in plots),
            "</div>",
            *([_table(segments, has_keys=False)] if segments else []),
            f"<footer>{escape(printable(_footer(runs)))}</footer>\n</body>\n</html>\n",
        ]
    )


def _table(table: list[Column], has_keys: bool) -> str:
    """With `has_keys`, each row starts with the colour of its lines in the plots."""
    head = "".join(_cell("th", column, escape(printable(column.title))) for column in table)
    rows = []
    for row in range(len(table[0].cells)):
        texts = [_figure(column, row) for column in table]
        if has_keys:
            texts[0] = f'<span class="key" style="background: {colour(row)}"></span>{texts[0]}'
        cells = (_cell("td", column, text) for column, text in zip(table, texts, strict=True))
        rows.append(f"<tr>{''.join(cells)}</tr>")
    start = f'<div class="card"><table>\n<thead><tr>{head}</tr></thead>\n<tbody>'
    return "\n".join([start, *rows, "</tbody>\n</table></div>"])


def _cell(tag: str, column: Column, content: str) -> str:
    kind = ' class="number"' if is_numeric(column) else ""
    return f"<{tag}{kind}>{content}</{tag}>"


def _figure(column: Column, row: int) -> str:
    text = escape(shown(column.cells[row], column.style))
    mean, sign, deviation = text.partition(" ± ")
    return f"{mean}<small> ± {deviation}</small>" if column.style and sign else text


def _footer(runs: list[Run]) -> str:
    first, *others = [environment(run) for run in runs]
    shared = [f"{k} {v}" for k, v in first.items() if all(one.get(k) == v for one in others)]
    text = "Figures and lines are means over seeds; ± is the standard deviation."
    text += " Lines with equal results cover each other."
    return f"{text} All runs: {', '.join(shared)}." if shared else text
