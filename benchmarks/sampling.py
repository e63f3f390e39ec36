"""Sampling a batch of 1,024 seeds with fanouts 15, 10, 5 on the yardstick graph, relabelling included, beside DGL,
GraphBolt and pyg-lib; then thread scaling, index sizes, nodes per batch, and a graph with hubs.

Our modes take turns batch by batch, so that a change in the machine's speed touches them all alike.
"""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.harness import load
from benchmarks.peers import FANOUTS

BATCH, REPEATS, PEER_REPEATS = 1024, 40, 5
HUBS, HUB_EDGES = 16, 1_000_000

# Each of our modes: LABOR or not, its options, and the peers' mode that it is compared with.
MODES: dict[str, tuple[bool, dict[str, Any], str]] = {
    "uniform": (False, {}, "uniform"),
    "prob, fixed": (False, {"prob": "prob"}, "prob"),
    "mask, fixed": (False, {"mask": "mask"}, "mask"),
    "prob, changing": (False, {"prob": "prob", "pick": "quickselect"}, "prob"),
    "LABOR-0": (True, {}, "labor"),
    "LABOR, weighted": (True, {"prob": "prob"}, "labor prob"),
}


def ours(store: str, threads: int) -> dict[str, Any]:
    from distgnn import Graph
    from distgnn.graph import Store
    from distgnn.sampling import LaborSampler, NeighborSampler

    data = Store.open(store)
    graph, rng = data.graph, np.random.default_rng(0)
    seeds = rng.permutation(data.splits["train"])

    def samplers(graph: Graph, threads: int) -> dict[str, Any]:
        kinds = (NeighborSampler, LaborSampler)
        made = {m: kinds[labor](graph, FANOUTS, threads=threads, **options) for m, (labor, options, _) in MODES.items()}
        made["prob, changing"].set_weights(graph.edge_data["prob"], step=0)
        return made

    def in_turn(contenders: dict[str, Any], repeats: int) -> dict[str, float]:
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for step in range(repeats + 3):
            for name, sampler in contenders.items():
                batch = rng.choice(seeds, BATCH, replace=False)  # its own, so that no mode warms another's cache
                started = time.perf_counter()
                sampler.sample(batch, step)
                times[name].append(1e3 * (time.perf_counter() - started))
        return {name: statistics.median(each[3:]) for name, each in times.items()}

    def input_nodes(sampler: Any, ways: int) -> int:
        parts = [(step, part) for step in range(8) for part in np.split(seeds[step * BATCH :][:BATCH], ways)]
        return sum(len(sampler.sample(part, step).input_nodes) for step, part in parts) // 8

    def index(**options: Any) -> list[float]:
        fresh = Graph(graph.indptr, graph.indices, graph.edge_data)  # without the store's copy of the index
        started = time.perf_counter()
        picker: Any = NeighborSampler(fresh, FANOUTS, threads=threads, **options)._picker
        size = sum(array.nbytes for array in (picker.index.words, picker.index.starts, picker.index.totals))
        return [time.perf_counter() - started, size / graph.num_edges]

    def gains(one: dict[str, Any], many: dict[str, Any]) -> dict[str, list[float]]:
        """Of `threads` threads over one, and as the machine's limit, of that many separate one-thread samplers."""

        def seconds(sampler: Any, copies: int) -> float:
            def burst(batches: np.ndarray) -> None:
                for step, batch in enumerate(batches):
                    sampler._sample(batch, step)

            bursts, started = rng.choice(seeds, (copies, 5, BATCH)), time.perf_counter()
            list(pool.map(burst, bursts))
            return (time.perf_counter() - started) / copies

        with ThreadPoolExecutor(threads) as pool:
            rounds = np.array(
                [
                    [[seconds(one[mode], 1), seconds(many[mode], 1), seconds(one[mode], threads)] for mode in MODES]
                    for _ in range(15)
                ]
            )
        return dict(zip(MODES, np.median(rounds[..., :1] / rounds[..., 1:], axis=0).tolist(), strict=True))

    many, one = samplers(graph, threads), samplers(graph, 1)
    result: dict[str, Any] = {"ms": in_turn(many, REPEATS)}
    # Changed weights are sampled under a lock, which separate samplers would not share.
    one["prob, changing"] = NeighborSampler(graph, FANOUTS, prob="prob", pick="quickselect", threads=1)
    result["gains"] = gains(one, many)
    del many, one
    counted = {
        "neighbor": NeighborSampler(graph, FANOUTS),
        "LABOR-0": LaborSampler(graph, FANOUTS),
        "LABOR-0, layer dependency": LaborSampler(graph, FANOUTS, layer_dependency=True),
    }
    result["nodes"] = {name: [input_nodes(sampler, ways) for ways in (1, 4)] for name, sampler in counted.items()}
    result["index"] = {"prob": index(prob="prob"), "mask": index(mask="mask")}
    result["hubs"] = in_turn(samplers(_with_hubs(graph, rng), threads), REPEATS // 4)
    sparse = Graph.from_csc(np.pad(graph.indptr, (0, 9 * graph.num_nodes), "edge"), graph.indices)
    plain = Graph.from_csc(graph.indptr.copy(), graph.indices)
    contenders = {name: NeighborSampler(g, FANOUTS, threads=threads) for name, g in (("1x", plain), ("10x", sparse))}
    result["padded"] = in_turn(contenders, REPEATS)
    return result


def _with_hubs(graph: Any, rng: np.random.Generator) -> Any:
    """Add hubs with a million in-edges each, and make them the source of so many edges that every batch has all."""
    from distgnn import Graph

    nodes, added = graph.num_nodes, HUBS * HUB_EDGES
    indices = np.concatenate([graph.indices, rng.integers(0, nodes, added, np.int32)])
    indices[rng.integers(0, graph.num_edges, added)] = nodes + rng.integers(0, HUBS, added)
    indptr = np.concatenate([graph.indptr, graph.num_edges + HUB_EDGES * np.arange(1, HUBS + 1)])
    prob = np.concatenate([graph.edge_data["prob"], graph.edge_data["prob"][:added]])
    return Graph.from_csc(indptr, indices, {"prob": prob, "mask": prob > 0.2})


def _peer_inputs(graph: str) -> tuple[Any, Any, dict[str, Any], Callable[[Callable[[Any], object]], float]]:
    import torch

    indptr, indices, prob, train = (
        torch.from_numpy(load(Path(graph), n)) for n in ("indptr", "indices", "prob", "train")
    )
    batches = train.split(BATCH)

    def timed(sample: Callable[[Any], object]) -> float:
        return harness.median_ms(lambda i: sample(batches[i]), PEER_REPEATS)

    return indptr, indices, {"prob": prob, "mask": (prob > 0.2).float()}, timed


def dgl_times(graph: str) -> list[tuple[str, str, float]]:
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
    for weights in (None, "prob", "mask"):
        sampler = dgl.dataloading.NeighborSampler(FANOUTS[::-1], prob=weights)
        times.append((weights or "uniform", "DGL", timed(partial(sampler.sample_blocks, classic))))
        times.append((weights or "uniform", "GraphBolt", timed(partial(hops, bolt.sample_neighbors, weights))))
    for mode, weights in (("labor", None), ("labor prob", "prob")):
        times.append((mode, "GraphBolt", timed(partial(hops, bolt.sample_layer_neighbors, weights))))
    return times


def pyg_times(graph: str) -> list[tuple[str, str, float]]:
    from pyg_lib.sampler import neighbor_sample

    indptr, indices, data, timed = _peer_inputs(graph)
    sample = partial(neighbor_sample, indptr, indices.long(), num_neighbors=FANOUTS, csc=True, return_edge_id=False)
    return [(mode, "pyg-lib", timed(partial(sample, edge_weight=data.get(mode)))) for mode in ("uniform", "prob")]


def main() -> None:
    from benchmarks.stores import yardstick_store

    options = harness.parser(__doc__).parse_args()
    graph, measure = harness.yardstick(options.graph), partial(harness.measure, threads=options.threads)
    mine = measure(None, "benchmarks.sampling:ours", yardstick_store(graph), options.threads)
    peers: dict[bool, list[Any]] = {False: [], True: []}
    for python, function in ((options.dgl, "dgl_times"), (options.pyg, "pyg_times")):
        for tuned in peers if python else ():
            peers[tuned] += measure(python, f"benchmarks.sampling:{function}", graph, tuned=tuned)

    rows, ms = [], mine["ms"]
    for mode, (_, _, peer_mode) in MODES.items():
        row = [mode, f"{ms[mode]:.1f} ms"]
        for times in peers.values():
            best = min(((t, name) for m, name, t in times if m == peer_mode), default=None)
            row.append(f"{best[1]} {best[0]:.0f} ms, {best[0] / ms[mode]:.1f}×" if best else "not run")
        gain = "{:.2f}× (limit {:.2f}×)".format(*mine["gains"][mode])
        rows.append([*row, f"{ms[mode] / ms['uniform']:.2f}×", gain, f"{mine['hubs'][mode]:.1f} ms"])
    harness.print_machine(options.threads)
    header = ["Mode", "distgnn", "Fastest peer, as installed", "Fastest peer, tuned", "Cost against uniform"]
    harness.print_table([*header, "Gain over one thread", "With hubs"], rows)
    nodes = ([name, *(f"{n:,}" for n in counts)] for name, counts in mine["nodes"].items())
    harness.print_table(["Input nodes per batch", "Whole", "Split four ways, summed"], nodes)
    indexes = ([name, f"{seconds:.1f} s", f"{size:.1f}"] for name, (seconds, size) in mine["index"].items())
    harness.print_table(["Index", "Build, with checks and degrees", "Bytes per edge"], indexes)
    padded = mine["padded"]
    print(
        f"With ten times the nodes, the added ones isolated, uniform takes {padded['10x'] / padded['1x']:.2f}× as long."
    )


if __name__ == "__main__":
    main()
