"""Picks one hop from the rows of a graph that this process has: the whole graph's, or one partition's."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from distgnn._system import usable_cores
from distgnn.errors import ConfigError, require, require_choice
from distgnn.graph import Graph
from distgnn.graph.batch import Array, Scheme
from distgnn.sampling.arguments import checked_flag, checked_int
from distgnn.sampling.batches import EDGE_DATA
from distgnn.sampling.engine import Engine, HostEngine
from distgnn.sampling.history import Change, WeightHistory
from distgnn.sampling.request import HopRequest
from distgnn.sampling.weights import Weights

BY_TIME = ("uniform", "latest")


class Hop(NamedTuple):
    """Picked in-edges as a CSR over global ids, with their `positions` in the graph where those are needed."""

    indptr: Array
    sources: Array
    positions: Array | None
    edge_weights: Array | None


class SegmentRule(NamedTuple):
    """How native code picks from a segment. `labor` is a `LaborKey`'s fields, the iterations and `fixed_fanout`.

    With `shares_work`, a node's picks depend on the other nodes that are asked for with it.
    """

    want_weights: bool
    replace: bool = False
    labor: tuple[Any, ...] | None = None
    shares_work: bool = False


class DeviceEngine(Engine, Protocol):
    def pick(self, picker: Picker, weights: Weights, nodes: Array, request: HopRequest) -> Hop:
        """The picks of `picker.pick`, made on the device."""


@dataclass(frozen=True)
class PickOptions:
    """The arguments that all samplers share, as `NeighborSampler` explains them."""

    prob: str | None
    mask: str | None
    unbiased: bool
    threads: int | None
    edge_ids: bool
    edge_data: Sequence[str]
    values: str | None
    by_time: str
    window: int | None
    degrees: bool


class Picker(ABC):
    """A subclass is one rule of picking.

    Attributes:
        history: The edges' weights at each step.
        host: The engine for NumPy arrays.
        needs_positions: Whether blocks carry anything that is looked up by an edge's position.
        takes_latest: Whether a node keeps its latest edges, so that the subclass's rule is not used.
    """

    def __init__(self, graph: Graph, options: PickOptions) -> None:
        require(isinstance(graph, Graph), "graph", type(graph).__name__, "a distgnn.Graph")
        self._options = options
        self.unbiased = checked_flag("unbiased", options.unbiased)
        self.threads = usable_cores() if options.threads is None else checked_int("threads", options.threads, 1, 4096)

        require_choice("by_time", options.by_time, BY_TIME)
        self.takes_latest = options.by_time == "latest"
        self.window = None if options.window is None else checked_int("window", options.window, 1)
        self.gives_degrees = checked_flag("degrees", options.degrees)
        if graph.times is None and (self.takes_latest or self.window is not None):
            argument = "by_time='latest'" if self.takes_latest else "window"
            raise ConfigError(f"{argument} needs a graph with times. Give them in Graph.from_edges(..., times=).")

        self._edge_names = [options.edge_data] if isinstance(options.edge_data, str) else options.edge_data
        self._edge_ids = checked_flag("edge_ids", options.edge_ids)
        self._prob_name = options.prob
        self.needs_positions = self._edge_ids or len(self._edge_names) > 0 or options.values is not None
        self._read(graph)

    def over(self, graph: Graph) -> Picker:
        """The same rule for another graph with the same kinds of data, under its stored weights."""
        other = copy.copy(self)
        other._read(graph)
        return other

    def _read(self, graph: Graph) -> None:
        """Set all that depends on the graph."""
        options = self._options
        self.graph = graph
        self.host = HostEngine(graph.num_nodes, self.threads)
        self._edge_data = {name: graph._edge_array(name, "edge_data") for name in self._edge_names}
        stored = Weights.load(graph, options.prob, options.mask, options.values, self.threads)
        self.history = self._history_of(stored)

    def _history_of(self, stored: Weights) -> WeightHistory:
        return WeightHistory(stored, self.threads)

    @abstractmethod
    def pick(self, weights: Weights, nodes: np.ndarray, request: HopRequest) -> Hop:
        """Pick in-edges for distinct `nodes` of a plain graph."""

    @abstractmethod
    def segment_rule(self, weights: Weights, request: HopRequest) -> SegmentRule:
        """The same pick, for each relation of a graph with relations or times."""

    @abstractmethod
    def scheme(self, weights: Weights, fanout: int) -> Scheme:
        """`Block.scheme` of such a pick."""

    def change_weights(self, changes: Sequence[Change], consumed: int) -> None:
        """Steps before `consumed` will not be sampled again."""
        self.history.consumed = consumed
        for change in changes:
            self.history.add(change.by_position(self.graph))

    def entries(
        self, engine: Engine, weights: Weights, positions: Array | None, edge_weights: Array | None
    ) -> dict[str, Array]:
        """`Picked.entries` of a hop."""
        tables = {EDGE_DATA + name: table for name, table in self._edge_data.items()}
        if weights.changed and weights.prob is not None and self._prob_name in self._edge_data:
            tables[f"{EDGE_DATA}{self._prob_name}"] = weights.prob
        if weights.values is not None:
            tables["values"] = weights.values
        entries = {name: engine.take(table, positions) for name, table in tables.items()}
        if self._edge_ids:
            ids = self.graph.edge_ids
            entries["edge_ids"] = positions if ids is None else engine.as_int64(engine.take(ids, positions))
        if edge_weights is not None:
            entries["edge_weights"] = edge_weights
        return entries
