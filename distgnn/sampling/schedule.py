"""Which seeds each step has."""

from collections.abc import Callable, Iterable

import numpy as np

from distgnn import _native
from distgnn.graph import Outline, Seeds
from distgnn.graph.arrays import divide_up
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.pairs import PairQuery


def share_of(items: np.ndarray, rank: int, num_ranks: int) -> np.ndarray:
    """One trainer's items. Shares differ in length by at most one, and may be empty."""
    return items[len(items) * rank // num_ranks : len(items) * (rank + 1) // num_ranks]


def hash_of(key: int, columns: Iterable[np.ndarray]) -> np.ndarray:
    """Random 64 bits for each row of some `[n]` columns of integers."""
    first, *others = columns
    bits = _native.draw_each(key, first.astype(np.int64))
    for column in others:
        bits = _native.draw_each(key, bits.view(np.int64) ^ column.astype(np.int64))
    return bits


def shuffled_rows(seeds: Seeds, key: int, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """An order of these rows by a hash of the whole example, so that those of one node do not stay together."""
    if seeds.edge_ids is not None and seeds.nodes.shape[1] > 1:
        columns = [seeds.edge_ids[rows]]
    elif seeds.times is not None:
        columns = [*seeds.nodes[rows].T, seeds.times[rows]]
    else:
        columns = list(seeds.nodes[rows].T)
    # A table may ask the same question twice. Elsewhere only equal examples tie, so the sort need not be stable.
    return np.argsort(hash_of(key, columns), kind=None if seeds.edge_ids is None else "stable")


def forward_relations(store: Outline) -> tuple[int, ...]:
    """Those that link an example's src to its dst: not the added reverses, and the target alone if there is one."""
    schema = store.encoding.get("schema", {})
    if schema.get("target") is not None:
        return (schema["target"],)
    return tuple(range(schema.get("num_given_relations", 1)))


def pair_query(seeds: Seeds, relations: tuple[int, ...] | None) -> PairQuery | None:
    """Asks for the earlier edges between each timed seed's first node and each of its others."""
    others = seeds.nodes.shape[1] - 1
    if seeds.times is None or others == 0:
        return None
    pairs = np.column_stack([np.repeat(seeds.nodes[:, 0], others), seeds.nodes[:, 1:].ravel()])
    return PairQuery(pairs, np.repeat(seeds.times, others), relations)


class Order:
    """How an epoch goes through some seeds. This one takes them as they are listed.

    Attributes:
        undirected: Whether the reverse of each of the seeds' own edges is in the graph too.
        forward_relations: Those in which a pair's earlier edges count, which leaves out added reverses. None: all.
    """

    undirected = False
    forward_relations: tuple[int, ...] | None = None

    def __init__(self, seeds: Seeds, seed: int) -> None:
        self.seeds, self._seed = seeds, seed

    def batch(self, epoch: int, places: slice, step: int) -> Seeds:
        """The seeds at these places of the epoch, which make up `step`."""
        return self.seeds[places]

    def _epoch_key(self, epoch: int) -> int:
        return _native.draw(_native.stream_key(self._seed, _native.Stream.shuffle), epoch)


class Shuffled(Order):
    """Sorts the seeds by a hash of the run's seed, the epoch and the example."""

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
        return shuffled_rows(self.seeds, key)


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
        self.steps_per_epoch = divide_up(len(order.seeds), batch_size)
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

    def pair_query(self, seeds: Seeds) -> PairQuery | None:
        return pair_query(seeds, self._order.forward_relations)
