"""Made-up users whose next item tends to lie a little after their last."""

import numpy as np


def made_up_histories(users=60, items=70, seed=0, longest=14):
    """{user: items}, with repeats."""
    random = np.random.default_rng(seed)
    steps = (random.choice([0, 1, 1, 1, 2, 2, 9], n) for n in random.integers(3, longest, users))
    walks = ((random.integers(items) + own.cumsum()) % items for own in steps)
    return {f"u{user}": [f"i{item}" for item in walk] for user, walk in enumerate(walks)}


def write_lines(path, histories):
    path.write_text("".join(f"{user} {' '.join(items)}\n" for user, items in histories.items()))
    return path
