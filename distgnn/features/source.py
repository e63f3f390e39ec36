"""The one interface through which a model gets its input rows."""

import warnings
from typing import Protocol

import numpy as np
import torch

from distgnn.graph.arrays import take
from distgnn.graph.folder import set_aside
from distgnn.ops.rows import Rows


class RowSource(Protocol):
    def rows(self, nodes: np.ndarray) -> torch.Tensor | Rows:
        """The rows of these global ids, in the model's dtype and on its device."""

    def set_aside(self) -> None:
        """No rows will be needed for a while."""


def borrow(array: np.ndarray) -> torch.Tensor:
    """A tensor on the array's own memory, which may be shared and read-only: never write to it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


class HostRows:
    """Rows of a table in this host's memory. `places` gives each node's row where that is not its id."""

    def __init__(self, table: np.ndarray, dtype: torch.dtype, places: np.ndarray | None = None) -> None:
        self._array, self._table, self._dtype, self._places = table, borrow(table), dtype, places

    def set_aside(self) -> None:
        set_aside(self._array)

    def rows(self, nodes: np.ndarray) -> torch.Tensor | Rows:
        rows = Rows(self._table, borrow(nodes if self._places is None else take(self._places, nodes)))
        return rows if self._table.dtype == self._dtype else rows.gather().to(self._dtype)
