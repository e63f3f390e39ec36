"""One hop on the GPU. Sizes are read back, so this belongs on a thread and a stream of its own."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from distgnn.errors import DataError
from distgnn.gpu.gather import extract_rows, take, warp_each
from distgnn.ops.cuda import Kernel, f64, i64, u64
from distgnn.sampling.labor import LaborKey
from distgnn.sampling.picker import Hop

_EXACT = ["--fmad=false"]  # see ops/sampling/rules.h
_IDS = [(torch.int32,), (torch.int64,)]
_PICK_EVENLY = Kernel("sampling_neighbor.cu", "pick_evenly", options=_EXACT)
_PICK_BY_SCAN = Kernel("sampling_neighbor.cu", "pick_by_scan", options=_EXACT)
_PICK_BY_ALIAS = Kernel("sampling_neighbor.cu", "pick_by_alias", options=_EXACT)
_PICK_BY_REJECTION = Kernel("sampling_neighbor.cu", "pick_by_rejection", options=_EXACT)
_WEIGH_PICKS = Kernel("sampling_neighbor.cu", "weigh_picks", options=_EXACT)
_LABOR_SCALE = Kernel("sampling_labor.cu", "labor_scale", [(False,), (True,)], _EXACT)
_LABOR_KEEP = Kernel("sampling_labor.cu", "labor_keep", _IDS, _EXACT)
_LABOR_KEEP_LOWEST = Kernel("sampling_labor.cu", "labor_keep_lowest", _IDS, _EXACT)

SMALLEST_FLOAT = torch.finfo(torch.float32).tiny


@dataclass(frozen=True)
class HopRows:
    """As in ops/cuda/sampling.h, with the rows' `sources` and their counts of `eligible` edges. Ids are int64."""

    nodes: Tensor
    begins: Tensor
    sizes: Tensor
    eligible: Tensor
    starts: Tensor
    sources: Tensor
    prob: Tensor | None
    mask: Tensor | None

    @classmethod
    def of(
        cls, nodes: Tensor, indptr: Tensor, indices: Tensor, prob: Tensor | None, mask: Tensor | None, degrees: Tensor
    ) -> "HopRows":
        nodes = nodes.long()
        # Side by side, so that a row's two offsets share a request to host memory.
        begins, ends = take(indptr, torch.stack([nodes, nodes + 1], 1).flatten()).view(-1, 2).T.contiguous()
        eligible = ends - begins if prob is None and mask is None else take(degrees, nodes).long()
        return cls(nodes, begins, ends - begins, eligible, begins, indices, prob, mask)

    def extracted(self, with_sources: bool) -> "HopRows":
        """Copy these rows to the device once, in aligned reads, for picks that pass over them several times."""
        offsets, total = _offsets(self.sizes)
        arrays = {"prob": self.prob, "mask": self.mask, "sources": self.sources if with_sources else None}
        copies = {name: extract_rows(a, self.begins, offsets, total) for name, a in arrays.items() if a is not None}
        return replace(self, starts=offsets[:-1], **copies)

    @property
    def weighted(self) -> bool:
        return self.prob is not None or self.mask is not None

    def launch(self, kernel: Any, *arguments: Any) -> None:
        rows = self.nodes, self.begins, self.sizes, self.starts, self.prob, self.mask, i64(len(self.nodes))
        kernel.launch(*warp_each(len(self.nodes)), rows, *arguments)

    def room(self, fanout: int, with_replacement: bool = False) -> tuple[Tensor, Tensor]:
        """The offsets of a fixed-fanout pick, and its empty output."""
        counts = self.eligible
        if fanout > 0:
            counts = torch.where(counts > 0, fanout, 0) if with_replacement else counts.clamp(max=fanout)
        indptr, total = _offsets(counts)
        return indptr, indptr.new_zeros(total)


class DeviceIndex(NamedTuple):
    """`sampling.index.Index`, where kernels can read it."""

    starts: Tensor
    words: Tensor
    holds_offsets: bool
    totals: Tensor


def pick_neighbors(
    rows: HopRows,
    fanout: int,
    key: int,
    *,
    with_replacement: bool,
    with_weights: bool,
    index: DeviceIndex | None,
    bounds: Tensor | None,
) -> Hop:
    """`rows.sources` is the graph's array, and with an `index` so is `rows.prob`. `bounds` is `Weights.bounds`."""
    indptr, picks = rows.room(fanout, with_replacement)
    orders = torch.empty_like(picks) if with_weights else None
    hop = indptr, picks, orders, i64(fanout), u64(key), i64(with_replacement)
    count = len(rows.nodes)

    def pick_evenly(begins: Tensor) -> None:
        _PICK_EVENLY.launch(*warp_each(count), rows.nodes, begins, rows.eligible, i64(count), hop)

    def per_pick(per_row: Tensor) -> Tensor:
        return per_row.repeat_interleave(indptr.diff(), output_size=len(picks))

    def weigh(weights: Tensor, totals: Tensor) -> Tensor:
        _WEIGH_PICKS.launch(*warp_each(count), rows.eligible, totals, i64(count), hop, torch.empty_like(picks), weights)
        return weights

    if not rows.weighted:
        pick_evenly(rows.begins)
        return Hop(indptr, take(rows.sources, picks), picks, None)

    edge_weights = None
    if index is None:
        totals = rows.nodes.new_empty(count, dtype=torch.float64) if with_weights else None
        if bounds is None:
            rows.launch(_PICK_BY_SCAN, rows.eligible, hop, totals)
        else:
            rows.launch(_PICK_BY_REJECTION, rows.eligible, bounds, hop, totals)
        if totals is not None:
            assert rows.prob is not None
            edge_weights = weigh(take(rows.prob, picks + per_pick(rows.starts - rows.begins)), totals)
        return Hop(indptr, take(rows.sources, picks), picks, edge_weights)

    first_slots = take(index.starts, rows.nodes)
    stride, words = index.words.shape[1], index.words.view(-1)
    if stride == 1:
        pick_evenly(first_slots)
    else:
        rows.launch(_PICK_BY_ALIAS, rows.eligible, first_slots, words, i64(stride), hop)
    sources, positions = take(words, picks * stride), None
    if index.holds_offsets:
        positions = per_pick(rows.begins) + sources
        sources = take(rows.sources, positions)
    if with_weights:
        assert rows.prob is not None
        if stride == 3:
            weights = take(words, picks * stride + 2).view(torch.float32)
        else:
            weights = take(rows.prob, picks if positions is None else positions)
        edge_weights = weigh(weights, take(index.totals, rows.nodes))
    return Hop(indptr, sources, positions, edge_weights)


def pick_labor_fixed(rows: HopRows, indices: Tensor, fanout: int, key: LaborKey, *, with_weights: bool) -> Hop:
    indptr, positions = rows.room(fanout)
    weights = torch.empty_like(positions, dtype=torch.float32) if with_weights else None
    hop = _labor_hop(rows, fanout, key)
    rows.launch(_LABOR_KEEP_LOWEST[indices.dtype], hop, rows.sources, indptr, positions, weights)
    return Hop(indptr, take(indices, positions), positions, weights)


def pick_labor(rows: HopRows, indices: Tensor, fanout: int, key: LaborKey, *, iterations: int) -> Hop:
    """With `iterations`, the rows must have been extracted."""
    hop = _labor_hop(rows, fanout, key)
    pi = scales = totals = None
    if rows.weighted or iterations:
        scales, totals = rows.nodes.new_empty((2, len(rows.nodes)), dtype=torch.float64)
        rows.launch(_LABOR_SCALE[False], hop, None, scales, totals)
        for _ in range(iterations if fanout > 0 and len(rows.sources) else 0):
            pi = _raise_importance(rows, pi, scales)
            rows.launch(_LABOR_SCALE[True], hop, pi, scales, totals)

    # The first launch only counts each row's picks.
    keep = _LABOR_KEEP[indices.dtype]
    inputs = hop, rows.sources, pi, scales, totals
    counts = rows.sizes.clone()
    rows.launch(keep, *inputs, None, counts, None, None)
    indptr, total = _offsets(counts)
    positions = indptr.new_empty(total)
    sources = indptr.new_empty(total, dtype=indices.dtype)
    weights = indptr.new_empty(total, dtype=torch.float32)
    rows.launch(keep, *inputs, indptr, positions, sources, weights)
    return Hop(indptr, sources, positions, weights)


def _labor_hop(rows: HopRows, fanout: int, key: LaborKey) -> tuple[Any, ...]:
    """LaborHop in ops/cuda/sampling_labor.cu."""
    return rows.eligible, i64(fanout), u64(key.key), u64(key.next_key), f64(key.cosine), f64(key.sine), i64(key.drift)


def _raise_importance(rows: HopRows, pi: Tensor | None, scales: Tensor) -> Tensor:
    """One importance iteration: each edge gets the highest c_s * pi among its source's edges."""
    weights = torch.ones_like(rows.sources, dtype=torch.float32) if rows.prob is None else rows.prob
    if rows.mask is not None:
        weights = weights * (rows.mask != 0)
    scale = scales.repeat_interleave(rows.sizes, output_size=len(weights))
    scaled = scale * (weights if pi is None else pi)
    chances = torch.where(scale.isinf(), 1, scaled.clamp(max=1e30)).float()
    distinct, source = rows.sources.unique(return_inverse=True)
    highest = chances.new_full(distinct.shape, SMALLEST_FLOAT)
    return highest.scatter_reduce_(0, source, chances.masked_fill(weights <= 0, 0), "amax")[source]


def _offsets(counts: Tensor) -> tuple[Tensor, int]:
    offsets = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    total = int(offsets[-1])
    if total >= 2**31:
        raise DataError("A hop cannot read 2^31 edges. Use fewer seeds or smaller fanouts.")
    return offsets, total
