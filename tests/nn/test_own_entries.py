"""The one pass that builds a layer's matrix, against its twin in torch's ops."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from distgnn import Graph
from distgnn.nn.own_entries import composed_own_entries, own_entries
from distgnn.ops.primitives import WEIGHTINGS
from distgnn.ops.rows import Rows
from distgnn.sampling import NeighborSampler


def block_of(seeds, nodes=20_000):
    """It has self-loops, rows without entries, and rows that are not whole."""
    src, dst = np.random.default_rng(0).integers(0, nodes, (2, 2 * nodes))
    src[::7] = dst[::7]
    graph = Graph.from_edges(src, dst, num_nodes=nodes)
    return NeighborSampler(graph, [3]).sample(np.arange(seeds), step=0).blocks[0].to("cpu")


def with_every_array(block):
    """Every fifth node weighs nothing."""
    generator, weighs = torch.Generator().manual_seed(0), torch.arange(block.num_src) % 5 > 0
    edge_weights, values = torch.rand(2, block.num_edges, generator=generator)
    degrees, loops = torch.rand(2, block.num_src, dtype=torch.float64, generator=generator) * weighs
    return replace(block, edge_weights=edge_weights, values=values, weighted_degrees=degrees, loop_values=loops)


def contents(pattern, weights):
    arrays = pattern.rows, pattern.cols, pattern.entry_rows()
    return (pattern.num_rows, pattern.num_cols, *(array.long().cpu() for array in arrays), weights.cpu())


@pytest.mark.parametrize("seeds", [0, 1, 10_000])
@pytest.mark.parametrize(("index", "dtype"), [(torch.int32, torch.float32), (torch.int64, torch.float64)])
def test_one_pass_gives_what_torchs_ops_give(seeds, index, dtype):
    plain, table = block_of(seeds), torch.zeros(20_000, 1, dtype=dtype)
    plain = replace(plain, indices=plain.indices.to(index))
    trained = torch.zeros(plain.num_src, 1, dtype=dtype, requires_grad=True)
    for block in (plain, with_every_array(plain)):
        for x in (trained, Rows(table, block.src_nodes.to(index))):
            for weighting in WEIGHTINGS:
                pattern, weights = own_entries(block, x, weighting)
                assert (pattern.expanded_rows is not None) == (x is trained)
                expected = contents(*composed_own_entries(block, x, weighting))
                torch.testing.assert_close(contents(pattern, weights), expected)


@pytest.mark.parametrize("bad", [-1, 20_000])
def test_a_damaged_block_is_refused(bad):
    block = block_of(100)
    x = Rows(torch.zeros(20_000, 1), block.src_nodes)
    with pytest.raises(ValueError, match="start with its dst nodes"):
        own_entries(replace(block, src_nodes=block.src_nodes[:5]), x, "mean")
    with pytest.raises(ValueError, match="right dtype and shape"):
        own_entries(replace(block, values=torch.ones(3)), x, "normalised")
    block.indices[7] = bad
    with pytest.raises(IndexError, match=f"entry 7 has column index {bad}"):
        own_entries(block, x, "normalised")
    block.indptr[3] = bad
    with pytest.raises(ValueError, match="row offsets fall"):
        own_entries(block, x, "counts")
