"""A training step of citation2_sage on the yardstick graph beside DGL and PyG, and what exclusion adds to sampling.

All sides train a 3-layer GraphSAGE-mean, 256 wide, and a 3-layer MLP decoder with binary cross-entropy and Adam in
float32, on one series of batches of 512 edges with one negative each, with fanouts 15, 10, 5. They leave the batch's
edges and their reverses out of every hop. Each figure is the median of its steps, sampling included. The peers are
handed their edges, negatives and the ids to exclude, which saves them that work.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness, peers
from benchmarks.harness import load
from benchmarks.peers import FANOUTS

WIDTHS, BATCH_SIZE, STEPS = [100, 256, 256, 256], 512, 5


def dgl_step(graph: str, examples: str) -> float:
    return peers.with_dgl(graph, partial(_peer_step, examples))


def pyg_step(graph: str, examples: str) -> float:
    return peers.with_pyg(graph, partial(_peer_step, examples))


def _peer_step(examples: str, make_layer: Callable[[int, int], Any], sample: peers.Sample) -> float:
    import torch
    from torch import nn

    with np.load(examples) as saved:
        batches, excluded = torch.from_numpy(saved["examples"]), torch.from_numpy(saved["excluded"])
    layers, dim = nn.ModuleList(make_layer(a, b) for a, b in pairwise(WIDTHS)), WIDTHS[-1]
    decoder = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, 1))
    optimizer = torch.optim.Adam([*layers.parameters(), *decoder.parameters()], 0.0005)
    labels = torch.tensor([1.0, 0.0]).expand(BATCH_SIZE, 2)

    def step(number: int) -> None:
        seeds, rows = batches[number].unique(return_inverse=True)
        h, apply = sample(seeds, excluded[number])
        for i, layer in enumerate(layers):
            h = apply(layer, i, h.relu() if i else h)
        scores = decoder(h[rows[:, :1]] * h[rows[:, 1:]]).squeeze(2)
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(scores, labels).backward()
        optimizer.step()

    return harness.median_ms(step, STEPS)


def link_store(graph: Path) -> Path:
    """The yardstick graph with 0.002% of its edges held out. The peers keep those.

    It has no weights, since they differ by direction, which would make two undirected edges of each pair.
    """
    from distgnn import Dataset, Graph
    from distgnn.data.config import DataConfig
    from distgnn.data.prepare import prepare_store

    if manifest := next(graph.glob("link/[!.]*/manifest.json"), None):
        return manifest.parent
    shares: dict[str, Any] = {"valid_share": 1e-5, "test_share": 1e-5}
    config = DataConfig(cache=str(graph / "link"), undirected=True, **shares)
    data = Dataset(Graph.from_csc(load(graph, "indptr"), load(graph, "indices")), load(graph, "features"))
    return prepare_store(config, "link", data).path


def _schedule(store: Any) -> Any:
    from distgnn.sampling.link_config import LinkConfig
    from distgnn.sampling.negatives import WithNegatives
    from distgnn.sampling.schedule import Schedule

    return Schedule(WithNegatives(store, 0, LinkConfig()), BATCH_SIZE)


def save_examples(graph: Path, store: Path, file: Path) -> None:
    """Our first steps' examples for the peers, with the positions of their edges and reverses in the peers' graph."""
    from distgnn.graph import Store

    schedule, indptr, indices = _schedule(Store.open(store)), load(graph, "indptr"), load(graph, "indices")
    examples = np.stack([schedule.seeds(step + 1).nodes for step in range(STEPS + 1)]).astype(np.int64)

    def position(src: int, dst: int) -> int:
        return indptr[dst] + np.searchsorted(indices[indptr[dst] : indptr[dst + 1]], src)

    excluded = [[position(*ends) for a, b, _ in batch for ends in ((a, b), (b, a))] for batch in examples]
    np.savez(file, examples=examples, excluded=excluded)


def sampling_ms(path: str, kind: str, threads: int) -> tuple[float, float]:
    """A batch without and with exclusion. They take turns, on different steps, so neither warms the other's caches."""
    from distgnn.graph import Store
    from distgnn.sampling.config import SamplerConfig

    store = Store.open(path)
    schedule, sampler = _schedule(store), SamplerConfig(kind, FANOUTS).build(store.graph, threads=threads)
    times = []
    for step in range(1, 141):
        seeds, started = schedule.seeds(step), time.perf_counter()
        sampler._sample(seeds.nodes.ravel(), step, excluded=None if step % 2 else schedule.exclusion(seeds))
        times.append(1e3 * (time.perf_counter() - started))
    return statistics.median(times[20::2]), statistics.median(times[21::2])


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    graph, threads = harness.yardstick(options.graph), options.threads
    store = link_store(graph)
    (mine,) = harness.measure(None, "benchmarks.step:ours", store, "citation2_sage", threads=threads)
    with tempfile.NamedTemporaryFile(suffix=".npz") as examples:
        save_examples(graph, store, Path(examples.name))
        rows = peers.step_rows("benchmarks.link", mine, options, graph, examples.name)
    harness.print_machine(threads)
    harness.print_table(["Trainer", "Step", "distgnn is faster by"], rows)
    rows = []
    for kind in ("neighbor", "labor"):
        plain, excluding = harness.measure(None, "benchmarks.link:sampling_ms", store, kind, threads, threads=threads)
        rows.append([kind, f"{plain:.1f} ms", f"{excluding:.1f} ms", f"{excluding / plain - 1:.0%}"])
    harness.print_table(["Sampler", "Batch", "With exclusion", "Added"], rows)


if __name__ == "__main__":
    main()
