"""Follows a job on the Slurm of the `slurm` fixture."""

import time

from tests.launch import TIMEOUT_SECONDS


def wait_for(condition, explain):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.25)


class Job:
    def __init__(self, slurm, folder, *command, **variables):
        self.call = lambda *command, **more: slurm(*command, cwd=folder, **more)
        self.id = self.call(*command, **variables).stdout.split()[-1]
        self.folder = folder

    def log(self):
        return "".join(path.read_text() for path in self.folder.glob(f"*-{self.id}.log"))

    def field(self, name):
        words = self.call("scontrol", "show", "job", self.id).stdout.split()
        return next(word.partition("=")[2] for word in words if word.startswith(f"{name}="))

    def wait_for_line(self, text, times=1):
        wait_for(lambda: self.log().count(text) >= times, lambda: self.field("Reason") + self.log())

    def wait_for_state(self, *states):
        wait_for(lambda: self.field("JobState") in (*states, "FAILED"), self.log)
        assert self.field("JobState") in states, self.log()

    def start_again(self):
        self.wait_for_state("PENDING")
        time.sleep(2)  # A start within the second of the requeue can find its credential revoked.
        self.call("scontrol", "update", f"jobid={self.id}", "StartTime=now")
