"""Many commands in one launch, each of which may be interrupted, and the program for that."""

import contextlib
import io
import json
import os
import resource
import shutil
import signal
import sys
from pathlib import Path
from unittest.mock import patch

from tests.launch import run


def run_script(ranks, folder, script):
    """Takes {name: (arguments, options)}, and returns {name: (status, rank 0's output)}."""
    results = folder / f"results_{ranks}.json"
    run([sys.executable, "-m", __name__, json.dumps(script, default=str), results], ranks)
    return json.loads(results.read_text())


def signalling(method, rank, name, call):
    """One rank signals itself in that call of Trainer._step or ClickTask.score."""
    from hpcrec.comm.launcher import launched_rank
    from hpcrec.tasks.click.task import ClickTask
    from hpcrec.training.trainer import Trainer

    owner = {"_step": Trainer, "score": ClickTask}[method]
    original, calls = getattr(owner, method), []

    def counted(*arguments):
        calls.append(None)
        if len(calls) == call and launched_rank() == rank:
            os.kill(os.getpid(), getattr(signal, name))
        return original(*arguments)

    return patch.object(owner, method, counted)


def awaiting_saves():
    """No save is due while another is under way, so their number would follow the disk's speed."""
    from hpcrec.training.state.saving import Saver

    original = Saver.save

    def awaited(saver, *arguments, **named):
        original(saver, *arguments, **named)
        saver.finish()

    return patch.object(Saver, "save", awaited)


@contextlib.contextmanager
def file_size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


def play(arguments, options):
    from hpcrec.cli.main import main
    from hpcrec.comm.launcher import launched_rank

    if "copy" in options and launched_rank() == 0:
        shutil.copytree(*options["copy"])
    output = io.StringIO()
    with contextlib.ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, options.get("environment", {})))
        stack.enter_context(contextlib.redirect_stdout(output))
        if "OMPI_COMM_WORLD_RANK" not in os.environ:  # Several ranks abort, and must be heard.
            stack.enter_context(contextlib.redirect_stderr(output))
        if "signal" in options:
            stack.enter_context(signalling(*options["signal"]))
        if options.get("await_saves"):
            stack.enter_context(awaiting_saves())
        if "file size" in options:
            stack.enter_context(file_size_limit(options["file size"]))
        return main(arguments), output.getvalue()


if __name__ == "__main__":
    played = {name: play(*command) for name, command in json.loads(sys.argv[1]).items()}
    if os.environ.get("OMPI_COMM_WORLD_RANK", "0") == "0":
        Path(sys.argv[2]).write_text(json.dumps(played))
