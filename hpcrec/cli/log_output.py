"""Prints what the package logs: once for each job, on standard output."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "Warning: " * (record.levelno == logging.WARNING) + record.getMessage()


class _Handler(logging.StreamHandler):  # type: ignore[type-arg]
    def handleError(self, record: logging.LogRecord) -> None:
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
