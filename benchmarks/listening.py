"""A generated history of users and items, with tastes to learn."""

import numpy as np

TASTES, SHARE_BY_POPULARITY = 3, 0.25


def generate(users: int, items: int, edges: int, seed: int = 0) -> np.ndarray:
    """`[edges, 2]` distinct (user, item) pairs, in random order.

    Items lie on a ring, and both their popularity and the users' activity are log-normal. A user has a few tastes,
    which are places on the ring, and picks popular items near one of them. Some picks go by popularity alone.
    """
    random = np.random.default_rng(seed)
    activity, popularity = random.lognormal(0, 0.8, users), random.lognormal(0, 1.2, items)
    tastes = random.random((users, 1)) + random.normal(0, 0.05, (users, TASTES))
    count = 2 * edges  # some are repeats
    user = random.choice(users, count, p=activity / activity.sum())
    places = tastes[user, random.integers(TASTES, size=count)] + random.laplace(0, 40 / items, count)
    places = np.where(random.random(count) < SHARE_BY_POPULARITY, random.random(count), places % 1)
    item = np.searchsorted(np.cumsum(popularity)[:-1] / popularity.sum(), places)
    pairs = np.column_stack([user, random.permutation(items)[item]])
    _, firsts = np.unique(pairs[:, 0] * items + pairs[:, 1], return_index=True)
    return pairs[np.sort(firsts)[:edges]]
