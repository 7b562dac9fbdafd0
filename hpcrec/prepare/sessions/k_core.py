"""--min-events: drops users and items with too few events, until all that stay have enough.

Which users stay follows from which items do, so all that the ranks share is one flag for each item.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.raw.config import Repeats
from hpcrec.data.sessions.features import Clicks, not_repeated
from hpcrec.errors import InputError
from hpcrec.prepare.pack import Pack, PackWriter, narrowed, read_json
from hpcrec.prepare.sessions.groups import Gather
from hpcrec.prepare.vocabulary.runs import Run
from hpcrec.prepare.vocabulary.sorting import sorted_distinct
from hpcrec.prepare.vocabulary.stages import Feature, build_vocabularies
from hpcrec.prepare.work import Work


def k_core(ranges: Sequence[Gather], least: int, repeats: Repeats, work: Work) -> list[Gather]:
    """Collective. Gives the same ranges with only the clicks that stay."""
    world, paths = work.world, [work.folder / f"core_{number}" for number in range(len(ranges))]
    pairs = list(zip(ranges, paths, strict=True))
    work.run("Filtering", 0, [work.pack_task(p, 1, partial(_order, own)) for own, p in pairs])
    sizes = world.share(partial(read_json, "size"), paths)
    runs = [Run(path, 0, path, *size) for path, size in zip(paths, sizes, strict=True)]
    (items,) = build_vocabularies([Feature("core", runs, None)], 0, work)
    stays = np.ones(items.size, np.bool_)

    def staying(number: int) -> tuple[Array, Array]:
        """The items of the events that count, and the rows of the clicks that stay."""
        with Pack(paths[number]) as pack:
            rows, users, ids = pack.read("rows"), pack.read("users"), pack.read("codes")
        kept = stays[ids := items.ids_of(number)[ids]]
        rows, users, ids = rows[kept], users[kept].astype(np.int64), ids[kept]
        counted = not_repeated(users, ids, repeats)
        enough = np.bincount(users, counted)[users] >= least
        return ids[counted & enough], rows[enough]

    while True:
        own = np.zeros(items.size, np.int64)
        for number in range(world.rank, len(paths), world.size):
            np.add.at(own, staying(number)[0], 1)
        before, stays = stays, np.sum(world.allgather(own), axis=0) >= least
        if not stays.any():
            raise InputError(f"--min-events {least} leaves no user and no item. Lower it.")
        if np.array_equal(before, stays):
            break

    def keep(number: int, pack: PackWriter) -> None:
        pack.add("rows", np.sort(staying(number)[1]))

    kept = [path.with_suffix(".kept") for path in paths]
    work.run("Filtering", 0, [work.pack_task(p, 1, partial(keep, i)) for i, p in enumerate(kept)])
    return [partial(_kept, gather, path) for gather, path in zip(ranges, kept, strict=True)]


def _order(gather: Gather, pack: PackWriter) -> None:
    clicks = gather()
    (_, users), (values, codes) = map(sorted_distinct, (clicks.sessions, clicks.values[0]))
    rows = np.lexsort((clicks.times, users))
    for name, column in {"rows": rows, "users": users[rows], "codes": codes[rows]}.items():
        pack.add(name, narrowed(column, len(rows)))
    pack.add_strings("values", values)
    pack.add("counts", np.bincount(codes))
    pack.add_json("size", [len(values), values.nbytes])


def _kept(gather: Gather, path: Path) -> Clicks:
    with Pack(path) as pack:
        return gather().take(pack.read("rows"))
