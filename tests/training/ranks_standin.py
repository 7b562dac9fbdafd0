"""On every rank: runs of `train` in which `--device cuda` means the stand-in device.

Each run may first have one ordering broken. What the device saw goes to RUN/standin_RANK.json.
"""

import contextlib
import gc
import io
import json
import shutil
import sys
import threading
from pathlib import Path
from unittest.mock import patch

import torch

from hpcrec.cli.main import main
from hpcrec.comm import group, horovod
from hpcrec.comm.launcher import launched_rank
from hpcrec.embedding.cache.device_rows import DeviceRows
from hpcrec.embedding.cache.transfers import Transfers
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.models.layers import fusion
from hpcrec.runtime.device import Device
from hpcrec.training.setup import machine
from hpcrec.training.trainer import Trainer
from tests.standin import install

STANDIN = install()
runtime = torch.get_device_module(STANDIN)
machine.choose_device = lambda wanted, _: STANDIN if wanted == "cuda" else torch.device("cpu")
fusion._MAX_THREADS = 0  # The CPU then does the very operations that the device does.


@contextlib.contextmanager
def with_nccl(users, seen):
    """Gives NCCL to the group and perhaps to Horovod, and notes the order of their collectives."""
    from tests.standin import nccl

    nccl.launches.clear()
    with contextlib.ExitStack() as stack:
        stack.enter_context(patch.object(group, "_lack_of_backend", lambda _: None))
        stack.enter_context(patch.object(group, "_connect", lambda *_: nccl.Communicator("group")))
        if "horovod" in users:
            stack.enter_context(patch.object(horovod, "_load", nccl.Horovod))
        yield
    seen |= {"launches": nccl.launches, "unordered": nccl.unordered}


def without(owner, method, omitted):
    """Makes `Device.omitted` do nothing, while `owner.method` runs."""
    original = getattr(owner, method)

    def broken(*arguments):
        with patch.object(Device, omitted, lambda *_: None):
            return original(*arguments)

    return patch.object(owner, method, broken)


def release_unmarked(rows, slots, changed):
    rows._workers.planning.submit(rows._planner.release, slots, changed)


FAULTS = {
    None: contextlib.nullcontext,
    "lookup before upload": lambda: without(EmbeddingEngine, "fetch", "follow"),
    "write-back before update": lambda: patch.object(DeviceRows, "release", release_unmarked),
    "store before download": lambda: without(Transfers, "settle", "wait_for"),
    "missing copy": lambda: patch.object(Device, "upload", lambda _, staged: staged),
}


def watched(train, seen):
    """Counts the waits for work of the same step, and those that are not for an event."""
    marks, mark, wait_for = [], Device.mark, Device.wait_for

    def noting_mark(device):
        marks.append(mark(device))
        return marks[-1]

    def noting_wait(device, event):
        if threading.current_thread() is threading.main_thread():
            seen["waits_for_own_step"] += any(event is own for own in marks)
        wait_for(device, event)

    def steps(*arguments):
        waits = len(runtime.host_waits)
        seen["deterministic"] = torch.are_deterministic_algorithms_enabled()
        with patch.object(Device, "mark", noting_mark):
            for step in train(*arguments):
                # Only from here on, as the first step fills the pipeline.
                Device.wait_for = noting_wait
                marks.clear()
                yield step
        Device.wait_for = wait_for
        seen["other_waits"] += sum(kind != "event" for kind in runtime.host_waits[waits:])

    return steps


for run in json.loads(sys.argv[1]):
    if run["start"]:
        shutil.copytree(Path(run["out"]).parent / run["start"], run["out"])
    Path(run["out"]).mkdir(exist_ok=True)
    runtime.awaited_streams_run_first = run["eager"]
    runtime.side_stream_ops = runtime.peak_pinned_bytes = runtime.replays = 0
    runtime.memory_fraction = 1.0
    seen, errors = {"waits_for_own_step": 0, "other_waits": 0}, io.StringIO()
    with (
        FAULTS[run["fault"]](),
        with_nccl(run["nccl"], seen) if run.get("nccl") else contextlib.nullcontext(),
        patch.object(Trainer, "train", watched(Trainer.train, seen)),
        patch.object(Device, "wait_for", Device.wait_for),
        contextlib.redirect_stderr(errors) if run["may_fail"] else contextlib.nullcontext(),
    ):
        status = main(["train", "--out", run["out"], *run["flags"]])
    seen |= {"status": status, "errors": errors.getvalue(), "replays": runtime.replays}
    seen |= {"side_stream_ops": runtime.side_stream_ops, "pinned": runtime.peak_pinned_bytes}
    runtime.synchronize()
    gc.collect()
    Path(run["out"], f"standin_{launched_rank()}.json").write_text(json.dumps(seen))
