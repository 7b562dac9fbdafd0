"""`report`: compares runs in one table, and in plots."""

from functools import partial
from pathlib import Path

from hpcrec.errors import InputError, print_error
from hpcrec.storage.outputs import check_file, check_folder, new_file, starts_with_mark
from hpcrec.tools.config import ReportConfig
from hpcrec.tools.report import formats
from hpcrec.tools.report.groups import group_by_seed
from hpcrec.tools.report.page import as_page
from hpcrec.tools.report.plots import make_plots
from hpcrec.tools.report.runs import find_runs
from hpcrec.tools.report.table import make_segment_table, make_table, warnings_for

_FORMATS = {"text": formats.as_text, "markdown": formats.as_markdown, "csv": formats.as_csv}
# What every release has written at the start of a page, and of a plot.
_PAGE_MARK = "<title>hpcrec report</title>"
_PLOT_MARK = 'font-family="sans-serif" font-size="11"><rect width='


def report(paths: list[Path], config: ReportConfig) -> None:
    """Standard output gets the table alone, so that it can go to a file."""
    if config.html and config.html.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--html {config.html} is no name for a page. End it in .html.")
    page = config.html and _check(config.html, "--html", _PAGE_MARK, config)
    folder = config.svg_dir and check_folder(config.svg_dir, "--svg-dir")
    runs = find_runs(paths)
    groups = group_by_seed(runs)
    table, warnings = make_table(groups), warnings_for(runs)
    segments = make_segment_table(groups)
    if config.segments and not segments:
        raise InputError(
            "no finished run has segments. Prepare the dataset with --segment COLUMN, or leave "
            "--segments out."
        )
    plots = make_plots(groups) if page or folder else {}
    texts = {page: as_page(runs, table, warnings, [*plots.values()], segments)} if page else {}
    for name, svg in plots.items():
        if folder:
            texts[_check(folder / f"{name}.svg", "--svg-dir", _PLOT_MARK, config)] = svg + "\n"
    for path, text in texts.items():
        with new_file(path) as temporary:
            temporary.write_text(text, encoding="utf-8")
    print(_FORMATS[config.format](segments if config.segments else table), flush=True)
    for warning in warnings:
        print_error(f"hpcrec: warning: {formats.printable(warning)}")


def _check(path: Path, flag: str, mark: str, config: ReportConfig) -> Path:
    is_own = partial(starts_with_mark, mark=mark)
    return check_file(path, overwrite=config.overwrite, is_own=is_own, flag=flag)
