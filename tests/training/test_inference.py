import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from distgnn import prepare, train
from distgnn.nn import SAGEConv
from distgnn.nn.config import ModelConfig
from distgnn.nn.models import build_model
from distgnn.training import inference
from distgnn.training.folder.run_files import read_latest
from tests.support import SMALL, records, shared_data, tiny_ogb

pytestmark = pytest.mark.usefixtures("in_tmp_path")


class Plain(torch.nn.Module):
    """A model without `forward_layer`."""

    def __init__(self, in_dim, out_dim):
        super().__init__()
        self.first, self.second = SAGEConv(in_dim, 8), SAGEConv(8, out_dim)

    def forward(self, blocks, x):
        first, second = blocks if isinstance(blocks, list) else (blocks, blocks)
        return self.second(second, self.first(first, x).relu())


@pytest.mark.parametrize("kind", ["sage", "gcn", "gat", f"{__name__}:Plain"])
@pytest.mark.parametrize("mask", [None, "mask"])
def test_final_scores_are_those_of_a_whole_graph_pass_without_masked_edges(monkeypatch, kind, mask):
    monkeypatch.setattr(inference, "CHUNK_EDGES", 3000)
    monkeypatch.setattr(inference, "CHUNK_SEEDS", 200)
    settings = SMALL | {"model.kind": kind, "train.epochs": 1, "train.precision": "float64", "eval.metric": "auroc"}
    settings |= {"data.random_edge_seed": 0, "sampler.mask": mask, "eval.fanouts": [2, 2]}
    result, store = train(None, settings), prepare(None, settings)

    model = build_model(ModelConfig(kind, 2, 16), 12, 4).double().eval()
    model.load_state_dict({name: torch.tensor(array) for name, array in read_latest(result.run_dir).model.items()})
    keep = store.graph.edge_data["mask"] | (mask is None)
    indptr = np.concatenate([[0], np.cumsum(keep)])[store.graph.indptr]
    adj = torch.sparse_csr_tensor(
        indptr, store.graph.indices[keep].astype(np.int64), torch.ones(keep.sum()).double(), (1500, 1500)
    )
    scores = model(adj, torch.tensor(store.features).double()).softmax(1).detach().numpy()
    for split, reported in (("valid", result.valid), ("test", result.test)):
        nodes = store.splits[split]
        expected = roc_auc_score(store.labels[nodes], scores[nodes], multi_class="ovr")
        assert reported["auroc"] == pytest.approx(expected, abs=1e-6)
    assert records(result.run_dir)[-1]["valid"] != result.valid  # which was sampled


@pytest.mark.parametrize(
    "config",
    ["products_sage", "products_sage_prob", "products_sage_mask", "products_labor", "arxiv_gcn", "papers100m_sage"],
)
def test_ogb_configs_run_on_their_layout_and_are_scored_by_ogbs_metric(tmp_path, config):
    name = {"pr": "products", "ar": "arxiv", "pa": "papers100M"}[config[:2]]
    tiny_ogb(tmp_path / "dataset" / f"ogbn_{name}", binary=name == "papers100M")
    settings = {"cluster.mode": "local", "train.epochs": 1, "data.mirror": "http://127.0.0.1:1"}
    assert list(train(config, settings).test) == ["accuracy"]


def test_gcn_on_cora_nears_its_published_score():
    settings = {"data.path": shared_data("cora"), "cluster.mode": "local", "eval.every": 10}
    assert train("cora_gcn", settings).test["accuracy"] > 0.79
