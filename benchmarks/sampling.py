"""Sampling a batch of 1,024 seeds with fanouts 15, 10, 5 on the yardstick graph, relabelling included, beside DGL,
GraphBolt and pyg-lib; then thread scaling, the cost of `set_weights`, index sizes, nodes per batch, and a graph with
hubs. `--only uniform "prob, fixed"` times just those modes and their peers.

Our modes take turns batch by batch, so that a change in the machine's speed touches them all alike.
"""

import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.harness import load
from benchmarks.peers import FANOUTS

BATCH, REPEATS, PEER_REPEATS = 1024, 40, 5
GAIN_ROUNDS, GAIN_BATCHES = 15, 2
HUBS, HUB_EDGES = 16, 1_000_000
FEW_EDGES = (100_000, 1000)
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
    graph, seeds = _open(store)
    return _in_turn(_samplers(graph, threads, modes), seeds, REPEATS)


def extras(store: str, threads: int) -> dict[str, Any]:
    graph, seeds = _open(store)
    return {
        "gains": _gains(graph, seeds, threads),
        "changes": {pick: _changes(graph, seeds, threads, pick) for pick in ("rejection", "quickselect")},
        "nodes": _input_nodes(graph, seeds),
        "index": {name: _index(graph, threads, name) for name in ("prob", "mask")},
        "hubs": _in_turn(_samplers(_with_hubs(graph), threads, MODES), seeds, REPEATS // 4),
        "padded": _padded(graph, seeds, threads),
    }


def _open(store: str) -> tuple[Any, np.ndarray]:
    from distgnn.graph import Store

    data = Store.open(store)
    return data.graph, np.random.default_rng(0).permutation(data.splits["train"])


def _samplers(graph: Any, threads: int, modes: Iterable[str]) -> dict[str, Any]:
    from distgnn.sampling import LaborSampler, NeighborSampler

    samplers = {}
    for mode in modes:
        labor, options, _ = MODES[mode]
        samplers[mode] = (LaborSampler if labor else NeighborSampler)(graph, FANOUTS, threads=threads, **options)
    if CHANGING in samplers:
        samplers[CHANGING].set_weights(graph.edge_data["prob"], step=0)
    return samplers


def _in_turn(samplers: dict[str, Any], seeds: np.ndarray, repeats: int) -> dict[str, float]:
    rng = np.random.default_rng(1)
    times: dict[str, list[float]] = {name: [] for name in samplers}
    for step in range(repeats + 3):
        for name, sampler in samplers.items():
            batch = rng.choice(seeds, BATCH, replace=False)  # its own, so that no mode warms another's cache
            started = time.perf_counter()
            sampler.sample(batch, step)
            times[name].append(1e3 * (time.perf_counter() - started))
    return {name: statistics.median(each[3:]) for name, each in times.items()}


def _gains(graph: Any, seeds: np.ndarray, threads: int) -> dict[str, list[float]]:
    """Of `threads` threads over one, and as the machine's limit, of that many separate one-thread samplers."""
    from distgnn import Graph
    from distgnn.sampling import NeighborSampler

    # Changed weights are sampled under a lock, which separate samplers would not share. These are the same but for it.
    copied = Graph(graph.indptr, graph.indices, {"prob": np.array(graph.edge_data["prob"])})
    one, many = (
        _samplers(graph, count, MODES.keys() - {CHANGING})
        | {CHANGING: NeighborSampler(copied, FANOUTS, prob="prob", pick="rejection", threads=count)}
        for count in (1, threads)
    )
    rng = np.random.default_rng(2)

    def seconds(sampler: Any, copies: int) -> float:
        def burst(batches: np.ndarray) -> None:
            for step, batch in enumerate(batches):
                sampler._sample(batch, step)

        bursts, started = rng.choice(seeds, (copies, GAIN_BATCHES, BATCH)), time.perf_counter()
        list(pool.map(burst, bursts))
        return (time.perf_counter() - started) / copies

    with ThreadPoolExecutor(threads) as pool:
        rounds = np.array(
            [
                [[seconds(one[mode], 1), seconds(many[mode], 1), seconds(one[mode], threads)] for mode in MODES]
                for _ in range(GAIN_ROUNDS)
            ]
        )
    return dict(zip(MODES, np.median(rounds[..., :1] / rounds[..., 1:], axis=0).tolist(), strict=True))


def _changes(graph: Any, seeds: np.ndarray, threads: int, pick: str) -> list[float]:
    """The ms of `set_weights` on all edges and on each of FEW_EDGES, and then those of a batch."""
    from distgnn.sampling import NeighborSampler

    sampler = NeighborSampler(graph, FANOUTS, prob="prob", changed_pick=pick, threads=threads)
    prob, rng = graph.edge_data["prob"], np.random.default_rng(3)

    def median_ms(changes: list[tuple[np.ndarray, np.ndarray | None]]) -> float:
        def change(i: int) -> None:
            sampler.set_weights(*changes[i], step=0)
            sampler.sample(seeds[:0], step=0)  # a change is applied when its step is first sampled

        return harness.median_ms(change, len(changes) - 1)

    times = [median_ms([(prob, None)] * 4)]
    for count in FEW_EDGES:
        times.append(median_ms([(rng.choice(prob, count), rng.integers(0, len(prob), count)) for _ in range(10)]))
    return [*times, _in_turn({pick: sampler}, seeds, REPEATS // 4)[pick]]


def _input_nodes(graph: Any, seeds: np.ndarray) -> dict[str, list[int]]:
    from distgnn.sampling import LaborSampler, NeighborSampler

    def count(sampler: Any, ways: int) -> int:
        parts = [(step, part) for step in range(8) for part in np.split(seeds[step * BATCH :][:BATCH], ways)]
        return sum(len(sampler.sample(part, step).input_nodes) for step, part in parts) // 8

    samplers = {
        "neighbor": NeighborSampler(graph, FANOUTS),
        "LABOR-0": LaborSampler(graph, FANOUTS),
        "LABOR-0, layer dependency": LaborSampler(graph, FANOUTS, layer_dependency=True),
    }
    return {name: [count(sampler, ways) for ways in (1, 4)] for name, sampler in samplers.items()}


def _index(graph: Any, threads: int, name: str) -> list[float]:
    from distgnn import Graph
    from distgnn.sampling import NeighborSampler

    fresh = Graph(graph.indptr, graph.indices, graph.edge_data)  # without the store's copy of the index
    options: dict[str, Any] = {name: name}
    started = time.perf_counter()
    picker: Any = NeighborSampler(fresh, FANOUTS, threads=threads, **options)._picker
    size = sum(array.nbytes for array in (picker.index.words, picker.index.starts, picker.index.totals))
    return [time.perf_counter() - started, size / graph.num_edges]


def _padded(graph: Any, seeds: np.ndarray, threads: int) -> float:
    """How much longer a batch takes with ten times the nodes."""
    from distgnn import Graph
    from distgnn.sampling import NeighborSampler

    sparse = Graph.from_csc(np.pad(graph.indptr, (0, 9 * graph.num_nodes), "edge"), graph.indices)
    plain = Graph.from_csc(graph.indptr.copy(), graph.indices)
    samplers = {name: NeighborSampler(g, FANOUTS, threads=threads) for name, g in (("1x", plain), ("10x", sparse))}
    ms = _in_turn(samplers, seeds, REPEATS)
    return ms["10x"] / ms["1x"]


def _with_hubs(graph: Any) -> Any:
    """Add hubs with a million in-edges each, and make them the source of so many edges that every batch has all."""
    from distgnn import Graph

    nodes, added, rng = graph.num_nodes, HUBS * HUB_EDGES, np.random.default_rng(4)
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

    header, rows = ["Mode", "distgnn", "Fastest peer, as installed", "Fastest peer, tuned"], {}
    for mode, peer_mode in zip(modes, peer_modes, strict=True):
        rows[mode] = [mode, f"{ms[mode]:.1f} ms"]
        for times in peers.values():
            best = min(((t, name) for m, name, t in times if m == peer_mode), default=None)
            rows[mode].append(f"{best[1]} {best[0]:.0f} ms, {best[0] / ms[mode]:.1f}×" if best else "not run")
    harness.print_machine(options.threads)
    if options.only:
        harness.print_table(header, rows.values())
        return

    more = measure(None, "benchmarks.sampling:extras", store, options.threads)
    for mode, row in rows.items():
        gain = "{:.2f}× (limit {:.2f}×)".format(*more["gains"][mode])
        row += [f"{ms[mode] / ms['uniform']:.2f}×", gain, f"{more['hubs'][mode]:.1f} ms"]
    harness.print_table([*header, "Cost against uniform", "Gain over one thread", "With hubs"], rows.values())
    changes = ([pick, *(f"{t:,.1f} ms" for t in times)] for pick, times in more["changes"].items())
    few = (f"{count:,} edges" for count in FEW_EDGES)
    harness.print_table(["Changing prob", "`set_weights`, all edges", *few, "A batch"], changes)
    nodes = ([name, *(f"{n:,}" for n in counts)] for name, counts in more["nodes"].items())
    harness.print_table(["Input nodes per batch", "Whole", "Split four ways, summed"], nodes)
    indexes = ([name, f"{seconds:.1f} s", f"{size:.1f}"] for name, (seconds, size) in more["index"].items())
    harness.print_table(["Index", "Build, with checks and degrees", "Bytes per edge"], indexes)
    print(f"With ten times the nodes, the added ones isolated, uniform takes {more['padded']:.2f}× as long.")


if __name__ == "__main__":
    main()
