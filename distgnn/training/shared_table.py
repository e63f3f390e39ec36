"""One layer's outputs during inference, written by all trainers of a host."""

import os
from pathlib import Path

import numpy as np
import torch

from distgnn.errors import RunError
from distgnn.graph.folder import map_file
from distgnn.training.group import Group


class SharedTable:
    """It lives in a file without a name, so it may exceed memory, and no kind of exit leaves it behind."""

    def __init__(self, path: Path, group: Group) -> None:
        self._path, self._group = path, group
        self._layout = torch.zeros(2, dtype=torch.int64)  # columns, and bytes per item
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        group.barrier()
        if group.rank == 0:
            path.unlink()

    def close(self) -> None:
        os.close(self._descriptor)

    def write(self, first: int, rows: np.ndarray) -> None:
        """Put `[n, columns]` floats at row `first`."""
        self._layout = torch.tensor([rows.shape[1], rows.itemsize])
        data, offset = np.ascontiguousarray(rows).data.cast("B"), first * rows.shape[1] * rows.itemsize
        try:
            while data:
                written = os.pwrite(self._descriptor, data, offset)
                data, offset = data[written:], offset + written
        except OSError as error:
            raise RunError(f"Evaluation keeps a layer's outputs in {self._path.parent}: {error.strerror}.") from None

    def read(self) -> np.ndarray:
        """Wait for all trainers' rows, and map them."""
        self._group.max(self._layout)  # a trainer that wrote none does not know it
        columns, itemsize = self._layout.tolist()
        return map_file(self._descriptor, f"f{itemsize}").reshape(-1, columns)
