"""Time distgnn.ops beside torch, SciPy, PyG and DGL, and print Markdown tables.

    python -m benchmarks.ops coo widths --graph DIR
    python -m benchmarks.ops --matrix web-Google.txt.gz --matrix cant.mtx

Each side runs in a process of its own: distgnn as installed, and each peer also with its allocator tuned. The shortest
calls instead take turns in one tuned process. The speed-up is against the fastest peer. Every built-in matrix is
generated.
"""

import argparse
import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import harness
from benchmarks.ops import matrices


class Case(NamedTuple):
    workload: str  # a function of workloads.py or bridges.py
    matrix: str  # a name for matrices.load
    width: int
    variant: str = ""


@dataclass
class Suite:
    cases: list[Case]
    peers: tuple[str, ...] = ("torch",)
    by_width: bool = False  # shown as speed-ups alone, with a column per width
    in_turn: bool = False  # for calls so short that the machine's drift between two processes would decide
    first_calls: bool = False  # shows each peer, and our first two calls, before and while an order of rows is found


PEERS = {"torch": "torch", "dgl": "DGL", "pyg": "PyG"}
WIDTHS = (1, 4, 16, 47, 100, 256, 512)
ARXIV_SIZE = "skewed 169343 1166243"
SLICE = "yardstick 60000"  # a row of 128 floats for each entry of the whole graph would be 62 GB
UNSORTED = ["unsorted 5000 0.01", "unsorted 10000 0.01", "unsorted 50000 0.01", "unsorted 50000 0.0001"]


def products(matrix: str, widths: tuple[int, ...]) -> list[Case]:
    kinds = [("spmm", "sum"), ("spmm", "max"), ("sddmm", "")]
    return [Case(workload, matrix, width, variant) for workload, variant in kinds for width in widths]


def whole_graph(workload: str, variant: str = "") -> Suite:
    return Suite([Case(workload, "yardstick", 128, variant)], ("torch", "dgl"), first_calls=True)


def reductions(workload: str) -> Suite:
    cases = [Case(workload, SLICE, width, name) for name in ("sum", "mean", "max") for width in (1, 16, 128)]
    return Suite(cases, by_width=True)


SUITES = {
    **{name: whole_graph("spmm", name) for name in ("sum", "mean", "max")},
    "sddmm": whole_graph("sddmm"),
    "coo": Suite([Case("coo_vector", matrix, 1) for matrix in UNSORTED], in_turn=True),
    "convert": Suite([Case("coo_to_csr", matrix, 1) for matrix in (*UNSORTED, "unsorted 1000000 0.00001")]),
    "softmax": Suite(
        [Case("softmax", SLICE, heads, order) for order in ("sorted", "unsorted") for heads in (1, 8)], ("torch", "pyg")
    ),
    "bridge": Suite([Case("gcn_step", ARXIV_SIZE, 256, form) for form in ("edge_index", "sparse CSR")]),
    "dgl-bridge": Suite([Case("dgl_step", ARXIV_SIZE, 256, model) for model in ("GCN", "GraphSAGE-pool")]),
    "segment": reductions("segment"),
    "scatter": reductions("scatter"),
    "widths": Suite(products(ARXIV_SIZE, WIDTHS), by_width=True),
    "blocks": Suite(products("sampled 140000 5", WIDTHS), by_width=True),
    "small-blocks": Suite(products("sampled 1024 15", WIDTHS), by_width=True, in_turn=True),
    "giant-row": Suite(products("giant_row 300000", WIDTHS), by_width=True),
}


def duration(ms: float) -> str:
    return f"{ms / 1e3:.3g} s" if ms >= 999.5 else f"{ms:.3g} ms"


def compare(
    suite: Suite, graph: Path | None, args: argparse.Namespace
) -> Iterator[tuple[tuple[str, ...], list[object]]]:
    """Yield rows, each with the header of its table."""
    pythons = {"torch": None} | {peer: python for peer in ("dgl", "pyg") if (python := getattr(args, peer))}
    allocators = ["tuned"] if args.tuned_only else list(harness.ALLOCATORS)

    def measure(side: str, tuned: bool) -> list[dict[str, list[float]]]:
        arguments = ("benchmarks.ops.workloads:run", side, suite.cases, graph, args.seconds)
        return harness.measure(pythons.get(side), *arguments, threads=args.threads, tuned=tuned)

    peers = [peer for peer in suite.peers if peer in pythons]
    if suite.in_turn:
        arguments = ("benchmarks.ops.workloads:run_in_turn", suite.cases, graph, args.seconds)
        both = harness.measure(None, *arguments, threads=args.threads, tuned=True)
        allocators, ours = ["tuned"], [{"distgnn": calls.pop("distgnn")} for calls in both]
        theirs = [[both]]
    else:
        ours = measure("distgnn", False)
        theirs = [[measure(peer, harness.ALLOCATORS[name]) for peer in peers] for name in allocators]
    rows: list[list[Any]] = []
    for i, case in enumerate(suite.cases):
        ms, fingerprint, *first_calls = ours[i]["distgnn"]
        calls = [[call for results in allocator for call in results[i].items()] for allocator in theirs]
        for name, (_, other, *_) in calls[0]:
            if not math.isclose(other, fingerprint, rel_tol=1e-3):
                raise SystemExit(f"error: {name} and distgnn disagree on {case}: {other} against {fingerprint}.")
        fastest = [min((time, name) for name, (time, *_) in allocator) for allocator in calls]
        cells = [f"{duration(time)} ({name})" for time, name in fastest]
        work = f"{case.workload} {case.variant}".strip()
        if suite.first_calls:
            header = ("Whole graph, 128 wide", "First call", "Second", "Later", *(PEERS[peer] for peer in peers))
            times = [min(call[0] for each in theirs for call in each[p][i].values()) for p in range(len(peers))]
            cells = [f"{duration(time)}, {time / ms:.1f}×" for time in times]
            yield header, [work, *map(duration, [*first_calls, ms]), *cells]
        else:
            rows.append([work, case.matrix, case.width, duration(ms), *cells, f"{min(fastest)[0] / ms:.1f}×"])
    if not suite.by_width:
        header = ("Work", "Matrix", "Width", "distgnn", *[f"Fastest peer, {name}" for name in allocators], "Speed-up")
        yield from ((header, row) for row in rows)
        return
    for names, group in groupby(rows, lambda row: row[:2]):
        gains = {str(row[2]): row[-1] for row in group}
        yield ("Speed-up by width", "Matrix", *gains), [*names, *gains.values()]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all of them if no file is given")
    parser.add_argument("--matrix", type=Path, action="append", default=[], help="a Matrix Market or SNAP file")
    parser.add_argument("--widths", type=int, nargs="+", default=[32, 128], help="for those files")
    parser.add_argument("--seconds", type=float, default=0.5, help="about how long each call is repeated for")
    parser.add_argument("--tuned-only", action="store_true", help="leave out the peers as installed, which are slow")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()}; choose from {', '.join(SUITES)}")
    if min(args.widths) < 1:
        parser.error("--widths must be at least 1")

    suites = {name: SUITES[name] for name in args.suites or ([] if args.matrix else SUITES)}
    for path in args.matrix:
        adj = matrices.read_matrix(path)
        print(f"{path.name}: {adj.shape[0]} x {adj.shape[1]}, {adj.nnz} entries\n")
        suites[str(path)] = Suite(products(f"file {path.absolute()}", tuple(args.widths)))
    kinds = {case.matrix.split()[0] for suite in suites.values() for case in suite.cases}
    graph = harness.yardstick(args.graph) if kinds & {"yardstick", "sampled"} else None

    tables = defaultdict(list)
    for suite in suites.values():
        for header, row in compare(suite, graph, args):
            print(*row, sep=", ", file=sys.stderr)
            tables[header].append(row)
    harness.print_machine(args.threads)
    for header, rows in tables.items():
        harness.print_table(header, rows)


if __name__ == "__main__":
    main()
