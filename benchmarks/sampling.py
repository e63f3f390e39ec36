"""Sampling a batch of 1,024 seeds with fanouts 15, 10, 5 on the yardstick graph, relabelling included, beside DGL,
GraphBolt and pyg-lib. `--only uniform "prob, fixed"` times just those modes and their peers.

Our modes take turns batch by batch, so that a change in the machine's speed touches them all alike.
"""

import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.harness import load
from benchmarks.peers import FANOUTS

BATCH, REPEATS, PEER_REPEATS = 1024, 40, 5
CHANGING = "prob, changing"

# Each of our modes: LABOR or not, its options, and the peers' mode that it is compared with.
MODES: dict[str, tuple[bool, dict[str, Any], str]] = {
    "uniform": (False, {}, "uniform"),
    "prob, fixed": (False, {"prob": "prob"}, "prob"),
    "mask, fixed": (False, {"mask": "mask"}, "mask"),
    CHANGING: (False, {"prob": "prob"}, "prob"),
    "LABOR-0": (True, {}, "labor"),
    "LABOR, weighted": (True, {"prob": "prob"}, "labor prob"),
}


def ours(store: str, threads: int, modes: list[str]) -> dict[str, float]:
    graph, seeds = open_store(store)
    return in_turn(samplers_of(graph, threads, modes), seeds, REPEATS)


def open_store(store: str) -> tuple[Any, np.ndarray]:
    from distgnn.graph import Store

    data = Store.open(store)
    return data.graph, np.random.default_rng(0).permutation(data.splits["train"])


def samplers_of(graph: Any, threads: int, modes: Iterable[str]) -> dict[str, Any]:
    from distgnn.sampling import LaborSampler, NeighborSampler

    samplers = {}
    for mode in modes:
        labor, options, _ = MODES[mode]
        samplers[mode] = (LaborSampler if labor else NeighborSampler)(graph, FANOUTS, threads=threads, **options)
    if CHANGING in samplers:
        samplers[CHANGING].set_weights(graph.edge_data["prob"], step=0)
    return samplers


def in_turn(samplers: dict[str, Any], seeds: np.ndarray, repeats: int) -> dict[str, float]:
    rng = np.random.default_rng(1)
    times: dict[str, list[float]] = {name: [] for name in samplers}
    for step in range(repeats + 3):
        for name, sampler in samplers.items():
            batch = rng.choice(seeds, BATCH, replace=False)  # its own, so that no mode warms another's cache
            started = time.perf_counter()
            sampler.sample(batch, step)
            times[name].append(1e3 * (time.perf_counter() - started))
    return {name: statistics.median(each[3:]) for name, each in times.items()}


def _peer_inputs(graph: str) -> tuple[Any, Any, dict[str, Any], Callable[[Callable[[Any], object]], float]]:
    import torch

    indptr, indices, prob, train = (
        torch.from_numpy(load(Path(graph), n)) for n in ("indptr", "indices", "prob", "train")
    )
    batches = train.split(BATCH)

    def timed(sample: Callable[[Any], object]) -> float:
        return harness.median_ms(lambda i: sample(batches[i]), PEER_REPEATS)

    return indptr, indices, {"prob": prob, "mask": (prob > 0.2).float()}, timed


def dgl_times(graph: str, modes: list[str]) -> list[tuple[str, str, float]]:
    import dgl
    import torch
    from dgl import graphbolt

    indptr, indices, data, timed = _peer_inputs(graph)
    classic = dgl.graph(("csc", (indptr, indices.long(), indptr[:0])), num_nodes=len(indptr) - 1).formats("csc")
    classic.edata.update(data)
    bolt = graphbolt.fused_csc_sampling_graph(indptr.int(), indices, edge_attributes=data)

    def hops(pick: Any, weights: str | None, seeds: Any) -> None:
        nodes = seeds.int()
        for fanout in FANOUTS:
            picked = pick(nodes, torch.tensor([fanout]), probs_name=weights).sampled_csc
            nodes, _ = graphbolt.unique_and_compact_csc_formats(picked, nodes)

    times = []
    for mode, weights in (("uniform", None), ("prob", "prob"), ("mask", "mask")):
        if mode in modes:
            sampler = dgl.dataloading.NeighborSampler(FANOUTS[::-1], prob=weights)
            times.append((mode, "DGL", timed(partial(sampler.sample_blocks, classic))))
            times.append((mode, "GraphBolt", timed(partial(hops, bolt.sample_neighbors, weights))))
    for mode, weights in (("labor", None), ("labor prob", "prob")):
        if mode in modes:
            times.append((mode, "GraphBolt", timed(partial(hops, bolt.sample_layer_neighbors, weights))))
    return times


def pyg_times(graph: str, modes: list[str]) -> list[tuple[str, str, float]]:
    from pyg_lib.sampler import neighbor_sample

    indptr, indices, data, timed = _peer_inputs(graph)
    sample = partial(neighbor_sample, indptr, indices.long(), num_neighbors=FANOUTS, csc=True, return_edge_id=False)
    offered = [mode for mode in ("uniform", "prob") if mode in modes]
    return [(mode, "pyg-lib", timed(partial(sample, edge_weight=data.get(mode)))) for mode in offered]


def main() -> None:
    from benchmarks.stores import yardstick_store

    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(MODES), help="time just these modes, beside their peers")
    options = parser.parse_args()
    graph, measure = harness.yardstick(options.graph), partial(harness.measure, threads=options.threads)
    store, modes = yardstick_store(graph), options.only or list(MODES)
    ms = measure(None, "benchmarks.sampling:ours", store, options.threads, modes)
    peers: dict[bool, list[Any]] = {False: [], True: []}
    peer_modes = [MODES[mode][2] for mode in modes]
    for python, function in ((options.dgl, "dgl_times"), (options.pyg, "pyg_times")):
        for tuned in peers if python else ():
            peers[tuned] += measure(python, f"benchmarks.sampling:{function}", graph, peer_modes, tuned=tuned)

    rows = []
    for mode, peer_mode in zip(modes, peer_modes, strict=True):
        row = [mode, f"{ms[mode]:.1f} ms"]
        for times in peers.values():
            best = min(((t, name) for m, name, t in times if m == peer_mode), default=None)
            row.append(f"{best[1]} {best[0]:.0f} ms, {best[0] / ms[mode]:.1f}×" if best else "not run")
        rows.append(row)
    harness.print_machine(options.threads)
    harness.print_table(["Mode", "distgnn", "Fastest peer, as installed", "Fastest peer, tuned"], rows)


if __name__ == "__main__":
    main()
