"""Collects what the package logs, which does not reach pytest's own handler."""

import logging
from contextlib import contextmanager


@contextmanager
def logged():
    logger, handler, lines = logging.getLogger("hpcrec"), logging.Handler(), []
    handler.emit = lambda record: lines.append(record.getMessage())
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield lines
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
