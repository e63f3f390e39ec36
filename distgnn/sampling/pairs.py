"""A pair's own earlier edges: how many, and how long ago."""

from typing import NamedTuple, Protocol

import numpy as np


class PairQuery(NamedTuple):
    """`pairs` are `[m, 2]` ids, as src and dst, and `times` are `[m]`. Only `relations` count; None stands for all."""

    pairs: np.ndarray
    times: np.ndarray
    relations: tuple[int, ...] | None = None


class PairRows(Protocol):
    """The rows of a graph with times, on this host or spread over several."""

    def history(
        self, nodes: np.ndarray, sources: np.ndarray, times: np.ndarray, relations: tuple[int, ...] | None
    ) -> np.ndarray:
        """`[n, 2]`: how many edges `sources[i] -> nodes[i]` are before `times[i]`, and the age of the latest, or 0."""


def pair_history(rows: PairRows, query: PairQuery, id_type: np.dtype) -> np.ndarray:
    """What `Sampler.pair_history` returns."""
    pairs = np.asarray(query.pairs, id_type)
    found = rows.history(
        nodes=pairs[:, ::-1].flatten(),
        sources=pairs.flatten(),
        times=np.repeat(np.asarray(query.times, np.int64), 2),
        relations=query.relations,
    )
    return found.reshape(len(pairs), 2, 2)
