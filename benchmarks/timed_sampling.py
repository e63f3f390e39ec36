"""Time-aware sampling on a generated shop's database, beside PyG's loader.

A seed is a customer or a product at a time, and sees only earlier orders. Batches have 512 seeds, and fanouts 128 and
64 for each relation, picked uniformly.
"""

from functools import partial
from typing import Any

import numpy as np

from benchmarks import harness, shop_data
from benchmarks.shop_data import BATCH, FANOUTS, SKEWS

REPEATS = 20


def ours(folder: str, kind: str, threads: int) -> dict[str, float]:
    from distgnn.graph.arrays import take
    from distgnn.sampling import NeighborSampler

    store = shop_data.loaded_store(folder, kind)
    plain = NeighborSampler(store.graph, FANOUTS, threads=threads, degrees=False)
    with_degrees = NeighborSampler(store.graph, FANOUTS, threads=threads)
    questions, rng = store.seeds["train"], np.random.default_rng(1)
    # Every call has seeds of its own, so that none finds its rows in the cache.
    batches = iter([questions[rng.choice(len(questions), BATCH, replace=False)] for _ in range(3 * (REPEATS + 3) + 1)])

    def sample(sampler: NeighborSampler, step: int) -> Any:
        seeds = next(batches)
        return sampler.sample(seeds.nodes[:, 0], step, seeds.times)

    calls: dict[str, Any] = {
        "degrees": partial(sample, with_degrees),
        "batch": partial(sample, plain),
        "features": lambda step: take(store.features, sample(plain, step).input_nodes, threads),
    }
    result = {name: harness.median_ms(call, REPEATS, warm_up=3) for name, call in calls.items()}
    return result | {"nodes": len(sample(plain, 0).input_nodes)}


def main() -> None:
    options = shop_data.parser(__doc__).parse_args()
    folder, measure = shop_data.tables(options), partial(harness.measure, threads=options.threads)
    mine = {kind: measure(None, "benchmarks.timed_sampling:ours", folder, kind, options.threads) for kind in SKEWS}
    peer = measure(options.pyg, "benchmarks.shop_pyg:sampling_times", folder, REPEATS) if options.pyg else None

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
