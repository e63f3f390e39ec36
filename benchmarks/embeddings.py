"""Learned embeddings on generated graphs, with twice as many undirected edges as nodes, drawn uniformly.

step: A step of link prediction with 64-wide vectors and Adam, on batches of 1,024 edges, for a small table and a large
one. The two take turns in one thread, and each figure is the median of its rounds, in processor time.
held: The most memory that each of three hosts holds while a run trains and saves, less that of the same run with
vectors of width 1. It is that of all the host's processes, and of its /dev/shm. This needs root; see lab.py.
"""

import contextlib
import json
import re
import shutil
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.lab import Lab, Node

WIDTH, ROUNDS, STEPS = 64, 9, 8
LINKS = {"train.task": "link", "train.batch_size": 1024, "train.epochs": 1000, "train.device": "cpu"}
LINKS |= {"model.embeddings": WIDTH, "eval.metric": "auroc"}
LINKS |= {"link.decoder": "dot", "link.loss": "bpr", "link.negatives": 1, "link.dim": WIDTH, "optim.kind": "adam"}
MODELS: dict[str, dict[str, Any]] = {
    "No layers": {"model.kind": "lightgcn", "sampler.fanouts": []},
    "LightGCN, fanouts 3, 3": {"model.kind": "lightgcn", "sampler.fanouts": [3, 3]},
    "GraphSAGE 64 wide, fanouts 3, 3": {"model.kind": "sage", "model.hidden": 64, "sampler.fanouts": [3, 3]},
}


def store_of(folder: Path, nodes: int) -> Path:
    """Its one feature is a constant, so that a step's work is on the learned vectors."""
    from distgnn.data.config import DataConfig
    from distgnn.data.contents import Contents, Links, Request
    from distgnn.data.edge_streams import Edges
    from distgnn.data.writer import write_store
    from distgnn.graph.folder import write_folder

    path = folder.absolute() / f"embeddings-{nodes}"
    if not path.exists():
        pairs = np.random.default_rng(0).integers(nodes, size=(2 * nodes + 2000, 2), dtype=np.int32)
        splits = {"train": pairs[2000:], "valid": pairs[:1000], "test": pairs[1000:2000]}
        edges = Edges(pairs[2000:, 0], pairs[2000:, 1], {})
        contents = Contents("a random graph", nodes, 2 * nodes, [edges], undirected=True)
        contents.generated, contents.links = True, Links(splits, {}, {})
        contents.features = lambda: iter([np.ones((nodes, 1), np.float32)])
        with write_folder(path) as store:
            write_store(store, contents, Request(DataConfig(), task="link"))
            store.meta["input"] = []
    return path


def time_steps(stores: list[str], settings: dict[str, Any]) -> list[tuple[float, float]]:
    """For each store, a step's milliseconds and the rows that it reads. No checkpoint is written."""
    from distgnn.api.resolve import resolve_config, resolve_spec
    from distgnn.cluster.local import local_workers
    from distgnn.graph import Store

    with contextlib.ExitStack() as stack:
        groups = []
        for store in stores:
            config, _ = resolve_config(None, settings | {"data.path": store})
            spec = resolve_spec(config, Store.open(store), "cpu")
            groups.append(stack.enter_context(local_workers(config.cluster, spec)))
            groups[-1].load()
        times: list[list[float]] = [[] for _ in stores]
        for first in range(1, (ROUNDS + 1) * STEPS, STEPS):
            for workers, own in zip(groups, times, strict=True):
                started = time.process_time()
                workers.train(first, first + STEPS - 1)
                own.append(1e3 * (time.process_time() - started) / STEPS)
        rows = [workers.on_partitions(lambda part: len(part.batch(1, 0, 1).batch.input_nodes))[0] for workers in groups]
    return [(statistics.median(own[1:]), count) for own, count in zip(times, rows, strict=True)]


def step(folder: Path, nodes: int) -> None:
    sizes, rows = [100_000, nodes], []
    stores = [store_of(folder, size) for size in sizes]
    for name, model in MODELS.items():
        found = harness.measure(None, "benchmarks.embeddings:time_steps", stores, LINKS | model, threads=1)
        rows.append(
            [name, *(f"{ms:.1f} ms, {count:,} rows" for ms, count in found), f"{found[1][0] / found[0][0]:.2f}×"]
        )
    harness.print_machine()
    harness.print_table(["Model", *(f"{size:,} vectors" for size in sizes), "Ratio"], rows)


def train_briefly(settings: dict[str, Any]) -> None:
    from distgnn import train

    train(None, settings)


def bytes_held(host: Node) -> int:
    total = shutil.disk_usage(host.path("/dev/shm")).used
    for process in host.processes(""):
        with contextlib.suppress(OSError):
            total += 1024 * sum(
                map(int, re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()))
            )
    return total


def peaks(lab: Lab, store: Path, width: int) -> list[int]:
    """Each host's, of which the first also runs the driver."""
    settings = LINKS | MODELS["LightGCN, fanouts 3, 3"] | {"model.embeddings": width, "run.max_steps": 20}
    settings |= {"data.path": str(store), "run.dir": str(lab.private / f"run{width}")}
    settings |= {"cluster.address": f"{lab.head.address}:6379", "cluster.partitioner": "range"}
    call = ["benchmarks.harness", "benchmarks.embeddings:train_briefly", json.dumps([settings])]
    log, most = lab.folder / f"run{width}.log", [0, 0, 0]
    run = lab.head.start([sys.executable, "-m", *call], log)
    while run.poll() is None:
        most = [max(before, bytes_held(host)) for before, host in zip(most, lab.nodes, strict=True)]
        time.sleep(1)
    assert run.returncode == 0, log.read_text()
    assert "3 hosts, 3 partitions, 3 trainers" in log.read_text()
    return most


def held(folder: Path, nodes: int) -> None:
    store, table = store_of(folder, nodes), nodes * WIDTH * 3 * 4
    with Lab() as lab:
        for _ in range(3):
            lab.add(1)
        both = zip(peaks(lab, store, 1), peaks(lab, store, WIDTH), strict=True)
    names = ["1, with the driver", "2", "3"]
    rows = [
        [name, f"{wide / 1e9:.2f} GB", f"{narrow / 1e9:.2f} GB", f"{(wide - narrow) / table:.2f}"]
        for name, (narrow, wide) in zip(names, both, strict=True)
    ]
    harness.print_machine()
    share = f"Share of {nodes:,} vectors with Adam's state, {table / 1e9:.2f} GB"
    harness.print_table(["Host", "Peak", "Peak at width 1", share], rows)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("part", choices=["step", "held"])
    parser.add_argument("--nodes", type=int, default=10_000_000, help="of the large graph")
    options = parser.parse_args()
    if options.part == "step":
        step(options.folder, options.nodes)
    else:
        held(options.folder, options.nodes)


if __name__ == "__main__":
    main()
