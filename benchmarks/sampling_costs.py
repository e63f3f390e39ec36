"""What sampling costs beyond sampling.py's batches: threads, hubs, `set_weights`, indexes and nodes per batch."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.peers import FANOUTS
from benchmarks.sampling import BATCH, CHANGING, MODES, REPEATS, in_turn, open_store, samplers_of
from benchmarks.stores import yardstick_store

GAIN_ROUNDS, GAIN_BATCHES = 15, 2
HUBS, HUB_EDGES = 16, 1_000_000
FEW_EDGES = (100_000, 1000)


def costs(store: str, threads: int) -> dict[str, Any]:
    graph, seeds = open_store(store)
    return {
        "gains": _gains(graph, seeds, threads),
        "changes": {pick: _changes(graph, seeds, threads, pick) for pick in ("rejection", "quickselect")},
        "nodes": _input_nodes(graph, seeds),
        "index": {name: _index(graph, threads, name) for name in ("prob", "mask")},
        "hubs": _hub_costs(graph, seeds, threads),
        "padded": _padded(graph, seeds, threads),
    }


def _gains(graph: Any, seeds: np.ndarray, threads: int) -> dict[str, list[float]]:
    """Of `threads` threads over one, and as the machine's limit, of that many separate one-thread samplers."""
    from distgnn import Graph
    from distgnn.sampling import NeighborSampler

    # Changed weights are sampled under a lock, which separate samplers would not share. These are the same but for it.
    copied = Graph(graph.indptr, graph.indices, {"prob": np.array(graph.edge_data["prob"])})
    one, many = (
        samplers_of(graph, count, MODES.keys() - {CHANGING})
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
    return [*times, in_turn({pick: sampler}, seeds, REPEATS // 4)[pick]]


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
    ms = in_turn(samplers, seeds, REPEATS)
    return ms["10x"] / ms["1x"]


def _hub_costs(graph: Any, seeds: np.ndarray, threads: int) -> dict[str, float]:
    """How much longer each mode's batch takes with hubs. Both graphs are in memory, and take turns."""
    from distgnn import Graph

    edge_data = {name: np.array(graph.edge_data[name]) for name in ("prob", "mask")}
    plain = Graph.from_csc(np.array(graph.indptr), np.array(graph.indices), edge_data)
    without, with_hubs = (samplers_of(each, threads, MODES) for each in (plain, _with_hubs(graph)))
    costs = {}
    for mode in MODES:
        ms = in_turn({"without": without[mode], "with": with_hubs[mode]}, seeds, REPEATS // 2)
        costs[mode] = ms["with"] / ms["without"]
    return costs


def _with_hubs(graph: Any) -> Any:
    """Add hubs with a million in-edges each, and make them the source of so many edges that every batch has all."""
    from distgnn import Graph

    nodes, added, rng = graph.num_nodes, HUBS * HUB_EDGES, np.random.default_rng(4)
    indices = np.concatenate([graph.indices, rng.integers(0, nodes, added, np.int32)])
    indices[rng.integers(0, graph.num_edges, added)] = nodes + rng.integers(0, HUBS, added)
    indptr = np.concatenate([graph.indptr, graph.num_edges + HUB_EDGES * np.arange(1, HUBS + 1)])
    prob = np.concatenate([graph.edge_data["prob"], graph.edge_data["prob"][:added]])
    return Graph.from_csc(indptr, indices, {"prob": prob, "mask": prob > 0.2})


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    store, threads = yardstick_store(harness.yardstick(options.graph)), options.threads
    found = harness.measure(None, "benchmarks.sampling_costs:costs", store, threads, threads=threads)
    harness.print_machine(threads)
    modes = (
        [mode, f"{gain:.2f}× (limit {limit:.2f}×)", f"{found['hubs'][mode]:.2f}×"]
        for mode, (gain, limit) in found["gains"].items()
    )
    harness.print_table(["Mode", "Gain over one thread", "Cost with hubs"], modes)
    changes = ([pick, *(f"{t:,.1f} ms" for t in times)] for pick, times in found["changes"].items())
    few = (f"{count:,} edges" for count in FEW_EDGES)
    harness.print_table(["Changing prob", "`set_weights`, all edges", *few, "A batch"], changes)
    nodes = ([name, *(f"{n:,}" for n in counts)] for name, counts in found["nodes"].items())
    harness.print_table(["Input nodes per batch", "Whole", "Split four ways, summed"], nodes)
    indexes = ([name, f"{seconds:.1f} s", f"{size:.1f}"] for name, (seconds, size) in found["index"].items())
    harness.print_table(["Index", "Build, with checks and degrees", "Bytes per edge"], indexes)
    print(f"With ten times the nodes, the added ones isolated, uniform takes {found['padded']:.2f}× as long.")


if __name__ == "__main__":
    main()
