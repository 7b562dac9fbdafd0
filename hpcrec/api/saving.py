"""A user's model in a checkpoint, which any number of ranks can load."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any
from warnings import warn

import torch

from hpcrec.api.job import current_job
from hpcrec.api.module import Folder, cached_modules
from hpcrec.api.optimizers import Rule
from hpcrec.api.table import first_range
from hpcrec.api.tables import Tables
from hpcrec.arrays import Array
from hpcrec.checkpoints.manager import CheckpointManager
from hpcrec.embedding.group import Pieces
from hpcrec.embedding.keys import ID_BITS
from hpcrec.errors import InputError

_KEPT = 2  # The older one stands in if the newer is damaged.


class _Shelf(CheckpointManager):
    HOW_TO_START_AGAIN = "in another folder"
    AFTER_A_FAILED_SAVE = "save again"


def save_checkpoint(folder: Folder, model: torch.nn.Module, extra: Any = None) -> None:
    """Saves `model` and the rows of its cached tables, with their optimizer state.

    All ranks call it, and each writes its own rows. `extra`, such as an optimizer's
    `state_dict()`, is taken from rank 0. A save that is cut short leaves the last one whole.
    """
    job = current_job()
    job.begin("hpcrec.save_checkpoint")
    identity, manager = _identity(model), _Shelf(Path(folder), job.world)
    if (earlier := manager.newest_manifest()) is not None:
        _check_same(earlier.identity, identity, folder)
    arrays: dict[str, Array] = {}
    with _without_tables(model):
        tree = flatten([model.state_dict(), extra], arrays)
    spans = list(_spans(model))
    state = {"tree": tree, "tables": [[t.seed, t.steps, *t.rule] for t, _, _ in spans]}
    rows = (
        (keys + start, rows)
        for tables, start, _ in spans
        for keys, rows in tables.rows.engine.changed_rows()
    )
    step = max((tables.steps for tables, _, _ in spans), default=0)
    manager.save(step, identity, state, arrays, rows)
    manager.tidy(_KEPT)


def load_checkpoint(folder: Folder, model: torch.nn.Module) -> Any:
    """Restores what `save_checkpoint` saved, on any number of ranks, and returns its `extra`.

    All ranks call it. It raises FileNotFoundError if nothing has been saved in `folder`.
    """
    job = current_job()
    job.begin("hpcrec.load_checkpoint")
    identity, manager = _identity(model), _Shelf(Path(folder), job.world)
    if (checkpoint := manager.newest_whole(warn)) is None:
        # Programs take FileNotFoundError for their first start, and would train from nothing.
        if job.world.from_root(lambda: _is_inside_a_shelf(Path(folder))):
            raise InputError(f"{folder} is too deep. Give the folder that save_checkpoint got.")
        raise FileNotFoundError(f"{folder} has no checkpoint from hpcrec.save_checkpoint")
    manifest = checkpoint.manifest
    _check_same(manifest.identity, identity, folder)
    dense, extra = unflatten(manifest.state["tree"], checkpoint.tensors())
    with _without_tables(model):
        model.load_state_dict(dense)
    for (tables, start, end), saved in zip(_spans(model), manifest.state["tables"], strict=True):
        tables.seed, tables.steps, tables.rule = saved[0], saved[1], Rule(*saved[2:])
        tables.refill(_between(start, end, checkpoint.rows(job.world)))
    return extra


def _is_inside_a_shelf(folder: Path) -> bool:
    return any(chain(folder.glob("checkpoint.json"), folder.glob("*_step_*/checkpoint.json")))


def _spans(model: torch.nn.Module) -> Iterator[tuple[Tables, int, int]]:
    """A checkpoint numbers the tables of all modules in one run, so each has a span of keys."""
    end = 0
    for module in cached_modules(model).values():
        start, end = end, end + (len(module._tables.specs) << ID_BITS)
        yield module._tables, start, end


def _between(start: int, end: int, pieces: Pieces) -> Pieces:
    for keys, rows in pieces:
        own = (start <= keys) & (keys < end)
        yield keys[own] - start, rows[own]


def _identity(model: torch.nn.Module) -> dict[str, Any]:
    """Rows that training has not changed are not saved, so their first values must match."""
    tables = [
        [f"{path}.{name}".lstrip("."), t.num_embeddings, t.embedding_dim, *first_range(t)]
        for path, module in cached_modules(model).items()
        for name, t in module._tables.specs.items()
    ]
    return {"library_tables": tables}


def _check_same(saved: dict[str, Any], own: dict[str, Any], folder: Folder) -> None:
    if "library_tables" not in saved:
        raise InputError(f"{folder} is a run of `hpcrec train`. Give another folder.")
    for there, here in zip_longest(saved["library_tables"], own["library_tables"]):
        if there != here:
            raise InputError(
                f"{folder} holds another model: it has {_describe(there)} where this one has "
                f"{_describe(here)}. Make the same tables, or give another folder."
            )


def _describe(table: list[Any] | None) -> str:
    if table is None:
        return "no table"
    return "the table {!r} of {:,} x {} that starts in [{:g}, {:g}]".format(*table)


@contextmanager
def _without_tables(model: torch.nn.Module) -> Iterator[None]:
    modules = cached_modules(model).values()
    try:
        for module in modules:
            module._in_state_dict = False
        yield
    finally:
        for module in modules:
            module._in_state_dict = True


def flatten(value: Any, arrays: dict[str, Array]) -> Any:
    """Adds the tensors' bytes to `arrays`."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, torch.Tensor):
        name = str(len(arrays))
        flat = torch.empty(value.numel(), dtype=value.dtype, device="cpu")
        arrays[name] = flat.copy_(value.detach().reshape(-1)).view(torch.uint8).numpy()
        return {"tensor": [name, str(value.dtype).removeprefix("torch."), list(value.shape)]}
    if isinstance(value, Mapping):
        return {"dict": [flatten(list(item), arrays) for item in value.items()]}
    if isinstance(value, list | tuple):
        items = [flatten(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    raise InputError(
        f"a value of type {type(value).__name__} cannot be saved. Give only tensors, Python's "
        "numbers, strings and None, in dicts, lists and tuples."
    )


def unflatten(tree: Any, arrays: Mapping[str, Array]) -> Any:
    match tree:
        case list():
            return [unflatten(item, arrays) for item in tree]
        case {"tuple": items}:
            return tuple(unflatten(items, arrays))
        case {"dict": items}:
            return dict(unflatten(items, arrays))
        case {"tensor": [name, dtype, shape]}:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
            tensor.view(-1).view(torch.uint8).numpy()[:] = arrays[name]
            return tensor
    return tree
