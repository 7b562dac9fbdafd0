"""Signals that ask a job to stop. They only leave a note, which the training loop reads."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_STOPPING = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
_received: list[int] = []


@contextmanager
def noting_signals() -> Iterator[None]:
    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in _received:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for the checkpoint.
        _received.append(number)

    _received.clear()
    for number in _STOPPING:
        signal.signal(number, note)
    try:
        yield
    finally:
        # USR1 keeps its handler: a late warning must not fail a job that is about to end well.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)


def asked_to_stop() -> bool:
    return bool(_received)
