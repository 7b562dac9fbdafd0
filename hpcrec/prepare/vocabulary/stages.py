"""The stages that turn runs of values into each feature's vocabulary, and each run into ids."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import RESERVED_IDS
from hpcrec.prepare.pack import Pack, PackWriter, read_json
from hpcrec.prepare.vocabulary import counting, files, retiring, runs
from hpcrec.prepare.vocabulary.retiring import Extension
from hpcrec.prepare.vocabulary.runs import Run
from hpcrec.prepare.work import Work, WorkItem


@dataclass(frozen=True)
class Feature:
    name: str  # Unique in the job, and fit for a file.
    runs: list[Run]
    out: Path | None  # For the vocabulary.
    freq_threshold: int = 1
    max_size: int | None = None
    earlier: Path | None = None  # A vocabulary whose ids stay.
    extension: Extension = field(default_factory=Extension)
    keeps_uncounted: bool = False  # Without a threshold, values of no training row get ids too.
    final: Path | None = None  # Where the vocabulary ends up, if `out` is only a step there.


class Vocabulary:
    """`figures` count the training rows, those of an earlier vocabulary included."""

    def __init__(self, feature: Feature, work: Work) -> None:
        self.feature, self.extension, self._work = feature, feature.extension, work
        self.figures: Counter[str] = Counter()
        self._runs, self._first_id, self._ranges = list(feature.runs), RESERVED_IDS, range(0)

    @property
    def size(self) -> int:
        return max(self._first_id, RESERVED_IDS + self.figures["kept"])

    def ids_of(self, run: int) -> Array:
        """Of the values in one of the feature's runs."""
        ids = [np.empty(0, np.int32)]
        slices = runs.read_slices(self._path("cuts"), len(self._ranges), run)
        for range_, (start, end) in enumerate(slices.tolist()):
            if start < end:
                with Pack(self._path("numbered", range_)) as pack:
                    ids.append(pack.read("ids of runs", 0, start, end))
        return np.concatenate(ids)

    def _sorting_earlier(self) -> list[WorkItem]:
        if (path := self.feature.earlier) is None:
            return []
        sort = partial(
            files.sort_into_runs, path, self.extension.number - 1, self._work.budget.chunk
        )
        return [self._work.pack_task(self._path("earlier"), path.stat().st_size, sort)]

    def _cutting(self) -> list[WorkItem]:
        if self.feature.earlier is not None:
            path = self._path("earlier")
            sizes, reserved = read_json("runs", path), read_json("reserved", path)
            self._runs += [Run(path, i, path, *size) for i, size in enumerate(sizes)]
            self._first_id = read_json("size", path)
            self.figures.update(nulls=reserved[0], rare=reserved[1], values=sum(reserved))
            self.figures.update(
                dict.fromkeys(("forgotten", "values"), read_json("forgotten", path))
            )
        cost = runs.cost(self._runs)
        self._ranges = range(max(1, -(-cost // self._work.budget.partition(cost))))
        cut = partial(runs.write_cuts, self._runs, len(self._ranges))
        return [self._work.pack_task(self._path("cuts"), cost if len(self._ranges) > 1 else 0, cut)]

    def _counting(self) -> list[WorkItem]:
        def count(range_: int, pack: PackWriter) -> None:
            cuts = runs.read_cuts(self._path("cuts"), len(self._runs), range_)
            given, least = self.feature.freq_threshold, 0 if self.feature.keeps_uncounted else 1
            threshold = given if given > 1 else least
            counting.count_range(self._runs, cuts, threshold, self.extension, pack)

        return self._for_each_range("counted", count)

    def _freeing(self) -> list[WorkItem]:
        if self.feature.earlier is None:
            return []
        packs, size = [self._path("earlier"), *self._paths("counted")], self._first_id
        sort = partial(retiring.write_free_ids, packs, size, self._work.budget.bytes)
        return [self._work.pack_task(self._path("free"), size, sort)]

    def _numbering(self) -> list[WorkItem]:
        counted, most = self._paths("counted"), self.feature.max_size
        free = self.feature.earlier and self._path("free")
        return self._for_each_range(
            "numbered",
            lambda own, pack: counting.number_range(counted, own, free, self._first_id, most, pack),
        )

    def _writing(self) -> list[WorkItem]:
        def task(path: Path, rows: int, write: Callable[[Path], None]) -> WorkItem:
            def make() -> None:
                with self._work.writing(path) as temporary:
                    write(temporary)

            return WorkItem(path, rows, make)

        if (path := self.feature.out) is None:
            return []
        numbered, figures, size = self._paths("numbered"), self.figures, self.size
        tasks = [
            task(path, size, partial(files.write, numbered, size, figures, self.extension.number))
        ]
        if rare_values := figures["without_id"]:
            rare = files.rare_path(self.feature.final or path)
            if self._work.world.is_root:
                rare.parent.mkdir(exist_ok=True)
            tasks.append(task(rare, rare_values, partial(files.write_rare, numbered)))
        return tasks

    def _add_up(self) -> Counter[str]:
        figures = self.figures.copy()
        for path in self._paths("numbered"):
            figures.update(read_json("figures", path))
        return figures

    def _for_each_range(
        self, stage: str, make: Callable[[int, PackWriter], None]
    ) -> list[WorkItem]:
        cost = runs.cost(self._runs) / len(self._ranges)
        return [
            self._work.pack_task(self._path(stage, i), cost, partial(make, i)) for i in self._ranges
        ]

    def _paths(self, stage: str) -> list[Path]:
        return [self._path(stage, range_) for range_ in self._ranges]

    def _path(self, stage: str, range_: int = 0) -> Path:
        return self._work.folder / f"{self.feature.name}.{stage}.{range_}"


def build_vocabularies(features: Sequence[Feature], share: float, work: Work) -> list[Vocabulary]:
    """Collective."""
    vocabularies = [Vocabulary(feature, work) for feature in features]

    def run(part: float, stage: Callable[[Vocabulary], list[WorkItem]]) -> None:
        work.run("Counting", part * share, [task for one in vocabularies for task in stage(one)])

    run(0, Vocabulary._sorting_earlier)
    run(0.05, Vocabulary._cutting)
    run(0.55, Vocabulary._counting)
    run(0, Vocabulary._freeing)
    run(0.25, Vocabulary._numbering)
    for vocabulary, figures in zip(
        vocabularies, work.world.share(Vocabulary._add_up, vocabularies), strict=True
    ):
        vocabulary.figures = figures
    run(0.15, Vocabulary._writing)
    return vocabularies
