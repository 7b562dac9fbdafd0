"""The training loss of a batch of sessions, each of which has two events or more, or none."""

import math

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.models.sessions.config import SessionConfig
from hpcrec.models.sessions.model import NextItemModel
from hpcrec.models.sessions.prompts import ModelInput, Sessions
from hpcrec.models.sessions.rng import Draw, Subsets, drop_items, hidden_events, places_in
from hpcrec.models.sessions.softmax import Candidates, cross_entropies
from hpcrec.runtime.device import Device


def count_targets(sessions: Sessions, config: SessionConfig, first_item: int, draw: Draw) -> int:
    """An unknown item is no target."""
    return int((sessions.ids[_asked(sessions, config, draw), 0] >= first_item).sum())


def summed_loss(
    model: NextItemModel,
    sessions: Sessions,
    rows: torch.Tensor,
    candidates: Candidates,
    draw: Draw,
    device: Device,
    exclude_seen: bool = False,
) -> torch.Tensor:
    """Over the targets. `rows` is [events, tables, dimension]. All rows are the tables' own."""
    if share := model.config.item_dropout:
        items = drop_items(rows[:, 0], sessions.ids[:, 0], share, draw, device)
        rows = torch.cat([items[:, None], rows[:, 1:]], 1)
    drawn = drop_items(candidates.rows, candidates.ids, share, draw, device)
    candidates = candidates._replace(rows=model.comparable(drawn))
    asked = _asked(sessions, model.config, draw)
    if model.config.objective == "masked":
        shown, prompt = ~asked, ModelInput.masked(sessions, asked)
    else:
        shown, prompt = np.roll(asked, -1), ModelInput.every_next(sessions.without_last())
    shown_rows = rows.index_select(0, device.put_index(np.flatnonzero(shown)))
    answers = model(prompt, shown_rows, device, draw)
    targets = sessions.ids[asked, 0]
    target_rows = rows[:, 0].index_select(0, device.put_index(np.flatnonzero(asked)))
    seen, wanted = prompt.shown_items() if exclude_seen else None, model.comparable(target_rows)
    if model.config.softmax == "sampled" and model.config.negative_pool > model.config.negatives:
        candidates = _shared_out(candidates, sessions, asked, model.config, draw, device)
    losses = cross_entropies(answers, targets, wanted, candidates, device, seen)
    return (losses * device.put(targets >= model.shape.first_item)).sum()


def _shared_out(
    pool: Candidates,
    sessions: Sessions,
    asked: Array,
    config: SessionConfig,
    draw: Draw,
    device: Device,
) -> Candidates:
    share = min(1, config.negatives / len(pool.ids))
    subsets = Subsets.drawn(draw, sessions.lengths, asked, share, config.negative_pool, device)
    log_chances = None if pool.log_chances is None else pool.log_chances + math.log(share)
    return pool._replace(log_chances=log_chances, subsets=subsets)


def _asked(sessions: Sessions, config: SessionConfig, draw: Draw) -> Array:
    if config.objective == "masked":
        return hidden_events(draw, sessions.lengths, config.mask_probability)
    return places_in(sessions.lengths)[1] > 0
