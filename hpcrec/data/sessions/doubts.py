"""What other tools' day folders may hold that trains without an error, and trains badly."""

from collections.abc import Iterator, Mapping, Sequence

from hpcrec.data.sessions.columns import SessionColumns

LARGEST_UNSTATED_ID = 100_000_000  # Larger ones are more likely a shop's own numbers, or times.
_LARGEST_NORMALIZED = 1000


def doubts_about(columns: SessionColumns, bounds: Mapping[str, Sequence[float]]) -> Iterator[str]:
    """`bounds` has each column's least and largest value among others."""
    items, *sides = columns.names
    if 0 in bounds[items]:
        yield f"{items} holds 0, which is dropped as padding. If it is an item, add 1 to all ids."
    largest = {name: max(map(abs, bounds[name]), default=0) for name in sides}
    limits = dict.fromkeys(columns.categorical, LARGEST_UNSTATED_ID)
    raw = [name for name in sides if largest[name] > limits.get(name, _LARGEST_NORMALIZED)]
    others = ",".join(name for name in sides if name not in raw) or "none"
    for name in raw:
        problem = (
            "and each gets a row of its own, as an id. Encode it"
            if name in columns.categorical
            else "which drown the items. Normalize it"
        )
        yield (
            f"{name} has values up to {largest[name]:,.0f}, {problem}, or leave it out with "
            f"--side-columns {others}."
        )
