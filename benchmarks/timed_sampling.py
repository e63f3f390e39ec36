"""Time-aware sampling on a generated shop, beside PyG's loader.

The shop has 1M customers, 100k products and 20M orders. An order is a node with a time, linked both ways to its
customer and its product. A seed is a customer or a product at the start of a month, and sees only earlier orders.
Batches have 512 seeds, and fanouts 128 and 64 for each relation, picked uniformly.
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness

DAY, DAYS, FANOUTS, BATCH, REPEATS = 86_400, 730, [128, 64], 512, 30
ROWS = {"customers": 1_000_000, "products": 100_000, "orders": 20_000_000}
WIDTHS = {"customers": 16, "products": 32, "orders": 8}
# The spread of the logarithm of how often each row is ordered. These are also the kinds of seed.
SKEWS = {"customers": 1.0, "products": 1.5}


def generate(path: Path, scale: float) -> None:
    rng, rows = np.random.default_rng(0), {kind: int(count * scale) for kind, count in ROWS.items()}
    times = np.sort(rng.integers(DAYS * DAY, size=rows["orders"]))
    arrays: dict[str, Any] = {"rows": list(rows.values()), "times": times}
    for kind, skew in SKEWS.items():
        weights = rng.lognormal(0, skew, rows[kind])
        orders_per_row = rng.multinomial(len(times), weights / weights.sum())
        arrays[kind] = rng.permutation(np.repeat(np.arange(rows[kind], dtype=np.int32), orders_per_row))
        # Whoever had an order in one of the first 19 months is asked about once, at that month's end.
        orders = rng.integers(np.searchsorted(times, 19 * 30 * DAY), size=int(170_000 * scale))
        month_ends = (times[orders] // (30 * DAY) + 1) * 30 * DAY
        arrays[f"{kind}_asked"] = np.unique(np.stack([arrays[kind][orders], month_ends], axis=1), axis=0)
    np.savez(path, **arrays)


def _batches(asked: np.ndarray, count: int) -> list[np.ndarray]:
    rng = np.random.default_rng(1)
    return [asked[rng.choice(len(asked), BATCH, replace=False)] for _ in range(count)]


def _graph(shop: Any) -> tuple[Any, dict[str, int]]:
    """The shop in one id space, and each kind's first id."""
    from distgnn import Graph

    rows, times = shop["rows"], shop["times"]
    firsts = dict(zip(ROWS, (np.cumsum(rows) - rows).tolist(), strict=True))
    orders = firsts["orders"] + np.arange(len(times), dtype=np.int32)
    customers, products = (firsts[kind] + shop[kind] for kind in SKEWS)
    graph = Graph.from_edges(
        src=np.concatenate([orders, orders, customers, products]),
        dst=np.concatenate([customers, products, orders, orders]),
        num_nodes=int(rows.sum()),
        times=np.tile(times, 4),
        relations=np.repeat(np.arange(4, dtype=np.int32), len(times)),
    )
    return graph, firsts


def ours(path: str, threads: int) -> dict[str, Any]:
    from distgnn.graph.arrays import take
    from distgnn.sampling import NeighborSampler

    shop = np.load(path)
    graph, firsts = _graph(shop)
    features = np.ones((graph.num_nodes, max(WIDTHS.values())), np.float32)
    plain = NeighborSampler(graph, FANOUTS, threads=threads, degrees=False)
    with_degrees = NeighborSampler(graph, FANOUTS, threads=threads)

    def times_for(kind: str) -> dict[str, float]:
        # Every call has seeds of its own, so that none finds its rows in the cache.
        batches = iter(_batches(shop[f"{kind}_asked"], 3 * (REPEATS + 3) + 1))

        def sample(sampler: NeighborSampler, step: int) -> Any:
            seeds, times = next(batches).T
            return sampler.sample(firsts[kind] + seeds, step, times)

        calls: dict[str, Any] = {
            "batch": partial(sample, plain),
            "degrees": partial(sample, with_degrees),
            "features": lambda step: take(features, sample(plain, step).input_nodes, threads),
        }
        result = {name: harness.median_ms(call, REPEATS, warm_up=3) for name, call in calls.items()}
        return result | {"nodes": len(sample(plain, 0).input_nodes)}

    return {kind: times_for(kind) for kind in SKEWS}


def pyg_times(path: str) -> dict[str, Any]:
    import torch
    from torch_geometric.data import HeteroData
    from torch_geometric.loader import NeighborLoader
    from torch_geometric.sampler import NeighborSampler, NodeSamplerInput

    shop, data = np.load(path), HeteroData()
    for kind, rows in zip(ROWS, shop["rows"].tolist(), strict=True):
        data[kind].x = torch.ones(rows, WIDTHS[kind])
    data["orders"].time = torch.from_numpy(shop["times"])
    for kind in SKEWS:
        pairs = torch.stack([torch.arange(data["orders"].num_nodes), torch.from_numpy(shop[kind]).long()])
        data["orders", "of", kind].edge_index, data[kind, "has", "orders"].edge_index = pairs, pairs.flip(0)
    sampler = NeighborSampler(data, FANOUTS, time_attr="time")

    def times_for(kind: str) -> dict[str, float]:
        asked = torch.from_numpy(np.concatenate(_batches(shop[f"{kind}_asked"], 2 * (REPEATS + 3) + 1)))
        seeds, times = asked[:, 0].contiguous(), asked[:, 1] - 1  # PyG also sees what happens at a seed's own time
        loader = NeighborLoader(
            data,
            FANOUTS,
            input_nodes=(kind, seeds),
            input_time=times,
            time_attr="time",
            batch_size=BATCH,
            neighbor_sampler=sampler,
        )
        batches, last_first = iter(loader), torch.arange(len(seeds)).split(BATCH)[::-1]

        def sample(step: int) -> None:
            rows = last_first[step]
            sampler.sample_from_nodes(NodeSamplerInput(rows, seeds[rows], times[rows], kind))

        return {
            "loader": harness.median_ms(lambda _: next(batches), REPEATS, warm_up=3),
            "sampler": harness.median_ms(sample, REPEATS, warm_up=3),
            "nodes": next(batches).num_nodes,
        }

    return {kind: times_for(kind) for kind in SKEWS}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--scale", type=float, default=1, help="the shop's size, from 0.01 up")
    options = parser.parse_args()
    measure = partial(harness.measure, threads=options.threads)
    with tempfile.TemporaryDirectory() as folder:
        generate(path := Path(folder, "shop.npz"), options.scale)
        mine = measure(None, "benchmarks.timed_sampling:ours", path, options.threads)
        peer = measure(options.pyg, "benchmarks.timed_sampling:pyg_times", path) if options.pyg else None

    def cells(kind: str) -> list[str]:
        ms = mine[kind]
        column = [f"{ms[name]:.2f} ms" for name in ("batch", "degrees", "features")]
        if peer is None:
            return [*column, "not run", "not run", f"{ms['nodes']:,}"]
        sampler, loader = peer[kind]["sampler"], peer[kind]["loader"]
        return [
            *column,
            f"{sampler:.1f} ms, {sampler / ms['batch']:.1f}×",
            f"{loader:.1f} ms, {loader / ms['batch']:.1f}× ({loader / ms['features']:.1f}× with our rows)",
            f"{ms['nodes']:,} ({peer[kind]['nodes']:,})",
        ]

    names = [
        "distgnn",
        "distgnn, with degrees as GCN needs",
        "distgnn, with feature rows",
        "PyG's sampler",
        "PyG's loader, which also gathers feature rows",
        "Nodes in a batch (PyG's)",
    ]
    harness.print_machine(options.threads)
    harness.print_table(["Seeds", *map(str.capitalize, SKEWS)], zip(names, *map(cells, SKEWS), strict=True))


if __name__ == "__main__":
    main()
