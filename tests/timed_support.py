"""Small generated tables with times, and the keys that train on them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet

NODES, ROWS, LAST = 30, 360, 120
QUICK = {
    "model.hidden": 8,
    "sampler.fanouts": [3, 2],
    "train.batch_size": 64,
    "train.epochs": 2,
    "train.precision": "float64",
    "train.device": "cpu",
    "cluster.mode": "local",
}


def split_at(times):
    return np.select([times < 0.7 * LAST, times < 0.85 * LAST], ["train", "valid"], "test")


def events(rng, count=ROWS, first=0, nodes=NODES):
    """Columns of edges in order of time, with ties, and repeats of a pair both ways."""
    src = rng.integers(nodes, size=count)
    return {
        "src": src,
        "dst": (src + rng.choice([-2, -1, 1, 2, 7], count)) % nodes,
        "time": np.sort(rng.integers(first, LAST, count)),
        "amount": rng.normal(size=count),
        "kind": rng.choice(["call", "text"], count),
        "label": rng.integers(2, size=count),
    }


def people(rng, count=NODES):
    times = np.arange(count) * LAST // NODES % LAST + 2
    return {"id": np.arange(count), "x": rng.normal(size=count), "time": times, "label": np.arange(count) % 2}


def write(path, columns):
    pyarrow.parquet.write_table(pa.table(columns), path)
    return str(path)


def read(path):
    return pyarrow.parquet.read_table(path).to_pydict()


def keys_for(task, folder, edges, nodes=None):
    """Writes the tables. Only an edge task gets the edges' labels, and only a node task the nodes."""
    folder.mkdir(exist_ok=True)
    keys = QUICK | {"train.task": task, "data.cache": str(folder / "cache")}
    if task != "edge":
        edges = {name: column for name, column in edges.items() if name != "label"}
    if task == "node":
        keys["data.nodes"] = write(folder / "nodes.parquet", nodes | {"split": split_at(nodes["time"])})
    else:
        edges = edges | {"split": split_at(edges["time"])}
        keys["link.dim"] = 6
    return keys | {"data.edges": write(folder / "edges.parquet", edges)}
