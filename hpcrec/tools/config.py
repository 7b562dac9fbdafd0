"""Settings of `sweep` and `report`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hpcrec.options import Options, option

# The flag that each grid varies, and its values.
GRIDS: dict[str, tuple[str, tuple[object, ...]]] = {
    "ranks": ("ranks", (1, 2, 4)),
    "batch": ("global_batch_size", (1024, 2048, 4096, 8192, 16384, 32768)),
    "cache": ("cache_ratio", (0.001, 0.005, 0.01, 0.02, 0.05, 0.1)),
    "eviction": ("eviction", ("lfu", "dataset")),
    "learning-rate": ("learning_rate", (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)),
    "seeds": ("seed", (0, 1, 2, 3, 4)),
}


@dataclass(frozen=True)
class SweepConfig(Options):
    """Sweep"""

    one_at_a_time: bool = option(
        False, "vary each flag alone, not in all combinations; seeds still go with each"
    )
    dry_run: bool = option(False, "list the jobs and their disk, and start none")
    slurm: bool = option(False, "submit each run as a Slurm job")
    max_jobs: int | None = option(
        None, "most runs at once (default: 1, or no limit with --slurm)", at_least=1
    )
    launcher: str | None = option(
        None,
        "what starts several ranks; -n N is added (default: mpirun --bind-to none, or with --slurm "
        "the templates' LAUNCHER)",
    )


@dataclass(frozen=True)
class ReportConfig(Options):
    """Output"""

    format: Literal["text", "markdown", "csv"] = option("text", "of the printed table")
    segments: bool = option(False, "print the test figures by label and segment instead")
    html: Path | None = option(None, "also write one page with the table and the plots")
    svg_dir: Path | None = option(None, "also write each plot into this folder")
    overwrite: bool = option(False, "replace a page or a plot that is not from `report`")
