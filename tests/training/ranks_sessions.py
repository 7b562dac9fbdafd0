"""On every rank: commands in turn. Rank 0 writes each one's exit status and output as JSON.

On one rank, `--device cuda` means the stand-in device.
"""

import contextlib
import io
import json
import sys
from pathlib import Path

import torch

from hpcrec.cli.main import main
from hpcrec.comm.launcher import launched_rank, launched_size
from hpcrec.training.setup import machine
from tests.standin import install

if launched_size() == 1:
    standin, cpu = install(), torch.device("cpu")
    machine.choose_device = lambda wanted, _: standin if wanted == "cuda" else cpu

results = {}
for name, command in json.loads(sys.argv[1]).items():
    output = io.StringIO()
    errors = output if launched_size() == 1 else sys.stderr  # With more, an error ends the job.
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        results[name] = main(command), output.getvalue()
if launched_rank() == 0:
    Path(sys.argv[2]).write_text(json.dumps(results))
