"""Finds the columns that a user has named in the header of a table."""

import difflib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NoReturn

from hpcrec.data.raw.text.layout import Line
from hpcrec.errors import InputError

_NAMES_SHOWN = 40


@dataclass(frozen=True)
class NameFinder:
    wanted: tuple[str, ...]
    label: str | None = None  # Which of them it is.
    optional: tuple[str, ...] = ()
    patterns: bool = False  # Then a name may match several columns, and gives the first.

    def named(self, header: Line) -> tuple[int | None, ...] | None:
        found = [matching(name, header.cells, self.patterns) for name in self.wanted]
        if self._absent(found) or not any(found):
            return None
        for name, places in zip(self.wanted, found, strict=True):
            if len(places) > 1 and not (self.patterns and _is_pattern(name)):
                raise InputError(
                    f"{header.where}: {len(places)} columns are named {name}. Rename all but one."
                )
        return tuple(places[0] if places else None for places in found)

    def unnamed(self, head: list[Line]) -> NoReturn:
        def absent(line: Line) -> list[str]:
            return self._absent([matching(name, line.cells, self.patterns) for name in self.wanted])

        header = min(head, key=lambda line: (len(absent(line)), len(line.cells) < 2))
        if not absent(header):
            raise InputError(f"{header.where}: rows stand above the header. Move it to the top.")
        name = absent(header)[0]
        nearest = difflib.get_close_matches(name, header.cells, n=1)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        shown = ", ".join(cell[:40] for cell in header.cells[:_NAMES_SHOWN])
        unlabelled = " An unlabelled table cannot be prepared." if name == self.label else ""
        raise InputError(
            f"{header.where}: there is no column {name}.{hint}{unlabelled} A table needs a header, "
            "or its columns' names in --columns, and --separator if an unusual one stands between "
            f"them. This one has: {shown}."
        )

    def _absent(self, found: list[list[int]]) -> list[str]:
        pairs = zip(self.wanted, found, strict=True)
        return [name for name, places in pairs if not places and name not in self.optional]


def matching(name: str, header: tuple[str, ...] | list[str], patterns: bool = False) -> list[int]:
    """The columns of that very name, or else of that name in another letter case."""
    places = _places_by_name(tuple(header)).get(_folded(name), [])
    if places or not (patterns and _is_pattern(name)):
        return [i for i in places if header[i] == name] or [*places]
    return [i for i, cell in enumerate(header) if fnmatchcase(_folded(cell), _folded(name))]


def matching_tables(name: str, columns: Sequence[str], stored: Sequence[str]) -> list[int]:
    """By the log's names for them, or else the dataset's. `item` stands for `item_id-list`."""
    short = [own.removesuffix("_id-list") for own in stored]
    return matching(name, [*columns]) or matching(name, [*stored]) or matching(name, short)


@functools.lru_cache(maxsize=4)  # Each of thousands of names is looked for in one header.
def _places_by_name(header: tuple[str, ...]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for i, cell in enumerate(header):
        places.setdefault(_folded(cell), []).append(i)
    return places


def _folded(name: str) -> str:
    return name.strip().casefold()


def _is_pattern(name: str) -> bool:
    return "*" in name or "?" in name
