import dataclasses

import numpy as np
import pytest
import torch

from hpcrec.models.sessions import rng, softmax
from hpcrec.models.sessions.objective import count_targets, summed_loss
from hpcrec.models.sessions.rng import Draw
from hpcrec.models.sessions.softmax import Candidates
from tests.models.sessions.small import (
    CPU,
    FIRST_ITEM,
    one_by_one,
    plain_scores,
    random_sessions,
    rows_of,
    small_model,
)

TUNED = {"cosine_scale": 5.0, "session_items": True}
SUMMED = {"event_input": "sum", "model_width": 4}


def loss_of(model, sessions, draw, ids=None, log_chances=None, exclude_seen=False):
    ids = np.arange(FIRST_ITEM, len(model.items)) if ids is None else ids
    candidates = Candidates(ids, model.items[ids], log_chances)
    return summed_loss(
        model, sessions, rows_of(model, sessions), candidates, draw, CPU, exclude_seen
    )


@pytest.mark.parametrize("exclude_seen", [False, True])
@pytest.mark.parametrize("settings", [{}, TUNED, SUMMED], ids=["plain", "tuned", "summed"])
@pytest.mark.parametrize("objective", ["masked", "causal"])
def test_loss_and_gradients_equal_torchs_cross_entropy(
    objective, settings, exclude_seen, monkeypatch
):
    monkeypatch.setattr(softmax, "_MOST_SCORES", 100)  # Several parts.
    model = small_model(objective=objective, mask_probability=0.4, **settings).double()
    sessions, draw = random_sessions(9), Draw(3, 5, np.arange(9))
    masks = np.split(rng.hidden_events(draw, sessions.lengths, 0.4), sessions.lengths.cumsum())
    losses = []
    for session, hidden in zip(one_by_one(sessions), masks, strict=False):
        causal = objective == "causal"
        for place in range(1, len(hidden)) if causal else np.flatnonzero(hidden):
            shown = np.zeros(place, bool) if causal else hidden
            scores = plain_scores(model, session, shown, place - causal)[FIRST_ITEM:]
            if (target := session.ids[place, 0] - FIRST_ITEM) >= 0:
                seen = {*session.ids[: len(shown), 0][~shown] - FIRST_ITEM} - {target}
                barred = torch.tensor([exclude_seen and i in seen for i in range(len(scores))])
                scores = scores.masked_fill(barred, -torch.inf)
                losses.append(torch.nn.functional.cross_entropy(scores, torch.tensor(target)))
    assert count_targets(sessions, model.config, FIRST_ITEM, draw) == len(losses)
    found = loss_of(model, sessions, draw, exclude_seen=exclude_seen)
    weights = list(model.parameters())
    torch.testing.assert_close(found, sum(losses))
    gradients = (
        torch.autograd.grad(x, weights, materialize_grads=True) for x in (found, sum(losses))
    )
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("objective", ["masked", "causal"])
def test_masks_and_dropout_follow_the_sample_and_not_its_batch(objective):
    model = small_model(objective=objective, dropout=0.3, **TUNED).double()
    sessions, positions = random_sessions(9), np.arange(40, 49)
    whole = loss_of(model, sessions, Draw(3, 5, positions))
    alone = [
        loss_of(model, session, Draw(3, 5, positions[[number]]))
        for number, session in enumerate(one_by_one(sessions))
    ]
    torch.testing.assert_close(whole, sum(alone))
    for other in (Draw(4, 5, positions), Draw(3, 6, positions), Draw(3, 5, positions + 1)):
        assert abs(loss_of(model, sessions, other) - whole) > 1e-3


@pytest.mark.parametrize("settings", [{}, TUNED, SUMMED], ids=["plain", "tuned", "summed"])
def test_item_dropout_equals_training_on_a_table_with_dropped_weights(settings):
    model = small_model(objective="causal", item_dropout=0.3, **settings).double()
    plain = small_model(objective="causal", **settings).double()
    sessions, draw = random_sessions(9), Draw(3, 5, np.arange(9))
    ids = np.arange(len(model.items))
    factors = rng.drop_items(torch.ones_like(model.items), ids, 0.3, draw, CPU)
    plain.load_state_dict(model.state_dict() | {"items": model.items * factors})
    found, wanted = (loss_of(one, sessions, draw) for one in (model, plain))
    (found + wanted).backward()
    assert (factors == 0).any()
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(model.items.grad, plain.items.grad * factors)


def test_item_dropout_drops_its_share_anew_for_each_item_and_step():
    ones, ids = torch.ones(400, 500), np.arange(400)
    first, second = (rng.drop_items(ones, ids, 0.25, Draw(0, step, ids), CPU) for step in (1, 2))
    assert float(first.mean()) == pytest.approx(1, abs=0.01)
    for one, other in ((first, second), (first[1:], first[:-1])):
        assert float((one * other).mean()) == pytest.approx(1, abs=0.02)


def test_dropout_drops_its_share_anew_for_each_token_and_site():
    starts = rng.dropout_starts(Draw(0, 1, np.arange(100)), np.full(100, 4))
    drop = rng.Dropout(rng.dropout_pool(0, 0.25, 500, CPU), torch.from_numpy(starts))
    first, second = (drop(torch.ones(400, 500), None) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert float(first.mean()) == pytest.approx(1, abs=0.01)
    for one, other in ((first, second), (first[1:], first[:-1])):
        assert float((one * other).mean()) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("probability", [0, 0.15, 1])
def test_every_session_hides_an_item_and_shows_one(probability):
    lengths = np.tile([2, 0, 3, 60], 500)
    hidden = rng.hidden_events(Draw(0, 1, np.arange(2000)), lengths, probability)
    counts = np.bincount(rng.places_in(lengths)[0], hidden, 2000)
    assert ((counts > 0) & (counts < lengths))[lengths > 0].all()
    assert counts[3::4].mean() / 60 == pytest.approx(probability, abs=0.02)
    assert hidden[::65].mean() == pytest.approx(0.5, abs=0.07)  # The first of two.


@pytest.mark.parametrize("skew", [0, 0.5, 1])
def test_negatives_are_drawn_with_the_chances_that_they_state(skew):
    counts, stated = np.zeros(40), np.zeros(40)
    for step in range(3000):
        ids, log_chances = rng.negatives(1, step, 12, FIRST_ITEM, 40, skew)
        counts[ids] += 1
        stated[ids] = np.exp(log_chances)
    assert not counts[:FIRST_ITEM].any() and counts[FIRST_ITEM:].all()
    np.testing.assert_allclose(counts / 3000, stated, atol=0.03)
    single = -np.expm1(np.log1p(-stated) / 12)  # Of one draw. The 9th item against the 36th:
    assert single[FIRST_ITEM + 8] / single[FIRST_ITEM + 35] == pytest.approx(4**skew, rel=0.05)


def test_the_log_q_correction_makes_sampled_softmax_estimate_the_full_one():
    model = small_model(items=3000, objective="causal", session_items=True, layers=1)
    sessions, draw = random_sessions(4), Draw(0, 1, np.arange(4))
    samples = [rng.negatives(0, step, 500, FIRST_ITEM, 3000) for step in range(20)]
    with torch.no_grad():
        full = float(loss_of(model, sessions, draw))
        corrected = [loss_of(model, sessions, draw, i, torch.tensor(q)) for i, q in samples]
        uncorrected = loss_of(model, sessions, draw, samples[0][0])
    assert np.mean(corrected) == pytest.approx(full, rel=0.01)
    assert uncorrected < 0.9 * full


def test_each_target_gets_its_own_negatives_from_a_pool_whatever_its_batch():
    pooled = {"softmax": "sampled", "negatives": 300, "negative_pool": 1500}
    model = small_model(items=3000, objective="causal", layers=1).double()
    sessions, positions = random_sessions(9), np.arange(9)
    with torch.no_grad():
        full = float(loss_of(model, sessions, Draw(0, 1, positions)))
        model.config = dataclasses.replace(model.config, **pooled)
        ids, chances = rng.negatives(0, 1, 1500, FIRST_ITEM, 3000, 0)
        whole = loss_of(model, sessions, Draw(0, 1, positions), ids, torch.tensor(chances))
        alone = [
            loss_of(model, session, Draw(0, 1, positions[[number]]), ids, torch.tensor(chances))
            for number, session in enumerate(one_by_one(sessions))
        ]
        plain = float(loss_of(model, sessions, Draw(0, 1, positions), ids))
    torch.testing.assert_close(whole, sum(alone))
    assert float(whole) == pytest.approx(full, rel=0.01)
    targets = count_targets(sessions, model.config, FIRST_ITEM, Draw(0, 1, positions))
    assert (full - plain) / targets == pytest.approx(np.log(3000 / 300), abs=0.05)

    asked = np.ones(400, bool)
    subsets = rng.Subsets.drawn(Draw(0, 1, np.arange(100)), np.full(100, 4), asked, 0.25, 500, CPU)
    kept = ~subsets.left_out(slice(None), 500)
    assert float((kept[1:] & kept[:-1]).float().mean()) == pytest.approx(0.25**2, abs=0.005)
