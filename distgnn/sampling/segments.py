"""Reads the rows of a graph with relations or times, in which a node sees one segment of its row per relation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distgnn import _native
from distgnn.graph import Graph
from distgnn.graph.derived import Arrays
from distgnn.sampling.batches import Picked, merge_picks
from distgnn.sampling.engine import HostEngine
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.picker import Picker, SegmentRule
from distgnn.sampling.request import HopRequest
from distgnn.sampling.weights import TOTALS, Weights


@dataclass(frozen=True)
class SegmentRows:
    """A picker's graph as `GraphRows`."""

    picker: Picker
    weights: Weights

    @property
    def engine(self) -> HostEngine:
        return self.picker.host

    @property
    def unbiased(self) -> bool:
        return self.picker.unbiased

    def pick(self, nodes: np.ndarray, request: HopRequest, times: np.ndarray | None = None) -> Picked:
        if self.picker.takes_latest:
            rule = SegmentRule(want_weights=self.unbiased and self.weights.prob is not None)
        else:
            rule = self.picker.segment_rule(self.weights, request)
        if times is None or not rule.shares_work:
            return self._pick_together(nodes, times, request, rule)

        # Through a later node's edges, an earlier one would learn of its own future.
        order = np.argsort(times, kind="stable")
        same_times = np.split(order, np.flatnonzero(times[order][1:] != times[order][:-1]) + 1)
        picks = [self._pick_together(nodes[places], times[places], request, rule) for places in same_times]
        return merge_picks(picks, np.argsort(order))

    def _pick_together(
        self, nodes: np.ndarray, times: np.ndarray | None, request: HopRequest, rule: SegmentRule
    ) -> Picked:
        picker, row_ids = self.picker, self.picker.graph._row_ids
        bans = None
        if request.excluded is not None:
            bans = request.excluded.bans_of(nodes if row_ids is None else row_ids[nodes])
        indptr, sources, positions, edge_weights, relations, ages, counts = _native.pick_segments(
            graph=self._native_graph,
            nodes=nodes,
            times=times,
            bans=bans,
            fanout=request.fanout,
            latest=picker.takes_latest,
            key=request.key(_native.Stream.neighbor),
            replace=rule.replace,
            labor=rule.labor,
            want_edges=picker.needs_positions,
            want_weights=rule.want_weights,
            threads=picker.threads,
        )
        entries = picker.entries(self.engine, self.weights, positions, edge_weights)
        entries |= _present({"relations": relations, "ages": ages, "counts": counts})
        estimates = self.unbiased and not picker.takes_latest
        return Picked(indptr, sources, entries, picker.scheme(self.weights, request.fanout) if estimates else None)

    def totals(self, nodes: np.ndarray, excluded: Exclusion | None = None, times: np.ndarray | None = None) -> Arrays:
        if times is None:
            return self.weights.totals_of(self.engine, nodes, excluded, self.picker.threads)
        values = self.weights.values
        is_wide = values is not None and values.dtype == np.float64
        arrays = _native.tally_at(
            graph=self._native_graph,
            nodes=nodes,
            times=times,
            values32=None if is_wide else values,
            values64=values if is_wide else None,
            has_loop=_rows_with_loops(self.picker.graph, self.picker.threads),
            threads=self.picker.threads,
        )
        return _present(dict(zip(TOTALS, arrays, strict=True)))

    def history(
        self, nodes: np.ndarray, sources: np.ndarray, times: np.ndarray, relations: tuple[int, ...] | None
    ) -> np.ndarray:
        graph, threads = self.picker.graph, self.picker.threads
        by_source = graph._derived.get(
            ("by-source-v1",), lambda: {"offsets": _native.order_by_source(graph.indptr, graph.indices, threads)}
        )
        counted = np.zeros(graph.num_relations, np.uint8)
        counted[slice(None) if relations is None else list(relations)] = 1
        found = _native.pair_history(self._native_graph, by_source["offsets"], nodes, times, sources, counted, threads)
        return found.reshape(len(nodes), 2)

    @property
    def _native_graph(self) -> tuple[Any, ...]:
        graph, window = self.picker.graph, self.picker.window or 0
        stretches = graph._derived.get(
            ("stretches-v1",), lambda: {"bounds": _native.find_stretches(graph.indptr, graph.indices, graph.relations)}
        )["bounds"]
        return (
            *self.weights.native,
            graph.relations,
            graph.num_relations,
            graph.times,
            window,
            graph._row_ids,
            stretches,
        )


def _rows_with_loops(graph: Graph, threads: int) -> np.ndarray | None:
    """A flag for each row that has a self-loop, or None if none has."""

    def build() -> Arrays:
        totals = Weights.load(graph, None, None, None, threads).totals
        if "weighted_degrees" not in totals:
            return {"flags": np.zeros(0, np.uint8)}
        return {"flags": (totals["degrees"] != totals["weighted_degrees"]).view(np.uint8)}

    flags = graph._derived.get(("loops-v1",), build)["flags"]
    return flags if len(flags) > 0 else None


def _present(arrays: dict[str, np.ndarray | None]) -> Arrays:
    return {name: array for name, array in arrays.items() if array is not None}
