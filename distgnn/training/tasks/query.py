"""What `predict` asks of a task, and what it lends the task to answer with."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from distgnn.graph import Outline, Seeds

if TYPE_CHECKING:
    from torch import Tensor, nn

    from distgnn.training.tasks.known_links import Edges
    from distgnn.training.tasks.searches import Best, Search

# Arrow or NumPy arrays by name, for some rows of a file.
Columns = Mapping[str, Any]
# From node ids to their rows of a table of outputs.
Lookup = Callable[[np.ndarray], np.ndarray]
# From some nodes' `[n, out_dim]` outputs to the `[n, width]` floats that are kept of them.
Reduce = Callable[["Tensor"], "Tensor"]


@dataclass(frozen=True)
class Query:
    """The arguments of `predict`, as far as they are known before the graph is read.

    Attributes:
        at: The time at which everything is asked, in ticks.
        times: Or else that of each listed node or pair, where the list has times.
        features, relations: Those of each listed pair, as `Seeds` has them, where it comes with its table's columns.
            For triples, `relations` may also be one for all pairs, or for `top_k`.
        candidates: The nodes that `top_k` may list, once the graph is read. Default: all of a dst's type.
    """

    output: str = "scores"
    split: str | None = None
    has_nodes: bool = False
    has_pairs: bool = False
    top_k: int | None = None
    at: int | None = None
    times: np.ndarray | None = None
    features: np.ndarray | None = None
    relations: np.ndarray | None = None
    candidates: np.ndarray | None = None


class Predictor(Protocol):
    """A trained model on a graph."""

    @property
    def store(self) -> Outline: ...

    def head(self) -> nn.Module:
        """What `Task.build_head` builds, with the run's weights."""

    def outputs(self, nodes: np.ndarray, reduce: Reduce | None = None, hidden: bool = False) -> Lookup:
        """Compute these nodes' outputs, or with `hidden` the last layer's inputs. Earlier lookups become invalid.

        In a timed graph they are asked at the query's `at`, or else after the last edge.
        """

    def graph_edges(self, nodes: np.ndarray, num_relations: int, reverse: bool, before: int | None) -> Iterator[Edges]:
        """`known_links.graph_edges` of its graph."""

    def searches(self, nodes: np.ndarray) -> Callable[[Search, int], Best]:
        """Compute these nodes' outputs as `outputs` does, and return what finds the k best links among them."""

    def answers(self, seeds: Seeds, hidden: bool = False) -> np.ndarray:
        """Compute `Task.answers` for these seeds, each at its own time. `hidden` is as above, for single nodes."""
