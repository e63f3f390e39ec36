"""One partition's rows of the graph, with the picker over them. Rows are local; all that comes out is global."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from distgnn.graph import Graph, Outline
from distgnn.graph.arrays import entries_of
from distgnn.graph.column_names import AnyCase
from distgnn.graph.derived import Arrays, Derived
from distgnn.graph.folder import open_folder, under
from distgnn.sampling.batches import Picked
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.history import Change
from distgnn.sampling.request import HopRequest
from distgnn.sampling.rows import rows_at, stored_rows
from distgnn.sampling.sampler import Sampler


class PartGraph:
    """The positions of the whole graph, whose outline is `store`, name edges in checkpoints, and edges without ids."""

    def __init__(self, path: Path, store: Outline, build_sampler: Callable[[Graph], Sampler]) -> None:
        arrays = open_folder(path)
        self._nodes, self._indptr, self._whole_indptr = arrays["nodes"], arrays["indptr"], store.indptr
        self._has_edge_ids = "edge_ids" in arrays
        graph = Graph(
            self._indptr,
            arrays["indices"],
            edge_data=AnyCase(under("edge/", arrays)),
            edge_ids=arrays.get("edge_ids"),
            times=arrays.get("times"),
            relations=arrays.get("relations"),
            num_relations=store.num_relations,
            _derived=Derived(path / "derived"),
            _row_ids=self._nodes,
        )
        self.has_relations = graph.relations is not None
        self._picker = build_sampler(graph)._picker

    def pick(self, rows: np.ndarray, request: HopRequest, times: np.ndarray | None) -> Picked:
        with rows_at(self._picker, request.step) as local:
            picked = local.pick(rows, request, times)
        if self._has_edge_ids or "edge_ids" not in picked.entries:
            return picked
        ids = picked.entries["edge_ids"] + np.repeat(self._shifts(rows), np.diff(picked.indptr))
        return picked._replace(entries={**picked.entries, "edge_ids": ids})

    def totals(self, rows: np.ndarray, step: int, excluded: Exclusion | None, times: np.ndarray | None) -> Arrays:
        with rows_at(self._picker, step) as local:
            return local.totals(rows, excluded, times)

    def history(
        self, rows: np.ndarray, sources: np.ndarray, times: np.ndarray, relations: tuple[int, ...] | None
    ) -> np.ndarray:
        return stored_rows(self._picker).history(rows, sources, times, relations)

    def change_weights(self, changes: list[Change], consumed: int) -> None:
        self._picker.change_weights([self._to_local(change) for change in changes], consumed)

    def weight_changes(self, step: int) -> list[Change]:
        changes = self._picker.history.since(step)
        return [replace(change, positions=self._to_whole(change.positions)) for change in changes]

    def _shifts(self, rows: np.ndarray) -> np.ndarray:
        """Per row, its edges' positions in the whole graph less those here."""
        return self._whole_indptr[self._nodes[rows]] - self._indptr[rows]

    def _to_whole(self, positions: np.ndarray | None) -> np.ndarray:
        if positions is None:
            return entries_of(self._whole_indptr[self._nodes], np.diff(self._indptr))
        return positions + self._shifts(np.searchsorted(self._indptr, positions, side="right") - 1)

    def _to_local(self, change: Change) -> Change:
        if change.by_id and self._has_edge_ids:
            return change.by_position(self._picker.graph)
        if change.positions is None:
            return Change(change.step, None, change.prob[self._to_whole(None)])
        targets = np.searchsorted(self._whole_indptr, change.positions, side="right") - 1
        mine = np.isin(targets, self._nodes)
        positions = change.positions[mine] - self._shifts(np.searchsorted(self._nodes, targets[mine]))
        return Change(change.step, positions, change.prob[mine])
