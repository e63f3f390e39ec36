"""Small data sets and run-folder readers that many tests share."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from distgnn import Graph

ROOT = Path(__file__).parent.parent

# A generated graph on which a step takes milliseconds. An epoch has 8 steps, the last one short.
SMALL = {
    "data.generate": {"nodes": 1500, "edges": 12000, "features": 12, "classes": 4, "signal": 0.5},
    "model.hidden": 16,
    "model.dropout": 0.3,
    "sampler.fanouts": [4, 3],
    "train.batch_size": 40,
    "train.epochs": 3,
    "optim.lr": 0.01,
    "cluster.mode": "local",
    "train.device": "cpu",
}


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is not in ../shared/data")
    return path


def random_graph(nodes=300, edges=6000, seed=0):
    """Skewed in-degrees, with self-loops and repeated edges. Returns the graph and its edge lists."""
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(0, nodes, edges), (nodes * rng.random(edges) ** 2).astype(np.int64)
    data = {"w": rng.random(edges, np.float32) * (rng.random(edges) < 0.6), "keep": rng.random(edges) < 0.7}
    return Graph.from_edges(src, dst, nodes, data), src, dst, data


def arrays_of(batch):
    """Everything in a batch as lists, for comparing."""
    blocks = [vars(block._map(lambda array: array.tolist())) for block in batch.blocks]
    return blocks, batch.seed_index.tolist()


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (",".join("" if x != x else f"{x:.9g}" for x in np.atleast_1d(row)) + "\n" for row in rows)
    path.write_bytes(gzip.compress("".join(lines).encode()))


def write_ogb(folder, edges, features, labels, splits, edge_features=None, binary=False):
    """Write OGB's raw layout. `edges` is `[E, 2]`."""
    edges = np.reshape(edges, (-1, 2))
    for name, nodes in zip(("train", "valid", "test"), splits, strict=True):
        write_csv(folder / "split" / "given" / f"{name}.csv.gz", nodes)
    optional = {"node-feat": features, "edge-feat": edge_features}
    optional = {name: np.asarray(rows) for name, rows in optional.items() if rows is not None}
    if binary:
        (folder / "raw").mkdir()
        counts = {"num_nodes_list": [len(labels)], "num_edges_list": [len(edges)]}
        arrays = {name.replace("-", "_"): rows for name, rows in optional.items()}
        np.savez_compressed(folder / "raw" / "data.npz", edge_index=edges.T.copy(), **counts, **arrays)
        np.savez(folder / "raw" / "node-label.npz", node_label=np.reshape(labels, (len(labels), -1)))
    else:
        tables = {"edge": edges, "node-label": labels, "num-node-list": [len(labels)], "num-edge-list": [len(edges)]}
        for name, rows in (tables | optional).items():
            write_csv(folder / "raw" / f"{name}.csv.gz", rows)
    return folder


def tiny_ogb(folder, nodes=40, train=7, **changes):
    rng = np.random.default_rng(0)
    parts = {
        "edges": rng.integers(0, nodes, (5 * nodes, 2)),
        "features": rng.normal(size=(nodes, 3)).astype(np.float32),
        "labels": np.arange(nodes) % 3,
        "splits": (range(train), range(train, train + 11), range(train + 11, nodes)),
    }
    return write_ogb(folder, **parts | changes)


def records(folder):
    return [json.loads(line) for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()]


def losses(folder):
    steps = [record for record in records(folder) if "loss" in record]
    assert [record["step"] for record in steps] == list(range(1, len(steps) + 1))
    return np.array([record["loss"] for record in steps])


def weights(folder):
    from distgnn.training.folder.run_files import read_latest  # late, as the GPU's tests run without safetensors

    return {name: array.tobytes() for name, array in read_latest(Path(folder)).model.items()}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}
