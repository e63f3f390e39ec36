"""Why an example got its score: how far the score moves when one thing is taken away, or made usual."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import torch

from distgnn._console import progress
from distgnn.api.listed_relations import relations_of
from distgnn.api.prediction_graph import Chosen
from distgnn.api.scorer.call import Call, TooLarge
from distgnn.api.scorer.columns import Column, Columns, edge_columns, evenly, node_columns, relation_names, type_name
from distgnn.api.scorer.loaded_run import Limits, LoadedRun
from distgnn.api.scorer.variants import Cells, Example, Variant
from distgnn.api.trained import Trained
from distgnn.graph import Outline, Seeds
from distgnn.graph.arrays import slices
from distgnn.training.tasks import query as tasks
from distgnn.training.tasks.asked import asked_seeds, key_columns
from distgnn.training.tasks.task import Task
from distgnn.training.workers import Own

T = TypeVar("T")

COLUMN, NEIGHBOR, RELATION, NEIGHBOR_COLUMN = "column", "neighbor", "relation", "neighbor column"
TEXTS = ("reason_kind", "reason_table", "reason", "effect_on")  # the columns of a reason, before its effect
REASONS = 5  # of each kind, by default
GROUPS, GROUPS_KEPT = 24, 6
MOST_EXACT_ENTRIES = 20_000  # a larger neighbourhood is sampled, with the run's fanouts
NUMBERS_AT_ONCE, ENTRY_COST = 1 << 22, 32  # in one pass over variants, where an entry counts as so many inputs
ROUNDING = 1e-5  # of the strongest effect
SEEDS_AT_ONCE = 256


class Candidate(NamedTuple):
    kind: str
    table: str
    name: str
    variants: list[Variant]


def explanation_columns(
    trained: Trained, task: Task, own: Own, graph: Chosen, query: tasks.Query, nodes: np.ndarray | None
) -> Iterator[tasks.Columns]:
    """What `predict` writes. It computes in this process, and each example is a call of its own."""
    run = LoadedRun(trained, task, own, graph, Limits())
    return Explainer(run).columns(partial(Call, run), run.store, query, nodes)


class Explainer:
    """Keeps what all examples of a run share: its tables' columns, and their usual values."""

    def __init__(self, run: LoadedRun) -> None:
        self.run, self._of_types = run, dict[int, Columns]()

    def columns(
        self,
        new_call: Callable[[], Call],
        store: Outline,
        query: tasks.Query,
        nodes: np.ndarray | None,
        k: int = REASONS,
    ) -> Iterator[tasks.Columns]:
        """A table of each example's reasons in parts, at least one. `nodes` are as for `asked_seeds`."""
        seeds = asked_seeds(store, replace(query, relations=None) if store.task == "link" else query, nodes)
        seeds = seeds[np.arange(len(seeds))]
        seeds.nodes = store.rows_of_nodes(seeds.nodes)
        relations = relations_of(store.encoding)
        if relations and query.relations is not None:
            seeds.relations = np.resize(query.relations, len(seeds))
        with progress("explaining", len(seeds)) as bar:
            for part in list(slices(len(seeds), SEEDS_AT_ONCE)) or [slice(0, 0)]:
                rows, reasons = [], []
                for row in range(part.start, part.stop):
                    one = seeds[row : row + 1]
                    one.nodes = store.nodes_of(one.nodes)
                    found = _Explanation(self, new_call(), one).reasons(k)
                    rows += len(found) * [row]
                    reasons += found
                    bar(row + 1)
                columns = {name: pa.array([each[i] for each in reasons], pa.string()) for i, name in enumerate(TEXTS)}
                effects = np.array([each[-1] for each in reasons], np.float64)
                explained = seeds[np.array(rows, int)]
                keys = dict(key_columns(store, query, explained))
                if relations:
                    keys["relation"] = pa.array(relations).take(explained.relations)
                yield {**keys, **columns, "effect": effects}

    @cached_property
    def relation_names(self) -> list[str]:
        return relation_names(self.run.store)

    def of_type(self, number: int) -> Columns:
        if number not in self._of_types:
            store, (start, stop) = self.run.store, (self.run.store.node_types[number].ranges or [(0, 0)])[0]
            sample = Call(self.run).inputs(start + evenly(stop - start))
            columns = node_columns(store, number) if self.run.reads_features else []
            if self.run.learned is not None:
                width = sample.shape[1]
                columns.append(Column("(learned vector)", width - self.run.data.embeddings, width))
            self._of_types[number] = Columns(type_name(store, number), columns if len(sample) else [], sample)
        return self._of_types[number]

    @cached_property
    def of_edges(self) -> list[tuple[Columns, list[int] | None]]:
        """For each table of edges: its columns, and its relations if it does not have all."""
        store, found = self.run.store, []
        if store.num_edge_features == 0:
            return []
        for table, columns in edge_columns(store):
            names = (table, f"rev_{table}")
            relations = [i for i, name in enumerate(store.relation_names) if name in names]
            if "tables" in store.encoding:
                positions = np.flatnonzero(store.graph.relations == relations[0])
                positions = positions[evenly(len(positions))]
            else:
                positions, relations = evenly(store.num_edges), []
            if len(positions) > 0:
                found.append((Columns(table, columns, store.graph.edge_data["features"][positions]), relations or None))
        return found


class _Explanation:
    """Of one seed."""

    def __init__(self, explainer: Explainer, call: Call, seed: Seeds) -> None:
        self._explainer, self._call, self._run, self._store = explainer, call, call.run, call.store
        try:
            batch = call.batch(seed, MOST_EXACT_ENTRIES if call.fanouts is None else None)
        except TooLarge:
            batch = call.batch(seed, fanouts=tuple(self._run.data.sampler.fanouts))
        self._example = Example(seed, batch, call.inputs(batch.input_nodes), call.history(seed))
        self._types = self._store.types_of(batch.input_nodes)
        self._others = np.setdiff1d(np.arange(len(self._types)), batch.seed_index)
        size = self._example.x.size + ENTRY_COST * sum(block.num_edges + block.num_dst for block in batch.blocks)
        self._at_once = max(1, NUMBERS_AT_ONCE // size)

    def reasons(self, k: int) -> list[tuple[str, str, str, str, float]]:
        """The `k` strongest of each kind. Columns and neighbours come first, and then what cuts across neighbours."""
        candidates = [*self._own_columns(), *self._neighbors(), *self._relations(), *self._neighbor_columns()]
        moved, effects = self._effects([candidate.variants for candidate in candidates])
        found, left = [], dict.fromkeys((COLUMN, NEIGHBOR, RELATION, NEIGHBOR_COLUMN), k)
        is_later = [candidate.kind in (RELATION, NEIGHBOR_COLUMN) for candidate in candidates]
        for place in np.lexsort((-np.abs(effects), is_later)).tolist():
            kind, table, name, _ = candidates[place]
            if left[kind] > 0 and abs(effects[place]) > ROUNDING * np.abs(effects).max(initial=ROUNDING):
                found.append((kind, table, name, moved, float(effects[place])))
                left[kind] -= 1
        return found

    @torch.inference_mode()
    def _effects(self, changes: list[list[Variant]]) -> tuple[str, np.ndarray]:
        """The column that they move, and for each the example's score less the mean score of its variants."""
        run, answers = self._run, []
        variants = [Variant(), *(variant for change in changes for variant in change)]
        for part in slices(len(variants), self._at_once):
            seeds, batch, x, history = self._example.varied(variants[part])
            answers.append(run.answers(self._call.forward(batch, x), seeds, history))
        moved, scores = run.task.explained(torch.cat(answers).double())
        counts = np.array([len(change) for change in changes], int)
        starts, changed = np.cumsum(counts) - counts, scores[1:].numpy()
        if run.task.explains_log_odds:
            return moved, float(scores[0]) - _mean_chances(changed, starts)
        return moved, float(scores[0]) - np.add.reduceat(changed, starts) / counts

    def _narrowed(self, items: list[T], change: Callable[[list[T]], list[Variant]]) -> list[T]:
        """Of too many to try each, those of the groups that move the score most."""
        while len(items) > 2 * GROUPS:
            groups = [items[first::GROUPS] for first in range(GROUPS)]
            strongest = np.argsort(-np.abs(self._effects(list(map(change, groups)))[1]), kind="stable")
            items = [item for place in strongest[:GROUPS_KEPT] for item in groups[place]]
        return items

    def _columns(
        self, kind: str, name: str, table: Columns, rows: np.ndarray, variant: Callable[[Cells], Variant]
    ) -> Iterator[Candidate]:
        """The `rows` take a column's usual values in turn, and each variant starts with another."""

        def change(columns: list[Column]) -> list[Variant]:
            places = np.concatenate([np.arange(column.start, column.stop) for column in columns])
            usual = table.usual[:, places]
            return [variant(Cells(places, np.roll(usual, turn, axis=0))) for turn in range(len(usual))]

        for column in self._narrowed(table.unusual(rows) if len(rows) > 0 else [], change):
            yield Candidate(kind, name, column.name, change([column]))

    def _own_columns(self) -> Iterator[Candidate]:
        seeds, batch, x, history = self._example
        keys = list(key_columns(self._store, tasks.Query(), seeds[:0]))
        for key, nodes in zip(keys, batch.seed_index[:, None], strict=False):
            table = self._explainer.of_type(self._types[nodes[0]])
            name = key if len(batch.seed_index) > 1 else table.table
            yield from self._columns(COLUMN, name, table, x[nodes], partial(_of_nodes, nodes))
        target = self._store.encoding.get("target", "edges")
        for table, _ in self._explainer.of_edges:
            if seeds.features is not None and table.table == target and table.columns:
                first, row = table.columns[0].start, table.usual[:1].copy()  # a seed has only its own table's columns
                row[:, first : table.columns[-1].stop] = seeds.features
                yield from self._columns(COLUMN, target, table, row, partial(_of_seed, first))
        if history is not None and history.any():
            yield Candidate(COLUMN, target, "(the pair's earlier edges)", [Variant(forgets_pair=True)])

    def _neighbors(self) -> Iterator[Candidate]:
        """Direct ones are narrowed down apart, or the many behind them would drown them."""
        batch = self._example.batch
        is_direct, places = np.isin(self._others, batch.blocks[-1].indices), []
        for some in (self._others[is_direct], self._others[~is_direct]):
            places += self._narrowed(some.tolist(), lambda gone: [Variant(gone=np.array(gone))])
        ids = self._store.ids(self._store.rows_of_nodes(batch.input_nodes[places])).to_pylist()
        for place, name in zip(places, ids, strict=True):
            table = type_name(self._store, self._types[place])
            yield Candidate(NEIGHBOR, table, str(name), [Variant(gone=np.array([place]))])

    def _relations(self) -> Iterator[Candidate]:
        """Of many, those with the most edges at the seed, and then further out."""
        store, found = self._store, dict[int, None]()
        for block in reversed(self._example.batch.blocks):
            counts = np.bincount(np.zeros(block.num_edges, int) if block.relations is None else block.relations)
            found |= dict.fromkeys(np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist())
        for number in list(found)[: 2 * GROUPS]:
            table = type_name(store, store.relation_types[number][0])
            yield Candidate(RELATION, table, self._explainer.relation_names[number], [Variant(relation=number)])

    def _neighbor_columns(self) -> Iterator[Candidate]:
        """Each changes in all neighbours, or on all edges, at once."""
        for number in np.unique(self._types[self._others]).tolist():
            table, nodes = self._explainer.of_type(number), self._others[self._types[self._others] == number]
            rows = self._example.x[nodes]
            yield from self._columns(NEIGHBOR_COLUMN, table.table, table, rows, partial(_of_nodes, nodes))
        for table, relations in self._explainer.of_edges:
            rows = np.concatenate([block.edge_data["features"] for block in self._example.batch.blocks])
            yield from self._columns(NEIGHBOR_COLUMN, table.table, table, rows, partial(_of_edges, relations))


def _mean_chances(log_odds: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The log-odds of each stretch's mean probability. In a mean of log-odds, how sure the model is would dominate."""
    yes, no = (np.logaddexp.reduceat(-np.logaddexp(0, -signed), starts) for signed in (log_odds, -log_odds))
    return yes - no


def _of_nodes(nodes: np.ndarray, cells: Cells) -> Variant:
    return Variant(nodes=nodes, of_nodes=cells)


def _of_edges(relations: list[int] | None, cells: Cells) -> Variant:
    return Variant(relations=relations, of_edges=cells)


def _of_seed(first: int, cells: Cells) -> Variant:
    return Variant(of_seed=cells._replace(places=cells.places - first))
