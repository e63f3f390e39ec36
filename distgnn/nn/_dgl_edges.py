"""A DGL graph's edges as our ops take them, kept with the graph."""

from functools import cached_property
from typing import Any

import torch
from dgl.heterograph_index import HeteroGraphIndex
from torch import Tensor

from distgnn.nn._bridging import KeptPattern
from distgnn.ops.pattern import Pattern


def edges_of(graph: HeteroGraphIndex) -> "Edges | None":
    """None unless the graph is on the CPU, has one relation with edges, and allows the CSC format.

    A graph that is changed gets a new index, so what is kept with an index is never stale.
    """
    if "distgnn" not in graph._cache:
        fits = graph.ctx.device_type == 1 and graph.number_of_etypes() == 1 and graph.num_edges(0) > 0
        fits = fits and any("csc" in formats for formats in graph.formats().values())
        graph._cache["distgnn"] = Edges(graph) if fits else None
    return graph._cache["distgnn"]


# For making what is kept: a tensor made in inference mode could not take part in training later.
_lasting = torch.inference_mode(False)


class Edges(KeptPattern):
    """One relation. The pattern is DGL's own CSC, so its entries are in the order in which DGL's kernels meet them."""

    @_lasting
    def __init__(self, graph: HeteroGraphIndex) -> None:
        num_dst, num_src, indptr, sources, ids = graph.adjacency_matrix_tensors(0, True, "csr")
        super().__init__(Pattern(indptr.long(), sources, True, num_dst, num_src))
        self._ids: Tensor | None = ids if len(ids) else None  # each entry's edge id, unless that is its place
        self._norms: dict[tuple[str, torch.dtype], Tensor] = {}

    def in_entry_order(self, by_id: Tensor) -> Tensor:
        return by_id if self._ids is None else _Permuted.apply(by_id, self._ids, self._places)

    def in_id_order(self, by_entry: Tensor) -> Tensor:
        return by_entry if self._ids is None else _Permuted.apply(by_entry, self._places, self._ids)

    @cached_property
    @_lasting
    def _places(self) -> Tensor:
        assert self._ids is not None
        places = torch.arange(len(self._ids), dtype=self._ids.dtype)
        return torch.empty_like(places).index_copy_(0, self._ids.long(), places)

    @cached_property
    @_lasting
    def empty_rows(self) -> Tensor:
        """The dst nodes without in-edges."""
        return (self.pattern.rows.diff() == 0).nonzero().squeeze(1)

    @cached_property
    @_lasting
    def backwards(self) -> tuple[Pattern, Tensor]:
        """The pattern with each row's entries in reverse order, and the place that each had."""
        pattern, indptr = self.pattern, self.pattern.rows
        assert pattern.cols is not None
        order = (indptr[:-1] + indptr[1:] - 1).index_select(0, pattern.entry_rows()) - torch.arange(pattern.entries)
        return Pattern(indptr, pattern.cols.index_select(0, order), True, pattern.num_rows, pattern.num_cols), order

    @_lasting
    def norm_values(self, norm: str, dtype: torch.dtype) -> Tensor | None:
        """`[E, 1]`, the weight that `GraphConv`'s `norm` gives each entry."""
        if norm == "none":
            return None
        if (norm, dtype) not in self._norms:
            pattern = self.pattern
            assert pattern.cols is not None
            values = torch.ones(pattern.entries, dtype=dtype)
            power = -0.5 if norm == "both" else -1
            if norm in ("left", "both"):
                values *= pattern.cols.bincount().to(dtype).pow(power).index_select(0, pattern.cols)
            if norm in ("right", "both"):
                values *= pattern.counts(dtype).pow(power).index_select(0, pattern.entry_rows())
            self._norms[norm, dtype] = values.unsqueeze(1)
        return self._norms[norm, dtype]


class _Permuted(torch.autograd.Function):
    """`x[order]`, whose gradient is a gather too, where torch's would be a scatter."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.orders = inverse, order
        return x.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _Permuted.apply(grad, *ctx.orders), None, None
