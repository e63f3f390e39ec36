"""The sources of feature rows on a GPU. Each queues its work on the current stream."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgnn.features.source import borrow
from distgnn.gpu.cache import Cache
from distgnn.gpu.gather import gather_rows
from distgnn.gpu.ring import Ring
from distgnn.graph.arrays import take
from distgnn.ops.rows import Rows


class _GpuRows:
    # Whether `rows` is better given the ids in host memory than on the device.
    wants_host_ids = False

    def set_aside(self) -> None:
        """What is on the GPU or pinned stays there."""


class ResidentRows(_GpuRows):
    """The whole table is on the GPU, so the first layer aggregates straight from it."""

    def __init__(self, table: np.ndarray, places: np.ndarray | None, dtype: torch.dtype, device: torch.device) -> None:
        self._table, self._dtype = borrow(table).to(device), dtype
        self._places = None if places is None else borrow(places).to(device)

    def rows(self, nodes: Any) -> Tensor | Rows:
        rows = Rows(self._table, nodes if self._places is None else self._places[nodes])
        return rows if self._table.dtype == self._dtype else rows.gather().to(self._dtype)


class UvaRows(_GpuRows):
    """A kernel reads each row from the cache, or else from the pinned table."""

    def __init__(self, pinned: Tensor, cache: Cache, dtype: torch.dtype) -> None:
        self._pinned, self._cache, self._dtype = pinned, cache, dtype

    def rows(self, nodes: Any) -> Tensor:
        rows = gather_rows(self._pinned, nodes, self._cache.rows, self._cache.slots)
        self._cache.used(nodes, rows)
        return rows.to(self._dtype)


class StagedRows(_GpuRows):
    """The host gathers the rows that a static cache lacks, and uploads them."""

    wants_host_ids = True

    def __init__(
        self, table: np.ndarray, places: np.ndarray | None, cache: Cache, dtype: torch.dtype, ring: Ring
    ) -> None:
        self._table, self._places, self._cache, self._dtype, self._ring = table, places, cache, dtype, ring

    def rows(self, nodes: Any) -> Tensor:
        ids = nodes.cpu().numpy() if isinstance(nodes, Tensor) else nodes  # only after sampling on the GPU
        ids = ids if self._places is None else self._places[ids]
        slots = self._cache.host_slots[ids]
        missed = np.flatnonzero(slots < 0)
        fetched = take(self._table, ids[missed], torch.get_num_threads())
        hits, misses, rows = self._ring.upload([np.maximum(slots, 0), missed, fetched])
        return self._cache.rows.index_select(0, hits).index_copy_(0, misses, rows).to(self._dtype)
