"""A trained model on a graph: the run's own, or a new one in the run's encoding."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn._console import progress, say
from distgnn.api.first_weights import misfit
from distgnn.api.resolve import resolve_own, resolve_spec, trained_on
from distgnn.api.trained import Trained
from distgnn.cluster import open_site
from distgnn.cluster.stores import StoreSpec
from distgnn.errors import ConfigError, DataError, Unrecovered, WorkerLost
from distgnn.graph import Store
from distgnn.nn.config import ModelConfig
from distgnn.training.recovery import Retries
from distgnn.training.tasks.node_outputs import NodeOutputs
from distgnn.training.workers import Own, TrainerSpec, Workers, start_group


class Predictor:
    """It writes nothing to the run's folder. Its workers last as long as `stack`, and keep their files in `scratch`.

    Attributes:
        store: On a cluster, only an outline.
        is_own_graph: Whether `store` is the one that the run was trained on.
    """

    def __init__(self, trained: Trained, model: Any, graph: Any, scratch: Path, stack: ExitStack) -> None:
        self.config, self.weights, self._trained = trained.config, trained.weights, trained
        self._scratch, self._stack = scratch, stack
        self._model = resolve_own(self.config, Own(model)).model
        self._site = stack.enter_context(open_site(self.config.cluster))
        self._device = self._site.device(self.config.train.device)
        self.store = store = self._prepare(graph)
        self.is_own_graph = trained_on(trained.checkpoint).is_in(store)
        say(f"data: {store.name}; {store.num_rows:,} nodes" + ("" if self.is_own_graph else ", in the run's encoding"))

    def whole_store(self) -> Store:
        return self._site.whole_store()

    @cached_property
    def meaning(self) -> NodeOutputs:
        """What the outputs of a node model stand for."""
        trained, store = self._trained, self.store
        if trained.meaning is not None:
            return trained.meaning
        if self.is_own_graph or ("label" in store.encoding and not store.regression):
            return NodeOutputs.of(store)
        with suppress(ConfigError, DataError):
            if trained_on(trained.checkpoint).is_in(original := trained.original()):
                return NodeOutputs.of(original)
        raise DataError(
            f"{trained.location} does not describe its labels in a details.json, and its data is gone or has changed. "
            "Put that data back, or train anew."
        )

    def rows_of(self, ids: pa.Array, source: str) -> np.ndarray:
        rows = self.store.rows_of(ids)
        if len(unknown := np.flatnonzero(rows < 0)) > 0:
            raise DataError(
                f"{source}, entry {unknown[0] + 1:,}: {ids[int(unknown[0])].as_py()!r} is not an id in "
                f"{self.store.name} ({len(unknown):,} such).\n"
                "Remove those, or give a graph that has them as data.nodes and data.edges."
            )
        return rows

    def outputs(self, nodes: np.ndarray, hidden: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that looks up the model's outputs for any of `nodes`, or its last hidden layer's."""
        wanted, store = np.zeros(self.store.graph.num_nodes, bool), self.store
        wanted[nodes if len(nodes) > 0 else 0] = True  # an empty file has its columns too
        distinct, spec = np.flatnonzero(wanted).astype(store.graph.indices.dtype), self._spec()
        workers, retries = self._stack.enter_context(self._site.workers(spec)), Retries(self.config.cluster.max_retries)
        is_ready, lookups = False, 0

        def look_up(nodes: np.ndarray) -> np.ndarray:
            nonlocal is_ready, lookups
            while True:
                try:
                    if not is_ready:
                        self._infer(workers, spec, distinct, hidden)
                    is_ready, rows = True, workers.trainers("evaluate", "rows", nodes)
                    lookups += 1
                    return rows
                except Unrecovered:
                    raise
                except WorkerLost as loss:
                    say(f"lost: {loss}")
                    workers.rescue()
                    is_ready = False
                    if not retries.allow(lookups):
                        raise Unrecovered(f"{loss}\nGiving up after {retries.limit} retries.") from None

        return look_up

    def _prepare(self, graph: Any) -> Store:
        """Data that is not exactly the run's is never fitted anew."""
        trained, task = self._trained, self.config.train.task
        if trained.data_as_trained is not None:
            with suppress(ConfigError, DataError):  # such as a table that no longer has labels
                data = trained_on(trained.checkpoint)
                store = self._site.prepare(StoreSpec(trained.data_as_trained, task, own=graph, trained_on=data))
                if data.is_in(store):
                    return store
            say("the data is not what the run was trained on, so it is read as a new graph")
        return self._site.prepare(StoreSpec(self.config.data, task, trained.checkpoint.encoding or {}, graph))

    def _spec(self) -> TrainerSpec:
        # Nothing is scored, so any metric that the labels cannot rule out will do.
        self.config.eval.metric = "auroc" if self.store.task == "link" else "rmse" if self.store.regression else "f1"
        spec = resolve_spec(self.config, self.store, self._device, Own(self._model))
        if self.store.task == "link" or (width := len(self.meaning.names)) == self.store.num_classes:
            return spec
        return replace(spec, own=Own(partial(_build_with_width, spec.model, self._model, width)))

    def _infer(self, workers: Workers, spec: TrainerSpec, nodes: np.ndarray, hidden: bool) -> None:
        checkpoint = self._trained.checkpoint
        start_group(workers)
        workers.trainers("load_state", checkpoint.step)
        if problem := misfit(self.weights, workers.trainers("state").model, "the run", "a model for this graph"):
            raise ConfigError(f"{problem}\nGive the run's own model, and a graph with as many features as it had.")
        workers.trainers("load_state", checkpoint.step, self.weights)
        if self.is_own_graph:
            workers.partitions("change_weights", checkpoint.weight_changes, checkpoint.step)
        workers.trainers("evaluate", "start_outputs", nodes, None, hidden, checkpoint.step, self._scratch)
        with progress("predicting", None) as bar:
            while isinstance(note := workers.trainers("evaluate", "go_on"), str):
                bar(0, note)


def _build_with_width(config: ModelConfig, own: Any, width: int, in_dim: int, _: int, /, **arguments: Any) -> Any:
    """Build the run's model for a graph whose own labels, if it has any, are of other classes."""
    from torch.nn import Module

    from distgnn.nn.models import build_model

    if own is None:
        return build_model(config, in_dim, width)
    return copy.deepcopy(own) if isinstance(own, Module) else own(in_dim, width, **arguments)
