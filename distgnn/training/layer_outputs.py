"""One layer's outputs during inference, which all trainers write together. Each row is kept on one host only."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from distgnn.features.table import SpreadTable, WholeTable
from distgnn.graph.arrays import id_dtype
from distgnn.partition.client import Partitions
from distgnn.partition.holdings import Spread
from distgnn.partition.peers import Pending, Requests
from distgnn.partition.scratch import FileAddress, ScratchFile
from distgnn.training.group import Group


class _Outputs:
    """All trainers make it and `finish` it together. `nodes` are in the order in which they are computed."""

    def __init__(self, nodes: np.ndarray, num_nodes: int, group: Group) -> None:
        self._nodes = nodes
        self._group = group
        self._places = np.zeros(num_nodes, id_dtype(num_nodes))
        self._row_type = (0, 0)  # columns, and bytes per number

    def write(self, first: int, rows: np.ndarray) -> None:
        """Keep the `[n, columns]` floats of `nodes[first : first + n]`."""
        self._row_type = (rows.shape[1], rows.itemsize)
        self._write(first, rows)

    def _write(self, first: int, rows: np.ndarray) -> None:
        raise NotImplementedError

    def _share(self, addresses: list[FileAddress], count: int) -> list[FileAddress]:
        """Give all trainers the `count` addresses that the first has."""
        shared = torch.tensor(addresses or [(0, 0, 0)] * count, dtype=torch.int64)
        self._group.broadcast(shared, 0)
        return [FileAddress(*address) for address in shared.tolist()]

    def _await_all_rows(self) -> np.ndarray:
        """Return an empty array like the rows, of which a trainer may have written none."""
        row_type = torch.tensor(self._row_type)
        self._group.max(row_type)
        columns, itemsize = row_type.tolist()
        return np.empty((0, columns), f"f{itemsize}")


class HostOutputs(_Outputs):
    """On one host, the trainers share one file in `folder`."""

    def __init__(self, nodes: np.ndarray, num_nodes: int, group: Group, folder: Path) -> None:
        super().__init__(nodes, num_nodes, group)
        self._places[nodes] = np.arange(len(nodes))
        if group.rank == 0:
            self._file = ScratchFile(folder)
            self._share([self._file.address], 1)
        else:
            self._file = ScratchFile(folder, self._share([], 1)[0])
        group.barrier()  # so that an early error of the first trainer does not pass for its loss

    def _write(self, first: int, rows: np.ndarray) -> None:
        self._file.write(first, rows)

    def finish(self) -> WholeTable:
        return WholeTable(self._file.map(self._await_all_rows()), self._places)

    def release(self) -> None:
        """The file goes with the last reference to it."""


class SpreadOutputs(_Outputs):
    """On several hosts, each row goes to its node's partition. Each partition's nodes are together in `nodes`."""

    def __init__(self, nodes: np.ndarray, group: Group, spread: Spread, partitions: Partitions, layer: int) -> None:
        super().__init__(nodes, len(spread.owners), group)
        self._spread = spread
        self._partitions = partitions
        self._layer = layer
        for _, run in self._runs(nodes):
            self._places[nodes[run]] = np.arange(run.stop - run.start)

        count = len(spread.hosts)
        calls = [partitions.create_outputs(part, layer) for part in range(count) if group.rank == 0]
        addresses = self._share([call() for call in calls], count)
        self._files = {part: ScratchFile(spread.scratch, addresses[part]) for part in spread.parts}

    def _runs(self, nodes: np.ndarray) -> list[tuple[int, slice]]:
        """Each partition that has some of these nodes, and which."""
        owners = self._spread.owners[nodes]
        starts = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist()]
        stops = [*starts[1:], len(nodes)]
        return [(int(owners[start]), slice(start, stop)) for start, stop in zip(starts, stops, strict=True)]

    def _write(self, first: int, rows: np.ndarray) -> None:
        nodes, calls = self._nodes[first : first + len(rows)], []
        for part, run in self._runs(nodes):
            place = int(self._places[nodes[run.start]])
            if part in self._files:
                self._files[part].write(place, rows[run])
            else:
                calls.append(self._partitions.write_outputs(part, self._layer, place, rows[run]))
        for call in calls:
            call()

    def finish(self) -> SpreadTable:
        no_rows = self._await_all_rows()

        def read_remote(host: int, requests: Requests) -> Pending[Mapping[int, np.ndarray]]:
            calls = {
                part: self._partitions.read_outputs(part, self._layer, rows, no_rows) for part, rows in requests.items()
            }
            return lambda: {part: call() for part, call in calls.items()}

        parts = {part: file.map(no_rows) for part, file in self._files.items()}
        return SpreadTable(self._spread, no_rows, parts, self._places, read_remote)

    def release(self) -> None:
        """The first trainer calls this once no trainer reads these rows any more."""
        count = len(self._spread.hosts)
        for call in [self._partitions.drop_outputs(part, self._layer) for part in range(count)]:
            call()


LayerOutputs = HostOutputs | SpreadOutputs
