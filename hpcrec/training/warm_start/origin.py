"""What a run keeps of the weights that it started from."""

from dataclasses import dataclass

from hpcrec.training.state.fingerprint import RunFingerprint

FIRST_ROWS, STARTED_FROM = "first_rows", "started_from"  # In the identity of such runs alone.
PARENT = "parent"  # What it takes to score a dataset as the model in --init-from would.


def as_parent(identity: RunFingerprint) -> RunFingerprint:
    return {name: identity.get(name) for name in ("table_sizes", "encoding", "logit_offset")}


@dataclass(frozen=True)
class FirstRows:
    """What fixes the rows that training has not changed, and each table's width and split."""

    seed: int
    table_sizes: tuple[int, ...]

    @staticmethod
    def of(identity: RunFingerprint) -> "FirstRows":
        first = identity.get(FIRST_ROWS, identity)
        return FirstRows(first["seed"], tuple(first["table_sizes"]))

    @staticmethod
    def inherited(earlier: RunFingerprint, seed: int, sizes: tuple[int, ...]) -> "FirstRows":
        """A run's own, unless `earlier` hands some down for as many tables."""
        if FIRST_ROWS in earlier and len(earlier["table_sizes"]) == len(sizes):
            return FirstRows.of(earlier)
        return FirstRows(seed, sizes)

    def marks(self) -> RunFingerprint:
        return {FIRST_ROWS: {"seed": self.seed, "table_sizes": list(self.table_sizes)}}
