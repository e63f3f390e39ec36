"""The row source for a table that does not fit on the GPU."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from distgnn.features.source import BatchRows
from distgnn.features.table import Table, WholeTable
from distgnn.gpu.cache import Cache
from distgnn.gpu.gather import gather_rows
from distgnn.gpu.runtime import Runtime
from distgnn.gpu.upload import PinnedArrays
from distgnn.graph.batch import Array


class TieredRows:
    """One kernel reads each row from the nearest place that has it, in the type that it is stored in.

    1. `cache`, on the GPU.
    2. `pinned`, this host's rows, through UVA.
    3. What was fetched for the batch: other hosts' rows and, without `pinned`, this host's too.
    """

    def __init__(
        self, table: Table, cache: Cache | None, pinned: Tensor | None, dtype: torch.dtype, runtime: Runtime
    ) -> None:
        self._table = table
        self._cache = cache
        self._pinned = pinned
        self._dtype = dtype
        self._runtime = runtime
        self._download_stream = runtime.new_stream()
        self.fetches = pinned is None or not isinstance(table, WholeTable) or table.places is not None

    def fetch(self, nodes: Array) -> BatchRows:
        if not self.fetches:
            return BatchRows(self._read)
        if isinstance(nodes, Tensor):  # sampled on the GPU
            with self._runtime.on(self._download_stream):
                nodes = nodes.cpu().numpy()

        if self._pinned is None:
            places = np.full(len(nodes), -1, nodes.dtype)
        else:
            places = self._table.held_places(nodes).astype(nodes.dtype)
        lacking = places < 0
        if self._cache is not None:
            lacking &= ~self._cache.will_have(nodes)
        found = self._table.read(nodes[lacking])
        places[lacking] = -1 - found.places
        staged = PinnedArrays(self._runtime, [places, found.pieces])
        return BatchRows(partial(self._read, staged=staged), found.moved)

    def _read(self, nodes: Tensor, staged: PinnedArrays | None = None) -> Tensor:
        places, fetched = (None, None) if staged is None else staged.upload()
        cache = self._cache
        if cache is None:
            rows = gather_rows(self._pinned, nodes, places=places, fetched=fetched)
        else:
            rows = gather_rows(self._pinned, nodes, cache.rows, cache.slots, places, fetched)
            cache.used(nodes, rows, places)
        return rows.to(self._dtype)
