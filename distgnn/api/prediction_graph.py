"""Chooses the graph that `predict` computes on: the run's own store, or a graph in the run's encoding."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distgnn._console import say
from distgnn.api.new_graph import named_sources, new_graph_keys
from distgnn.api.run_data import numbered_ids, store_spec, trained_on
from distgnn.api.trained import Trained
from distgnn.cluster import Cluster
from distgnn.cluster.stores import StoreSpec
from distgnn.data.config import DataConfig
from distgnn.errors import ConfigError, DataError
from distgnn.graph import Outline
from distgnn.graph.folder import read_manifest
from distgnn.sampling.history import Change
from distgnn.storage.manifest import Damaged
from distgnn.training.tasks.task import Task


@dataclass(frozen=True)
class Chosen:
    """The store that the cluster prepared last, and the run's changes of edge weights if they apply to it.

    `at` is the time as of which a timed graph gives its nodes' outputs. Default: after its last edge.
    """

    store: Outline
    weight_changes: list[Change]
    at: int | None = None


class PredictionGraph:
    """`in_memory` is the user's `graph=`. Data that is not exactly the run's is never fitted anew."""

    def __init__(self, trained: Trained, in_memory: Any, cluster: Cluster) -> None:
        self._trained, self._in_memory, self._cluster = trained, in_memory, cluster
        self._data = trained_on(trained.checkpoint)
        self._changes = trained.checkpoint.weight_changes
        self._own_spec = replace(store_spec(trained.config, in_memory, trained.checkpoint), run_dir=trained.folder)

    def choose(self, task: Task, split: str | None) -> Chosen:
        """A split is predicted on the graph that it was scored on. All else sees every edge that is known."""
        is_named = bool(named_sources(self._trained.given_data))
        if is_named and split is not None and "tables" in self._data.encoding and self._own_spec.config.path is None:
            return self._split_anew()
        own = self._own_store(self._own_spec) if split is not None or not is_named else None
        if own is None:
            spec = self._encoded(self._new_keys(), self._in_memory)
            if not is_named:
                say("the data is not what the run was trained on, so it is read as a new graph")
            store = self._cluster.prepare(spec)
            is_own = self._data.is_in(store)
            if split is not None and not is_own and len(store.seeds[split]) == 0:
                raise ConfigError(
                    f"split={split} needs the data that the run was trained on, and a new graph has no splits. "
                    "Leave that out, or name the run's store with data.path."
                )
            return Chosen(store, self._changes if is_own else [])
        if split is None and (task.holds_out_edges or read_manifest(own.path).get("has_delayed_edges")):
            return self._with_held_out_edges(own)
        return Chosen(own, self._changes)

    def as_trained(self) -> Outline | None:
        """The run's store, whatever graph the user has named."""
        keys = replace(self._data.config, cache=self._own_spec.config.cache)
        return self._own_store(replace(self._own_spec, config=keys))

    def _split_anew(self) -> Chosen:
        """Another database, split by the run's keys and read in its encoding."""
        ids = numbered_ids(self._trained.checkpoint, self._own_spec.config)
        spec = replace(self._own_spec, trained_on=None, run_dir=None, warm=self._data.encoding, ids=ids)
        store = self._cluster.prepare(replace(spec, need_labels=False))
        return Chosen(store, self._changes if self._data.is_in(store) else [])

    def _own_store(self, spec: StoreSpec) -> Outline | None:
        try:
            store = self._cluster.prepare(spec)
        except Damaged:
            raise
        except (ConfigError, DataError):  # such as a table that no longer has labels
            return None
        return store if self._data.is_in(store) else None

    def _new_keys(self) -> DataConfig:
        given, in_memory = self._trained.given_data, self._in_memory is not None
        return new_graph_keys(self._data.config, self._data.encoding, given, in_memory)

    def _encoded(self, keys: DataConfig, in_memory: Any = None) -> StoreSpec:
        spec = self._own_spec
        ids = numbered_ids(self._trained.checkpoint, spec.config)
        return StoreSpec(keys, spec.task, like=self._data.encoding, own=in_memory, ids=ids, masks=spec.masks)

    def _with_held_out_edges(self, own: Outline) -> Chosen:
        sources = self._sources_of_all_edges(own)
        changes = self._changes_by_edge_id() if sources and self._changes else []
        for spec in sources:
            try:
                store = self._cluster.prepare(spec)
            except Damaged:
                raise
            except (ConfigError, DataError) as error:
                say(str(error).partition("\n")[0])
                continue
            if not self._changes or store.num_edge_ids == own.num_edge_ids:
                return Chosen(store, changes)
        say("warning: the held-out edges cannot be added, so the model sees only the training edges")
        return Chosen(self._cluster.prepare(self._own_spec), self._changes)

    def _changes_by_edge_id(self) -> list[Change]:
        """A checkpoint names edges by their positions in the run's store, which the cluster must have prepared last."""
        edge_ids = self._cluster.whole_store().graph.edge_ids
        assert edge_ids is not None
        changes = []
        for change in self._changes:
            ids = edge_ids if change.positions is None else edge_ids[change.positions]
            changes.append(Change(change.step, ids.astype(np.int64), change.prob, by_id=True))
        return changes

    def _sources_of_all_edges(self, own: Outline) -> list[StoreSpec]:
        """The run's input and its store, the better one first."""
        keys, manifest, place = self._own_spec.config, read_manifest(own.path), self._own_spec.stored()
        from_input, from_store = [], []
        if self._in_memory is not None or manifest["input"] or own.generated:
            from_input.append(self._encoded(self._new_keys(), self._in_memory))
        if place is not None:
            stored = DataConfig(path=str(place), cache=keys.cache, random_edge_seed=keys.random_edge_seed)
            from_store.append(self._encoded(stored))
        if self._changes:  # only the input gives the same edge ids again, and earlier formats have none
            return from_input if "edge_ids" in manifest["arrays"] and keys.path != str(place) else []
        # Only the input has held-out edges' own times, and only a table the edges after the last time cut.
        if own.timed or ((keys.edges or keys.tables) and keys.path is None):
            return from_input + from_store
        return from_store + from_input
