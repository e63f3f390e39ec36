"""Runs a sampler's picks and relabelling on the GPU, with the same batches as on the CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgnn.features.source import borrow
from distgnn.gpu import gather, picks
from distgnn.graph import Batch
from distgnn.sampling import LaborSampler, NeighborSampler
from distgnn.sampling.sampler import Hop, Sampler
from distgnn.sampling.weights import Weights


class GpuEngine:
    """`pin` puts an array in pinned memory; without it, the graph is copied to the GPU.

    Per-node totals, edge data for blocks and changed weights are always on the GPU.
    """

    def __init__(
        self, sampler: Sampler, device: torch.device, pin: Callable[[np.ndarray], Tensor] | None, extract: bool = True
    ) -> None:
        self._sampler, self._device, self._extract = sampler, device, extract and pin is not None
        stored, index = sampler._history.stored, getattr(sampler, "_index", None)
        large = [*stored.native, stored.values, *((index[0], index[2]) if index else ())]
        # By id(), which is safe because the sampler keeps these arrays alive.
        self._stored: dict[int, Tensor] = {}
        for array in large:
            if array is not None and id(array) not in self._stored:
                signed = array.view(np.int32) if array.dtype == np.uint32 else array
                self._stored[id(array)] = pin(signed) if pin else borrow(signed).to(device)
        self._others: dict[int, tuple[np.ndarray, Tensor]] = {}
        self._version = 0, 0
        self._first_places = torch.empty(sampler.graph.num_nodes, dtype=torch.int32, device=device)

    def sample(self, seeds: Any, step: int) -> Batch:
        history = self._sampler._history
        if (version := (history.version(step), history.version(2**63))) != self._version:
            self._version, self._others = version, {}
        return self._sampler._sample(seeds, step, engine=self)

    def _reach(self, array: np.ndarray) -> Tensor:
        if id(array) in self._stored:
            return self._stored[id(array)]
        if id(array) not in self._others:
            self._others[id(array)] = array, torch.tensor(array, device=self._device)
        return self._others[id(array)][1]

    def _first_hop(self, seeds: np.ndarray) -> tuple[Tensor, Tensor]:
        ids = torch.from_numpy(seeds).to(self._device)
        nodes, seed_index = self._relabel(ids[:0], ids)
        return nodes, seed_index.long()

    def _take(self, table: np.ndarray, index: Tensor) -> Tensor:
        reached = self._reach(table)
        return gather.take(reached, index) if id(table) in self._stored else reached[index]

    def _relabel(self, known: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Only the entries of these ids are written and read, so the table of all nodes is never cleared."""
        both = torch.cat([known, ids])
        wide, places = both.long(), torch.arange(len(both), dtype=torch.int32, device=self._device)
        self._first_places.index_fill_(0, wide, 2**31 - 1).scatter_reduce_(0, wide, places, "amin")
        first = self._first_places[wide]
        is_first = first == places
        return both[is_first], (is_first.cumsum(0, dtype=torch.int32) - 1)[first[len(known) :]]

    def _pick(self, weights: Weights, nodes: Tensor, fanout: int, step: int, hop: int) -> Hop:
        sampler, indices = self._sampler, self._reach(weights.graph.indices)
        prob, mask = (None if array is None else self._reach(array) for array in (weights.prob, weights.mask))
        degrees = self._reach(weights.totals["degrees"])
        rows = picks.HopRows.of(nodes, self._reach(weights.graph.indptr), indices, prob, mask, degrees)
        if isinstance(sampler, LaborSampler):
            rows = rows.extracted(with_sources=True) if self._extract or sampler._iterations else rows
            key = sampler._key(step, hop)
            return picks.pick_labor(rows, indices, fanout, key, sampler._iterations, sampler._fixed_fanout)
        assert isinstance(sampler, NeighborSampler)
        index = sampler._index_for(weights)
        if index is None and rows.weighted and self._extract:
            rows = rows.extracted(with_sources=False)
        reached = None if index is None else (self._reach(index[0]), self._reach(index[2]), index[3])
        return picks.pick_neighbors(rows, fanout, sampler._key(step, hop), sampler._replace, reached)
