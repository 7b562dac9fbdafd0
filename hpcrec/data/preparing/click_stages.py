"""The stages from a click log's layouts to its manifest."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from hpcrec.data.manifest import CategoricalFeature, DenseFeature, Manifest, vocabulary_path
from hpcrec.data.preparing.click_chunks import ClickCollector, Encoding, tally_head
from hpcrec.data.preparing.encoder import Encoder
from hpcrec.data.preparing.job import Job
from hpcrec.data.preparing.moments import Moments
from hpcrec.data.preparing.pack import Pack, read_json
from hpcrec.data.preparing.parsing import Chunk, Parser, write_bad_rows
from hpcrec.data.preparing.parts import write_splits
from hpcrec.data.preparing.runs import Run
from hpcrec.data.preparing.splits import split_borders
from hpcrec.data.preparing.vocabulary import Feature, Vocabulary, build_vocabularies
from hpcrec.data.preparing.work import Work
from hpcrec.data.raw.config import PrepareConfig
from hpcrec.data.raw.layout import Layout
from hpcrec.schema import SPLITS

# About how the time divides, for telling how much is left.
_READING, _COUNTING, _WRITING = 0.55, 0.2, 0.25


@dataclass(frozen=True)
class ClickStages:
    layouts: list[Layout]
    held_out: list[Path]
    encoding: Encoding
    config: PrepareConfig
    earlier: Manifest | None
    folder: Path
    job: Job

    def run(self, work: Work) -> None:
        encoding, config, fields = self.encoding, self.config, self.encoding.fields
        settings = dataclasses.asdict(fields), encoding.dense_steps, encoding.hash_buckets
        parser = Parser(
            partial(ClickCollector, encoding), settings, self.job.config.bad_rows == "skip"
        )
        parsed = parser.parse(self.layouts, _READING, work)
        chunks = [chunk for chunk in parsed if chunk.rows]
        borders = split_borders(chunks, self.held_out, fields.source, config)

        tallies, notes = _tally_training_rows(chunks, borders[1], work)
        moments = [
            Moments.joined(parts) for parts in zip(*(n["moments"] for n in notes), strict=True)
        ]
        features = [self._feature(table, chunks, tallies) for table in range(len(fields.tables))]
        vocabularies = build_vocabularies(features, _COUNTING, work)
        dense, categorical = self._dense(moments), self._categorical(chunks, vocabularies)

        for split in SPLITS if work.world.is_root else ():
            (self.folder / split).mkdir(exist_ok=True)
        encoder, seed = (
            Encoder(chunks, dense, categorical, vocabularies),
            config.seed if config.shuffle else None,
        )
        splits = write_splits(encoder, borders, seed, self.folder, _WRITING, work)
        if not work.world.is_root:
            return
        if first_fault := write_bad_rows(parsed, self.folder):
            self.job.say(f"The first skipped row is {first_fault}")
        clicks = [_clicks_before(border, chunks) for border in borders]
        empty_bags = [sum(bags) for bags in zip(*(n["empty_bags"] for n in notes), strict=True)]
        statistics = {
            "clicks": {split: clicks[i + 1] - clicks[i] for i, split in enumerate(SPLITS)},
            "skipped_rows": sum(chunk.skipped for chunk in parsed),
            "dense_nulls": [feature.missing for feature in moments],
            "empty_bags": empty_bags,
            "tables": [dict(sorted(vocabulary.figures.items())) for vocabulary in vocabularies],
        }
        earlier = self.earlier
        Manifest(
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
        ).write(self.folder)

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
                return clicks + int(pack.read("labels", 0, 0, row).sum(dtype=int))
        clicks, row = clicks + chunk.notes["clicks"], row - chunk.rows
    return clicks
