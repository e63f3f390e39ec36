"""Single scores from `distgnn.Scorer` on one core, the time to open a run, and memory over many calls.

The runs have had one step, since a score costs the same for any weights. Each figure comes from a fresh process.
"""

import mmap
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness, shop_data

CALLS, WARM_UP, OPENINGS = 1000, 50, 3
THREADS, MANY_CALLS, STRETCHES = 8, 100_000, 5
SMALL = {
    "data.generate": {"nodes": 20_000, "edges": 200_000, "features": 8, "classes": 2},
    "model.hidden": 8,
    "sampler.fanouts": [5],
}
AFTER_THE_LAST_ORDER = "2025-01-02 12:00:00"


def train_one_step(config: str | None, keys: dict[str, Any], folder: str) -> None:
    import distgnn

    distgnn.train(config, keys | {"cluster.mode": "local", "run.max_steps": 1, "run.dir": folder})


def load_store(run: str) -> None:
    """Bring the run's store into the page cache, where a host that serves it has it."""
    import distgnn
    from distgnn.graph.folder import open_folder

    for array in open_folder(distgnn.Scorer(run)._run.store.path).values():
        array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].sum()


def opening(run: str) -> list[float]:
    """Seconds and processor seconds from the end of `import torch` until the first score is there."""
    import torch  # noqa: F401 - the clock starts after it

    started = np.array([time.perf_counter(), time.process_time()])
    import distgnn

    scorer = distgnn.Scorer(run)
    opened = np.array([time.perf_counter(), time.process_time()])
    scorer.score([0], fanouts=len(scorer._run.fanouts) * [2])
    return [*(opened - started), *(np.array([time.perf_counter(), time.process_time()]) - opened)]


def one_id(run: str, fanouts: list[int]) -> list[list[float]]:
    import distgnn

    scorer = distgnn.Scorer(run)
    ids = np.random.default_rng(0).integers(scorer._run.store.num_nodes, size=WARM_UP + CALLS).tolist()
    return _timed(lambda i: scorer.score([ids[i]], fanouts=fanouts))


def with_an_order(run: str, shop: str, fanouts: list[int] | None) -> list[list[float]]:
    """The customer and the product are those of a random order, so busy ones come as often as they do in the shop."""
    from pyarrow import parquet

    import distgnn

    scorer, rng = distgnn.Scorer(run), np.random.default_rng(0)
    some = next(parquet.ParquetFile(Path(shop, "orders.parquet")).iter_batches(100_000))
    earlier = some.take(rng.integers(len(some), size=WARM_UP + CALLS)).to_pylist()
    orders = [order | {"order_id": 10**9, "time": AFTER_THE_LAST_ORDER} for order in earlier]
    return _timed(lambda i: scorer.score([orders[i]["customer_id"]], add={"orders": [orders[i]]}, fanouts=fanouts))


def memory(run: str) -> list[float]:
    """Resident megabytes after each stretch of the calls. One call in twenty adds a node with an edge."""
    import distgnn

    scorer, count = distgnn.Scorer(run), SMALL["data.generate"]["nodes"]  # type: ignore[index]

    def ask(number: int) -> None:
        if number % 20:
            scorer.score([number % count])
        else:
            node, edge = {"id": f"n{number}", "features": 8 * [0.5]}, {"src": number % count, "dst": f"n{number}"}
            scorer.score([node["id"]], add={"nodes": [node], "edges": [edge]})

    def ask_all(numbers: range) -> None:
        for number in numbers:
            ask(number)

    sizes, stretch = [], MANY_CALLS // STRETCHES
    with ThreadPoolExecutor(THREADS) as pool:
        for start in range(0, MANY_CALLS, stretch):
            list(pool.map(ask_all, [range(start + i, start + stretch, THREADS) for i in range(THREADS)]))
            sizes.append(int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6)
    return sizes


def _timed(call: Callable[[int], object]) -> list[list[float]]:
    """The median and the 99th percentile in milliseconds, each by the clock and by the processor's time."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    times = []
    for i in range(WARM_UP + CALLS):
        started = time.perf_counter(), time.process_time()
        call(i)
        times.append([time.perf_counter() - started[0], time.process_time() - started[1]])
    return (1e3 * np.percentile(times[WARM_UP:], [50, 99], axis=0)).tolist()


def main() -> None:
    from benchmarks.stores import yardstick_store

    options = shop_data.parser(__doc__).parse_args()
    store, shop = yardstick_store(harness.yardstick(options.graph)), shop_data.tables(options)

    def measure(function: str, *arguments: Any) -> Any:
        return harness.measure(None, f"benchmarks.scoring:{function}", *arguments, threads=1)

    with tempfile.TemporaryDirectory() as folder:
        products, customers, small = (f"{folder}/{name}" for name in ("products", "customers", "small"))
        measure("train_one_step", "products_sage", {"data.path": str(store), "data.name": None}, products)
        measure("train_one_step", None, shop_data.data_keys(shop, "customers"), customers)
        measure("train_one_step", None, SMALL | {"data.cache": f"{folder}/cache"}, small)
        for run in (products, customers):
            measure("load_store", run)
        calls = {
            "One id of the yardstick graph, fanouts 15, 10, 5": measure("one_id", products, [15, 10, 5]),
            "One customer with an added order": measure("with_an_order", customers, shop, None),
            "The same, fanouts 128, 64": measure("with_an_order", customers, shop, shop_data.FANOUTS),
        }
        runs = {"The yardstick graph": products, "The shop": customers}
        openings = {name: [measure("opening", run) for _ in range(OPENINGS)] for name, run in runs.items()}
        sizes = measure("memory", small)

    harness.print_machine()
    harness.print_table(
        ["Call", "Median (CPU time)", "99th percentile (CPU time)"],
        [[name, *(f"{clock:.1f} ms ({cpu:.1f})" for clock, cpu in times)] for name, times in calls.items()],
    )
    medians = {name: list(map(statistics.median, zip(*times, strict=True))) for name, times in openings.items()}
    harness.print_table(
        ["Run", "Opening, after `import torch` (CPU time)", "Its first score (CPU time)"],
        [[name, f"{t[0]:.2f} s ({t[1]:.2f})", f"{t[2]:.2f} s ({t[3]:.2f})"] for name, t in medians.items()],
    )
    counts = [f"{(i + 1) * MANY_CALLS // STRETCHES:,}" for i in range(STRETCHES)]
    harness.print_table([f"Calls from {THREADS} threads", *counts], [["Memory", *(f"{mb:.1f} MB" for mb in sizes)]])


if __name__ == "__main__":
    main()
