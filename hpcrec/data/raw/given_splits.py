"""Logs that come split: by --train, --validation and --test, or by the names of their files."""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path

from hpcrec.data.raw.inputs import list_inputs, refuse_repeats
from hpcrec.errors import InputError
from hpcrec.schema import SPLITS

logger = logging.getLogger(__name__)

_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def list_split_inputs(
    inputs: list[Path],
    flagged: Mapping[str, list[Path]],
    allow_missing_days: bool,
    splitting_flag: str | None,
) -> tuple[list[Path], dict[Path, str]]:
    """The files in the order of reading, and each one's split if the log comes split."""
    if flagged:
        if inputs and "train" in flagged:
            raise InputError(f"{inputs[0]} is in no split. Put it after --train, or leave it out.")
        given = {"train": inputs, **flagged}
        listed = [(p, s) for s in SPLITS for p in list_inputs(given.get(s, []), allow_missing_days)]
        refuse_repeats(paths := [path for path, _ in listed])
        named: dict[Path, str | None] = dict(listed)
    else:
        named = _by_name(paths := list_inputs(inputs, allow_missing_days))
    splits = {path: split for path, split in named.items() if split}
    held_out = [path for path, split in splits.items() if split != "train"]
    if not held_out:
        return paths, splits if flagged and not splitting_flag else {}
    if splitting_flag:
        logger.warning(
            f"{held_out[0]} holds {splits[held_out[0]]} rows, but {splitting_flag} splits all rows "
            "again, so some of them may be trained on."
        )
        return paths, {}
    if "train" not in splits.values():
        if len({*named.values()}) > 1:  # Or the word is only a part of the log's name.
            logger.warning(
                f"{held_out[0]} is named like {splits[held_out[0]]} rows, but no file like "
                "training rows. So all rows are split again, and some of these may be trained on. "
                "To keep them apart, name the files in --train, --validation and --test."
            )
        return paths, {}
    for path in (path for path in paths if path not in splits):
        raise InputError(
            f"{path} lies among files that are named for a split, and its own name tells none. "
            "Name the files in --train, --validation and --test, or give --split to split all "
            "rows again."
        )
    return sorted(paths, key=lambda path: SPLITS.index(splits[path])), splits


def check_validation_from(source: str | None, present: set[str]) -> None:
    """`present` are the splits that the log comes with."""
    if source and (source not in present or "validation" in present):
        raise InputError(
            f"--validation-from {source} is for logs that come with --{source} files and no "
            "--validation files, and are not split again. Leave it out."
        )
    if present and not source and "validation" not in present:
        logger.warning(
            "no file holds validation rows, so training cannot be watched or stopped early. To set "
            "some aside, give --validation-from train" + " or test" * ("test" in present) + "."
        )


def refuse_empty_splits(splits: Mapping[Path, str], with_rows: list[Path]) -> None:
    """A folder may hold empty parts, but not only those for a whole split."""
    filled = {splits.get(path) for path in with_rows}
    for path in (path for path, split in splits.items() if split not in filled):
        raise InputError(
            f"{path} has no rows, nor has any other {splits[path]} file. Check that it was copied "
            "whole."
        )


def _by_name(paths: list[Path]) -> dict[Path, str | None]:
    """A folder that holds all the files tells nothing about any."""
    whole = [Path(os.path.normpath(path.absolute())) for path in paths]
    shared = len(Path(os.path.commonpath(whole)).parts)
    return {path: _split_in(own.parts[shared:]) for path, own in zip(paths, whole, strict=True)}


def _split_in(names: tuple[str, ...]) -> str | None:
    """A name like train_3.csv outranks one like ab_test.csv."""
    words = [re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name) for name in names]
    plain = [re.findall("[A-Za-z]+", name.partition(".")[0]) for name in names]
    for candidates in ([own for own in plain if len(own) == 1], words):
        found = {_SPLIT_OF_WORD.get(word.lower()) for own in candidates for word in own} - {None}
        if found:
            return found.pop() if len(found) == 1 else None
    return None
