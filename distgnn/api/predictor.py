"""A trained model on a graph, as a task's columns need it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from distgnn._console import progress, say
from distgnn.api.first_weights import misfit
from distgnn.api.learned import require_more_than_vectors
from distgnn.api.prediction_graph import Chosen
from distgnn.api.resolve import prediction_spec
from distgnn.api.trained import Trained
from distgnn.cluster import Cluster
from distgnn.errors import ConfigError, Unrecovered, WorkerLost
from distgnn.graph import Seeds
from distgnn.graph.arrays import id_dtype
from distgnn.graph.folder import under
from distgnn.training.embeddings.index import RowIndex
from distgnn.training.embeddings.mapped import MappedRows
from distgnn.training.embeddings.transfer import load_rows
from distgnn.training.recovery import Retries
from distgnn.training.tasks.known_links import Edges, graph_edges
from distgnn.training.tasks.query import Lookup, Reduce
from distgnn.training.tasks.searches import Best, Search
from distgnn.training.tasks.task import Task
from distgnn.training.worker_group import Workers
from distgnn.training.workers import Own

if TYPE_CHECKING:
    from torch import nn

T = TypeVar("T")


@dataclass(frozen=True)
class _Request:
    nodes: np.ndarray  # sorted and distinct
    reduce: Reduce | None
    hidden: bool


class Predictor:
    """Its workers start at first need, keep their files in `scratch`, and last until `close`.

    Attributes:
        store: On a cluster, only an outline.
    """

    def __init__(self, trained: Trained, task: Task, own: Own, graph: Chosen, cluster: Cluster, scratch: Path) -> None:
        self.store = graph.store
        self._trained, self._task, self._cluster, self._scratch = trained, task, cluster, scratch
        self._spec = prediction_spec(trained.config, graph.store, trained.config.train.device, own, task)
        self._weight_changes, self._at = graph.weight_changes, graph.at
        self._stack, self._retries = ExitStack(), Retries(trained.config.cluster.max_retries)
        self._workers: Workers | None = None
        self._is_loaded = False
        self._computed: _Request | None = None
        self._lookups = 0

    def graph_edges(self, nodes: np.ndarray, num_relations: int, reverse: bool, before: int | None) -> Iterator[Edges]:
        return graph_edges(self._cluster.whole_store(), nodes, num_relations, reverse, before)

    def head(self) -> nn.Module:
        import torch

        from distgnn.training.replica import HEAD

        with torch.device("meta"):
            head = self._task.build_head()
        assert head is not None
        weights = under(HEAD, self._trained.weights)
        head.load_state_dict({name: torch.tensor(weights[name]) for name in head.state_dict()}, assign=True)
        return head.eval()

    def outputs(self, nodes: np.ndarray, reduce: Reduce | None = None, hidden: bool = False) -> Lookup:
        """Return a function that looks up the model's outputs for any of `nodes`, or its last hidden layer's."""
        if hidden and self._hidden_rows is not None:
            return self._hidden_rows.take
        request = self._request(nodes, reduce, hidden)
        return lambda some: self._with_outputs(request, lambda workers: workers.output_rows(some))

    def searches(self, nodes: np.ndarray) -> Callable[[Search, int], Best]:
        request = self._request(nodes, None, False)
        return lambda search, k: self._with_outputs(request, lambda workers: workers.search(search, k, lambda _: None))

    def answers(self, seeds: Seeds, hidden: bool = False) -> np.ndarray:
        if hidden and self._hidden_rows is not None:
            return self._hidden_rows.take(seeds.nodes[:, 0])
        step, self._computed = self._trained.checkpoint.step, None
        with progress("predicting", None) as bar:
            return self._despite_losses(
                lambda workers: workers.answers(seeds, hidden, step, self._scratch, show=lambda note: bar(0, note))
            )

    def close(self) -> None:
        self._stack.close()

    def _request(self, nodes: np.ndarray, reduce: Reduce | None, hidden: bool) -> _Request:
        wanted = np.zeros(self.store.num_nodes, bool)
        wanted[nodes if len(nodes) > 0 else 0] = True  # an empty file has its columns too
        return _Request(np.flatnonzero(wanted).astype(id_dtype(len(wanted))), reduce, hidden)

    def _with_outputs(self, request: _Request, use: Callable[[Workers], T]) -> T:
        def look_up(workers: Workers) -> T:
            if self._computed is not request:
                self._compute(workers, request)
            return use(workers)

        return self._despite_losses(look_up)

    @cached_property
    def _hidden_rows(self) -> MappedRows | None:
        """The learned vectors, where the model has no hidden layer after them."""
        trained = self._trained
        if trained.rows is None or len(trained.config.sampler.fanouts) > 1:
            return None
        return MappedRows(trained.rows, trained.shards, self.store)

    def _despite_losses(self, call: Callable[[Workers], T]) -> T:
        if self._workers is None:
            self._workers = self._stack.enter_context(self._cluster.workers(self._spec))
        while True:
            try:
                if not self._is_loaded:
                    self._load(self._workers)
                rows = call(self._workers)
                self._lookups += 1
                return rows
            except Unrecovered:
                raise
            except WorkerLost as loss:
                say(f"lost: {loss}")
                self._workers.rescue()
                self._is_loaded, self._computed = False, None
                if not self._retries.allow(self._lookups):
                    raise Unrecovered(f"{loss}\nGiving up after {self._retries.limit} retries.") from None

    def _load(self, workers: Workers) -> None:
        step, weights = self._trained.checkpoint.step, self._trained.weights
        workers.start()
        workers.load_state(step)
        problem = misfit(weights, workers.state().model, "the run", "a model for this graph")
        if problem is not None:
            raise ConfigError(f"{problem}\nGive the run's own model, and a graph with as many features as it had.")
        workers.load_state(step, weights)
        if (rows := self._trained.rows) is not None:
            index = RowIndex(self.store, rows.types)
            known = load_rows(workers, index, rows, self._trained.shards)
            if known == 0:
                require_more_than_vectors(self._trained.config, self.store, rows.types)
            if unseen := index.count - known:
                say(f"{unseen:,} nodes are new, so they have no learned vector: their features and neighbours decide")
        workers.change_weights(self._weight_changes, step)
        self._is_loaded = True

    def _compute(self, workers: Workers, request: _Request) -> None:
        step = self._trained.checkpoint.step
        with progress("predicting", None) as bar:
            workers.compute_outputs(
                request.nodes, request.reduce, request.hidden, step, self._scratch, lambda note: bar(0, note), self._at
            )
        self._computed = request
