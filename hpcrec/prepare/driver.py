"""`prepare` for any kind of log: parse it once, run its own stages, and publish the dataset."""

import dataclasses
import logging
from contextlib import closing
from typing import Any

import pyarrow as pa

from hpcrec.comm.world import World
from hpcrec.data.raw.config import DEFAULT_MEMORY, JobConfig
from hpcrec.data.raw.given_splits import list_split_inputs, refuse_empty_splits
from hpcrec.data.raw.pieces import text_bytes
from hpcrec.data.raw.text.layout import Layout, find_layouts
from hpcrec.data.unseen_shares import unseen_warnings, with_usual_shares
from hpcrec.errors import STOPPED_EARLY, InputError
from hpcrec.prepare.budget import PROGRAM_BYTES, Budget
from hpcrec.prepare.destination import SCRATCH, Destination, digest_of, stamp_of
from hpcrec.prepare.estimate import estimate
from hpcrec.prepare.parsing import Parser, write_bad_rows
from hpcrec.prepare.read_ahead import is_large
from hpcrec.prepare.stages import PrepareRequest, Stages
from hpcrec.prepare.vocabulary.retiring import retirement_lines
from hpcrec.prepare.work import Stopped, Work
from hpcrec.schema import SPLITS
from hpcrec.storage.outputs import check_folder
from hpcrec.storage.watching import WatchedFiles

logger = logging.getLogger(__name__)


def prepare(
    kind: type[Stages[Any]], kind_if_split: type[Stages[Any]], request: PrepareRequest, world: World
) -> int:
    """Collective. The second kind is for a log that comes split. Returns the exit status."""
    config, job = request.config, request.job
    out = world.from_root(lambda: check_folder(request.out))
    given = request.inputs, request.flagged, config.allow_missing_days, request.splitting_flag
    paths, given_splits = world.from_root(lambda: list_split_inputs(*given))
    kind = kind_if_split if given_splits else kind
    named = [path for own in (request.inputs, *request.flagged.values()) for path in own]
    request = dataclasses.replace(request, inputs=named, out=out, given_splits=given_splits)
    extended = [config.extend / kind.MANIFEST] if config.extend else []
    logs, earlier = WatchedFiles(paths), WatchedFiles(extended)
    stages = world.from_root(lambda: kind(request, paths, _extended_manifest(kind, request)))
    with logs.checking():
        layouts = find_layouts(paths, stages.finder(), request.inputs, world, stages.rules)
    refuse_empty_splits(given_splits, [layout.path for layout in layouts])
    if job.dry_run:
        logger.info(world.from_root(lambda: estimate(layouts, stages, out)))
        return 0

    size = world.from_root(lambda: sum(map(text_bytes, layouts)))
    budget = _budget(size, job, world)
    inputs = [*(layout.path for layout in layouts), *extended]
    inputs += filter(None, [request.sessions.item_features])
    settings = stages.settings, dataclasses.asdict(config), [*given_splits.values()]
    identity = world.from_root(
        lambda: digest_of([[*map(stamp_of, inputs)], settings, budget.bytes])
    )
    destination = Destination(out, kind.MANIFEST, kind.is_content)
    pa.set_cpu_count(1)
    try:
        with destination.staged(inputs, identity, job.overwrite, world) as check_lock:
            if check_lock is not None:
                scratch = destination.staging / SCRATCH
                work = Work(scratch, budget, world, check_lock, is_large(size))
                with earlier.checking(), closing(work):
                    _build(stages, layouts, size, logs, work, job)
    except Stopped:
        logger.info("Stopped by a signal. To go on, run the same command.")
        return STOPPED_EARLY
    if world.is_root:
        manifest: Any = kind.read_manifest(out)
        logger.info("\n".join([*retirement_lines(manifest), kind.describe(manifest, out)]))
        last = len(manifest.extends) - 1
        for text in unseen_warnings(manifest, out, last, SPLITS) if manifest.extends else ():
            logger.warning(text)
    return 0


def _build(
    stages: Stages[Any],
    layouts: list[Layout],
    size: int,
    logs: WatchedFiles,
    work: Work,
    job: JobConfig,
) -> None:
    parser = Parser(stages.collector, stages.parser_settings, job.bad_rows == "skip", logs)
    with logs.checking():
        parsed = parser.parse(layouts, size, stages.READING_SHARE, work)
    skipped_rows = sum(chunk.skipped for chunk in parsed)
    if manifest := stages.encode([chunk for chunk in parsed if chunk.rows], skipped_rows, work):
        if first_fault := write_bad_rows(parsed, stages.folder):
            logger.info(f"The first skipped row is {first_fault}")
        lineage = stages.extension.for_manifest(stages.folder)
        manifest = dataclasses.replace(manifest, **lineage)
        with_usual_shares(manifest, stages.folder, stages.earlier).write(stages.folder)


def _extended_manifest(kind: type[Stages[Any]], request: PrepareRequest) -> Any:
    folder = request.config.extend
    if folder is None:
        return None
    if folder.resolve() == request.out.resolve():
        raise InputError("--extend leaves its dataset as it is. Give another folder as --out.")
    if (manifest := kind.read_manifest(folder)) is None:
        command = f"hpcrec prepare {request.source or ''}".strip()
        raise InputError(
            f"--extend {folder} has no {kind.MANIFEST}. Give the --out of `{command}`."
        )
    return manifest


def _budget(size: int, job: JobConfig, world: World) -> Budget:
    memory = DEFAULT_MEMORY if job.memory is None else job.memory
    budget = world.from_root(lambda: Budget.of(memory, size))
    if memory < PROGRAM_BYTES + budget.bytes:
        logger.info(
            f"--memory cannot be held: the program itself takes up to {PROGRAM_BYTES >> 20}M. "
            f"Data is kept within {budget.bytes / (1 << 20):.3g}M."
        )
    return budget
