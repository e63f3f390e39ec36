"""Edge weights as a function of the step."""

from __future__ import annotations

import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from distgnn.errors import ConfigError, DataError
from distgnn.graph import Graph
from distgnn.graph.arrays import as_ids, as_numpy, starts_of_runs
from distgnn.sampling.weights import Weights, as_prob

# Changes before the consumed step are forgotten once all changes take more than this and two copies of the weights.
SPARE_BYTES = 64 << 20


class EdgeCounts(Protocol):
    """A graph, or the outline of a store whose edges are on other hosts."""

    @property
    def num_edges(self) -> int: ...

    @property
    def num_edge_ids(self) -> int: ...


@dataclass(frozen=True)
class Change:
    """From `step` on, the edges at `positions` (all, if None) have the float32 weights `prob`.

    With `by_id`, the positions are those in the user's input: edge ids. Only a process that has the edges can
    translate them, and a checkpoint holds them translated.
    """

    step: int
    positions: np.ndarray | None
    prob: np.ndarray
    by_id: bool = False

    @classmethod
    def checked(cls, graph: EdgeCounts, weights: Any, edges: Any, step: int) -> Change:
        """Build a change from a user's arguments. It shares no memory with them."""
        given = as_numpy(weights, "weights")
        ids = None if edges is None else as_ids(edges, "edges", graph.num_edge_ids, np.int64).copy()
        count = graph.num_edge_ids if ids is None else len(ids)
        if ids is None and given.shape == (graph.num_edges,) and graph.num_edges != count:
            return cls(step, None, as_prob(given, lambda position: f"The weight at position {position}").copy())
        if given.shape not in ((), (count,)):
            raise DataError(f"weights has shape {given.shape}. Give one number, or one for each of the {count} edges.")
        prob = as_prob(np.broadcast_to(given, count), lambda i: f"The weight of edge {i if ids is None else ids[i]}")
        return cls(step, ids, prob.copy(), by_id=True)

    def by_position(self, graph: Graph) -> Change:
        """The same change by position in `graph`, where an id may stand at several positions or at none."""
        if not self.by_id or graph.edge_ids is None:
            return replace(self, by_id=False)
        if self.positions is None:
            return Change(self.step, None, self.prob[graph.edge_ids])
        positions, counts = graph._positions_of(self.positions)
        return Change(self.step, positions, np.repeat(self.prob, counts))

    @property
    def nbytes(self) -> int:
        return self.prob.nbytes + (0 if self.positions is None else self.positions.nbytes)


class WeightHistory:
    """The stored weights and the changes to them. One working copy moves along the changes, in either direction.

    With `keeps_bounds`, that copy has `Weights.bounds`.

    Attributes:
        consumed: Steps before this one will not be sampled again.
    """

    def __init__(self, stored: Weights, threads: int, *, keeps_bounds: bool = False) -> None:
        self.stored = stored
        self.consumed = 0
        self._threads = threads
        self._keeps_bounds = keeps_bounds
        self._lock = threading.RLock()
        self._working: Weights | None = None
        self._changes: list[Change] = []  # by step; the first `_applied` hold the weights that they replaced
        self._applied = 0
        self._forgotten = 0
        self._horizon = 0  # the earliest step whose weights are still known

    def add(self, change: Change) -> None:
        with self._lock:
            self._check_known(change.step)
            place = self._count(change.step)
            self._seek(min(place, self._applied))
            self._changes.insert(place, change)
            excess = sum(c.nbytes for c in self._changes) - SPARE_BYTES - 8 * self.stored.graph.num_edges
            while excess > 0 and self._changes and self._changes[0].step <= self.consumed:
                self._seek(max(1, self._applied))
                oldest = self._changes.pop(0)
                self._applied -= 1
                self._forgotten += 1
                self._horizon = oldest.step
                excess -= oldest.nbytes

    def version(self, step: int) -> int:
        """How many changes hold at `step`. A batch is out of date if this has grown since it was sampled."""
        with self._lock:
            return self._forgotten + self._count(step)

    @contextmanager
    def at(self, step: int) -> Iterator[Weights]:
        with self._lock:
            if self.version(step) > 0:
                self._check_known(step)
                self._seek(self._count(step))
                assert self._working is not None
                yield self._working
                return
        yield self.stored  # never written to, so other threads may sample meanwhile

    def since(self, step: int) -> list[Change]:
        """Changes that turn the stored weights into those of `step` and of every later step."""
        with self._lock:
            self._seek(self._count(step))
            pending = self._changes[self._applied :]
            if self.version(step) == 0:
                return pending
            assert self._working is not None
            assert self._working.prob is not None
            prob = self._working.prob
            differs = prob != (1 if self.stored.prob is None else self.stored.prob)
            if np.count_nonzero(differs) > len(prob) // 3:
                return [Change(step, None, prob.copy()), *pending]
            return [Change(step, np.flatnonzero(differs), prob[differs]), *pending]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def _count(self, step: int) -> int:
        return bisect_right(self._changes, step, key=lambda change: change.step)

    def _check_known(self, step: int) -> None:
        if step < self._horizon:
            raise ConfigError(
                f"The weights of step {step} were forgotten to save memory; they are known from step "
                f"{self._horizon} on. Build a new sampler to start again."
            )

    def _seek(self, count: int) -> None:
        while self._applied < count:
            self._swap(self._applied)
            self._applied += 1
        while self._applied > count:
            self._applied -= 1
            self._swap(self._applied)

    def _swap(self, place: int) -> None:
        """Apply a change, and keep in its place the change that undoes it."""
        if self._working is None:
            self._working = self._copy_of_stored()
        working, change = self._working, self._changes[place]
        assert working.prob is not None
        where = slice(None) if change.positions is None else change.positions
        previous = np.array(working.prob[where])
        working.prob[where] = change.prob
        self._changes[place] = replace(change, prob=previous)

        if working.bounds is not None:
            working.update_bounds(_rows_of(working.graph, change.positions), self._threads)
        nodes = None
        if change.positions is not None:
            changes_eligibility = (previous > 0) != (working.prob[where] > 0)
            nodes = _rows_of(working.graph, change.positions[changes_eligibility])
        totals = working.tally(nodes, self._threads)
        for name, table in working.totals.items():
            table[slice(None) if nodes is None else nodes] = totals[name]

    def _copy_of_stored(self) -> Weights:
        stored = self.stored
        prob = np.ones(stored.graph.num_edges, np.float32) if stored.prob is None else np.array(stored.prob)
        totals = {name: table.copy() for name, table in stored.totals.items()}
        copy = replace(stored, prob=prob, totals=totals, names=None, bounds=None)
        return copy.with_bounds(self._threads) if self._keeps_bounds else copy


def _rows_of(graph: Graph, positions: np.ndarray | None) -> np.ndarray | None:
    """The distinct rows of these edges, or None for all rows where finding them would cost more than it saves."""
    if positions is None or len(positions) > graph.num_nodes:
        return None
    rows = np.searchsorted(graph.indptr, np.sort(positions), side="right") - 1
    return rows[starts_of_runs(rows)]
