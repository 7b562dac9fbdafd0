"""--dry-run: the rows and the disk space, judged by the start of some pieces of the input."""

import io
import shutil
from pathlib import Path
from typing import Any

from hpcrec.data.raw.pieces import cut_into_pieces, read_piece, text_bytes
from hpcrec.data.raw.text.layout import Layout
from hpcrec.prepare.pack import PackWriter
from hpcrec.prepare.stages import Stages

_SAMPLES, _SAMPLE_BYTES, _BLOCK_BYTES = 3, 1 << 24, 1 << 20


def estimate(layouts: list[Layout], stages: Stages[Any], out: Path) -> str:
    total = sum(layout.path.stat().st_size for layout in layouts)
    piece_bytes = max(_SAMPLE_BYTES, sum(map(text_bytes, layouts)) // 1000)
    pieces = [piece for layout in layouts for piece in cut_into_pieces(layout, piece_bytes)]
    read = rows = bad = scratch = output = 0.0
    for piece in pieces[:: -(-len(pieces) // _SAMPLES)]:
        collector, done = stages.collector(piece.layout), 1.0
        for blocks, block in enumerate(read_piece(piece, _BLOCK_BYTES), 1):
            bad += len(collector.add(block))
            if blocks * _BLOCK_BYTES >= _SAMPLE_BYTES:
                done = block.done
                break
        if collector.is_empty:
            continue
        count, notes = collector.write(PackWriter(file := io.BytesIO()))
        read, rows = read + done * piece.stored_bytes, rows + count
        later, stored = stages.estimate_bytes(count, notes)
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
