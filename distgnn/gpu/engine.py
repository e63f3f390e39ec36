"""Runs a sampler's picks and relabelling on the GPU, with the same batches as on the CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgnn import _native
from distgnn.errors import ConfigError
from distgnn.gpu import gather, picks
from distgnn.gpu.upload import upload_whole
from distgnn.graph import Batch
from distgnn.sampling.arguments import LARGEST_INT
from distgnn.sampling.labor import LaborPicker
from distgnn.sampling.neighbor import NeighborPicker
from distgnn.sampling.picker import Hop, Picker
from distgnn.sampling.request import HopRequest
from distgnn.sampling.sampler import Sampler
from distgnn.sampling.weights import Weights


class GpuEngine:
    """`pin` puts an array in pinned memory; without it, the graph is copied to the GPU.

    Per-node totals, edge data for blocks and changed weights are always on the GPU.
    """

    def __init__(
        self, sampler: Sampler, device: torch.device, pin: Callable[[np.ndarray], Tensor] | None, extract: bool = True
    ) -> None:
        if not sampler.graph.plain:
            raise ConfigError("Only the CPU samples a graph with relations or times. Set gpu.sampling=cpu.")
        self._sampler, self._device = sampler, device
        self._extract = extract and pin is not None
        picker = sampler._picker
        large = [*picker.history.stored.native, picker.history.stored.values]
        if isinstance(picker, NeighborPicker) and picker.index is not None:
            large += [picker.index.starts, picker.index.words]
        # By id(), which is safe because the sampler keeps these arrays alive.
        self._stored: dict[int, Tensor] = {}
        for array in large:
            if array is not None and id(array) not in self._stored:
                signed = array.view(np.int32) if array.dtype == np.uint32 else array
                self._stored[id(array)] = pin(signed) if pin else upload_whole(signed, device, "the graph")
        self._others: dict[int, tuple[np.ndarray, Tensor]] = {}
        self._version = 0, 0
        self._first_places = torch.empty(sampler.graph.num_nodes, dtype=torch.int32, device=device)

    def sample(self, seeds: Any, step: int) -> Batch:
        history = self._sampler._picker.history
        # A change that is added may alter this step's weights without altering how many hold at it.
        version = history.version(step), history.version(LARGEST_INT)
        if version != self._version:
            self._version, self._others = version, {}
        return self._sampler._sample(seeds, step, engine=self)

    def _reach(self, array: np.ndarray) -> Tensor:
        if id(array) in self._stored:
            return self._stored[id(array)]
        if id(array) not in self._others:
            self._others[id(array)] = array, torch.tensor(array, device=self._device)
        return self._others[id(array)][1]

    def number_seeds(self, seeds: np.ndarray) -> tuple[Tensor, Tensor]:
        ids = torch.from_numpy(seeds).to(self._device)
        nodes, seed_index = self.relabel(ids[:0], ids)
        return nodes, seed_index.long()

    def take(self, table: np.ndarray, index: Tensor) -> Tensor:
        reached = self._reach(table)
        return gather.take(reached, index) if id(table) in self._stored else reached[index]

    def relabel(self, known: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Only the entries of these ids are written and read, so the table of all nodes is never cleared."""
        both = torch.cat([known, ids])
        wide = both.long()
        places = torch.arange(len(both), dtype=torch.int32, device=self._device)
        self._first_places.index_fill_(0, wide, 2**31 - 1).scatter_reduce_(0, wide, places, "amin")
        first = self._first_places[wide]
        is_first = first == places
        labels = is_first.cumsum(0, dtype=torch.int32) - 1
        return both[is_first], labels[first[len(known) :]]

    def as_int64(self, array: Tensor) -> Tensor:
        return array.long()

    def pick(self, picker: Picker, weights: Weights, nodes: Tensor, request: HopRequest) -> Hop:
        rows = picks.HopRows.of(
            nodes,
            indptr=self._reach(weights.graph.indptr),
            indices=self._reach(weights.graph.indices),
            prob=None if weights.prob is None else self._reach(weights.prob),
            mask=None if weights.mask is None else self._reach(weights.mask),
            degrees=self._reach(weights.totals["degrees"]),
        )
        if isinstance(picker, LaborPicker):
            return self._pick_labor(picker, weights, rows, request)
        assert isinstance(picker, NeighborPicker)
        return self._pick_neighbors(picker, weights, rows, request)

    def _pick_labor(self, picker: LaborPicker, weights: Weights, rows: picks.HopRows, request: HopRequest) -> Hop:
        indices, key = rows.sources, picker.key(request)
        if self._extract or picker.iterations:
            rows = rows.extracted(with_sources=True)
        if picker.fixed_fanout:
            with_weights = picker.weighs_fixed_fanout(weights)
            return picks.pick_labor_fixed(rows, indices, request.fanout, key, with_weights=with_weights)
        return picks.pick_labor(rows, indices, request.fanout, key, iterations=picker.iterations)

    def _pick_neighbors(
        self, picker: NeighborPicker, weights: Weights, rows: picks.HopRows, request: HopRequest
    ) -> Hop:
        index = picker.index_for(weights, request.fanout)
        device_index = None
        if index is not None:
            device_index = picks.DeviceIndex(
                starts=self._reach(index.starts),
                words=self._reach(index.words),
                holds_offsets=index.holds_offsets,
                totals=self._reach(index.totals),
            )
        elif rows.weighted and self._extract and weights.bounds is None:
            rows = rows.extracted(with_sources=False)
        return picks.pick_neighbors(
            rows,
            request.fanout,
            request.key(_native.Stream.neighbor),
            with_replacement=picker.replace,
            with_weights=picker.gives_weights(weights, request.fanout),
            index=device_index,
            bounds=None if weights.bounds is None else self._reach(weights.bounds),
        )
