"""What each module in `commands` provides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hpcrec.cli.flags import Parser

Values = dict[str, Any]


@dataclass(frozen=True)
class Command:
    """A subcommand: its help, its flags and the function that runs it."""

    name: str
    help: str
    usage: str
    add_arguments: Callable[[Parser], None]
    run: Callable[[Values], int | None]  # The exit status, where None is 0.
    on_all_ranks: bool = False  # Otherwise only rank 0 runs it, and MPI does not start.
