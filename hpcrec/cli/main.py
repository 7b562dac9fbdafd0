"""The `hpcrec` command, which prints what the package logs once for each job."""

import io
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpcrec.cli.commands import COMMANDS
from hpcrec.cli.parser import parse
from hpcrec.comm import launcher, notes
from hpcrec.errors import JobError, describe, print_error
from hpcrec.storage.atomic import blaming

_WAIT_FOR_RANK_0_SECONDS = 5


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A path need not be UTF-8.
    try:
        values = parse(arguments or ["--help"])
        command = COMMANDS[values["command"]]
        if command.on_all_ranks:
            launcher.refuse_torchrun(arguments)
        elif launcher.launched_rank() > 0:
            return 0
        with printing_log(is_root=launcher.launched_rank() == 0):
            return command.run(values) or 0
    except (Exception, KeyboardInterrupt) as error:
        message, status = describe(error)
        if notes.may_not_recur(error):  # Otherwise the exit status says enough.
            notes.note_failure(status, try_again=True)
        if isinstance(error, JobError) and launcher.launched_rank() > 0:
            # Every rank has this error. Leaving first would get rank 0 killed before it reports.
            time.sleep(_WAIT_FOR_RANK_0_SECONDS)
        else:
            print_error(message)
        return status


class _Formatter(logging.Formatter):
    """Apart from the handler, since a progress bar replaces that and keeps only this."""

    def format(self, record: logging.LogRecord) -> str:
        return "hpcrec: warning: " * (record.levelno == logging.WARNING) + record.getMessage()


class _Handler(logging.StreamHandler):  # type: ignore[type-arg]
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING:
            print_error(self.format(record))
        else:
            super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        with blaming(Path("the standard output")):
            raise  # A closed pipe or a full disk ends the job, as it does with `print`.


@contextmanager
def printing_log(is_root: bool) -> Iterator[None]:
    handler = _Handler(sys.stdout) if is_root else logging.NullHandler()
    handler.setFormatter(_Formatter())
    logger = logging.getLogger("hpcrec")
    logger.setLevel(logging.INFO)
    logger.propagate = False  # Or a library that sets up the root logger would repeat each line.
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
