"""A large graph that comes again is walked one community at a time, with the same results."""

import pytest
import torch

from distgnn import _native, ops

NODES, DEGREE, COMMUNITY, WIDTH = 33_000, 8, 100, 256  # just large enough for an order to be sought
HUB_EDGES = 2500


def graph(seed, index_dtype=torch.int64, shuffled=True):
    """Communities under shuffled ids. Row 0 is empty, and row 1 has its entries too and those of a hub."""
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randperm(NODES, generator=generator) if shuffled else torch.arange(NODES)
    first = torch.argsort(ids) // COMMUNITY * COMMUNITY
    cols = ids[first[:, None] + torch.randint(COMMUNITY, (NODES, DEGREE), generator=generator)].flatten()
    cols = torch.cat([torch.randint(NODES, (HUB_EDGES,), generator=generator), cols])
    indptr = HUB_EDGES + DEGREE * torch.arange(NODES + 1)
    indptr[:2] = 0
    values = torch.randn(len(cols), generator=generator)
    shape = (NODES, NODES)
    return torch.sparse_csr_tensor(indptr.to(index_dtype), cols.to(index_dtype), values, shape, check_invariants=False)


@pytest.fixture(scope="module")
def x():
    return torch.randn(NODES, WIDTH, generator=torch.Generator().manual_seed(0))


def winners(adj, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(ops.spmm(adj, x, "max").sum(), x)[0]


def by_heads(adj, x):
    return ops.spmm(adj, x.view(NODES, 2, -1), "mean", values=torch.stack([adj.values(), -adj.values()], 1))


CALLS = [ops.spmm, winners, by_heads, lambda adj, x: ops.sddmm(adj, x.flip(0), x)]


@pytest.mark.parametrize("number", range(len(CALLS)))
def test_the_second_call_finds_an_order_and_gives_the_same_bits(x, number):
    adj = graph(seed=number, index_dtype=(torch.int32, torch.int64)[number % 2])
    found = _native.sparse.row_orders_found()
    first = CALLS[number](adj, x)
    assert _native.sparse.row_orders_found() == found
    for _ in range(2):
        assert torch.equal(CALLS[number](adj, x), first)
        assert _native.sparse.row_orders_found() == found + 1


def test_rows_that_are_in_a_good_order_keep_it(x):
    adj, found = graph(seed=10, shuffled=False), _native.sparse.row_orders_found()
    for _ in range(2):
        ops.spmm(adj, x)
    assert _native.sparse.row_orders_found() == found


def test_a_matrix_that_is_changed_in_place_is_read_as_it_is_now(x):
    adj = graph(seed=11)
    ops.spmm(adj, x)
    before = ops.spmm(adj, x)
    cols, last = adj.col_indices().numpy(), adj.values()[-1]
    expected = before[-1] + last * (x[7] - x[cols[-1]])
    cols[-1] = 7
    torch.testing.assert_close(ops.spmm(adj, x)[-1], expected)
    cols[-1] = NODES
    with pytest.raises(IndexError, match=f"entry {len(cols) - 1} has column index {NODES}"):
        ops.spmm(adj, x)


def test_a_bad_index_is_named_by_the_call_that_seeks_an_order_too(x):
    adj = graph(seed=12)
    adj.col_indices()[HUB_EDGES + 20] = -1
    for _ in range(3):
        with pytest.raises(IndexError, match=f"entry {HUB_EDGES + 20} has column index -1"):
            ops.sddmm(adj, x, x)
