"""The features of new nodes, and those that added edges change."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa

from distgnn import _native
from distgnn.data import edge_features
from distgnn.data.added.changed_rows import joined, num_given_relations, stored_columns
from distgnn.data.added.with_added import WithAdded
from distgnn.data.draws import id_hashes
from distgnn.data.edge_streams import RELATION, Edges
from distgnn.data.scaling import apply_scaling
from distgnn.errors import ConfigError
from distgnn.graph import Store
from distgnn.graph.arrays import entries_of, id_dtype, slices
from distgnn.graph.derived import Arrays
from distgnn.graph.folder import read_manifest
from distgnn.graph.store import has_earlier_rules


class AddedFeatures:
    """Features made from edges are summed up anew, by the writer's code, from the edges of the nodes concerned."""

    def __init__(self, store: Store) -> None:
        self._store, self._recipe = store, store.encoding.get("derived")
        self._own_widths = edge_features.own_widths(store)
        self._has_summaries = edge_features.has_summaries(self._recipe)
        masks = read_manifest(store.path).get("masks")
        self._masks = () if has_earlier_rules(store.encoding) else tuple(masks or ())
        self._has_means = masks is not None and self._recipe is None and not any(self._own_widths)
        self.columns = [*(self._recipe or {}).get("columns", []), *self._masks]

    def check(self) -> None:
        """Refuse a store that lacks the edges from which its features were made."""
        store, problem = self._store, None
        if self._has_means:
            problem = "features that are means of its edges' data"
        elif self._has_summaries and store.encoding.get("repeats") == "sum":
            problem = "features made from edges that data.repeats=sum has merged since"
        elif self._has_summaries and store.undirected and has_earlier_rules(store.encoding):
            problem = "features that an earlier release made from an undirected graph's input"
        if problem is not None:
            raise ConfigError(
                f"add= cannot change this run's graph, which has {problem}. Put the rows into the tables, and name "
                "those in the Scorer's overrides."
            )

    def write(
        self,
        x: np.ndarray,
        nodes: np.ndarray,
        store: WithAdded,
        rows: Edges,
        changed: np.ndarray,
        reach: Callable[[int], None],
    ) -> None:
        """Bring `x`, the features of `nodes`, up to date. `rows` are the in-edges of the sorted `changed` nodes."""
        for place in np.flatnonzero(nodes >= store.num_nodes).tolist():
            x[place] = self._new_row(int(nodes[place]), store)
        if not self._has_summaries:
            return
        assert self._recipe is not None
        concerned, summaries = self._summaries(np.unique(nodes), rows, changed, reach)
        places = np.flatnonzero(np.isin(nodes, concerned))
        if len(places) > 0:
            scaled = apply_scaling(summaries, self._recipe["scaling"])
            columns = np.take(self._own_widths, store.types_of(nodes[places]))[:, None] + np.arange(scaled.shape[1])
            x[places[:, None], columns] = scaled[np.searchsorted(concerned, nodes[places])]

    def _new_row(self, number: int, store: WithAdded) -> np.ndarray:
        """Without its summaries. A type that has no column at all has a constant."""
        node, row, recipe = store.new_nodes[number], np.zeros(store.num_features, np.float32), self._recipe
        row[: len(node.features)] = node.features
        if len(node.features) == 0 and recipe is None:
            row[0] = 1
        elif len(node.features) == 0 and recipe is not None and recipe["signatures"]:
            by_id = id_hashes(pa.array([node.id])) + np.uint64(node.type)
            signs = edge_features.signatures(by_id if recipe["signatures"] == "id" else np.array([number]))
            stop = edge_features.width_of(recipe)
            row[stop - signs.shape[1] : stop] = signs[0]
        return row

    def _summaries(
        self, nodes: np.ndarray, rows: Edges, changed: np.ndarray, reach: Callable[[int], None]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those of the sorted `nodes` whose summaries change, and those. All added edges join `changed` nodes."""
        assert self._recipe is not None
        around = self._edges_at(changed, reach)
        others = [around.src, around.dst] if self._recipe["structural"] else []
        concerned = np.intersect1d(nodes, np.concatenate([changed, *others]))

        def is_inner(edges: Edges) -> np.ndarray:
            return np.isin(edges.src, changed) & np.isin(edges.dst, changed)

        before, after = around.where(is_inner(around)), rows.where(is_inner(rows) & self._are_counted(rows))
        stored = self._edges_at(concerned, reach)
        edges = joined([stored.where(~is_inner(stored)), after])
        known = np.unique(np.concatenate([concerned, changed, edges.src, edges.dst]))
        offsets, old = self._index["offsets"], known[known < self._store.num_nodes]
        degrees = np.zeros(len(known))
        degrees[: len(old)] = offsets[old + 1] - offsets[old]
        for some, sign in ((after, 1), (before, -1)):
            np.add.at(degrees, np.searchsorted(known, np.concatenate([some.src, some.dst])), sign)
        local = Edges(np.searchsorted(known, edges.src), np.searchsorted(known, edges.dst), edges.data)
        summaries = edge_features.summarize(lambda: iter([local]), len(known), self._recipe, degrees)
        return concerned, summaries[np.searchsorted(known, concerned)]

    def _edges_at(self, nodes: np.ndarray, reach: Callable[[int], None]) -> Edges:
        """The stored edges that count for any of these nodes, each once."""
        offsets, old = self._index["offsets"], nodes[nodes < self._store.num_nodes]
        sizes = offsets[old + 1] - offsets[old]
        reach(int(sizes.sum()))
        return self._stored(np.unique(self._index["positions"][entries_of(offsets[old], sizes)]))

    def _stored(self, positions: np.ndarray) -> Edges:
        graph = self._store.graph
        wanted = {RELATION, *self.columns, *(name.rpartition(":")[0] for name in self.columns)}
        data = {name: column[positions] for name, column in stored_columns(self._store).items() if name in wanted}
        dst = np.searchsorted(graph.indptr, positions, side="right") - 1
        return Edges(graph.indices[positions], dst.astype(graph.indices.dtype), data)

    def _are_counted(self, edges: Edges) -> np.ndarray:
        """Which of the graph's edges the features are made from."""
        assert self._recipe is not None
        counted = edge_features.can_be_picked(edges, self._masks)
        if self._store.undirected:
            return counted & (edges.src <= edges.dst) if self._recipe["undirected"] else counted
        if RELATION not in edges.data:
            return counted
        return counted & (edges.data[RELATION] < num_given_relations(self._store))

    @cached_property
    def _index(self) -> Arrays:
        """For each node, the positions of the edges that count, at whichever end it is."""
        graph = self._store.graph

        def build() -> Arrays:
            positions, ends = [np.empty(0, id_dtype(graph.num_edges))], [graph.indices[:0]]
            for part in slices(graph.num_edges):
                some = np.arange(part.start, part.stop, dtype=positions[0].dtype)
                edges = self._stored(some)
                counted = self._are_counted(edges)
                positions += 2 * [some[counted]]
                ends += [edges.src[counted], edges.dst[counted]]
            offsets, order = _native.group_by(np.concatenate(ends), graph.num_nodes)
            return {"offsets": offsets, "positions": np.concatenate(positions)[order]}

        return graph._derived.get(("summed-edges-v1",), build)
