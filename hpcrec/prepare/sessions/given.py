"""A session log that comes split. A session may lie in one split, or go on in a later one.

Each split's times are moved into a period of its own, so histories are cut as by --split-at.
"""

import dataclasses
import logging
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.raw.config import LEAVE_ONE_OUT
from hpcrec.data.raw.session_rows import session_keys
from hpcrec.data.sessions.features import Clicks
from hpcrec.errors import InputError
from hpcrec.prepare.sessions.groups import spans
from hpcrec.prepare.stages import PrepareRequest
from hpcrec.schema import SPLITS

logger = logging.getLogger(__name__)

NAME = "given"  # In the manifest.

_PERIOD = 1 << 48
MOMENTS = _PERIOD * np.arange(1, len(SPLITS))
_ONE_IN = {"train": 10, "test": 2}  # Of the sessions, for --validation-from.


def with_validation(request: PrepareRequest) -> PrepareRequest:
    """Training on histories stops early by default, so it cannot do without validation."""
    splits = {*request.given_splits.values()}
    if not splits or "validation" in splits or request.config.validation_from:
        return request
    logger.info("No file holds validation rows, so a tenth of the training sessions is taken.")
    config = dataclasses.replace(request.config, validation_from="train")
    return dataclasses.replace(request, config=config)


def in_order(
    splits: Sequence[str], validation_from: str | None, seed: int, parts: Sequence[Clicks]
) -> Clicks:
    """Joins parts of these splits. Within a split, the times keep their order and their ties."""
    clicks = Clicks.joined(parts)
    periods = np.repeat([*map(SPLITS.index, splits)], [len(part.times) for part in parts])
    if validation_from:
        is_drawn = session_keys(clicks.sessions, seed) % np.uint64(_ONE_IN[validation_from]) == 0
        periods[is_drawn & (periods == SPLITS.index(validation_from))] = SPLITS.index("validation")
    return clicks._replace(
        times=periods * _PERIOD + np.unique(clicks.times, return_inverse=True)[1]
    )


def count_repeated_histories(items: Array, starts: Array, reaches: Array) -> list[int]:
    """For validation and test: the users whose events there are their training events and more.

    `reaches` is [splits, users]: how long each history is at the end of each split.
    """
    trained, counts = reaches[0], []
    for before, reach in pairwise(reaches):
        users = np.flatnonzero((trained > 1) & (reach - before > trained))
        first, lengths = starts[users], trained[users]
        differs = items[spans(first, lengths)] != items[spans(first + before[users], lengths)]
        counts.append(len(users) - len(np.unique(np.repeat(users, lengths)[differs])))
    return counts


def refuse_repeated_histories(counts: Sequence[int], users: Sequence[int]) -> None:
    """Takes the sums of `count_repeated_histories`, and the users of each split."""
    for split, count, total in zip(SPLITS[1:], counts, users[1:], strict=True):
        if 2 * count > total:
            raise InputError(
                f"the {split} files repeat the training events of {count:,} of their {total:,} "
                "users. Give each event once, or give only the file with the whole histories, and "
                f"--split {LEAVE_ONE_OUT}."
            )
