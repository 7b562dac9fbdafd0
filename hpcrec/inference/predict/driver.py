"""`predict`: ranks take units of the input in turn, and rank 0 writes their scores in order."""

import logging
import time
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

import torch

from hpcrec.comm.world import World
from hpcrec.data.raw.inputs import list_inputs
from hpcrec.errors import InputError
from hpcrec.inference.config import PredictConfig, SpellingConfig
from hpcrec.inference.description import VOCABULARY
from hpcrec.inference.model import open_job, open_scorer, watched_model
from hpcrec.inference.predict import inputs, npy, output
from hpcrec.inference.predict.input_checks import check_prepared
from hpcrec.inference.scorer import Scored, Task, UnseenCounts
from hpcrec.storage.outputs import check_file, scratch_beside
from hpcrec.storage.watching import WatchedFiles
from hpcrec.training.setup import machine

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 60


def predict(
    model: Path,
    given: list[Path],
    out: Path,
    config: PredictConfig,
    spelling: SpellingConfig,
    world: World,
) -> None:
    """Collective."""
    paths, out = world.from_root(lambda: _checked_paths(model, given, out, config.overwrite))
    logs, weights = WatchedFiles(paths), watched_model(model)
    target = machine.choose_device(config.device, world)
    opened = open_scorer(model, target, config.model, logger.warning)
    job = open_job(opened, config, spelling)
    with logs.checking():
        world.from_root(lambda: check_prepared(paths, opened.scorer, config.encoded))
        if any(map(npy.is_npy, paths)):
            source = npy.of_npy(paths, given, job, wraps_ids=opened.scorer.scaling is None)
        else:
            source = inputs.of_files(paths, given, job, world)
    threads, tally = machine.size_thread_pool(world), UnseenCounts()
    started = said = time.monotonic()
    with ExitStack() as stack:
        if world.is_root:
            write = stack.enter_context(output.writing(out, job.schema(source)))
        scratch = world.from_root(lambda: stack.enter_context(scratch_beside(out)))
        own = islice(job.tasks(source, scratch, world), world.rank, None, world.size)
        results = stack.enter_context(closing(_in_threads(own, threads)))
        checked = _checked(results, logs, weights)
        while world.largest((result := next(checked, None)) is not None):
            for scored in filter(None, world.collect(result)):
                write(scored.table)
                tally.add(scored.tally)
            if time.monotonic() > said + _SECONDS_BETWEEN_LINES:
                logger.info(f"{tally.rows:,} rows so far.")
                said = time.monotonic()
        world.from_root(lambda: _refuse_mostly_faults(tally))
    seconds = time.monotonic() - started
    logger.info(f"Wrote {out} from {tally.rows:,} rows, at {tally.rows / seconds:,.0f} rows/s.")
    for note in _notes(tally, source.header_lines):
        logger.info(note)
    for text in tally.unseen.warnings() if world.is_root else ():
        logger.warning(text)


def _checked_paths(
    model: Path, given: list[Path], out: Path, overwrite: bool
) -> tuple[list[Path], Path]:
    output.is_csv(out)
    paths = list_inputs(given, allow_missing_days=True)
    out = check_file(out, [*paths, model / VOCABULARY], overwrite)
    output.is_csv(out)  # A link may lead to another name.
    if not any(path.is_dir() for path in given):
        return given, out  # `prepare` would sort days, but scores keep the order of their rows.
    for folder in given:
        if folder.is_dir() and out.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"--out {out} would become a part of {folder}. Write it elsewhere.")
    return [path for one in given for path in list_inputs([one], allow_missing_days=True)], out


def _refuse_mostly_faults(tally: UnseenCounts) -> None:
    if tally.skipped > tally.rows:
        which = "most rows are" if tally.rows else "every row is"
        raise InputError(f"{which} faulty. In the first, {tally.first_fault}")


def _checked(results: Iterator[Scored], *watched: WatchedFiles) -> Iterator[Scored]:
    """A rank's results end only once it knows that their inputs have stayed as they were."""
    with ExitStack() as stack:
        for files in watched:
            stack.enter_context(files.checking())
        yield from results


def _in_threads(tasks: Iterator[Task], threads: int) -> Generator[Scored, None, None]:
    """Each thread does a whole task alone, so that reading scales too and no sum changes."""
    pending: deque[Future[Scored]] = deque()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(threads, "scorer", torch.set_num_threads, (1,))
    try:
        for task in tasks:
            pending.append(pool.submit(task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _notes(tally: UnseenCounts, header_lines: int) -> Iterator[str]:
    counts = tally.unseen.counts()
    unseen = [f"{name} {count:,}" for name, count in counts.most_common() if count]
    if tally.unseen:
        by_column = f" By column: {', '.join(unseen)}." if unseen else ""
        yield f"{counts.total():,} values were unseen or rare in training.{by_column}"
    if tally.skipped:
        yield f"Skipped {tally.skipped:,} faulty rows. In the first, {tally.first_fault}"
    if (blank := tally.blank_lines - header_lines) > 0:
        yield f"{blank:,} lines have no score, as they hold no value or repeat the header."
