"""An exported click model. Any number of threads may score with it."""

import logging
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.data.clicks.multi_hot import MultiHot
from hpcrec.data.raw.rows import refuse_faults
from hpcrec.embedding.config import TableConfig
from hpcrec.errors import InputError
from hpcrec.inference.columns import IdColumn
from hpcrec.inference.config import PredictConfig, SpellingConfig
from hpcrec.inference.description import LOGIT_OFFSET, Description
from hpcrec.inference.predict.inputs import InputSource, Unit
from hpcrec.inference.scorer import SKIP_ADVICE, Scored, Task, UnseenCounts, load_dense, on_device
from hpcrec.inference.sparse import SPARSE, SparseTables
from hpcrec.inference.tables import MappedTables, id_ranges
from hpcrec.metrics import Auroc, probabilities_of
from hpcrec.models.factory import ModelFactory
from hpcrec.options import flag, from_json
from hpcrec.schema import PROBABILITY, WEIGHT, Schema, columns_by_label
from hpcrec.tasks.click.encoding import Encoded, IdReader, RawEncoder
from hpcrec.tasks.click.feature_tables import FeatureTables
from hpcrec.tasks.click.predictions import spread
from hpcrec.tasks.click.task import click_model

logger = logging.getLogger(__name__)

_MOST_BATCH_ROWS, _BATCH_BYTES = 1024, 256 << 20


class ClickScorer:
    """Turns rows into click probabilities."""

    def __init__(
        self,
        folder: Path,
        description: Description,
        factory: ModelFactory,
        target: torch.device | None = None,
    ) -> None:
        """Opens every file now, since a later export may replace them."""
        self._description, settings = description, description.settings
        self.schema = schema = from_json(Schema, description.features)
        self.logit_offset: float = settings.get(LOGIT_OFFSET, 0.0)
        self._width = factory.config.row_width
        self._table_config = from_json(TableConfig, settings)
        self.made_bags = None
        if sizes := settings.get("multi_hot_sizes"):
            self.made_bags = MultiHot(schema, (*sizes,), settings["multi_hot_distribution_type"])
        self.features = self._features_of(self.made_bags.schema if self.made_bags else schema)
        self._tables = (
            SparseTables(folder, description, self.features.tables)
            if SPARSE in description.features
            else MappedTables(folder, description)
        )
        encoding = description.encoding
        self.raw = None if encoding is None else RawEncoder(folder, schema, encoding)
        self.scaling = None if self.raw is None else self.raw.scaling
        self.id_columns = [*map(IdColumn, schema.categorical, schema.table_sizes, repeat(None))]
        if self.raw is not None:
            pairs = zip(self.raw.fields.tables, self.raw.indexes, strict=True)
            self.id_columns = [IdColumn(name, index.size, index) for name, index in pairs]
        self._device = on_device(target)
        with torch.random.fork_rng([]):  # The caller's random numbers stay as they were.
            built = click_model(factory, schema, self.features, self._device.target)
        self.model, self.vectors = built
        load_dense(self.model, folder, self._device)
        self.batch_rows = self._batch_rows()

    def encoder(self, encoded: bool, spelling: SpellingConfig) -> RawEncoder | IdReader:
        if encoded or self.raw is None:
            spelling.applied_to(None)
            return IdReader(self.schema)
        return self.raw.spelled_as(spelling)

    def probabilities(self, rows: Encoded) -> Array:
        """[rows] or [rows, labels], in float64, as training saves them."""
        logits = np.empty((len(rows), *self.schema.logits_shape))
        for start in range(0, len(rows), self.batch_rows):
            end = min(start + self.batch_rows, len(rows))
            samples, schema = rows.samples(self.schema, start, end)
            samples = self.made_bags.expand(samples) if self.made_bags else samples
            features = self._features_of(schema) if schema.bag_sizes else self.features
            logits[start:end] = self._logits(samples, features)
        if np.isnan(logits).any():
            raise InputError(
                "some scores are NaN, as numbers in the input are far larger than any in training. "
                "Check the numeric columns."
            )
        return probabilities_of(logits)

    def quality(self, pieces: Iterable[Array]) -> tuple[str, int, float | None]:
        """Of the first label."""
        auroc, rows = Auroc(), 0
        for piece in pieces:
            batches = np.split(piece, range(self.batch_rows, len(piece), self.batch_rows))
            logits = [self._logits(batch, self.features) for batch in batches]
            scores, labels = spread(np.concatenate(logits))[0], spread(piece["label"])[0]
            has = ~np.isnan(labels)
            weights = piece[WEIGHT][has] if self.schema.has_weights else None
            auroc.add(scores[has], labels[has], weights)
            rows += int(has.sum())
        return "AUROC", rows, auroc.compute() if rows else None

    def table_vectors(self, table: int) -> Iterator[tuple[Array, Array]]:
        """Ids and their vectors, in pieces. The rows of a sparse table are the trained ones."""
        pieces = id_ranges(self.id_columns[table].size, self._width)
        if isinstance(self._tables, SparseTables) and table not in self.features.split:
            pieces = self._tables.stored_ids(table)
        return ((ids, self._joined(table, ids)) for ids in pieces)

    def vectors_of(self, feature: int, pieces: Iterable[Array]) -> Iterator[Array]:
        """What pieces of one feature's ids stand for, once they are joined and projected."""
        for rows in (self._joined(feature, ids) for ids in pieces):
            if str(feature) in self.vectors.projections:
                rows = self.vectors.projections[str(feature)](torch.from_numpy(rows)).numpy()
            yield rows

    def _joined(self, feature: int, ids: Array) -> Array:
        join = np.multiply if self._table_config.qr_operation == "mult" else np.add
        keys, _ = self.features.keys_of_features(np.full(len(ids), feature), ids)
        rows = self._tables.rows(keys, self.features.tables[feature].width)
        return join(*np.split(rows, 2)) if len(keys) > len(ids) else rows

    def _batch_rows(self) -> int:
        """So many that a batch takes about as much memory as the dense weights, or a fixed sum."""
        schema = self.made_bags.schema if self.made_bags else self.schema
        matrices = [weight for weight in self.model.parameters() if weight.dim() == 2]
        products = len(schema.features) ** 2  # Of all pairs, as DLRM and attention make them.
        values = products + len(schema.id_tables) * self._width
        values += sum(sum(weight.shape) for weight in matrices)  # Each layer's input and output.
        budget = max(_BATCH_BYTES, sum(weight.nbytes for weight in matrices))
        return min(_MOST_BATCH_ROWS, 1 << max(budget // (4 * values), 1).bit_length() - 1)

    def _features_of(self, schema: Schema) -> FeatureTables:
        first_sizes = self._description.features.get("first_table_sizes", ())
        return FeatureTables(schema, self._width, self._table_config, first_sizes)

    def _logits(self, samples: Array, features: FeatureTables) -> Array:
        device, ids = self._device, samples["ids"]
        rows = torch.from_numpy(self._tables.rows(features.keys(ids), features.dimension))
        logits = self.model(self.vectors.inputs(samples, device.upload(rows), device, features))
        return device.collect(device.download(logits)).numpy() + np.float32(self.logit_offset)


class ClickJob:
    scores_each_row = True
    keep_if_there: tuple[str, ...] = ()

    def __init__(
        self, scorer: ClickScorer, config: PredictConfig, spelling: SpellingConfig
    ) -> None:
        for name in ("vectors", "top_k"):
            if getattr(config, name):
                raise InputError(
                    f"{flag(name)} is for session models, and this one scores clicks. Drop it."
                )
        if config.exclude_seen:
            logger.warning("--exclude-seen has no effect, as this model scores clicks.")
        self._scorer, self._config = scorer, config
        names = columns_by_label(PROBABILITY, scorer.schema.labels)
        self.columns = pa.schema(dict.fromkeys(names, pa.float64()))
        self._encoder = scorer.encoder(config.encoded, spelling)
        self.encoded_schema = scorer.schema if isinstance(self._encoder, IdReader) else None
        self.finder, self.keep = self._encoder.finder, config.keep
        self.rules = spelling.dialect_over(self._encoder.rules)

    def schema(self, source: InputSource) -> pa.Schema:
        return pa.schema([*source.kept, *self.columns])

    def tasks(self, source: InputSource, scratch: Path | None, world: World) -> Iterator[Task]:
        return (partial(self._score, source, unit) for unit in source.units())

    def _score(self, source: InputSource, unit: Unit) -> Scored:
        tables, tally = [self.schema(source).empty_table()], UnseenCounts()
        for block in unit.blocks():
            rows = self._encoder.encode(block, unit.places)
            if self._config.bad_rows == "fail":
                refuse_faults(block, rows.faults, SKIP_ADVICE)
            columns = source.kept_columns(block, rows.faults)
            columns += spread(self._scorer.probabilities(rows))
            tables.append(pa.table(columns, schema=tables[0].schema))
            tally.add(UnseenCounts.of(block, len(rows), rows.faults))
            tally.unseen.add(rows.unseen)
        return Scored(pa.concat_tables(tables), tally)
