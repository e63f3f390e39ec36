"""A run's validation, final scores and predictions all weigh neighbours by the weights in force."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from distgnn import Dataset, Graph, Run, nn, predict
from tests.support import random_graph, records


class NeighborSum(torch.nn.Module):
    """Its logits are the sum of the neighbours' features, however long it trains."""

    def __init__(self, in_dim, out_dim):
        super().__init__()
        self.idle = torch.nn.Parameter(torch.zeros(()))

    def forward(self, blocks, x):
        return nn.aggregate_neighbors(blocks[0], x, "sum") + 0 * self.idle


def weighted_sums(src, dst, weights, x):
    matrix = np.zeros((len(x), len(x)))
    np.add.at(matrix, (dst, src), weights)
    degrees = np.bincount(dst, weights > 0, len(x))
    return degrees[:, None] * (matrix @ x) / matrix.sum(1, keepdims=True)


@pytest.mark.usefixtures("in_tmp_path")
def test_scores_follow_weights_that_were_changed_by_id():
    _, src, dst, data = random_graph(150, 6000)
    rng = np.random.default_rng(1)
    x, changed = rng.normal(size=(150, 3)).astype(np.float32), rng.random(6000) ** 8
    logits = weighted_sums(src, dst, changed * data["keep"], x)
    dataset = Dataset(Graph.from_edges(src, dst, 150, data), x, logits.argmax(1))
    sampler = {"sampler.fanouts": [2], "sampler.prob": "w", "sampler.mask": "keep"}
    settings = sampler | {"cluster.mode": "local", "data.scale": False, "train.epochs": 2, "eval.metric": "accuracy"}
    with Run(None, settings, model=NeighborSum, graph=dataset) as run:
        run.train(until=run.steps_per_epoch)
        run.set_weights(changed)
        result = run.finish()
    before, after = (record["valid"]["accuracy"] for record in records(result.run_dir) if record.get("valid"))
    assert before < 0.7
    assert after == result.test["accuracy"] == 1

    table = pq.read_table(predict(result.run_dir, "scores.parquet", model=NeighborSum, graph=dataset))
    np.testing.assert_allclose(table["score_0"], torch.tensor(logits).softmax(1)[:, 0], atol=1e-4)
