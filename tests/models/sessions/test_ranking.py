from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pytest
import torch

from hpcrec.models.sessions import baselines as counting
from hpcrec.models.sessions import ranking, successors
from hpcrec.models.sessions.ranking import NO_ITEM, ArrayCatalogue, Recommender, histories_of
from hpcrec.tasks.next_item.records import newest_first
from tests.models.sessions.small import (
    CPU,
    FIRST_ITEM,
    SPAN,
    one_by_one,
    plain_scores,
    random_sessions,
    rows_of,
    small_model,
)


def rank(model, histories, k, seen=None):
    catalogue = ArrayCatalogue(model.items.detach().numpy(), FIRST_ITEM)
    return Recommender(model, CPU).rank(histories, rows_of(model, histories), catalogue, k, seen)


@pytest.mark.parametrize("items", [12, 300])
@pytest.mark.parametrize("settings", [{}, {"cosine_scale": 5.0, "session_items": True}])
@pytest.mark.parametrize("objective", ["masked", "causal"])
def test_the_ranking_is_that_of_all_scores(objective, settings, items, monkeypatch):
    monkeypatch.setattr(ranking, "PIECE_ITEMS", 37)
    monkeypatch.setattr(ranking, "_QUERIES_AT_A_TIME", 3)
    monkeypatch.setattr(ranking, "MOST_PAIRS", 8 * SPAN)
    model = small_model(items, objective=objective, dropout=0.5, **settings)
    histories = histories_of(random_sessions(7, shortest=1, longest=9), model.config)
    assert histories.lengths.max() == SPAN - 1
    found, asked = rank(model, histories, 15), np.arange(2, 9)
    model.double()
    for number, history in enumerate(one_by_one(histories)):
        hidden = [False] * len(history.ids) + [True] * (objective == "masked")
        scores = plain_scores(model, history, hidden, len(hidden) - 1).detach().numpy()
        best = (FIRST_ITEM + np.argsort(-scores[FIRST_ITEM:]))[:15]
        assert found.ids[number].tolist() == [*best, *[NO_ITEM] * (15 - len(best))]
        np.testing.assert_allclose(found.scores[number, : len(best)], scores[best], atol=1e-10)
        assert found.score_of(asked)[number] == pytest.approx(scores[asked[number]], abs=1e-10)
        total = np.logaddexp.reduce(scores[FIRST_ITEM:])
        assert found.log_totals[number] == pytest.approx(total, abs=1e-5)


@pytest.mark.parametrize("excludes", [False, True])
@pytest.mark.parametrize("session_items", [False, True])
def test_successors_add_their_counts_to_the_scores(session_items, excludes, monkeypatch):
    monkeypatch.setattr(successors, "_MOST_WAITING", 50)
    model = small_model(20, objective="causal", session_items=session_items, successor_boost=2)
    pieces, counts, events = (
        [random_sessions(30, n, items=20) for n in (1, 2)],
        Counter(),
        Counter(),
    )
    for items in (one.ids[:, 0] for piece in pieces for one in one_by_one(piece)):
        events.update(items)
        for distance, share in ((1, 1), (2, 0.3), (3, 0.3)):
            for pair in zip(items, items[distance:], strict=False):
                counts[pair] += share * (min(pair) >= FIRST_ITEM)
    counted = successors.count_successors(
        [(p.lengths, p.ids[:, 0]) for p in pieces], FIRST_ITEM, 20
    )
    model.successors.items, model.successors.strengths = map(torch.from_numpy, counted)
    histories = histories_of(random_sessions(7, items=20, shortest=1), model.config)
    seen = newest_first(histories.lengths, histories.ids[:, 0], SPAN) if excludes else None
    found = rank(model, histories, 10, seen)
    model.double()
    for number, history in enumerate(one_by_one(histories)):
        items = history.ids[:, 0]
        scores = plain_scores(model, history, [False] * len(items), len(items) - 1).detach().numpy()
        for item, share in zip(items[::-1], (1, 0.35, 0.12), strict=False):
            strengths = np.log1p([counts[item, other] for other in range(20)])
            scores += 2 * share * strengths / (1 + events[item] / 100)
        scores[[*range(FIRST_ITEM), *items[: len(items) * excludes]]] = -np.inf
        assert found.ids[number].tolist() == np.argsort(-scores)[:10].tolist()
        np.testing.assert_allclose(found.scores[number], np.sort(scores)[::-1][:10], atol=1e-5)
        assert found.log_totals[number] == pytest.approx(np.logaddexp.reduce(scores), abs=1e-5)


def test_the_counting_baselines_equal_counters(monkeypatch):
    monkeypatch.setattr(counting, "_MOST_COUNTS", 1000)  # Merges often, and forgets nothing.
    baselines, successors = counting.Counting(FIRST_ITEM), defaultdict(Counter)
    for day in range(2):
        baselines.start_day()
        popular = Counter()
        for piece in range(3):
            sessions = random_sessions(30, 3 * day + piece, items=25)
            baselines.add(sessions)
            for items in (session.ids[:, 0].tolist() for session in one_by_one(sessions)):
                popular.update(item for item in items if item >= FIRST_ITEM)
                for pair in pairwise(items):
                    successors[pair[0]].update(pair[1:] if min(pair) >= FIRST_ITEM else ())

    def ordered(counts):
        return sorted(counts, key=lambda item: (-counts[item], item))

    histories = np.random.default_rng(0).integers(1, 25, (40, 12))
    histories[::2, 3:] = 0
    found = baselines.recommend(histories, 20)
    leading = counting.Counting(FIRST_ITEM, *baselines.leading(3))
    assert len(baselines.leading(3)[0]) < len(baselines.leading(20)[0])
    for name, items in leading.recommend(histories, 3).items():
        assert np.array_equal(items, found[name][:, :3])
    for number, (last, *earlier) in enumerate(histories.tolist()):
        own = [*dict.fromkeys(item for item in earlier if item >= FIRST_ITEM and item != last)]
        lists = [own[:6], ordered(successors[last]), ordered(popular)]
        for first, name in zip((2, 1, 0), counting.BASELINES, strict=True):
            expected = [*dict.fromkeys(item for items in lists[first:] for item in items)][:20]
            assert found[name][number].tolist() == expected


def test_past_their_limit_the_baselines_keep_the_frequent_pairs(monkeypatch):
    monkeypatch.setattr(counting, "_MOST_COUNTS", 8)
    counts = counting._Counts()
    counts.add(np.array([*range(20), 7, 7]), np.array([*range(20), 7, 7]) + 1)
    found = counts.most_frequent(np.arange(20), 1)[:, 0]
    assert found[7] == 8 and (found >= 0).sum() == 4
