"""What a run keeps of the one that it started from."""

from dataclasses import dataclass

from hpcrec.training.identity import Identity


@dataclass(frozen=True)
class FirstRows:
    """What fixes the rows that training has not changed, and each table's width and split."""

    seed: int
    table_sizes: tuple[int, ...]

    @staticmethod
    def of(identity: Identity) -> "FirstRows":
        first = identity.get("first_rows", identity)
        return FirstRows(first["seed"], tuple(first["table_sizes"]))
