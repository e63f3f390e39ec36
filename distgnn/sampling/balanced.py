"""An order of seeds in which all classes are equally frequent."""

from collections.abc import Callable

import numpy as np

from distgnn import _native
from distgnn.graph import Seeds
from distgnn.graph.arrays import divide_up
from distgnn.sampling.schedule import Shuffled, shuffled_rows


class Balanced(Shuffled):
    """An epoch has as many places as there are seeds, and the groups take turns to fill them.

    A group goes through its seeds in a new order each epoch, and starts over if it runs out.

    Args:
        groups_of: Gives the rows of each group, none of which is empty. A seed may be in several.
    """

    def __init__(self, seeds: Seeds, seed: int, groups_of: Callable[[Seeds], list[np.ndarray]]) -> None:
        super().__init__(seeds, seed)
        self._groups = groups_of(seeds)

    def _draw_rows(self, key: int) -> np.ndarray:
        groups = len(self._groups)
        rounds = divide_up(len(self.seeds), groups)
        table = np.empty((rounds, groups), np.int64)
        for i, rows in enumerate(self._groups):
            order = shuffled_rows(self.seeds, _native.draw(key, i), rows)
            table[:, i] = np.resize(rows[order], rounds)
        # Each round has its own order of groups, since a batch may be smaller than a round.
        turns = _native.draw_each(_native.draw(key, groups), np.arange(table.size)).reshape(table.shape)
        return np.take_along_axis(table, turns.argsort(1), 1).ravel()[: len(self.seeds)]
