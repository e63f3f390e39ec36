"""The one interface through which a model gets its input rows, and its two forms on the CPU."""

import warnings
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from distgnn.features.table import SpreadTable, WholeTable
from distgnn.graph.batch import Array
from distgnn.ops.rows import Rows


class BatchRows(NamedTuple):
    """One batch's input rows, as far as they can be got ready ahead of its step.

    Attributes:
        read: The step calls this once, with the batch's input nodes on the device. It returns their rows there, in the
            model's dtype. Rows that training changes must be read here, and not ahead.
        moved: Bytes sent to other hosts and received from them.
    """

    read: Callable[[Tensor], Tensor | Rows]
    moved: int = 0


class RowSource(Protocol):
    """`fetches` says whether `fetch` copies rows, and so should run beside the trainer's thread."""

    fetches: bool

    def fetch(self, nodes: Array) -> BatchRows:
        """Any thread may call this, some steps ahead."""


def borrow(array: np.ndarray) -> Tensor:
    """A tensor on the array's own memory, which may be shared and read-only: never write to it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def copy_pieces(pieces: list[np.ndarray], to: Tensor) -> None:
    """Lay the pieces end to end in `to`, in its dtype."""
    for piece, rows in zip(pieces, to.split([len(piece) for piece in pieces]), strict=True):
        rows.copy_(borrow(piece))


class DirectRows:
    """The whole table is on the model's device, so the first layer aggregates straight from it.

    `places` gives each node's row where that is not its id.
    """

    fetches = False

    def __init__(self, table: Tensor, places: Tensor | None, dtype: torch.dtype) -> None:
        self._table = table
        self._places = places
        self._dtype = dtype

    @classmethod
    def on_host(cls, table: WholeTable, dtype: torch.dtype) -> "DirectRows":
        return cls(borrow(table.array), None if table.places is None else borrow(table.places), dtype)

    def fetch(self, nodes: Array) -> BatchRows:
        return BatchRows(self._read)

    def _read(self, nodes: Tensor) -> Tensor | Rows:
        rows = Rows(self._table, nodes if self._places is None else self._places.index_select(0, nodes))
        return rows if self._table.dtype == self._dtype else rows.gather().to(self._dtype)


class CollectedRows:
    """Each batch gets a table of its own in host memory, with this host's rows and the others'."""

    fetches = True

    def __init__(self, table: SpreadTable, dtype: torch.dtype) -> None:
        self._table = table
        self._dtype = dtype

    def fetch(self, nodes: Array) -> BatchRows:
        found = self._table.read(nodes)
        collected = torch.empty(len(nodes), found.pieces[0].shape[1], dtype=self._dtype)
        copy_pieces(found.pieces, collected)
        rows = Rows(collected, torch.from_numpy(found.places))
        return BatchRows(lambda _: rows, found.moved)
