"""Disturbs a command at one system call, and checks what is left and what a repetition gives."""

import re
import shutil
import signal
from collections import Counter
from functools import partial
from typing import NamedTuple

from tests.storage.project import status_of
from tests.torture.calls import Fate, run_child
from tests.torture.results import MARKS, contents, differences, is_hidden
from tests.torture.scenarios import set_up

# After the last, the disk stays full for every call that needs space.
KINDS = ("kill", "full disk", "disk stays full")
_FREEING = ("unlink", "unlinkat", "rmdir")
_RANDOM = re.compile(r"[0-9a-f]{8,}|#\d+|tmp\w{8}")


class Place(NamedTuple):
    """Threads make their calls in a varying order, so a call is known by what it does."""

    call: str
    path: str
    repetition: int


class Trial:
    """A scenario's folder before its command, and what it holds after an undisturbed one."""

    def __init__(self, scenario, inputs, folder, command=None):
        folder.mkdir()
        self.scenario, self.folder, self._start = scenario, folder / "work", folder / "start"
        self._command = command or partial(status_of, scenario.line)
        set_up(scenario, inputs, self.folder)
        shutil.copytree(self.folder, self._start)
        self.before, self.places = contents(self.folder), []
        ended = self.run(lambda place: self.places.append(place) or Fate.PASS)
        assert ended.status == 0, ended.output
        self.expected = contents(self.folder)

    def faults(self):
        pairs = ((place, kind) for place in self.places for kind in KINDS)
        return [(p, kind) for p, kind in pairs if kind != KINDS[-1] or p.call not in _FREEING]

    def reset(self):
        shutil.rmtree(self.folder)
        shutil.copytree(self._start, self.folder)

    def run(self, decide=None):
        seen = Counter()

        def place_of(call):
            seen[key := (call.name, _RANDOM.sub("*", str(call.path)))] += 1
            return Place(*key, seen[key])

        return run_child(self._command, self.folder, decide and (lambda c: decide(place_of(c))))

    def inject(self, at, kind):
        """Gives whether the command came to that call."""
        struck = False

        def decide(place):
            nonlocal struck
            if place == at:
                struck = True
                return Fate.KILL if kind == "kill" else Fate.FULL
            stays_full = struck and kind == KINDS[-1] and place.call not in _FREEING
            return Fate.FULL if stays_full else Fate.PASS

        self.reset()
        ended = self.run(decide)
        if struck and kind == "kill":
            assert ended.status == -signal.SIGKILL, ended.output
        elif ended.status:
            self._check_message(ended)
        is_done = self.check_what_is_left(ended)
        assert is_done or ended.status, "it reports success, and its output is not whole"
        self.check_repetition(is_done)
        return struck

    def check_what_is_left(self, ended):
        """Gives whether the new output is there."""
        out, found = self.scenario.out, contents(self.folder)
        shown = {name: content for name, content in found.items() if not is_hidden(name)}
        changed = differences(shown, self.before)
        harmed = [n for n in changed if not n.startswith(out) or n.endswith("notes.txt")]
        assert not harmed, f"it has changed other files: {harmed}"
        results = {n: v for n, v in shown.items() if "/checkpoints/" not in n}
        is_old, is_new = (
            results == {n: v for n, v in one.items() if "/checkpoints/" not in n}
            for one in (self.before, self.expected)
        )
        if out in shown or any(f"{out}/{mark}" in shown for mark in MARKS):
            assert is_old or is_new, f"it passes for whole, and is a mixture: {changed}"
        elif self.scenario.command.startswith("prepare") and changed:
            assert (self.folder / out / ".preparing").exists(), "its parts pass for a dataset"
        for name in (name for name in changed if name.endswith("predictions.parquet")):
            assert shown.get(name) in (None, self.expected[name]), f"{name} is wrong"
        saved = [int(step) for step in re.findall(r"Saved \S+_step_(\d+)", ended.output)]
        kept = [int(name.rpartition("_")[2]) for name in shown if f"{out}/checkpoints/" in name]
        assert is_new or max(kept, default=0) >= max(saved, default=0), "a checkpoint is lost"
        return is_new

    def check_repetition(self, was_done):
        ended = self.run()
        # A job that had finished leaves an output which only --overwrite replaces.
        is_refused = was_done and ended.status == 2 and "--overwrite" in ended.output
        assert ended.status == 0 or is_refused, f"the same command fails:\n{ended.output}"
        wrong = differences(contents(self.folder), self.expected)
        wrong = [name for name in wrong if not (is_refused and is_hidden(name))]
        assert not wrong, f"the same command gives another result: {wrong}\n{ended.output}"

    def _check_message(self, ended):
        _, *messages = ended.output.split("hpcrec: error:")
        assert len(messages) == 1 and "Traceback" not in ended.output, ended.output
        assert ended.status == 1 and "No space left" in messages[0], ended.output
        assert re.search(r"\bout\b", messages[0]), f"it names no path:\n{ended.output}"
