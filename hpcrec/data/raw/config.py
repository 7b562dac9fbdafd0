"""Settings of `synth` and `prepare`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hpcrec.data.config import MAX_BAG_SIZE
from hpcrec.data.raw.rules import Quotes
from hpcrec.errors import InputError
from hpcrec.options import Options, Size, option

FIRST_MISSING_VALUES = ("na", "n/a", "#n/a", "nan", "null", "none", "\\n")  # Of the first rules.
MISSING_VALUES = (*FIRST_MISSING_VALUES, "<na>")
DEFAULT_MEMORY = 2 << 30

DenseStep = Literal["fill-zero", "clip-zero", "log1p", "signed-log1p", "standardize", "none"]
Repeats = Literal["keep", "drop-consecutive", "drop"]
MIN_LENGTH, DEFAULT_MAX_LENGTH = 2, 20
LEAVE_ONE_OUT = "leave-one-out"


@dataclass(frozen=True)
class SynthConfig(Options):
    """Log"""

    rows: int = option(100_000, "rows to write", at_least=1)
    seed: int = option(0, "seed of the rows; what they teach stays the same", at_least=0)
    overwrite: bool = option(False, "replace the file if it exists")


@dataclass(frozen=True)
class ColumnsConfig(Options):
    """Columns (names may hold * and ?)"""

    label: str | None = option(
        None,
        "table: the column of 0 and 1, or of text with its positive value, or several of either, "
        "as in clicked,status=paid",
    )
    dense: tuple[str, ...] | None = option(None, "table, sessions: the numeric columns")
    categorical: tuple[str, ...] | None = option(
        None, "table, sessions: the columns with one value each"
    )
    multi_hot: tuple[str, ...] | None = option(None, "table: the columns of lists")
    list_separator: str | None = option(
        None, "what stands between the values of a list in text (default: | , ; or ^)"
    )
    max_bag_size: int | None = option(
        None,
        f"keep only a list's first values (default: refuse over {MAX_BAG_SIZE:,})",
        at_least=1,
        at_most=MAX_BAG_SIZE,
    )
    ignore_case: bool = option(False, "table: values are the same in any case of A to Z")
    all_categorical: bool = option(False, "avazu: C14 to C21 are categorical too")
    decimal_comma: bool = option(False, "numbers are written as 3,5")
    missing_values: tuple[str, ...] | None = option(
        None,
        "what else than an empty cell means missing, in any letter case "
        f"(default: {','.join(MISSING_VALUES)})",
    )
    columns: tuple[str, ...] | None = option(
        None, "the names of all columns, in order, for files without a header"
    )
    separator: str | None = option(
        None, "what stands between cells, such as :: or tab (default: told from the first lines)"
    )
    quotes: Quotes | None = option(
        None,
        'a quote within a quoted cell is written "" (double) or \\" (backslash), or no cell is '
        "quoted; postgres also reads the escapes of COPY's text format (default: told from the "
        "first lines)",
    )


@dataclass(frozen=True)
class PrepareConfig(Options):
    """Dataset"""

    split: tuple[float, ...] | None = option(
        None,
        "shares or row counts of train, validation and test, in file order (default: as the files "
        "are named; or else the last of several day_N files is held out, or a seventh of criteo, a "
        "tenth of avazu or a fifth of a table); shares of sessions, at random within each day "
        "(default: 0.8,0.1,0.1)",
        at_least=0,
    )
    validation_from: Literal["train", "test"] | None = option(
        None,
        "for logs that come split without validation rows: take the last tenth of the training "
        "rows, or a random half of the test rows; of session logs, whole sessions at random",
    )
    last_day: Literal["halved", "validation"] = option(
        "halved", "the last day_N file is halved into validation and test, or kept whole"
    )
    allow_missing_days: bool = option(False, "accept a gap in the numbers of day_N files")
    freq_threshold: int | None = option(
        None,
        "values with fewer training rows share the id of unseen values (default: 1)",
        at_least=0,
    )
    max_size: int | None = option(
        None, "most rows in a table, the two reserved ids included", at_least=2
    )
    hash_buckets: int | None = option(
        None,
        "hash the values into at most so many rows of a table, the two reserved ids included",
        at_least=3,
        at_most=(1 << 31) - 1,
    )
    dense_transform: tuple[DenseStep, ...] | None = option(
        None,
        "steps for numeric columns (default: fill-zero,clip-zero,log1p,standardize; "
        "for a table or sessions fill-zero,signed-log1p,standardize)",
    )
    shuffle: bool = option(False, "shuffle the training rows")
    seed: int = option(
        0, "seed of the shuffle, and of splits made at random", at_least=0, at_most=2**63 - 1
    )
    extend: Path | None = option(
        None, "a prepared dataset whose ids, columns and numeric scaling the new one keeps"
    )
    forget_after: int | None = option(
        None,
        "retire the values that the logs of so many extensions in a row lack, and give their ids "
        "to new values; 0 keeps all (default: as in --extend, or 0)",
        at_least=0,
        at_most=1 << 30,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        shares = self.split
        adds_up = self.split_counts_rows or math.isclose(sum(shares or ()), 1)
        if shares and not (len(shares) <= 3 and shares[0] > 0 and adds_up):
            raise InputError(
                "--split takes the row counts of train, validation and test, or shares that add up "
                f"to 1, such as 0.8,0.1,0.1. It got {','.join(map(str, shares))}."
            )

    @property
    def split_counts_rows(self) -> bool:
        parts = self.split or ()
        return sum(parts) > 1 and all(part == int(part) for part in parts)


@dataclass(frozen=True)
class JobConfig(Options):
    """Job (the same command resumes)"""

    memory: Size | None = option(
        None, f"most memory for each rank (default: {DEFAULT_MEMORY >> 30}G)", at_least=0
    )
    bad_rows: Literal["fail", "skip"] = option(
        "fail", "skip counts faulty rows, and keeps them in DATASET/bad_rows.jsonl"
    )
    dry_run: bool = option(False, "estimate the rows and the disk space, and write nothing")
    overwrite: bool = option(False, "replace a dataset that is already there")


@dataclass(frozen=True)
class SessionLogConfig(Options):
    """Sessions (side columns go in --categorical and --dense)"""

    alternatives = (("time_format", "time_unit"),)

    session: str | None = option(None, "sessions: the column that tells sessions apart")
    item: str | None = option(None, "sessions: the column of the items")
    time: str | None = option(
        None,
        "sessions: the column of the times, or DATE,OFFSET where a second one orders the clicks "
        f"of a day (with --split {LEAVE_ONE_OUT}: the files' order)",
    )
    time_format: str | None = option(
        None, "of times that could be read in two ways, such as '%d/%m/%Y %H:%M'"
    )
    time_unit: Literal["s", "ms", "us", "ns"] | None = option(
        None, "of epoch numbers (default: the one that gives a year from 1980 to 2031)"
    )
    max_session_length: int | None = option(
        None,
        f"keep a session's last items (default: {DEFAULT_MAX_LENGTH} in day folders, or else all)",
        at_least=MIN_LENGTH,
        at_most=1024,
    )
    split_at: tuple[str, ...] | None = option(
        None, "two times, from which all users' events are for validation and for test"
    )
    min_events: int | None = option(
        None, "drop users and items with fewer events, until all have so many", at_least=1
    )
    repeats: Repeats | None = option(
        None,
        "a user's repeated items; drop keeps the first of each (default: drop-consecutive in day "
        "folders, or else keep)",
    )
    item_features: Path | None = option(
        None, "a table with a row of attributes for each item, or JSON that maps items to them"
    )
