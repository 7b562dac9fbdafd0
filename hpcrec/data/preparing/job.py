"""What every layout's `prepare` does around its stages."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from hpcrec.comm.world import World
from hpcrec.data.preparing.budget import PROGRAM_BYTES, Budget
from hpcrec.data.preparing.destination import SCRATCH, Destination, digest_of, stamp_of
from hpcrec.data.preparing.work import Stopped, Work
from hpcrec.data.raw.config import DEFAULT_MEMORY, JobConfig
from hpcrec.data.raw.layout import Finder, Layout, find_layout
from hpcrec.data.raw.pieces import text_bytes
from hpcrec.errors import STOPPED_EARLY, InputError


@dataclass(frozen=True)
class Job:
    config: JobConfig
    world: World
    print_line: Callable[[str], None]

    def say(self, text: str) -> None:
        if self.world.is_root:
            self.print_line(text)

    def find_layouts(
        self, paths: Sequence[Path], finder: Finder, given: Sequence[Path]
    ) -> list[Layout]:
        """Collective. Only a file within a folder may be empty, as Spark's parts can be."""
        layouts = self.world.share(partial(find_layout, finder=finder), paths)
        for path, layout in zip(paths, layouts, strict=True):
            if layout is None and (path in given or not any(layouts)):
                raise InputError(f"{path} has no rows. Check that it was copied whole.")
        return list(filter(None, layouts))

    def run(
        self,
        destination: Destination,
        layouts: list[Layout],
        settings: Any,
        stages: Callable[[Work], None],
        also_read: Sequence[Path] = (),
    ) -> int:
        """Collective. The stages end by writing the manifest. Gives the exit status."""
        world, inputs = self.world, [*(layout.path for layout in layouts), *also_read]
        memory = DEFAULT_MEMORY if self.config.memory is None else self.config.memory
        budget = world.from_root(lambda: Budget.of(memory, sum(map(text_bytes, layouts))))
        if memory < PROGRAM_BYTES + budget.bytes:
            self.say(
                f"--memory cannot be held: the program itself takes up to {PROGRAM_BYTES >> 20}M. "
                f"Data is kept within {budget.bytes / (1 << 20):.3g}M."
            )
        pa.set_cpu_count(1)
        identity = world.from_root(
            lambda: digest_of([[*map(stamp_of, inputs)], settings, budget.bytes])
        )
        try:
            with destination.staged(inputs, identity, self.config.overwrite, world) as check_lock:
                if check_lock is not None:
                    scratch = destination.staging / SCRATCH
                    with closing(Work(scratch, budget, world, self.say, check_lock)) as work:
                        stages(work)
        except Stopped:
            self.say("Stopped by a signal. To go on, run the same command.")
            return STOPPED_EARLY
        return 0
