"""Runs many commands in one launch, in the working folder.

`NAME FLAGS` trains into NAME. With `?` before it, that must be refused, and the message goes to
NAME.refusal. `!` marks any other command.
"""

import contextlib
import json
import shutil
import sys
from pathlib import Path

from hpcrec.cli.main import main
from hpcrec.inference.predict import inputs
from hpcrec.tasks.next_item import predict_job


def _hpcrec(*arguments):
    assert main([*arguments]) == 0, arguments


def _small_blocks(size):
    inputs._BLOCK_BYTES = predict_job._BUCKET_BYTES = int(size)


OTHERS = {
    "copy": shutil.copytree,
    "remove": shutil.rmtree,
    "hpcrec": _hpcrec,
    "blocks": _small_blocks,
}

for line in json.loads(sys.argv[1]):
    name, *flags = line.lstrip("!?").split()
    if line.startswith("!"):
        OTHERS[name](*flags)
    elif line.startswith("?"):
        with Path(f"{name}.refusal").open("w") as file, contextlib.redirect_stderr(file):
            assert main(["train", "--out", name, *flags]) == 2, line
    else:
        _hpcrec("train", "--out", name, "--save-predictions", *flags)
