"""The ranks that read raw logs together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hpcrec.comm.world import World
from hpcrec.data.raw.config import JobConfig
from hpcrec.data.raw.layout import Finder, Layout, find_layout
from hpcrec.errors import InputError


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
