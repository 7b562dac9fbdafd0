"""How much memory this node can still give the job."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# By controller: where it is mounted, the limit's file, and the uses that cannot be reclaimed.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", ("anon", "shmem")),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


def available_bytes(root: Path = Path("/")) -> int:
    """The least of the machine's and of each enclosing cgroup's, by which Slurm enforces --mem."""
    return min([1024 * _counters(root / "proc/meminfo")["MemAvailable:"], *_left_in_cgroups(root)])


def _left_in_cgroups(root: Path) -> Iterator[int]:
    for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
        _, controller, own = line.split(":", 2)
        if controller not in _CGROUPS:
            continue
        mount, limit, uses = _CGROUPS[controller]
        for group in (Path(own), *Path(own).parents):
            folder = root / mount / group.relative_to("/")
            with suppress(OSError, ValueError, KeyError):  # It is hidden here, or has no limit.
                most, used = int((folder / limit).read_text()), _counters(folder / "memory.stat")
                yield most - sum(used[name] for name in uses)


def _counters(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}
