"""Failures that users can act on. They are shown as one message, without a traceback."""

import errno
import os
import sys
import traceback

STOPPED_EARLY = 75  # The exit status of a run that saved a checkpoint, and should be run again.


class JobError(Exception):
    """The job cannot go on, through no fault in its flags or input."""

    exit_status = 1


class InputError(JobError):
    """Bad flags or bad data."""

    exit_status = 2


def is_disk_full(error: BaseException) -> bool:
    """Or a quota, or the limit on a file's size."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def describe(error: BaseException) -> tuple[str, int]:
    """The text to print for a failure, and the exit status. Only bugs get a traceback."""
    if isinstance(error, JobError):
        return f"hpcrec: error: {error}", error.exit_status
    if isinstance(error, KeyboardInterrupt):
        return "hpcrec: interrupted.", 1
    if isinstance(error, BrokenPipeError):
        return "hpcrec: error: stopped, as its output was closed. Send that to a file.", 1
    if isinstance(error, OSError) and is_disk_full(error) and error.filename:
        problem = f"{error.filename} cannot be written: {os.strerror(error.errno or 0)}"
        return f"hpcrec: error: {problem}. Free some space or quota, and run it again.", 1
    if isinstance(error, OSError):
        return f"hpcrec: error: {error}. Check the path, its permissions and free space.", 1
    if isinstance(error, MemoryError):
        return f"hpcrec: error: out of memory. Ask for more, or use more nodes. {error}", 1
    return "".join(traceback.format_exception(error)).rstrip(), 1


def print_error(message: str) -> None:
    """In one write. Unbuffered, a newline would make a second, after other ranks' text."""
    print(f"{message}\n", end="", file=sys.stderr, flush=True)
