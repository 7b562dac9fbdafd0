"""From the scores of a split to its figures: for each label, and again for each segment."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcrec.arrays import Array
from hpcrec.batch import join_samples
from hpcrec.comm.merging import InRowOrder, merged
from hpcrec.comm.world import World
from hpcrec.errors import JobError
from hpcrec.metrics import MAX_BINS, ClickMetrics, rows_by_number
from hpcrec.schema import SEGMENT, Schema
from hpcrec.tasks.click.details import ClickDetails
from hpcrec.tasks.click.groups import GroupScores
from hpcrec.tasks.click.predictions import PredictionsFile
from hpcrec.tasks.click.scores import labelled, score_dtype
from hpcrec.training.task import Metrics

AT_THE_TOP = ("auroc", "accuracy", "log_loss")  # The first label's stand beside `labels` too.
_FLUSH_ROWS, _FLUSH_BATCHES = 1 << 19, 1 << 13
_BINS_OF_ALL_SEGMENTS = 4 * MAX_BINS


class ClickEvaluation:
    def __init__(
        self,
        schema: Schema,
        rows: int,
        predictions: PredictionsFile | None,
        details: ClickDetails | None,
        world: World,
        logit_offset: float = 0.0,
    ) -> None:
        """Collective. Only rank 0's `predictions` count, and only its `details` end up whole."""
        self._schema, self._dtype, self._world = schema, score_dtype(schema), world
        bins = min(MAX_BINS, _BINS_OF_ALL_SEGMENTS // max(1, len(schema.segments)))
        # For each label: of all rows, and then of each segment.
        self._metrics = [
            [ClickMetrics(), *(ClickMetrics(bins) for _ in schema.segments)] for _ in schema.labels
        ]
        self._groups = GroupScores(schema, rows, world) if schema.has_groups else None
        self._file, self._details, self._logit_offset = predictions, details, logit_offset
        saves = world.from_root(lambda: predictions is not None)
        self._saved = InRowOrder(self._write, world) if saves else None
        self._labels = InRowOrder(details.add_to_fingerprint, world) if details else None
        self._waiting: list[Array] = []
        self._waiting_rows = 0  # On all ranks, so that they all pause to count at the same batch.
        self._samples = 0

    def add(self, scores: Array, global_size: int) -> None:
        if self._logit_offset:
            scores["logit"] += self._logit_offset
        if not np.isfinite(scores["logit"]).all():
            raise JobError("the model's scores are NaN or infinite. Lower --learning-rate.")
        if self._saved:
            self._saved.add(scores, global_size)
        if self._labels:
            self._labels.add(scores["label"][:, 0].copy(), global_size)
        self._waiting.append(scores)
        self._waiting_rows += global_size
        self._samples += global_size
        full = self._waiting_rows >= _FLUSH_ROWS * self._world.size
        if full or len(self._waiting) >= _FLUSH_BATCHES:
            self._flush()

    def finish(self) -> Metrics:
        self._flush()
        for ordered in filter(None, (self._saved, self._labels)):
            ordered.flush()
        if self._file is not None:
            self._file.close()
        if self._details:
            self._details.sums = merged(self._details.sums, np.add, self._world)
        labels = dict(zip(self._schema.labels, self._by_label(), strict=True))
        first = labels[self._schema.labels[0]]
        top = {name: first.get(name) for name in AT_THE_TOP}
        return self._world.from_root(lambda: {"samples": self._samples, **top, "labels": labels})

    def _by_label(self) -> Iterator[Metrics]:
        """Collective. Only rank 0 gets figures."""
        grouped = self._groups.finish() if self._groups else None
        for label in range(len(self._metrics)):
            each = merged(self._metrics.pop(0), _merged_pairwise, self._world)
            if not self._world.is_root:
                yield {}
                continue
            figures: list[dict[str, Any]] = [one.compute() for one in each]
            for own, sums in zip(figures, grouped[label] if grouped else (), strict=False):
                own.update(sums.figures())
            pairs = zip(self._schema.segments, figures[1:], strict=True)
            segments = {name: own for name, own in pairs if own["samples"]}
            yield figures[0] | ({"segments": segments} if self._schema.segments else {})

    def _flush(self) -> None:
        scores = join_samples(self._waiting, self._dtype)
        self._waiting, self._waiting_rows = [], 0
        if self._groups:
            self._groups.add(scores)
        for label, (whole, *by_segment) in enumerate(self._metrics):
            samples, has = labelled(scores, label)
            whole.add(*samples)
            for segment, rows in rows_by_number(scores[SEGMENT][has]) if by_segment else ():
                by_segment[segment].add(*samples.take(rows))
            if self._details and not label:
                self._details.add(*samples)

    def _write(self, scores: Array) -> None:
        assert self._file is not None
        self._file.write(scores)


def _merged_pairwise(own: list[ClickMetrics], other: list[ClickMetrics]) -> list[ClickMetrics]:
    return list(map(ClickMetrics.merge, own, other))
