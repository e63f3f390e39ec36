"""Means by recency, against a slow twin."""

import torch

from distgnn.nn.arrangement import Slots
from distgnn.nn.recent import DECAYS, MOST_EDGES, recent_means
from distgnn.nn.relational_net import arranged
from tests.nn.typed_graphs import SEEDS, SHOP, shop


def test_each_earlier_time_counts_less_and_edges_of_one_time_alike():
    graph = shop(edges_per_relation=120)
    graph.edges = [(relation, time // 700 * 700, src, dst) for relation, time, src, dst in graph.edges]
    block = arranged(graph.block(SEEDS), Slots(SHOP, 8))
    h, expected = graph.x[block.src_nodes], []
    assert block.groups.indptr.diff().max() > MOST_EDGES > block.groups.indptr.diff().min()
    for start, stop in block.groups.indptr.unfold(0, 2, 1).tolist():
        latest = slice(max(start, stop - MOST_EDGES), stop)
        ages, rows = block.ages[latest].tolist(), h[block.indices[latest]]
        later = torch.tensor([len({other for other in ages if other < age}) for age in ages], dtype=h.dtype)
        expected.append(torch.cat([decay**later @ rows / (decay**later).sum() for decay in DECAYS]))
    torch.testing.assert_close(recent_means(block, h), torch.stack(expected))
