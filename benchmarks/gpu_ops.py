"""The CUDA ops beside cuSPARSE, torch and PyG: python -m benchmarks.gpu_ops [FILE ...]

SpMM and SDDMM run on a generated graph of ogbn-products' size, on blocks sampled from it, and on each Matrix Market
file or SNAP edge list given. Both sides get the same float32 CSR tensor with 32-bit indices, and must agree.

"Kernels" is time on the GPU, from torch's profiler. For distgnn it is every kernel of a call. For cuSPARSE it is the
longest alone, which leaves out its set-up and whatever torch copies or fills. "Call" is wall time, with all of that.
"""

import argparse
import copy
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

from benchmarks import harness, yardstick
from distgnn import Graph, ops
from distgnn.nn import pyg
from distgnn.sampling import NeighborSampler

Call = Callable[[], Tensor]

ARXIV_NODES, ARXIV_EDGES = 169_343, 1_166_243
COO_SIZES = ((5_000, 0.01), (10_000, 0.01), (50_000, 0.01), (50_000, 0.0001))


def generate_edges(nodes: int, edges: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Sorted rows and columns of an undirected graph after the yardstick's recipe, but drawn on the device."""
    pull = torch.empty(nodes, device=device).log_normal_(3.26, 1.15).clamp_(max=17_481)
    ends = torch.repeat_interleave(torch.poisson(pull * (2 * edges / pull.sum())).long())
    first = ends[torch.randint(len(ends), (edges,), device=device)]
    start = first - first % yardstick.COMMUNITY_NODES
    local = torch.rand(edges, device=device) >= 0.2
    low = torch.searchsorted(ends, start) * local
    high = torch.where(local, torch.searchsorted(ends, start + yardstick.COMMUNITY_NODES), len(ends))
    second = ends[low + torch.randint(2**62, (edges,), device=device) % (high - low)]
    ids = torch.randperm(nodes, device=device)
    first, second = ids[first], ids[second]
    keys = torch.cat([first * nodes + second, second * nodes + first]).unique()
    return keys // nodes, keys % nodes


def csr(rows: Tensor, cols: Tensor, shape: tuple[int, int]) -> Tensor:
    """From sorted, distinct entries. The values are random."""
    indptr = torch.searchsorted(rows, torch.arange(shape[0] + 1, device=rows.device))
    values = torch.rand(len(cols), device=rows.device)
    return torch.sparse_csr_tensor(indptr.int(), cols.int(), values, shape, check_invariants=False)


def generated_matrices(scale: float, device: torch.device) -> Iterator[tuple[str, Tensor]]:
    nodes = int(yardstick.NODES * scale)
    whole = csr(*generate_edges(nodes, int(yardstick.EDGES * scale), device), (nodes, nodes))
    yield "whole graph", whole
    graph = Graph.from_csc(whole.crow_indices().long().cpu(), whole.col_indices().cpu())
    batch = NeighborSampler(graph, fanouts=[15, 10, 5]).sample(torch.randperm(nodes)[:1024], step=0)
    for layer, block in enumerate(batch.blocks, 1):
        (cols, rows), (num_src, num_dst) = pyg.from_block(block.to(device))
        keys = (rows * num_src + cols).sort().values  # torch's CSR wants each row's columns sorted
        yield f"block {layer}", csr(keys // num_src, keys % num_src, (num_dst, num_src))


def read_matrix(path: Path) -> Tensor:
    """A file's entries, with random values: its own may overflow float32."""
    from benchmarks.ops import matrices  # needs SciPy, which nothing else here does

    matrix = matrices.read_matrix(path).sorted_indices().tocoo()
    return csr(torch.tensor(matrix.row).long(), torch.tensor(matrix.col), matrix.shape)


def call_ms(call: Callable[[], object], device: torch.device) -> float:
    """The median of three rounds of calls, each round about 20 ms long."""

    def round_ms(calls: int) -> float:
        torch.get_device_module(device).synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            call()
        torch.get_device_module(device).synchronize()
        return 1e3 * (time.perf_counter() - started) / calls

    round_ms(2)
    calls = min(max(int(20 / round_ms(1)), 1), 100)
    return statistics.median(round_ms(calls) for _ in range(3))


def kernels_ms(call: Call, device: torch.device, calls: int = 5) -> list[float]:
    """The time that one call spends in each of its kernels; on the CPU, in each of its ops."""
    on_gpu = device.type == "cuda"
    with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]) as profiler:
        for _ in range(calls):
            call()
        torch.get_device_module(device).synchronize()
    events = [event for event in profiler.key_averages() if event.device_type.name == device.type.upper()]
    return [(e.self_device_time_total if on_gpu else e.self_cpu_time_total) / 1e3 / calls for e in events]


def require_agreement(name: str, ours: Tensor, theirs: Tensor) -> None:
    error = float((ours - theirs).norm() / theirs.norm().clamp(min=1e-30))
    if not error < 1e-3:
        raise SystemExit(f"error: {name}: the two sides' results differ by {error:.2g} of their norm.")


def products(adj: Tensor, width: int) -> Iterator[tuple[str, Call, Call]]:
    a, b = (torch.randn(size, width, device=adj.device) for size in adj.shape)
    yield "SpMM", lambda: ops.spmm(adj, b), lambda: adj @ b
    yield "SDDMM", lambda: ops.sddmm(adj, a, b), lambda: torch.sparse.sampled_addmm(adj, a, b.T, beta=0.0).values()


def compare_products(named: Sequence[tuple[str, Tensor]], widths: Sequence[int], device: torch.device) -> None:
    rows = []
    speedups: dict[tuple[str, str], list[float]] = {}
    for name, adj in named:
        for width in widths:
            for op, ours, theirs in products(adj, width):
                require_agreement(f"{op} on {name} at width {width}", ours(), theirs())
                times = {"calls": (call_ms(ours, device), call_ms(theirs, device))}
                mine, peer = kernels_ms(ours, device), kernels_ms(theirs, device)
                if mine and peer:  # some drivers allow no profiling
                    times["kernels"] = sum(mine), max(peer)
                cells = []
                for measure in ("kernels", "calls"):
                    cells += _cells(*times[measure]) if measure in times else ["not measured"] * 3
                for measure, (our_ms, their_ms) in times.items():
                    speedups.setdefault((op, measure), []).append(their_ms / our_ms)
                rows.append([op, name, f"{adj._nnz():,}", width, *cells])
    sides = ["distgnn", "cuSPARSE" if device.type == "cuda" else "torch"]
    columns = [f"{what}, {side} (ms)" if side else "Speed-up" for what in ("Kernels", "Call") for side in (*sides, "")]
    harness.print_table(["Op", "Matrix", "Entries", "Width", *columns], sorted(rows, key=lambda row: row[0] != "SpMM"))
    means = [[*key, f"{statistics.geometric_mean(found):.2f}", f"{min(found):.2f}"] for key, found in speedups.items()]
    harness.print_table(["Op", "Time of", "Speed-up, geometric mean", "Lowest"], means)


def _cells(our_ms: float, their_ms: float) -> list[str]:
    return [f"{our_ms:.4f}", f"{their_ms:.4f}", f"{their_ms / our_ms:.2f}"]


def coo_by_vector(n: int, density: float, device: torch.device) -> list[str]:
    entries = max(round(n * n * density), 1)
    indices, values = torch.randint(n, (2, entries), device=device), torch.rand(entries, device=device)
    adj, x = torch.sparse_coo_tensor(indices, values, (n, n), check_invariants=False), torch.randn(n, device=device)
    name = f"unsorted COO by a vector, n = {n:,}, density {density}"
    require_agreement(name, ops.spmm(adj, x), adj @ x)
    return [name, "torch", *_cells(call_ms(lambda: ops.spmm(adj, x), device), call_ms(lambda: adj @ x, device))]


def gcn_step(scale: float, device: torch.device) -> list[str]:
    """A full-graph step of three GCNConv layers, 256 wide, on a generated graph of ogbn-arxiv's size."""
    from torch_geometric.nn import GCNConv

    nodes = int(ARXIV_NODES * scale)
    edges = torch.stack(generate_edges(nodes, int(ARXIV_EDGES * scale), device))
    x, labels = torch.randn(nodes, 128, device=device), torch.randint(40, (nodes,), device=device)
    theirs = torch.nn.ModuleList(GCNConv(*dims, cached=True) for dims in pairwise([128, 256, 256, 40])).to(device)

    def trainer(layers: torch.nn.ModuleList) -> Call:
        optimizer = torch.optim.Adam(layers.parameters())

        def step() -> Tensor:
            scores = layers[2](layers[1](layers[0](x, edges).relu(), edges).relu(), edges)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores, labels).backward()
            optimizer.step()
            return scores.detach()

        return step

    steps = trainer(pyg.accelerate(copy.deepcopy(theirs))), trainer(theirs)
    name = f"PyG GCN step, {edges.shape[1]:,} edges"
    require_agreement(name, steps[0](), steps[1]())
    return [name, "PyG", *_cells(*(call_ms(step, device) for step in steps))]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="Matrix Market files or SNAP edge lists")
    parser.add_argument("--widths", nargs="+", type=int, default=[32, 64, 128, 256, 512])
    parser.add_argument("--scale", type=float, default=1.0, help="of the generated graphs; 1 needs about 40 GB")
    parser.add_argument("--device", type=torch.device, default="cuda", help="cpu only tries this script out")
    options = parser.parse_args(argv)
    device, scale = options.device, options.scale
    if scale < 1e-4 or min(options.widths) < 1:
        parser.error("--scale must be at least 0.0001, and each of --widths at least 1")
    if device.type == "cuda" and not torch.cuda.is_available():
        raise SystemExit("error: torch finds no GPU. For the CPU ops, run python -m benchmarks.ops.")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs each start and stop
    torch.manual_seed(0)
    given = [(path.name, read_matrix(path).to(device)) for path in options.files]
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"No GPU: {harness.machine()}"
    print(f"{hardware}; torch {torch.__version__}. All matrices but the given files are generated.\n")
    compare_products([*generated_matrices(scale, device), *given], options.widths, device)
    rows = [coo_by_vector(max(int(n * scale**0.5), 1), density, device) for n, density in COO_SIZES]
    if find_spec("torch_geometric"):
        rows.append(gcn_step(scale, device))
    else:
        rows.append(["PyG GCN step", "PyG is not installed", *["not measured"] * 3])
    harness.print_table(["Work", "Peer", "Call, distgnn (ms)", "Call, peer (ms)", "Speed-up"], rows)


if __name__ == "__main__":
    main()
