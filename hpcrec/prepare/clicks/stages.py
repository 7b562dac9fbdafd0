"""The stages from a click log's parsed chunks to its manifest."""

import dataclasses
import logging
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from hpcrec.data.clicks.manifest import (
    MANIFEST,
    CategoricalFeature,
    DenseFeature,
    Manifest,
    read_manifest,
    vocabulary_path,
)
from hpcrec.data.raw.dense import choose_steps
from hpcrec.data.raw.fields import Fields, choose_fields, extended_fields
from hpcrec.data.raw.text.layout import Finder, Layout
from hpcrec.errors import InputError
from hpcrec.options import flag
from hpcrec.prepare.clicks.chunks import ClickCollector, Encoding, history_warnings, tally_head
from hpcrec.prepare.clicks.encoder import Encoder
from hpcrec.prepare.clicks.outcomes import count_labels, outcome_columns, refuse_unseen_positives
from hpcrec.prepare.clicks.parts import write_splits
from hpcrec.prepare.clicks.splits import halved_at_random, held_out_files, split_borders
from hpcrec.prepare.moments import Moments
from hpcrec.prepare.pack import Pack, read_json
from hpcrec.prepare.parsing import Chunk, refuse_skipping
from hpcrec.prepare.stages import PrepareRequest, Stages
from hpcrec.prepare.summary import describe
from hpcrec.prepare.vocabulary.runs import Run
from hpcrec.prepare.vocabulary.stages import Feature, Vocabulary, build_vocabularies
from hpcrec.prepare.work import Work
from hpcrec.schema import SPLITS, WEIGHT

logger = logging.getLogger(__name__)

# About how the time divides, for telling how much is left.
_COUNTING, _WRITING = 0.2, 0.25
# In the counting's scratch files, for each value of a chunk, beside its own bytes.
_COUNTING_BYTES = 22


class ClickStages(Stages[Manifest]):
    """Counts the values of the training rows, and then encodes every split."""

    MANIFEST = MANIFEST
    READING_SHARE = 0.55
    read_manifest = staticmethod(read_manifest)
    describe = staticmethod(describe)

    def __init__(self, request: PrepareRequest, paths: list[Path], earlier: Manifest | None):
        super().__init__(request, paths, earlier)
        self.encoding = encoding = _choose_encoding(request, paths, earlier)
        self.held_out = held_out_files(paths, self.given_splits, request.config)
        self.rules, self.settings = encoding.fields, dataclasses.asdict(encoding)
        self.parser_settings = self.settings["fields"], encoding.dense_steps, encoding.hash_buckets

    @staticmethod
    def is_content(name: str) -> bool:
        return name in SPLITS

    def finder(self) -> Finder:
        return self.encoding.fields.finder()

    def collector(self, layout: Layout) -> ClickCollector:
        return ClickCollector(self.encoding, layout)

    def estimate_bytes(self, rows: int, notes: Any) -> tuple[float, float]:
        fields = self.encoding.fields
        dense, categorical = len(fields.dense), len(fields.categorical)
        scratch = sum(size + _COUNTING_BYTES * length for length, size in notes["values"])
        if self.config.shuffle:
            scratch += 4 * rows * (3 + dense + categorical + sum(notes["longest_bags"]))
            scratch += 4 * rows * fields.history_length * len(fields.histories)
        output = 4 * rows * dense + 4 * notes["bag_values"] + notes["outcome_bytes"]
        for length, size in notes["values"][:categorical]:
            output += rows * (length.bit_length() + 2) / 8 + (size - 8 * length) / 2
        return scratch, output

    def encode(self, chunks: list[Chunk], skipped_rows: int, work: Work) -> Manifest | None:
        encoding, config, fields = self.encoding, self.config, self.encoding.fields
        borders = split_borders(chunks, self.given_splits, self.held_out, fields.source, config)
        if skipped_rows > 1 and sum(c.notes["clicks"] for c in chunks) in (0, borders[-1]):
            refuse_skipping(chunks, f"{skipped_rows:,} rows, and leave only rows of one label")
        columns = outcome_columns(chunks, fields)
        if self.earlier is None:  # A new day may have no positives.
            refuse_unseen_positives(chunks, fields)

        tallies, notes = _tally_training_rows(chunks, borders[1], work)
        moments = [
            Moments.joined(parts) for parts in zip(*(n["moments"] for n in notes), strict=True)
        ]
        features = [self._feature(table, chunks, tallies) for table in range(len(fields.tables))]
        vocabularies = build_vocabularies(features, _COUNTING, work)
        dense, categorical = self._dense(moments), self._categorical(chunks, vocabularies)

        for split in SPLITS if work.world.is_root else ():
            (self.folder / split).mkdir(exist_ok=True)
        encoder = Encoder(chunks, dense, categorical, vocabularies, columns, work.read_ahead)
        seed = config.seed if config.shuffle else None
        is_halved = config.validation_from == "test"
        read = (
            halved_at_random(encoder.encode, borders, config.seed) if is_halved else encoder.encode
        )
        splits = write_splits(encoder, read, borders, seed, self.folder, _WRITING, work)
        counts = {}
        if is_halved or fields.more_labels:
            count = partial(count_labels, columns=encoder.schema.label_columns)
            for split, parts in splits.items():
                found = work.world.share(count, [self.folder / split / part.file for part in parts])
                counts[split] = sum(found, np.zeros((len(fields.labels), 2), int)).tolist()
        if not work.world.is_root:
            return None
        for text in history_warnings(chunks, fields):
            logger.warning(text)
        clicks = [_clicks_before(border, chunks) for border in borders]
        if is_halved:
            clicks[2] = clicks[1] + counts["validation"][0][0]
        empty_bags = [sum(bags) for bags in zip(*(n["empty_bags"] for n in notes), strict=True)]
        statistics = {
            "clicks": {split: clicks[i + 1] - clicks[i] for i, split in enumerate(SPLITS)},
            "skipped_rows": skipped_rows,
            "dense_nulls": [feature.missing for feature in moments],
            "empty_bags": empty_bags,
            "tables": [dict(sorted(vocabulary.figures.items())) for vocabulary in vocabularies],
        }
        if fields.more_labels:
            statistics["labels"] = counts
        if fields.weight:
            statistics["mean_weight"] = sum(chunk.notes[WEIGHT] for chunk in chunks) / borders[-1]
        earlier = self.earlier
        return Manifest(
            fields.source,
            encoding.dense_steps,
            dense,
            categorical,
            encoding.freq_threshold,
            encoding.max_size,
            splits,
            reading=dataclasses.asdict(fields),
            hash_buckets=encoding.hash_buckets,
            extends=[*earlier.extends, list(earlier.schema.table_sizes)] if earlier else [],
            statistics=statistics,
            columns=columns,
        )

    def _feature(self, table: int, chunks: list[Chunk], tallies: list[Path | None]) -> Feature:
        name, extended = f"cat_{table}", self.config.extend
        return Feature(
            name,
            [
                Run(c.path, table, tally, *c.notes["values"][table])
                for c, tally in zip(chunks, tallies, strict=True)
            ],
            vocabulary_path(self.folder, name),
            self.encoding.freq_threshold,
            self.encoding.max_size,
            extended and vocabulary_path(extended, name),
            self.extension,
        )

    def _dense(self, moments: list[Moments]) -> list[DenseFeature]:
        if self.earlier is not None:
            return self.earlier.dense  # A trained model expects them.
        standard = "standardize" in self.encoding.dense_steps
        return [
            DenseFeature(f"int_{i}", *((own.mean, own.std) if standard else (0.0, 1.0)), column)
            for i, (own, column) in enumerate(zip(moments, self.encoding.fields.dense, strict=True))
        ]

    def _categorical(
        self, chunks: list[Chunk], vocabularies: list[Vocabulary]
    ) -> list[CategoricalFeature]:
        fields = self.encoding.fields
        longest = zip(*(chunk.notes["longest_bags"] for chunk in chunks), strict=True)
        bag_sizes = [*(None for _ in fields.categorical), *(max(1, *sizes) for sizes in longest)]
        return [
            CategoricalFeature(vocabulary.feature.name, vocabulary.size, column, bag_size)
            for vocabulary, column, bag_size in zip(
                vocabularies, fields.tables, bag_sizes, strict=True
            )
        ]


def _choose_encoding(
    request: PrepareRequest, paths: list[Path], earlier: Manifest | None
) -> Encoding:
    source, columns, config = request.source, request.columns, request.config
    if earlier is None:
        assert source is not None
        fields = choose_fields(source, columns, paths)
        steps = choose_steps(config.dense_transform, fields.is_public)
        threshold = 1 if config.freq_threshold is None else config.freq_threshold
        return Encoding(fields, steps, config.hash_buckets, threshold, config.max_size)

    fields = Fields.of(earlier)
    differs = {
        "the layout": source not in (None, earlier.source),
        flag("hash_buckets"): config.hash_buckets not in (None, earlier.hash_buckets),
        flag("dense_transform"): config.dense_transform is not None
        and choose_steps(config.dense_transform, fields.is_public) != earlier.dense_transform,
    }
    if not any(differs.values()):
        extended = extended_fields(fields, columns, paths)
        differs["the columns' flags"], fields = extended is None, extended or fields
    for what in filter(differs.get, differs):
        raise InputError(
            f"--extend keeps what {config.extend} was prepared with (`prepare {earlier.source}`), "
            f"and that differs in {what}. Leave that out, or prepare without --extend."
        )
    threshold = earlier.freq_threshold if config.freq_threshold is None else config.freq_threshold
    most = config.max_size or earlier.max_size
    return Encoding(fields, earlier.dense_transform, earlier.hash_buckets, threshold, most)


def _tally_training_rows(
    chunks: list[Chunk], rows: int, work: Work
) -> tuple[list[Path | None], list[Any]]:
    """Where each chunk's counts are, and the notes of the chunks that have training rows."""
    ends = list(accumulate(chunk.rows for chunk in chunks))
    whole = chunks[: sum(end <= rows for end in ends)]
    tallies: list[Path | None] = [chunk.path for chunk in whole]
    notes = [chunk.notes for chunk in whole]
    if head := rows - sum(chunk.rows for chunk in whole):
        last, path = chunks[len(whole)], work.folder / "last tally"
        work.run(
            "Counting",
            0,
            [work.pack_task(path, 1, partial(tally_head, last.path, head, last.notes))],
        )
        tallies.append(path)
        notes.append(read_json("notes", path))
    return tallies + [None] * (len(chunks) - len(tallies)), notes


def _clicks_before(row: int, chunks: list[Chunk]) -> int:
    clicks = 0
    for chunk in chunks:
        if row < chunk.rows:
            with Pack(chunk.path) as pack:
                return clicks + int((pack.read("labels", 0, 0, row) == 1).sum())
        clicks, row = clicks + chunk.notes["clicks"], row - chunk.rows
    return clicks
