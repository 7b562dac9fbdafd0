"""Nested state, such as an optimizer's, as JSON beside plain arrays. Nothing is pickled."""

from collections.abc import Mapping
from typing import Any

import torch

from hpcrec.arrays import Array
from hpcrec.errors import InputError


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
