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
    as_matrix,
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


def test_repeats_are_boosted_once_and_the_newest_item_is_not():
    model = small_model(8, objective="causal", session_items=True, repeat_boost=3)
    histories = histories_of(random_sessions(20, items=8, shortest=1), model.config)
    found = rank(model, histories, 8 - FIRST_ITEM)
    model.double()
    for number, history in enumerate(one_by_one(histories)):
        items = history.ids[:, 0]
        scores = plain_scores(model, history, [False] * len(items), len(items) - 1).detach().numpy()
        scores[[*{*items} - {items[-1]}]] += 3
        np.testing.assert_allclose(found.scores[number], scores[found.ids[number]], atol=1e-10)


def test_a_new_day_halves_the_earlier_strengths_and_renewed_items_have_none():
    random, rule = np.random.default_rng(0), successors.RULES["wide"]
    days = [[random.integers(1, size, 12) for _ in range(4)] for size in (15, 20)]
    first, second = (
        successors.count_successors([(np.full(4, 12), np.hstack(day))], FIRST_ITEM, size, rule)
        for day, size in zip(days, (15, 20), strict=True)
    )
    found = successors.add_day(successors.carried_over(first, 20, np.array([4, 9])), second)
    (old, _, old_recency), (new, _, new_recency) = (counted_boosts("wide", day) for day in days)
    assert old[4].any() and old[:, 9].any()
    old[[4, 9]] = old[:, [4, 9]] = old_recency[[4, 9]] = 0
    expected = (old / 2 + new)[:, FIRST_ITEM:]
    np.testing.assert_allclose(as_matrix(found)[:, FIRST_ITEM:], expected, atol=1e-5)
    np.testing.assert_allclose(found["recency"], old_recency / 2 + new_recency, atol=1e-5)


def counted_boosts(rule, histories):
    """As the manual has them: [item, successor], the weights by age, and [item]."""
    counts, events, late = np.zeros((20, 20)), np.zeros(20), np.zeros(20)
    for items in histories:
        for place, item in enumerate(items):
            events[item] += 1
            late[item] += 0.5 ** (len(items) - 1 - place)
            for distance, other in enumerate(items[place + 1 :]):
                near = 1 if distance == 0 else 0.3 * (distance < 3)
                wide = (1 if distance == 0 else 0.5 * (distance < 10)) * (8 / len(items)) ** 0.2
                counts[item, other] += near if rule == "near" else wide
    counts[:FIRST_ITEM], damping = 0, 1 + events[:, None] / 100
    if rule == "near":
        return np.log1p(counts) / damping, (1, 0.35, 0.12), 0
    lean = np.log((1 + late) / (1 + events * late.sum() / events.sum()))
    strengths = np.log(2) / np.log(4 / 3) * np.log1p(counts / 3) / damping
    need = (8 * len(histories) / events.sum()) ** 0.5
    return need * strengths, (1, 0.5, 0.35), need * lean / 2


@pytest.mark.parametrize("rule", successors.RULES)
@pytest.mark.parametrize("excludes", [False, True])
@pytest.mark.parametrize("session_items", [False, True])
def test_successors_add_their_counts_to_the_scores(session_items, excludes, rule, monkeypatch):
    monkeypatch.setattr(successors, "_MOST_WAITING", 50)
    boost = {"successor_boost": 2, "successor_rule": rule}
    model = small_model(20, objective="causal", session_items=session_items, **boost)
    random = np.random.default_rng(0)  # Some items follow no other, and the scan finds them.
    pieces = [[random.integers(1, 20, length) for length in piece] for piece in ([2, 24], [7, 3])]
    strengths, shares, recency = counted_boosts(rule, [*pieces[0], *pieces[1]])
    packed = [(np.array([*map(len, piece)]), np.concatenate(piece)) for piece in pieces]
    counted = successors.count_successors(packed, FIRST_ITEM, 20, successors.RULES[rule])
    model.successors.load_state_dict({name: torch.tensor(one) for name, one in counted.items()})
    histories = histories_of(random_sessions(7, items=20, shortest=1), model.config)
    seen = newest_first(histories.lengths, histories.ids[:, 0], SPAN) if excludes else None
    found = rank(model, histories, 10, seen)
    model.double()
    for number, history in enumerate(one_by_one(histories)):
        items = history.ids[:, 0]
        scores = plain_scores(model, history, [False] * len(items), len(items) - 1).detach().numpy()
        scores += 2 * recency
        for item, share in zip(items[::-1], shares, strict=False):
            scores += 2 * share * strengths[item]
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
