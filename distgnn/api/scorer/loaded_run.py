"""What all calls share: a run's model, its graph and its sampler. No call changes any of it."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from distgnn.api.first_weights import misfit
from distgnn.api.learned import require_more_than_vectors
from distgnn.api.prediction_graph import Chosen
from distgnn.api.resolve import prediction_spec
from distgnn.api.trained import Trained
from distgnn.data.added.additions import AddedTables
from distgnn.data.added.features import AddedFeatures
from distgnn.data.added.rows import Reading
from distgnn.errors import ConfigError
from distgnn.graph import Batch, Seeds, Store
from distgnn.graph.store import whole
from distgnn.nn.models import accepts_rows
from distgnn.nn.relational import RelationalSAGE
from distgnn.training.answers import batch_outputs
from distgnn.training.device import Device
from distgnn.training.embeddings.mapped import MappedRows
from distgnn.training.evaluation import exact_fanouts
from distgnn.training.replica import Replica
from distgnn.training.tasks.task import Step, Task
from distgnn.training.workers import Own, TrainerSpec


@dataclass(frozen=True)
class Limits:
    """Of one call: the examples asked about, the rows added, and the edges read."""

    ids: int = 100_000
    rows: int = 10_000
    edges: int = 10_000_000


class LoadedRun:
    """
    Attributes:
        fanouts: Those that `predict` computes with.
        learned: The nodes' learned vectors, if the run has any. They follow the features, if the model reads those.
        turn: Surrounds each use of the model.
        numbers_new_nodes: Whether the model can tell a new node's type.
    """

    def __init__(self, trained: Trained, task: Task, own: Own, graph: Chosen, limits: Limits) -> None:
        config, self.task, self.limits = trained.config, task, limits
        self.store, self.step = whole(graph.store), trained.checkpoint.step
        # Importances would make a node's picks depend on the others that are asked about with it.
        config = replace(config, sampler=replace(config.sampler, importance_iterations=0))
        spec = prediction_spec(config, self.store, "cpu", own, task)
        self.spec, self.data, self.fanouts = spec, spec.data, exact_fanouts(spec.data)
        self.picker = spec.data.build_sampler(threads=1)._picker
        self.weight_changes = graph.weight_changes
        self.picker.change_weights(self.weight_changes, self.step)

        self.added_features = AddedFeatures(self.store)
        weights = [name for name in (config.sampler.prob, config.sampler.mask, config.model.edge_weight) if name]
        read = [*weights, *config.sampler.edge_data, *self.added_features.columns]
        needed, weighing = (_stored_names(self.store, names) for names in (read, weights))
        reading = Reading(self.store, needed, weighing, config.data.decimal, config.data.unknown_nodes)
        self.added_tables = AddedTables(reading, limits.rows)

        self.device = Device(spec, partitions=None)  # type: ignore[arg-type]
        self._load_model(spec, trained)
        self.learned: MappedRows | None = None
        if trained.rows is not None:
            self.learned = MappedRows(trained.rows, trained.shards, self.store)
            if not self.learned.knows_any():
                require_more_than_vectors(config, self.store, trained.rows.types)
        self.reads_features = self.learned is None or not getattr(self.model, "learned_only", False)
        self._slots = getattr(self.model, "slots", None) if accepts_rows(self.model) else None
        # A user's model may keep something between its layers.
        self.turn: AbstractContextManager[object] = nullcontext() if accepts_rows(self.model) else threading.Lock()

    def _load_model(self, spec: TrainerSpec, trained: Trained) -> None:
        """A user's model whose weights are sized by the types' ranges of nodes has no room for new ones."""
        for store in dict.fromkeys([self.added_tables.roomy, self.store]):
            replica = Replica(
                replace(spec, data=replace(spec.data, store=store)), torch.device("cpu"), self.device.dtype
            )
            problem = misfit(trained.weights, replica.state()[0], "the run", "a model for this graph")
            if problem is None:
                break
        else:
            raise ConfigError(f"{problem}\nGive the run's own model, and a graph with as many features as it had.")
        replica.load_state(trained.weights, {})
        replica.set_training(False)
        self.model, self.head = replica.model, replica.head
        for layer in self.model.modules() if accepts_rows(self.model) else ():
            if isinstance(layer, RelationalSAGE):
                layer.keep_weights()
        self.numbers_new_nodes = store is self.added_tables.roomy

    def outputs(self, batch: Batch, x: np.ndarray) -> Tensor:
        """A row for each of the batch's seeds."""
        blocks = batch.blocks if self._slots is None else map(self._slots.arrange, batch.blocks)
        tensors, rows = [block._map(_own_copy) for block in blocks], torch.from_numpy(x).to(self.device.dtype)
        with self.turn:
            outputs = batch_outputs(self.model, self.device, tensors, rows)
        return outputs.index_select(0, _own_copy(batch.seed_index))

    def answers(self, outputs: Tensor, seeds: Seeds, history: np.ndarray | None) -> Tensor:
        return self.task.answers(Step(outputs, seeds, self.device.tensor, self.head, history=history))


def _own_copy(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.copy())


def _stored_names(store: Store, names: list[str]) -> set[str]:
    """The edge data that these names mean, in any letter case, or as "feat:2" for a column of it."""
    data = store.graph.edge_data
    arrays = [data[name if name in data else name.rpartition(":")[0]] for name in names]
    return {name for name, array in data.items() if any(array is other for other in arrays)}
