"""--dry-run: the rows and the disk space, judged by the start of some pieces of the input."""

import io
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from hpcrec.data.preparing.click_chunks import ClickCollector, Encoding
from hpcrec.data.preparing.pack import PackWriter
from hpcrec.data.preparing.parsing import Collector
from hpcrec.data.raw.layout import Layout
from hpcrec.data.raw.pieces import cut_into_pieces, read_piece, text_bytes

_SAMPLES, _SAMPLE_BYTES, _BLOCK_BYTES = 3, 1 << 24, 1 << 20
# In the counting's scratch files, for each value of a chunk, beside its own bytes.
_COUNTING_BYTES = 28


class Sampler(Collector, Protocol):
    @property
    def is_empty(self) -> bool: ...


def estimate(layouts: list[Layout], encoding: Encoding, shuffle: bool, out: Path) -> str:
    fields = encoding.fields

    def sizes(count: int, notes: Any) -> tuple[float, float]:
        values, bags = notes["values"], [count * size for size in notes["longest_bags"]]
        scratch = sum(size + _COUNTING_BYTES * length for length, size in values)
        if shuffle:
            scratch += 4 * (count * (3 + len(fields.dense) + len(fields.categorical)) + sum(bags))
        output = 4 * count * len(fields.dense) + 4 * notes["bag_values"]
        for length, size in values[: len(fields.categorical)]:
            output += count * (length.bit_length() + 2) / 8 + (size - 8 * length) / 2
        return scratch, output

    return estimate_from_samples(layouts, partial(ClickCollector, encoding), sizes, out)


def estimate_from_samples(
    layouts: list[Layout],
    collector_of: Callable[[Layout], Sampler],
    sizes: Callable[[int, Any], tuple[float, float]],
    out: Path,
) -> str:
    """From a chunk's rows and notes, `sizes` gives its later scratch files and its output."""
    total = sum(layout.path.stat().st_size for layout in layouts)
    piece_bytes = max(_SAMPLE_BYTES, sum(map(text_bytes, layouts)) // 1000)
    pieces = [piece for layout in layouts for piece in cut_into_pieces(layout, piece_bytes)]
    read = rows = bad = scratch = output = 0.0
    for piece in pieces[:: -(-len(pieces) // _SAMPLES)]:
        collector, done = collector_of(piece.layout), 1.0
        for blocks, block in enumerate(read_piece(piece, _BLOCK_BYTES), 1):
            bad += len(collector.add(block))
            if blocks * _BLOCK_BYTES >= _SAMPLE_BYTES:
                done = block.done
                break
        if collector.is_empty:
            continue
        count, notes = collector.write(PackWriter(file := io.BytesIO()))
        read, rows = read + done * piece.stored_bytes, rows + count
        later, stored = sizes(count, notes)
        scratch, output = scratch + file.tell() + later, output + stored
    rows, scratch, output = (figure * total / read for figure in (rows, scratch, output))
    free = shutil.disk_usage(next(p for p in (out, *out.absolute().parents) if p.exists())).free
    lines = [
        f"Input: {_size(total)}, about {rows:,.0f} rows",
        f"Output: about {_size(output)}",
        f"Spill, until the end: about {_size(scratch)}",
        f"Free at {out}: {_size(free)}" + (", which is too little" * (free < output + scratch)),
    ]
    if bad:
        lines.append(f"Bad rows in the sample: {bad:,.0f}. `prepare` names the first.")
    return "\n".join(lines)


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
