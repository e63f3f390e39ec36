"""What inference hands to scoring and to `predict`."""

import numpy as np

from distgnn._progress import report_progress
from distgnn._system import available_memory
from distgnn.features.table import SpreadTable, Table, WholeTable
from distgnn.graph.arrays import id_dtype, row_slices
from distgnn.training.layer_outputs import LayerOutputs

MOST_OF_MEMORY = 0.25


class FinalOutputs:
    """The last layer's rows of `nodes`. They last until the first trainer releases them."""

    def __init__(self, kept: LayerOutputs, table: Table, nodes: np.ndarray, num_nodes: int) -> None:
        self._kept = kept
        self._table = table
        self._nodes = nodes
        self._num_nodes = num_nodes
        self._rows_read = 0

    def rows(self, nodes: np.ndarray) -> np.ndarray:
        # Scoring links reads each row many times. Once that has cost more than fetching them all, they are kept here.
        if isinstance(self._table, SpreadTable) and self._rows_read > len(self._nodes):
            self._rows_read = 0
            self._collect()
        self._rows_read += len(nodes)
        if isinstance(self._table, WholeTable):
            return np.take(self._table.array, self._table.held_places(nodes), 0)
        return np.require(self._table.read(nodes).in_order(), requirements="W")  # as on one host

    def release(self) -> None:
        self._kept.release()

    def _collect(self) -> None:
        like, count = self._table.held[0], len(self._nodes)
        if count * like.shape[1] * like.itemsize > MOST_OF_MEMORY * available_memory():
            return
        collected = np.empty((count, like.shape[1]), like.dtype)
        for part in row_slices(*collected.shape):
            collected[part] = self._table.read(self._nodes[part]).in_order()
            report_progress(f"collecting outputs, {part.stop / count:.0%}")
        places = np.zeros(self._num_nodes, id_dtype(self._num_nodes))
        places[self._nodes] = np.arange(count)
        self._table = WholeTable(collected, places)
