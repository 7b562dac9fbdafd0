"""How a rank's --memory is spent. None of this changes the dataset."""

import math
from dataclasses import dataclass

from hpcrec.errors import InputError

PROGRAM_BYTES = 320 << 20  # Python, MPI, Arrow and the compiler, with no data.
_LEAST_BYTES = 1 << 17


@dataclass(frozen=True)
class Budget:
    bytes: int  # For data.

    @staticmethod
    def of(memory: int, text_bytes: int) -> "Budget":
        budget = Budget(max(memory - PROGRAM_BYTES, min(memory, PROGRAM_BYTES) // 8, _LEAST_BYTES))
        # Every partition of the values has a slice in every chunk, and both grow with the input.
        if budget.bytes < (least := (100 * text_bytes**2) ** (1 / 3)):
            raise InputError(
                f"--memory is too small for about {text_bytes / 1e9:,.1f} GB of rows. "
                f"Give {math.ceil((PROGRAM_BYTES + least) / (1 << 20))}M or more."
            )
        return budget

    @property
    def block(self) -> int:
        """Text parsed at once: the processor's cache holds it."""
        return min(max(self.bytes // 64, 1 << 14), 1 << 21)

    @property
    def chunk(self) -> int:
        """Parsed rows held before they go to disk. Sorting their values takes as much again."""
        return self.bytes // 4

    @property
    def window(self) -> int:
        """Bytes read ahead into the page cache: enough for the time that the disk takes a chunk."""
        return min(self.chunk, 192 << 20)

    def piece(self, text_bytes: int) -> int:
        """More input gets more and larger pieces. In steps, so that mending a file keeps them."""
        return min(max(1 << math.isqrt(text_bytes << 21).bit_length() >> 1, 1 << 20), self.bytes)

    def partition(self, total: int) -> int:
        """Values counted at once, by `runs.cost`. Small partitions spread better over ranks."""
        return min(max(total // 128, 1 << 25), self.bytes // 2)
