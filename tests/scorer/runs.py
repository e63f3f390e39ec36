"""Tiny runs of every kind on generated tables, each with rows that training has not seen."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn import Scorer, predict, train
from tests.timed_support import write

NODES, EDGES = 40, 160
QUICK = {
    "model.hidden": 8,
    "sampler.fanouts": [3, 2],
    "train.batch_size": 64,
    "train.epochs": 2,
    "optim.lr": 0.05,
    "train.device": "cpu",
    "cluster.mode": "local",
}


def node_table(rng, ids):
    count = len(ids)
    columns = {"id": ids, "age": pa.array(rng.normal(40, 9, count), mask=np.arange(count) % 7 == 1)}
    columns |= {"land": rng.choice(["de", "fr", "se"], count), "time": rng.integers(60, 110, count)}
    labels = {"label": np.arange(count) % 2, "tier": rng.choice(["a", "b", "c"], count), "loss": rng.normal(size=count)}
    return pa.table(columns | labels | {"tags": rng.choice(["x", "y", "x|y"], count)})


def edge_table(rng, src, dst):
    count = len(src)
    columns = {"src": src, "dst": dst, "time": rng.integers(0, 100, count), "amount": rng.integers(1, 4, count) / 2}
    return pa.table(columns | {"kind": rng.choice(["call", "text"], count), "label": rng.integers(2, size=count)})


def tables(two_kinds=False):
    """Stored and new rows. The new edges join new and stored nodes, and repeat, reverse and tie with stored ones."""
    rng = np.random.default_rng(0)
    ids = np.array([f"u{i}" for i in range(NODES)])
    targets = np.array([f"i{i}" for i in range(NODES)]) if two_kinds else ids
    edges = edge_table(rng, np.resize(ids, EDGES), rng.choice(targets, EDGES))
    new_target = "i99" if two_kinds else "new2"
    src = ["new1", "new1", "u3", "new2", "u5", "u7", "new1"]
    new = edge_table(rng, src, [targets[1], new_target, new_target, targets[3], targets[5], targets[8], targets[1]])
    new = new.set_column(2, "time", pa.array([50, 120, 70, 99, 130, 10, 50]))
    repeats = [edges[:3], edges[3:9].set_column(1, "dst", edges["dst"][20:26])]
    if not two_kinds:
        repeats.append(edges[10:14].rename_columns(["dst", "src", *edges.column_names[2:]]).select(edges.column_names))
    stored = {"nodes": node_table(rng, ids), "edges": edges}
    return stored, {"nodes": node_table(rng, ["new1", "new2", "alone"]), "edges": pa.concat_tables([new, *repeats])}


@dataclass
class Case:
    """`nodes` and `edges` name the columns that the tables have beside their ids."""

    keys: dict = field(default_factory=dict)
    nodes: str | None = "age land label"
    edges: str = ""
    two_kinds: bool = False
    model: object = None

    def cut(self, given):
        edges = given["edges"].select(["src", "dst", *self.edges.split()])
        if self.nodes is None:
            return {"edges": edges}
        return {"nodes": given["nodes"].select(["id", *self.nodes.split()]), "edges": edges}


class Trained:
    def __init__(self, case, folder: Path):
        self.case, self.folder, self.path = case, folder, folder / "run"
        self.stored, self.new = map(case.cut, tables(case.two_kinds))
        keys = QUICK | {"run.max_steps": 1} | self._files("stored", self.stored) | case.keys
        train(None, keys | {"run.dir": str(self.path), "data.cache": str(folder / "cache")}, model=case.model)
        self.scorer, self.task = Scorer(self.path, model=case.model), keys.get("train.task", "node")

    def predict(self, rebuilt=False, **arguments):
        both = {name: pa.concat_tables([rows, self.new[name]]) for name, rows in self.stored.items()}
        keys = self._files("rebuilt", both) if rebuilt else None
        return predict(self.path, None, keys, model=self.case.model, **arguments)

    def ids(self, with_new=False):
        parts = [self.stored, self.new][: 1 + with_new]
        return pc.unique(pa.chunked_array([c for part in parts for c in part["nodes"]["id"].chunks])).to_pylist()

    def _files(self, prefix, given):
        return {f"data.{name}": write(self.folder / f"{prefix}-{name}.parquet", rows) for name, rows in given.items()}


def assert_same_rows(found, expected, tolerance=1e-5):
    assert found.schema == expected.schema
    assert len(found) == len(expected) > 0
    for name in found.column_names:
        if pa.types.is_floating(found[name].type):
            np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=tolerance, err_msg=name)
        else:
            assert found[name].to_pylist() == expected[name].to_pylist(), name
