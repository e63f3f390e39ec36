"""Decides where a GPU trainer reads a table's rows from, and puts them there."""

from collections.abc import Callable

import numpy as np
import torch

from distgnn.errors import RunError
from distgnn.features.source import DirectRows, RowSource
from distgnn.features.table import Table, WholeTable
from distgnn.gpu.cache import Cache, DynamicCache, upload_rows
from distgnn.gpu.config import GpuConfig
from distgnn.gpu.pinning import Trainers, pin_shared
from distgnn.gpu.rows import TieredRows
from distgnn.gpu.runtime import PinRefused, Runtime
from distgnn.gpu.upload import upload_whole
from distgnn.graph.arrays import id_dtype

MOST_SLOTS = 2**31 - 2


class RowPlacer:
    """`dtype` is the model's."""

    def __init__(self, config: GpuConfig, runtime: Runtime, trainers: Trainers, dtype: torch.dtype) -> None:
        self._config = config
        self._runtime = runtime
        self._trainers = trainers
        self._dtype = dtype

    def features(
        self, table: Table, num_nodes: int, likeliest: Callable[[], np.ndarray], batches_overlap: bool
    ) -> tuple[RowSource, str]:
        """Return the source, and a note for the user. All trainers call this together.

        Args:
            likeliest: Returns all nodes, those that this host's batches read most often first.
            batches_overlap: Whether consecutive batches share most of their nodes.
        """
        device = self._runtime.device
        on_one_host = isinstance(table, WholeTable)
        row_bytes = table.held[0].shape[1] * table.held[0].itemsize
        budget = self._budget()
        if num_nodes * row_bytes <= budget:
            rows = upload_rows(table, np.arange(num_nodes, dtype=id_dtype(num_nodes)), device)
            return DirectRows(rows, None, self._dtype), "all feature rows are on the GPU"

        pinned, refusal = self._pin(table)
        # Only a static cache spares the fetching of a row, which costs far more than reading it through UVA.
        suits_dynamic = self._config.cache == "auto" and batches_overlap and on_one_host
        is_dynamic = pinned is not None and (self._config.cache == "dynamic" or suits_dynamic)
        capacity = min(budget // row_bytes, MOST_SLOTS)
        cache, cached = None, 0
        if capacity > 0:
            nodes = likeliest()
            if is_dynamic:
                nodes = nodes[table.held_places(nodes) >= 0]
            cached = min(capacity, len(nodes))
            kind = DynamicCache if is_dynamic else Cache
            cache = kind(table, num_nodes, nodes[:cached], device)

        note = f"{cached / num_nodes:.0%} of the feature rows are cached on the GPU"
        if is_dynamic:
            note += ", least recently used out"
        if pinned is None:
            note += f" for good; the others go through staged copies, not UVA: {refusal}"
        elif on_one_host:
            note += "; the others are read through UVA"
        else:
            note += "; of the others, a host's own are read through UVA, and the rest are fetched ahead"
        return TieredRows(table, cache, pinned, self._dtype, self._runtime), note

    def outputs(self, table: Table) -> RowSource:
        """A layer's outputs are read in one pass only, so neither a cache nor pinning would pay."""
        device = self._runtime.device
        if isinstance(table, WholeTable) and table.places is not None:
            size = table.array.nbytes + table.places.nbytes
            if size <= self._runtime.free_bytes() // 2:
                rows = upload_whole(table.array, device, "a layer's outputs")
                return DirectRows(rows, upload_whole(table.places, device, "their index"), self._dtype)
        return TieredRows(table, None, None, self._dtype, self._runtime)

    def _budget(self) -> int:
        """Bytes for feature rows. The trainers must agree, as they pin together."""
        if self._config.cache_gb is not None:
            return round(self._config.cache_gb * 1e9)
        least_free = torch.tensor(-self._runtime.free_bytes())
        self._trainers.max(least_free)
        return -int(least_free) // 2

    def _pin(self, table: Table) -> tuple[torch.Tensor | None, str]:
        """This host's rows in pinned memory, or else why not."""
        if self._config.features == "staged":
            return None, "gpu.features=staged"
        try:
            return pin_shared(*table.held, runtime=self._runtime, trainers=self._trainers), ""
        except PinRefused as refusal:
            if self._config.features == "uva":
                raise RunError(f"The features cannot be pinned: {refusal}. gpu.features=auto copies them.") from None
            return None, str(refusal)
