from dataclasses import replace

import numpy as np
import pytest
import torch

from distgnn import Graph
from distgnn.data.config import DataConfig
from distgnn.data.in_memory import Dataset
from distgnn.data.prepare import prepare_store
from distgnn.nn.link_decoders import DotDecoder, MLPDecoder
from distgnn.training.tasks import link_search
from tests.link_support import both_ways, distinct_edges


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("mlp", [False, True])
@pytest.mark.parametrize("k", [1, 4, 10**12])
def test_the_best_new_links_are_those_of_a_sort_of_all_pairs(tmp_path, monkeypatch, undirected, mlp, k):
    monkeypatch.setattr(link_search, "TILE_SOURCES", 4)
    monkeypatch.setattr(link_search, "TILE", 100)
    edges = distinct_edges(30, 150)
    data = Dataset(Graph.from_edges(*edges.T, 30), np.eye(30))
    store = prepare_store(DataConfig(cache=str(tmp_path), undirected=undirected), "link", data)
    store = replace(store, _arrays={**store._arrays, "input_rows": np.delete(np.arange(30), 20)})  # node 20 is gone
    known = both_ways(edges) if undirected else set(map(tuple, edges.tolist()))
    torch.manual_seed(0)
    decoder, table = (MLPDecoder(8, 2) if mlp else DotDecoder()).double(), torch.randn(30, 8, dtype=torch.float64)
    sources, expected = np.array([7, 0, 29, 3, 11, 12]), []
    for src in sources:
        scores = decoder(table[src], table).tolist()
        new = sorted(
            (dst for dst in range(30) if dst not in (src, 20) and (src, dst) not in known), key=lambda t: -scores[t]
        )
        expected += [(src, dst, rank, scores[dst]) for rank, dst in enumerate(new[:k], 1)]
    parts = link_search.best_new_links(store, decoder, table.numpy(), sources, k)
    np.testing.assert_allclose(np.concatenate([np.stack(part, axis=1) for _, part in parts]), expected)
