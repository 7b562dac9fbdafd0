"""The first stage: the ranks parse the pieces of the input, each once, into chunks on disk."""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, groupby
from pathlib import Path
from typing import Any, NoReturn, Protocol

from hpcrec.data.clicks.manifest import BAD_ROWS
from hpcrec.data.raw.pieces import Piece, RawBlock, cut_into_pieces, read_piece
from hpcrec.data.raw.rows import refuse_faults
from hpcrec.data.raw.text.layout import Layout
from hpcrec.errors import InputError
from hpcrec.prepare.destination import PARSED, digest_of, stamp_of
from hpcrec.prepare.pack import PackWriter, read_json
from hpcrec.prepare.work import Work, WorkItem
from hpcrec.storage.watching import WatchedFiles

_ADVICE = " With --bad-rows skip, such rows are set aside."


class Collector(Protocol):
    """Gathers one chunk's rows."""

    @property
    def nbytes(self) -> int: ...

    @property
    def is_empty(self) -> bool: ...

    def add(self, block: RawBlock) -> dict[int, str]:
        """Keeps the good rows, and gives the faults of the others by line."""

    def write(self, pack: PackWriter) -> tuple[int, Any]:
        """Gives the number of rows, and notes in JSON's types."""


@dataclass(frozen=True)
class Chunk:
    """The parsed rows of one piece of the input, on disk."""

    path: Path
    layout: Layout
    rows: int
    lines: int
    skipped: int
    notes: Any


@dataclass(frozen=True)
class Parser:
    collector: Callable[[Layout], Collector]
    settings: Any  # All that changes what the collector writes, in JSON's types.
    skip_bad_rows: bool
    logs: WatchedFiles

    def parse(
        self, layouts: list[Layout], text_bytes: int, share: float, work: Work
    ) -> list[Chunk]:
        """Collective. Gives the chunks in the order of the input."""
        size = work.budget.piece(text_bytes)
        named = work.world.from_root(lambda: self._named_pieces(layouts, size, work))
        parse = partial(self._parse_piece, work)
        tasks = [  # Rounded, so that a file's pieces cost the same, and a rank gets neighbours.
            WorkItem(path, round(piece.stored_bytes, -3), partial(parse, piece, path))
            for piece, path in named
        ]
        work.run("Reading", share, tasks)
        listed = work.world.share(partial(read_json, "chunks"), [path for _, path in named])
        chunks = [
            Chunk(_chunk_path(path, i), piece.layout, *summary)
            for (piece, path), summaries in zip(named, listed, strict=True)
            for i, summary in enumerate(summaries)
        ]
        skipped, kept = sum(c.skipped for c in chunks), sum(c.rows for c in chunks)
        if skipped > kept:
            refuse_skipping(chunks, f"{skipped:,} of {skipped + kept:,} rows")
        if skipped and not self.skip_bad_rows:  # An earlier launch has skipped them.
            raise InputError(describe_fault(next(_bad_rows(chunks))) + _ADVICE)
        return chunks

    def _named_pieces(
        self, layouts: list[Layout], size: int, work: Work
    ) -> list[tuple[Piece, Path]]:
        """By what they hold, so that one mended file leaves the others' parsed."""
        folder, named = work.folder.parent / PARSED, []
        for layout in layouts:
            file = digest_of([stamp_of(layout.path), self.settings, work.budget.bytes, size])
            pieces = cut_into_pieces(layout, size)
            named += [(piece, folder / f"{file}_{piece.start}") for piece in pieces]
        wanted = {path.name for _, path in named}
        for path in folder.iterdir():
            if path.stem not in wanted:
                path.unlink()
        return named

    def _parse_piece(self, work: Work, piece: Piece, path: Path) -> None:
        summaries: list[list[Any]] = []
        start = None
        while (chunk := _chunk_path(path, len(summaries))).exists():
            *summary, start = read_json("summary", chunk)
            summaries.append(summary)
        blocks = read_piece(piece, work.budget.block, start)
        if work.read_ahead and piece.layout.is_plain_text:
            blocks = work.read_ahead.along(piece, blocks)
        for number in count(len(summaries)):
            if not (summary := self._parse_chunk(piece, blocks, _chunk_path(path, number), work)):
                break
            summaries.append(summary)
        with work.packing(path) as pack:
            pack.add_json("chunks", summaries)

    def _parse_chunk(
        self, piece: Piece, blocks: Iterator[RawBlock], path: Path, work: Work
    ) -> list[Any]:
        collector, bad, bad_bytes, lines, end = self.collector(piece.layout), [], 0, 0, None
        for block in blocks:
            faults = collector.add(block)
            if not self.skip_bad_rows:
                refuse_faults(block, faults, _ADVICE)
            for line in sorted(faults):
                bad.append((lines + line, faults[line], block.text_of(line)))
                bad_bytes += 4 * sum(map(sys.getsizeof, bad[-1]))
            lines, end = lines + block.line_count, block.end
            work.advance(block.done)
            if collector.nbytes + bad_bytes > work.budget.chunk:
                break
        self.logs.check(piece.layout.path)  # Or a later launch would go on from wrong chunks.
        if end is None:
            return []
        with work.packing(path) as pack:
            rows, notes = collector.write(pack)
            pack.add_json("bad rows", bad)
            pack.add_json("summary", [rows, lines, len(bad), notes, end])
        return [rows, lines, len(bad), notes]


def refuse_skipping(chunks: list[Chunk], lost: str) -> NoReturn:
    first = describe_fault(next(_bad_rows(chunks)))
    raise InputError(f"--bad-rows skip would drop {lost}. The first is {first}")


def write_bad_rows(chunks: list[Chunk], folder: Path) -> str | None:
    """Gives the first fault. As JSON, so that no program takes a row's text for a formula."""
    if not any(chunk.skipped for chunk in chunks):
        return None
    with (folder / BAD_ROWS).open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in _bad_rows(chunks))
    return describe_fault(next(_bad_rows(chunks)))


def describe_fault(row: dict[str, Any]) -> str:
    return f"{row['file']}, line {row['line']}: {row['problem']}"


def _bad_rows(chunks: list[Chunk]) -> Iterator[dict[str, Any]]:
    for path, own in groupby(chunks, lambda chunk: chunk.layout.path):
        before = 0
        for chunk in own:
            first = max(chunk.layout.first_line, 1) + before
            for line, problem, text in read_json("bad rows", chunk.path) if chunk.skipped else ():
                yield {"file": str(path), "line": first + line, "problem": problem, "text": text}
            before += chunk.lines


def _chunk_path(piece: Path, number: int) -> Path:
    return piece.with_suffix(f".{number}")
