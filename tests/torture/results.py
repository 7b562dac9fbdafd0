"""What a folder holds, in a form that is equal for an undisturbed job and a repeated one."""

import json
import re

import numpy as np

from hpcrec.checkpoints.manager import Checkpoint
from hpcrec.checkpoints.manifest import read_manifest
from hpcrec.comm.world import World
from tests.storage.project import files

# Whoever finds one of these takes the output for whole.
MARKS = ("manifest.json", "sessions.json", "model.json", "summary.json")
_RECORDS = ("launches.json", "config.toml")  # Of when a launch ran, and with which limits.


def is_hidden(name):
    return any(part.startswith(".") for part in name.split("/"))


def contents(folder):
    """By name. A checkpoint goes by its step, as one that is saved again gets a new number."""
    found = {}
    for name, content in files(folder).items():
        path = folder / name
        if is_hidden(name):
            found[name] = content
        elif match := re.fullmatch(r"(.*/checkpoints/)\d+_(step_\d+)/.*", name):
            found.setdefault(match[1] + match[2], _checkpoint(path.parent))
        elif path.name == "summary.json":
            found[name] = _figures(json.loads(content))
        elif path.name == "metrics.jsonl":
            lines = map(json.loads, content.splitlines())
            found[name] = [(line["step"], line.get("loss"), line.get("val")) for line in lines]
        elif path.name not in _RECORDS:
            found[name] = content
    return found


def differences(found, expected):
    return sorted(name for name in {*found, *expected} if found.get(name) != expected.get(name))


def _figures(summary):
    training = [summary["train"][name] for name in ("steps", "samples", "loss")]
    return json.dumps([training, *map(summary.get, ("val_by_step", "test", "best_step"))])


def _checkpoint(folder):
    manifest, world = read_manifest(folder), World.alone()
    assert not isinstance(manifest, str), f"{folder} passes for whole, but {manifest}"
    checkpoint = Checkpoint(folder, manifest)
    assert not (damage := checkpoint.verify_file(world)), f"{folder} passes for whole, but {damage}"
    pairs = (pair for keys, rows in checkpoint.rows(world) for pair in zip(keys, rows, strict=True))
    return manifest.tensors.crc32, {int(key): np.asarray(row).tobytes() for key, row in pairs}
