"""An order of training edges in which a step's edges share their negatives."""

import numpy as np

from distgnn import _native
from distgnn.graph import Outline, Seeds
from distgnn.graph.arrays import divide_up
from distgnn.graph.seeds import SharedNegatives
from distgnn.sampling.link_config import LinkConfig
from distgnn.sampling.negatives import NEGATIVES, WithNegatives, link_key

# A step has a set of negatives for about every so many edges. That costs no more scores than one set for all, and
# moves far more nodes.
EDGES_PER_GROUP, MOST_GROUPS = 256, 64


class WithSharedNegatives(WithNegatives):
    """The negatives follow from the step's number alone, so every trainer has them all."""

    def __init__(self, store: Outline, seed: int, config: LinkConfig) -> None:
        super().__init__(store, seed, config)
        self._types = store.seed_types[::-1] if config.corrupt == "either" else store.seed_types[1:]
        self._pools = {number: _Pool(store, number) for number in set(self._types)}

    def batch(self, epoch: int, places: slice, step: int) -> Seeds:
        rows = np.sort(self._rows(epoch, places))  # so that a src's edges tend to go to one trainer
        edges = self.seeds[rows]
        key = link_key(self._seed, NEGATIVES, step)
        groups = min(divide_up(len(edges), EDGES_PER_GROUP), MOST_GROUPS)
        count = self._config.negatives
        drawn = {number: pool.draw(_native.draw(key, number), groups, count) for number, pool in self._pools.items()}
        return Seeds(
            edges.nodes,
            edges=self._with_reverses(rows) if self._config.exclude else None,
            relations=edges.relations,
            shared=tuple(drawn[number] for number in self._types),
        )


class _Pool:
    """The nodes of one type. Half of the draws go by degree, since popular nodes are the hard negatives."""

    def __init__(self, store: Outline, node_type: int) -> None:
        self._nodes = store.existing(node_type).astype(store.seeds["train"].nodes.dtype)
        degrees = store.indptr[1:][self._nodes] - store.indptr[self._nodes]
        self._bounds = np.concatenate([[0], np.cumsum(degrees + max(degrees.mean(), 1))])

    def draw(self, key: int, groups: int, count: int) -> SharedNegatives:
        """Each group draws once from each of `count` equal parts of the total chance, unless that covers all nodes."""
        if count >= len(self._nodes):
            return SharedNegatives(self._nodes[None], np.ones((1, len(self._nodes))))
        part = self._bounds[-1] / count
        uniform = (_native.draw_each(key, np.arange(count)) >> 11) * 2.0**-53
        within = (uniform + np.arange(groups)[:, None] / groups) % 1  # evenly spaced, so the groups overlap little
        places = np.searchsorted(self._bounds[1:-1], (np.arange(count) + within) * part, side="right")
        return SharedNegatives(self._nodes[places], part / (self._bounds[places + 1] - self._bounds[places]))
