"""What the models learn from a timed store, which has no node features made from edges."""

import numpy as np
import pytest
import torch

from distgnn import train
from distgnn.training.trial import attempt
from distgnn.training.trial_step import try_model
from tests.timed_support import events, keys_for, write
from tests.training.own_runs import spec_of

pytestmark = pytest.mark.usefixtures("in_tmp_path")

ACCOUNTS = 300


@pytest.mark.parametrize(("kind", "sign"), [("sage", "amount"), ("gcn", "time"), ("gat", "amount"), ("sage", "count")])
def test_a_label_that_only_edges_show_is_learned(tmp_path, kind, sign):
    """Each account sends four transfers. A marked one's last is large, or recent, or followed by four more."""
    rng, ids = np.random.default_rng(0), np.arange(ACCOUNTS)
    marked = rng.random(ACCOUNTS) < 0.4
    src = np.concatenate([np.tile(ids, 4), np.repeat(ids[marked], 4 if sign == "count" else 0)])
    edges = {"src": src, "dst": rng.permutation(src), "time": rng.integers(800, size=len(src))}
    edges["amount"] = rng.integers(5, 50, len(src))
    if sign != "count":
        edges[sign][ids[marked]] = 995
    nodes = {"id": ids, "time": 1000 + ids % 10, "label": marked.astype(int)}
    keys = {
        "data.nodes": write(tmp_path / "nodes.parquet", nodes),
        "data.edges": write(tmp_path / "edges.parquet", edges),
        "model.kind": kind,
        "model.hidden": 32,
        "sampler.fanouts": [4],
        "train.batch_size": 32,
        "train.epochs": 10,
        "eval.every": 10,
        "eval.metric": "auroc",
        "cluster.mode": "local",
    }
    assert train(None, keys).test["auroc"] > 0.95


class Described(torch.nn.Linear):
    def __init__(self, in_dim, out_dim, description):
        super().__init__(description.num_edge_features, out_dim)

    def forward(self, blocks, x):
        return super().forward(blocks[-1].edge_data["features"].sum(0).to(x.dtype)).expand(blocks[-1].num_dst, -1)


def test_the_made_up_batch_has_the_stores_types_relations_and_times(tmp_path):
    edges = events(np.random.default_rng(0))
    edges["user_id"], edges["item_id"] = edges.pop("src"), edges.pop("dst")
    roles = {"data.src": "user_id", "data.dst": "item_id", "data.relation": "kind"}
    spec = spec_of(Described, settings=keys_for("link", tmp_path, edges) | roles)
    store, trial = spec.data.store, attempt(lambda trial: trial, spec.data, torch.float64)
    block = trial.blocks[0]
    types = store.types_of(block.src_nodes.numpy())
    ends = np.stack([types[block.indices], np.repeat(types[: block.num_dst], block.indptr.diff())], axis=1)
    assert ends.tolist() == [list(store.relation_types[relation]) for relation in block.relations]
    assert set(block.relations.tolist()) == {0, 1, 2, 3}
    assert (block.ages > 0).all()
    assert (block.counts == 2).all()
    assert try_model(spec)["weight"].shape[1] == store.num_edge_features > 0
