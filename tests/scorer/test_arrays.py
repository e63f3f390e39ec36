"""Runs on graphs in memory, whose new rows have features as they are."""

import numpy as np
import pytest
import torch

from distgnn import Dataset, Graph, Run, Scorer, predict, train
from tests.scorer.runs import QUICK, assert_same_rows

NODES, EDGES = 30, 150


def keys_in(folder):
    return QUICK | {"run.dir": str(folder / "run"), "data.cache": str(folder / "cache")}


def arrays():
    """The last node and the last five edges are new."""
    rng = np.random.default_rng(0)
    src, dst = (
        np.append(rng.integers(NODES, size=EDGES), new) for new in ([NODES, 1, 2, 3, 4], [5, NODES, NODES, 6, 5])
    )
    return src, dst, rng.normal(size=(NODES + 1, 3)).astype(np.float32), rng.random(EDGES + 5).astype(np.float32)


def test_added_edges_join_the_weights_that_a_run_has_changed(tmp_path):
    src, dst, x, w = arrays()

    def data(nodes, edges, weights):
        graph = Graph.from_edges(src[:edges], dst[:edges], nodes, {"w": weights[:edges]})
        return Dataset(graph, x[:nodes], np.arange(nodes) % 2)

    changed = np.where(np.arange(len(w)) < EDGES, w[::-1] * (w > 0.3), w)
    keys = keys_in(tmp_path) | {"sampler.prob": "w", "model.kind": "sage", "run.max_steps": 1}
    with Run(None, keys, graph=data(NODES, EDGES, w)) as run:
        run.set_weights(changed[:EDGES])
        run.finish()
    scorer, rebuilt = Scorer(tmp_path / "run"), data(NODES + 1, len(w), changed)
    assert_same_rows(scorer.score(np.arange(NODES)), predict(tmp_path / "run"))
    add = {"nodes": {"id": [NODES], "x": x[NODES:]}, "edges": {"src": src[EDGES:], "dst": dst[EDGES:], "w": w[EDGES:]}}
    assert_same_rows(scorer.score(range(NODES + 1), add=add), predict(tmp_path / "run", graph=rebuilt))


def test_a_hetero_graphs_tables_go_by_its_types_and_get_their_reverses(tmp_path):
    hetero = pytest.importorskip("torch_geometric.data").HeteroData
    src, dst, x, w = map(torch.from_numpy, arrays())

    def data(nodes, edges):
        graph = hetero()
        graph["user"].x, graph["user"].y, graph["item"].x = x[:nodes], torch.arange(nodes) % 2, x[:nodes, :2] * 2
        graph["item", "shown", "user"].edge_index = torch.stack([src[:edges], dst[:edges]])
        graph["item", "shown", "user"].edge_attr = w[:edges, None]
        return graph

    train(None, keys_in(tmp_path) | {"run.max_steps": 1}, graph=data(NODES, EDGES))
    add = {"user": {"id": [NODES], "x": x[NODES:]}, "item": {"id": [NODES], "x": x[NODES:, :2] * 2}}
    add["item__shown__user"] = {"src": src[EDGES:], "dst": dst[EDGES:], "edge_attr": w[EDGES:, None]}
    found = Scorer(tmp_path / "run").score(range(NODES + 1), add=add)
    assert_same_rows(found, predict(tmp_path / "run", graph=data(NODES + 1, len(w))))
