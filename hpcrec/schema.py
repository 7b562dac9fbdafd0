"""The columns of a click dataset."""

from dataclasses import dataclass, field
from itertools import accumulate, pairwise

MAX_TABLE_SIZE = 1 << 40
NO_ID = -1
NO_GROUP = 0
MISSING_LABEL = -1  # Among whole numbers. Among floats it is NaN.
SPLITS = ("train", "validation", "test")

LABEL, WEIGHT, GROUP, SEGMENT = "label", "weight", "group", "segment"
PROBABILITY = "probability"
CRITEO_DENSE = tuple(f"int_{i}" for i in range(13))
CRITEO_CATEGORICAL = tuple(f"cat_{i}" for i in range(26))


def columns_by_label(name: str, labels: tuple[str, ...]) -> tuple[str, ...]:
    """In predictions: the first label's, and then each label's if there are several."""
    return (name, *(f"{name}_{label}" for label in labels if len(labels) > 1))


@dataclass(frozen=True)
class Schema:
    """Each categorical feature has a table. A history is a feature that shares one of those."""

    dense: tuple[str, ...]
    categorical: tuple[str, ...]
    table_sizes: tuple[int, ...]
    # The most ids that a sample has of each categorical feature. Empty if it has one of each.
    bag_sizes: tuple[int, ...] = ()
    labels: tuple[str, ...] = (LABEL,)  # As the log names them. Of several, any may be missing.
    histories: tuple[int, ...] = ()  # The table of each.
    history_length: int = 0
    has_weights: bool = False
    has_groups: bool = False
    segments: tuple[str, ...] = ()  # The values that a sample's segment numbers.
    kept: tuple[str, ...] = ()  # As the log names them. Only held-out files have them.
    # What the log calls the features, if hpcrec has stored them under other names.
    names_in_log: tuple[str, ...] = field(default=(), compare=False)

    @property
    def features(self) -> tuple[str, ...]:
        """The columns of ids: the categorical features, and then the histories."""
        return (*self.categorical, *(f"history_{i}" for i in range(len(self.histories))))

    @property
    def feature_tables(self) -> tuple[int, ...]:
        return (*range(len(self.categorical)), *self.histories)

    @property
    def feature_widths(self) -> tuple[int, ...]:
        """The most ids that a sample has of each feature. Fewer are followed by NO_ID."""
        bags = self.bag_sizes or (1,) * len(self.categorical)
        return (*bags, *(self.history_length for _ in self.histories))

    @property
    def id_columns(self) -> tuple[slice, ...]:
        """Where each feature's ids lie among a sample's."""
        return tuple(slice(*pair) for pair in pairwise([0, *accumulate(self.feature_widths)]))

    @property
    def id_tables(self) -> tuple[int, ...]:
        """The table of each column of a sample's ids."""
        pairs = zip(self.feature_tables, self.feature_widths, strict=True)
        return tuple(table for table, width in pairs for _ in range(width))

    @property
    def label_columns(self) -> tuple[str, ...]:
        return (LABEL, *(f"{LABEL}_{i}" for i in range(1, len(self.labels))))

    @property
    def metric_columns(self) -> tuple[str, ...]:
        """Those of WEIGHT, GROUP and SEGMENT that it has."""
        has = {WEIGHT: self.has_weights, GROUP: self.has_groups, SEGMENT: self.segments}
        return tuple(name for name in has if has[name])

    @property
    def kept_columns(self) -> tuple[str, ...]:
        return tuple(f"kept_{i}" for i in range(len(self.kept)))

    @property
    def logits_shape(self) -> tuple[int, ...]:
        """Of one sample."""
        return (len(self.labels),) if len(self.labels) > 1 else ()
