"""Each piece of work, written once for distgnn and once for each way that a peer offers to do it.

A workload yields `(name, call)` for the given side. Whatever it does before yielding is set-up and is not timed.
The side "torch" stands for torch, SciPy, PyG and DGL in this project's environment, and "pyg" for PyG with pyg-lib.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmarks import harness
from benchmarks.ops import bridges, matrices

Calls = Iterator[tuple[str, Callable[[], Any]]]
TORCH_NAMES = {"sum": "sum", "mean": "mean", "max": "amax"}
TURNS = 7


def features(rows: int, width: int) -> Tensor:
    """The same numbers under every version of torch, in memory from torch's allocator."""
    x = torch.empty(rows, width)
    np.random.default_rng(0).random(dtype=np.float32, out=x.numpy())
    return x


def as_csr(adj: Any) -> Tensor:
    indptr, indices, values = map(torch.tensor, (adj.indptr, adj.indices, adj.data))
    return torch.sparse_csr_tensor(indptr, indices, values, adj.shape)


def as_coo(adj: Any) -> Tensor:
    return torch.sparse_coo_tensor(torch.tensor(np.vstack([adj.row, adj.col])), torch.tensor(adj.data), adj.shape)


def as_dgl(adj: Any, formats: list[str]) -> Any:
    import dgl

    indptr, indices = torch.tensor(adj.indptr), torch.tensor(adj.indices)
    graph = dgl.graph(("csc", (indptr, indices, indices[:0])), num_nodes=adj.shape[0]).formats(formats)
    graph.create_formats_()
    return graph


def entry_rows(adj: Any) -> Tensor:
    return torch.from_numpy(np.repeat(np.arange(adj.shape[0]), np.diff(adj.indptr)))


def our_ops() -> Any:
    from distgnn import ops

    return ops


def spmm(side: str, adj: Any, width: int, reduce: str) -> Calls:
    x = features(adj.shape[1], width)
    if side == "dgl":
        import dgl

        graph = as_dgl(adj, ["csc"])
        yield "DGL", lambda: getattr(dgl.ops, f"copy_u_{reduce}")(graph, x)
        return
    a = as_csr(adj)
    if side == "distgnn":
        ops = our_ops()
        yield side, lambda: ops.spmm(a, x, reduce)
        return
    yield "torch.sparse.mm", lambda: torch.sparse.mm(a, x, TORCH_NAMES[reduce])
    if reduce == "sum":
        yield "torch @", lambda: a @ x
    if reduce == "sum" and width == 1:
        yield "torch.mv", lambda: torch.mv(a, x[:, 0])


def sddmm(side: str, adj: Any, width: int, _: str) -> Calls:
    x = features(max(adj.shape), width)
    left, right = x[: adj.shape[0]], x[: adj.shape[1]]
    if side == "dgl":
        import dgl

        graph = as_dgl(adj, ["coo", "csc"])
        yield "DGL", lambda: dgl.ops.u_dot_v(graph, right, left)
        return
    a = as_csr(adj)
    if side == "distgnn":
        ops = our_ops()
        yield side, lambda: ops.sddmm(a, left, right)
    else:
        yield "torch", lambda: torch.sparse.sampled_addmm(a, left, right.T, beta=0.0).values()


def coo_vector(side: str, adj: Any, width: int, _: str) -> Calls:
    a, x = as_coo(adj), features(adj.shape[1], width)
    vector = x[:, 0]
    if side == "distgnn":
        ops = our_ops()
        yield side, lambda: ops.spmm(a, vector)
    else:
        array = vector.numpy()
        yield "SciPy", lambda: adj.dot(array)
        yield "torch", lambda: a.mm(x)


def coo_to_csr(side: str, adj: Any, width: int, _: str) -> Calls:
    a = as_coo(adj)
    if side == "distgnn":
        ops = our_ops()
        yield side, lambda: ops.coo_to_csr(a).values()
    else:
        yield "SciPy", lambda: adj.tocsr().data
        yield "torch", lambda: a.to_sparse_csr().values()


def segment(side: str, adj: Any, width: int, reduce: str) -> Calls:
    x, offsets = features(adj.nnz, width), torch.tensor(adj.indptr).long()
    if side == "distgnn":
        ops = our_ops()
        yield side, lambda: ops.segment_reduce(x, reduce, offsets=offsets)
        return
    from torch_geometric import utils

    yield "torch", lambda: torch.segment_reduce(x, reduce, offsets=offsets, unsafe=True)
    yield "PyG segment", lambda: utils.segment(x, offsets, reduce)
    index = entry_rows(adj)
    yield "PyG scatter", lambda: utils.scatter(x, index, 0, adj.shape[0], reduce)


def scatter(side: str, adj: Any, width: int, reduce: str) -> Calls:
    x, size = features(adj.nnz, width).squeeze(1), adj.shape[0]
    index = entry_rows(adj)[np.random.default_rng(0).permutation(adj.nnz)]
    if side == "distgnn":
        ops = our_ops()
        yield side, lambda: ops.scatter_reduce(x, index, reduce, size=size)
        return
    from torch_geometric import utils

    shape, spread = (size, *x.shape[1:]), index if width == 1 else index.unsqueeze(1).expand_as(x)
    yield "torch", lambda: x.new_zeros(shape).scatter_reduce_(0, spread, x, TORCH_NAMES[reduce], include_self=False)
    yield "PyG", lambda: utils.scatter(x, index, 0, size, reduce)
    if reduce == "sum":
        yield "torch index_add", lambda: x.new_zeros(shape).index_add_(0, index, x)


def softmax(side: str, adj: Any, heads: int, order: str) -> Calls:
    scores, index, size = features(adj.nnz, heads).squeeze(1), entry_rows(adj), adj.shape[0]
    if order == "unsorted":
        index = index[np.random.default_rng(0).permutation(adj.nnz)]
    if side == "distgnn":
        ops = our_ops()
        a = as_csr(adj)
        if order == "unsorted":
            a = torch.sparse_coo_tensor(torch.stack([index, a.col_indices()]), a.values(), adj.shape)
        yield side, lambda: ops.edge_softmax(a, scores)
        return
    from torch_geometric import utils

    yield "PyG by index", lambda: utils.softmax(scores, index, num_nodes=size)
    if order == "sorted":
        indptr = torch.tensor(adj.indptr).long()
        yield "pyg-lib" if side == "pyg" else "PyG by offsets", lambda: utils.softmax(scores, ptr=indptr)


def _fingerprint(result: Any) -> float:
    """A number that two sides share if they did the same work. Peers give -inf or NaN for empty rows."""
    if result is None:
        return 0.0
    chunks = torch.as_tensor(result).flatten().split(1 << 20)
    return sum(chunk.nan_to_num(0, 0, 0).double().square().sum().item() for chunk in chunks)


class Timing(NamedTuple):
    """In ms. `later` is the median of the calls after the second, or the second if a peer is too slow for more."""

    later: float
    fingerprint: float
    first: float
    second: float


def _time(call: Callable[[], Any], seconds: float, is_peer: bool) -> Timing:
    started = time.perf_counter()
    result = call()
    first = 1e3 * (time.perf_counter() - started)
    fingerprint = _fingerprint(result)
    del result
    second = harness.median_ms(lambda _: call(), 1, warm_up=0)
    if is_peer and second > 6000:  # warming up is lost in such a call
        return Timing(second, fingerprint, first, second)
    repeats = min(max(int(1e3 * seconds / second), 3), 1001)
    return Timing(harness.median_ms(lambda _: call(), repeats, warm_up=0), fingerprint, first, second)


def run(side: str, cases: list[list[Any]], graph: str | None, seconds: float) -> list[dict[str, Timing]]:
    """For each case, each of the side's calls with its timing."""
    results = []
    for workload, matrix, width, variant in cases:
        function = globals().get(workload) or getattr(bridges, workload)
        calls = function(side, matrices.load(matrix, graph), width, variant)
        results.append({name: _time(call, seconds, side != "distgnn") for name, call in calls})
    return results


def run_in_turn(cases: list[list[Any]], graph: str | None, seconds: float) -> list[dict[str, Timing]]:
    """As `run` for the sides "distgnn" and "torch" at once. Their calls take turns, and each has its median turn."""
    results = []
    for workload, matrix, width, variant in cases:
        function, adj = globals()[workload], matrices.load(matrix, graph)
        calls = dict([*function("distgnn", adj, width, variant), *function("torch", adj, width, variant)])
        turns = [{name: _time(call, seconds / TURNS, False) for name, call in calls.items()} for _ in range(TURNS)]
        results.append({name: statistics.median_low(turn[name] for turn in turns) for name in calls})
    return results
