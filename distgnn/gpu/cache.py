"""Feature rows kept on the GPU. Only torch ops of fixed shapes are used, so nothing waits for the device."""

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.arrays import slices


class Cache:
    """Holds the rows of `nodes` for good.

    Attributes:
        rows: The cached rows, and a spare one at the end.
        slots: Each node's row there, or -1; and a spare entry at the end.
    """

    def __init__(self, table: np.ndarray, nodes: np.ndarray, device: torch.device) -> None:
        self.host_slots = np.full(len(table) + 1, -1, np.int32)
        self.host_slots[nodes] = np.arange(len(nodes))
        self.slots = torch.tensor(self.host_slots, device=device)
        self.rows = torch.zeros((len(nodes) + 1, table.shape[1]), dtype=getattr(torch, table.dtype.name), device=device)
        for part in slices(len(nodes), 1 << 16):
            self.rows[part] = torch.from_numpy(table[nodes[part]])

    def used(self, nodes: Tensor, rows: Tensor) -> None:
        """A batch has read these distinct nodes, and got these rows."""


class DynamicCache(Cache):
    """Starts with `nodes`, best first, and replaces the least recently used rows. `host_slots` goes stale."""

    def __init__(self, table: np.ndarray, nodes: np.ndarray, device: torch.device) -> None:
        super().__init__(table, nodes, device)
        self._owners = torch.tensor(np.append(nodes, len(table)), dtype=torch.int64, device=device)
        self._last_use = -torch.arange(len(nodes) + 1, device=device)
        self._clock = 0

    def used(self, nodes: Tensor, rows: Tensor) -> None:
        spare_slot, spare_node = len(self.rows) - 1, len(self.slots) - 1
        if (most := min(len(nodes), spare_slot)) == 0:
            return
        self._clock += 1
        slots = self.slots[nodes].long()
        missed = slots < 0
        self._last_use.index_fill_(0, slots.masked_fill(missed, spare_slot), self._clock)

        # The i-th miss gets the i-th oldest slot, unless this batch has used that. All other writes go to the spares.
        turn = missed.cumsum(0) - 1
        victims = self._last_use[:-1].topk(most, largest=False).indices[turn.clamp(0, most - 1)]
        refused = ~missed | (turn >= most) | (self._last_use[victims] == self._clock)
        victims, arrivals = victims.masked_fill(refused, spare_slot), nodes.long().masked_fill(refused, spare_node)
        self.slots.index_fill_(0, self._owners[victims], -1)
        self.slots.index_copy_(0, arrivals, victims.int())
        self._owners.index_copy_(0, victims, arrivals)
        self._last_use.index_fill_(0, victims, self._clock)
        self.rows.index_copy_(0, victims, rows)
