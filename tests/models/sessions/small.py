"""A small session model with weights large enough to show every term."""

import numpy as np
import torch

from hpcrec.models.factory import ModelFactory
from hpcrec.models.sessions.bins import lay_out
from hpcrec.models.sessions.config import SessionConfig, XlnetConfig
from hpcrec.models.sessions.model import NextItemModel, Shape
from hpcrec.models.sessions.prompts import Sessions
from hpcrec.models.sessions.rng import Dropout
from hpcrec.runtime.device import Device
from hpcrec.runtime.meter import Meter

CPU = Device(torch.device("cpu"), Meter())
SPAN, FIRST_ITEM = 6, 2


def small_model(items=30, layers=2, dropout=0.0, **settings):
    torch.manual_seed(0)
    small = {"model_width": 8, "max_session_length": SPAN}
    shape, config = Shape((items, 5), 1, 4, FIRST_ITEM), SessionConfig(**small | settings)
    encoder = ModelFactory(XlnetConfig(layers=layers, heads=2, dropout=dropout))
    model = NextItemModel(shape, config, encoder, CPU.target)
    model.categories = torch.nn.Parameter(torch.empty(5, 4))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return model


def random_sessions(count, seed=0, items=12, shortest=2, longest=SPAN):
    """With repeats, and with the unknown item 1."""
    random = np.random.default_rng(seed)
    lengths = random.integers(shortest, longest + 1, count)
    ids = random.integers((1, 0), (items, 5), (lengths.sum(), 2))
    return Sessions(lengths, ids, random.normal(size=(len(ids), 1)).astype(np.float32))


def one_by_one(sessions):
    cuts = np.cumsum(sessions.lengths)[:-1]
    parts = zip(np.split(sessions.ids, cuts), np.split(sessions.numbers, cuts), strict=True)
    return [Sessions(np.array([len(ids)]), ids, numbers) for ids, numbers in parts]


def rows_of(model, sessions):
    items, categories = torch.from_numpy(sessions.ids).T
    return torch.stack([model.items[items], model.categories[categories]], dim=1)


def plain_scores(model, session, hidden, query):
    """Every item's score at one place of one session, with loops in place of indices."""
    config, length, causal = model.config, len(hidden), model.config.objective == "causal"
    table = model.items
    if config.cosine_scale:
        table = table / table.norm(dim=1, keepdim=True)
    tokens = []
    for place in range(length):
        if hidden[place]:
            tokens.append(model.mask[0])
            continue
        item, category = session.ids[place]
        number = model.numeric(torch.tensor(session.numbers[place], dtype=table.dtype)).relu()
        features = [table[item] * (2 if config.cosine_scale else 20), model.categories[category]]
        if config.event_input == "sum":
            sides = model.sides(torch.cat([features[1], number]))
            tokens.append(2 * table[item] / table[item].norm() + sides)
        else:
            tokens.append(model.project(torch.cat([*features, number])).relu())
    bins = lay_out(np.array([length]), np.arange(length), SPAN, causal, CPU)
    state = model.xlnet.encode(torch.stack(tokens), bins, Dropout())[query]
    vector, boosts = model.output(state), torch.zeros(len(table), dtype=table.dtype)
    for place in range(query + 1 if causal else length) if config.session_items else ():
        if not hidden[place] and (item := session.ids[place, 0]) >= FIRST_ITEM:
            boost, weight = model.by_distance(state).view(-1, 2)[SPAN - 1 + query - place]
            boosts[item] += boost
            vector = vector + weight.exp() * table[item]
    if config.cosine_scale:
        vector = config.cosine_scale * vector / vector.norm()
    return table @ vector + boosts


def as_matrix(buffers):
    """Counted successors, as the strength of each item after each."""
    matrix = np.zeros((len(buffers["items"]),) * 2)
    np.add.at(matrix, (np.arange(len(matrix))[:, None], buffers["items"]), buffers["strengths"])
    return matrix
