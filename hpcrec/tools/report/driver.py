"""`report`: compares runs in one table, and in plots."""

import sys
from pathlib import Path

from hpcrec.errors import InputError
from hpcrec.storage.atomic import write_text
from hpcrec.tools.config import ReportConfig
from hpcrec.tools.report import formats
from hpcrec.tools.report.groups import group_by_seed
from hpcrec.tools.report.page import as_page
from hpcrec.tools.report.plots import make_plots
from hpcrec.tools.report.runs import find_runs
from hpcrec.tools.report.table import make_table, warnings_for

_FORMATS = {"text": formats.as_text, "markdown": formats.as_markdown, "csv": formats.as_csv}


def report(paths: list[Path], config: ReportConfig) -> None:
    """Standard output gets the table alone, so that it can go to a file."""
    if config.html and config.html.is_dir():
        raise InputError(f"--html {config.html} is a folder. Name a file, such as report.html.")
    if config.html and config.html.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--html {config.html} would be replaced by the page. End it in .html.")
    if config.svg_dir and config.svg_dir.is_file():
        raise InputError(f"--svg-dir {config.svg_dir} is a file. Name a folder.")
    runs = find_runs(paths)
    groups = group_by_seed(runs)
    table, warnings = make_table(groups), warnings_for(runs)
    plots = make_plots(groups) if config.html or config.svg_dir else {}
    if config.html:
        config.html.parent.mkdir(parents=True, exist_ok=True)
        write_text(config.html, as_page(runs, table, warnings, list(plots.values())))
    if config.svg_dir:
        config.svg_dir.mkdir(parents=True, exist_ok=True)
        for name, svg in plots.items():
            write_text(config.svg_dir / f"{name}.svg", svg + "\n")
    print(_FORMATS[config.format](table), flush=True)
    for warning in warnings:
        print(f"hpcrec: warning: {formats.printable(warning)}", file=sys.stderr)
