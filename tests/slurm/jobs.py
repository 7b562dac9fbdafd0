"""Follows a job on a `Cluster`."""

import time

from tests.launch import TIMEOUT_SECONDS


def wait_for(condition, explain):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.5)


class Job:
    """Submits a command that ends by printing a job's id."""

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
        def is_there():
            has_ended = self.field("JobState") in ("COMPLETED", "FAILED")
            return self.log().count(text) >= times or has_ended

        wait_for(is_there, lambda: self.field("Reason") + self.log())
        assert self.log().count(text) >= times, self.log()

    def wait_for_state(self, *states):
        wait_for(lambda: self.field("JobState") in (*states, "COMPLETED", "FAILED"), self.log)
        assert self.field("JobState") in states, self.log()

    def start_again(self):
        self.wait_for_state("PENDING")
        time.sleep(2)  # A start within the second of the requeue can find its credential revoked.
        # The job may have started by itself in the meantime.
        self.call("scontrol", "update", f"jobid={self.id}", "StartTime=now", check=False)
