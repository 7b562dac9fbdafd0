"""What the public modules share: cached tables as an `nn.Module`."""

import os
import socket
import warnings
import zlib
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any, NoReturn

import torch

from hpcrec.api.gradients import RowGradients
from hpcrec.api.job import current_job
from hpcrec.api.lookahead import Lookahead
from hpcrec.api.table import Table
from hpcrec.api.tables import Tables
from hpcrec.api.weights import check_room, read_weights, write_weights
from hpcrec.arrays import Array
from hpcrec.embedding.config import CacheConfig
from hpcrec.errors import InputError

Folder = str | os.PathLike[str]


class CachedModule(torch.nn.Module):
    """Tables whose rows are trained through one stand-in parameter."""

    _WEIGHT_NAME = "{}.weight"

    def __init__(
        self,
        tables: Mapping[str, Table],
        device: torch.device | str | None,
        cache_ratio: float | None,
        cache_rows: int | None,
        store_dir: Folder | None,
    ) -> None:
        super().__init__()
        cache = _cache_config(cache_ratio, cache_rows, store_dir)
        if not tables:
            raise InputError("there are no tables. Give at least one.")
        checksum = zlib.crc32(repr(list(tables.items())).encode())
        current_job().begin(f"making tables whose settings have the checksum {checksum:08x}")
        # "meta" is how TorchRec puts off making rows, which here is always put off.
        place = torch.device(device or torch.get_default_device())
        self.rows = torch.nn.Parameter(
            torch.zeros(1, 1, device="cpu" if place.type == "meta" else place)
        )
        self._tables = Tables(tables, cache, self.rows.device)
        self._gradients = RowGradients(self._tables, self.rows)
        self._lookahead = Lookahead(self._tables.rows)
        self._in_state_dict = True
        self._used = False

    def extra_repr(self) -> str:
        specs = self._tables.specs.items()
        return ", ".join(f"{name}={t.num_embeddings}x{t.embedding_dim}" for name, t in specs)

    def __getstate__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} cannot be pickled or copied. Use state_dict() or "
            "hpcrec.save_checkpoint."
        )

    def _look_up(self, keys: Array) -> torch.Tensor:
        """Collective. One row of weights for each key, padded to the widest table's."""
        if not self._used and self.rows.detach().any():
            warnings.warn(
                "the parameter of cached tables has been written to, which changes no row. Give "
                "their first values in the tables' settings, or by load_state_dict.",
                stacklevel=2,
            )
        self._used = True
        if self._gradients.parameter is not self.rows:  # Some conversions replace parameters.
            self._gradients = RowGradients(self._tables, self.rows)
        if self.rows.device != self._tables.rows.device.target:
            current_job().begin("moving tables")
            self._tables.refill(self._tables.rows.engine.changed_rows(), device=self.rows.device)
        with torch.inference_mode(False):  # The cache may grow, and outlives the mode.
            fetched = self._lookahead.fetch(keys)
        self._lookahead.advance()
        return self._gradients.expand(fetched)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self._in_state_dict:
            current_job().begin("state_dict")
            hosts = self._tables.world.allgather(socket.gethostname())
            copies, fix = max(map(hosts.count, hosts)), "Use hpcrec.save_checkpoint."
            check_room(self._tables.specs.values(), copies, "state_dict()", fix)
            for name, weight in read_weights(self._tables).items():
                destination[prefix + self._WEIGHT_NAME.format(name)] = weight

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        if not self._in_state_dict:
            return
        specs, weights = self._tables.specs, {}
        names = {prefix + self._WEIGHT_NAME.format(name): name for name in specs}
        unexpected_keys += [k for k in state_dict if k.startswith(prefix) and k not in names]
        for key, name in names.items():
            shape = specs[name].num_embeddings, specs[name].embedding_dim
            if key not in state_dict:
                missing_keys.append(key)
            elif (given := tuple(state_dict[key].shape)) != shape:
                error_msgs.append(f"size mismatch for {key}: given {given}, but it is {shape}.")
            else:
                weights[name] = state_dict[key]
        current_job().begin(f"load_state_dict of {list(weights)}")
        write_weights(self._tables, weights)


def cached_modules(model: torch.nn.Module) -> dict[str, CachedModule]:
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"model must be the nn.Module itself, not a {type(model).__name__}.")
    return {name: part for name, part in model.named_modules() if isinstance(part, CachedModule)}


def _cache_config(ratio: float | None, rows: int | None, folder: Folder | None) -> CacheConfig:
    if ratio is not None and rows is not None:
        raise InputError("cache_ratio and cache_rows exclude each other. Give only one.")
    if ratio is not None and not (isinstance(ratio, Real) and 0 <= float(ratio) <= 1):
        raise InputError(f"cache_ratio takes a number from 0 to 1, not {ratio!r}.")
    if rows is not None and not (isinstance(rows, Real) and float(rows) >= 0 and rows % 1 == 0):
        raise InputError(f"cache_rows takes an integer from 0 up, not {rows!r}.")
    return CacheConfig(
        cache_ratio=ratio,
        cache_rows=None if rows is None else int(rows),
        store_dir=None if folder is None else Path(folder),
    )
