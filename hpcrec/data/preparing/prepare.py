"""`prepare` for click logs: parse once, count the training rows, then encode every split."""

import dataclasses
from functools import partial
from pathlib import Path

from hpcrec.data.manifest import MANIFEST, Manifest, read_manifest
from hpcrec.data.preparing import summary
from hpcrec.data.preparing.click_chunks import Encoding
from hpcrec.data.preparing.click_stages import ClickStages
from hpcrec.data.preparing.destination import Destination
from hpcrec.data.preparing.estimate import estimate
from hpcrec.data.preparing.job import Job
from hpcrec.data.preparing.splits import held_out_files
from hpcrec.data.raw.config import ColumnsConfig, PrepareConfig
from hpcrec.data.raw.dense import choose_steps
from hpcrec.data.raw.fields import Fields, choose_fields
from hpcrec.data.raw.inputs import list_inputs
from hpcrec.errors import InputError
from hpcrec.options import flag
from hpcrec.schema import SPLITS


def prepare_clicks(
    source: str | None,
    given: list[Path],
    out: Path,
    columns: ColumnsConfig,
    config: PrepareConfig,
    job: Job,
) -> int:
    """Collective. Gives the exit status. With --extend, `source` may be left out."""
    world = job.world
    paths = world.from_root(lambda: list_inputs(given, config.allow_missing_days))
    earlier = _earlier(config.extend, out) if config.extend else None
    encoding = world.from_root(partial(_choose_encoding, source, paths, columns, config, earlier))
    held_out = held_out_files(paths, config)
    layouts = job.find_layouts(paths, encoding.fields.finder(), given)
    if job.config.dry_run:
        job.say(world.from_root(lambda: estimate(layouts, encoding, config.shuffle, out)))
        return 0
    destination = Destination(out, MANIFEST, lambda name: name in SPLITS)
    stages = ClickStages(layouts, held_out, encoding, config, earlier, destination.staging, job)
    settings = dataclasses.asdict(encoding), dataclasses.asdict(config)
    also_read = [config.extend / MANIFEST] if config.extend else []
    status = job.run(destination, layouts, settings, stages.run, also_read)
    if status == 0 and world.is_root and (manifest := read_manifest(out)):
        job.say(summary.describe(manifest, out))
    return status


def _earlier(folder: Path, out: Path) -> Manifest:
    if folder.resolve() == out.resolve():
        raise InputError("--extend leaves its dataset as it is. Give another folder as --out.")
    if (manifest := read_manifest(folder)) is None:
        raise InputError(
            f"--extend {folder} has no {MANIFEST}. Give the --out of `hpcrec prepare`."
        )
    return manifest


def _choose_encoding(
    source: str | None,
    paths: list[Path],
    columns: ColumnsConfig,
    config: PrepareConfig,
    earlier: Manifest | None,
) -> Encoding:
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
    if not any(differs.values()) and columns != ColumnsConfig():
        differs["the columns' flags"] = choose_fields(earlier.source, columns, paths) != fields
    for what in filter(differs.get, differs):
        raise InputError(
            f"--extend keeps what {config.extend} was prepared with (`prepare {earlier.source}`), "
            f"and that differs in {what}. Leave that out, or prepare without --extend."
        )
    threshold = earlier.freq_threshold if config.freq_threshold is None else config.freq_threshold
    most = config.max_size or earlier.max_size
    return Encoding(fields, earlier.dense_transform, earlier.hash_buckets, threshold, most)
