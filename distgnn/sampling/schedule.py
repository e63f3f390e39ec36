"""Which seeds each step has."""

from collections.abc import Callable

import numpy as np

from distgnn import _native
from distgnn.graph import Outline, Seeds
from distgnn.sampling.exclusion import Exclusion


def steps_for(num_seeds: int, batch_size: int) -> int:
    return -(-num_seeds // batch_size)


def share_of(items: np.ndarray, rank: int, num_ranks: int) -> np.ndarray:
    """One trainer's items. Shares differ in length by at most one, and may be empty."""
    return items[len(items) * rank // num_ranks : len(items) * (rank + 1) // num_ranks]


def shuffled_rows(nodes: np.ndarray, key: int) -> np.ndarray:
    # Only a repeated node ties, so the sort need not be stable.
    return np.argsort(_native.draw_each(key, nodes.astype(np.int64)))


class Order:
    """How an epoch goes through some seeds. This one takes them as they are listed.

    Attributes:
        undirected: Whether the reverse of each of the seeds' own edges is in the graph too.
    """

    undirected = False

    def __init__(self, seeds: Seeds, seed: int) -> None:
        self.seeds, self._seed = seeds, seed

    def batch(self, epoch: int, places: slice, step: int) -> Seeds:
        """The seeds at these places of the epoch, which make up `step`."""
        return self.seeds[places]

    def _epoch_key(self, epoch: int) -> int:
        return _native.draw(_native.stream_key(self._seed, _native.Stream.shuffle), epoch)


class Shuffled(Order):
    """Sorts the seeds by a hash of the run's seed, the epoch and the node's id."""

    def __init__(self, seeds: Seeds, seed: int) -> None:
        super().__init__(seeds, seed)
        self._rows_by_epoch: dict[int, np.ndarray] = {}

    def batch(self, epoch: int, places: slice, step: int) -> Seeds:
        known = self._rows_by_epoch
        if epoch not in known:
            # Trainers may be on both sides of an epoch's end.
            known = {other: rows for other, rows in known.items() if abs(other - epoch) == 1}
            known[epoch] = self._draw_rows(self._epoch_key(epoch))
            self._rows_by_epoch = known
        return self.seeds[known[epoch][places]]

    def _draw_rows(self, key: int) -> np.ndarray:
        return shuffled_rows(self.seeds.nodes[:, 0], key)


def shuffled_training_seeds(store: Outline, seed: int) -> Order:
    return Shuffled(store.seeds["train"], seed)


class Schedule:
    """Cuts each epoch into batches. Steps and epochs count from 1, and any process can compute any step.

    Args:
        locality: Gives each node's host. Shares are then cut in order of host, so that most seeds stay at home.
    """

    def __init__(
        self, order: Order, batch_size: int, locality: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> None:
        self.steps_per_epoch = steps_for(len(order.seeds), batch_size)
        self._order, self._batch_size, self._locality = order, batch_size, locality

    def epoch_of(self, step: int) -> int:
        return (step - 1) // self.steps_per_epoch + 1

    def seeds(self, step: int, rank: int = 0, num_ranks: int = 1) -> Seeds:
        """One trainer's share of the step's seeds."""
        start = (step - 1) % self.steps_per_epoch * self._batch_size
        stop = min(start + self._batch_size, len(self._order.seeds))
        batch = self._order.batch(self.epoch_of(step), slice(start, stop), step)
        if self._locality is None:
            rows = np.arange(len(batch))
        else:
            rows = np.argsort(self._locality(batch.nodes[:, 0]), kind="stable")
        return batch[share_of(rows, rank, num_ranks)]

    def exclusion(self, seeds: Seeds) -> Exclusion | None:
        """What keeps the own edges of a step's seeds out of its blocks."""
        return None if seeds.edges is None else Exclusion(seeds.edges, self._order.undirected)
