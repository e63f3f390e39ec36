"""Differentiable sparse ops for graphs.

`adj` is a Block, or a torch sparse CSR, CSC or COO tensor. Rows are dst nodes and columns src nodes in every layout,
and anything given or returned per entry follows the order in which `adj` stores its entries.
"""

from distgnn.ops import gradients  # noqa: F401  (it registers the primitives' gradients)
from distgnn.ops.convert import coo_to_csr
from distgnn.ops.keyed_dropout import dropout
from distgnn.ops.products import sampled_addmm, sampled_reduce, sddmm, spmm
from distgnn.ops.reductions import edge_softmax, scatter_reduce, segment_reduce

__all__ = [
    "coo_to_csr",
    "dropout",
    "edge_softmax",
    "sampled_addmm",
    "sampled_reduce",
    "scatter_reduce",
    "sddmm",
    "segment_reduce",
    "spmm",
]
