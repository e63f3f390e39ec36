"""Rows kept on the GPU. Only torch ops of fixed shapes are used, so nothing waits for the device."""

import numpy as np
import torch
from torch import Tensor

from distgnn.features.table import Table
from distgnn.gpu.upload import fill, torch_dtype, upload_whole
from distgnn.graph.arrays import take

# The dynamic cache looks at about this many slots for each node of a batch.
CANDIDATES_PER_NODE = 2


def upload_rows(table: Table, nodes: np.ndarray, device: torch.device, spare: int = 0) -> Tensor:
    """The rows of `nodes` from any host, followed by `spare` rows of zeros."""
    like = table.held[0]
    rows = torch.zeros((len(nodes) + spare, like.shape[1]), dtype=torch_dtype(like.dtype), device=device)
    fill(rows[: len(nodes)], lambda part: table.read(nodes[part]).in_order(), "features")
    return rows


class Cache:
    """Holds the rows of `nodes` for good.

    Attributes:
        rows: The cached rows, and a spare one at the end.
        slots: Each node's row there, or -1; and a spare entry at the end.
    """

    def __init__(self, table: Table, num_nodes: int, nodes: np.ndarray, device: torch.device) -> None:
        self._first_slots = np.full(num_nodes + 1, -1, np.int32)
        self._first_slots[nodes] = np.arange(len(nodes))
        self.slots = upload_whole(self._first_slots, device, "the cache's index")
        self.rows = upload_rows(table, nodes, device, spare=1)

    def will_have(self, nodes: np.ndarray) -> np.ndarray:
        """Which of these rows are sure to be here at a later step."""
        return take(self._first_slots, nodes) >= 0

    def used(self, nodes: Tensor, rows: Tensor, places: Tensor | None) -> None:
        """A batch has read these distinct nodes, and got these rows. Those at negative `places` were fetched."""


class DynamicCache(Cache):
    """Starts with `nodes`, best first, and replaces rows that have long been unused.

    A batch takes the least recently used of evenly spaced slots, so that its work does not grow with the cache.
    """

    def __init__(self, table: Table, num_nodes: int, nodes: np.ndarray, device: torch.device) -> None:
        super().__init__(table, num_nodes, nodes, device)
        self._owners = torch.tensor(np.append(nodes, num_nodes), dtype=torch.int64, device=device)
        self._last_use = -torch.arange(len(nodes) + 1, device=device)
        self._clock = 0

    def will_have(self, nodes: np.ndarray) -> np.ndarray:
        return np.zeros(len(nodes), bool)

    def used(self, nodes: Tensor, rows: Tensor, places: Tensor | None) -> None:
        spare_slot, spare_node = len(self.rows) - 1, len(self.slots) - 1
        most = min(len(nodes), spare_slot)
        if most == 0:
            return
        self._clock += 1
        slots = self.slots.index_select(0, nodes).long()
        missed = slots < 0
        self._last_use.index_fill_(0, slots.masked_fill_(missed, spare_slot), self._clock)
        if places is not None:  # a fetched row will be fetched again, whether it is kept or not
            missed &= places >= 0

        # The i-th miss gets the i-th oldest slot, unless this batch has used that. All other writes go to the spares.
        turn = missed.cumsum(0) - 1
        victims = self._oldest_slots(most).index_select(0, turn.clamp(0, most - 1))
        refused = ~missed | (turn >= most) | (self._last_use.index_select(0, victims) == self._clock)
        victims.masked_fill_(refused, spare_slot)
        arrivals = nodes.long().masked_fill(refused, spare_node)
        self.slots.index_fill_(0, self._owners.index_select(0, victims), -1)
        self.slots.index_copy_(0, arrivals, victims.int())
        self._owners.index_copy_(0, victims, arrivals)
        self._last_use.index_fill_(0, victims, self._clock)
        self.rows.index_copy_(0, victims, rows)

    def _oldest_slots(self, count: int) -> Tensor:
        capacity = len(self.rows) - 1
        spacing = max(1, capacity // (CANDIDATES_PER_NODE * count))
        first = self._clock % spacing  # so that all slots get their turn
        oldest = self._last_use[first:capacity:spacing].topk(count, largest=False).indices
        return oldest.mul_(spacing).add_(first)
