"""Common neighbours count in timed links, as far as the training edges close triangles."""

from itertools import combinations, product

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from distgnn import predict, train
from distgnn.graph.triangles import closed_share


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        (list(combinations(range(6), 2)), 1),
        (list(product(range(3), range(3, 6))), 0),
        ([(0, 1), (1, 0), (1, 2), (2, 0), (2, 3), (3, 3)], 3 / 4),
        ([], 0),
    ],
)
def test_the_closed_share_counts_each_pair_once(pairs, expected):
    assert closed_share(np.array(pairs, int).reshape(-1, 2), 6) == expected


def test_new_links_stay_within_a_team_that_has_long_been_quiet(tmp_path):
    rng, teams, size = np.random.default_rng(0), 6, 16
    within = np.array(list(combinations(range(size), 2)))
    pairs = np.concatenate([team * size + rng.permutation(within)[:70] for team in range(teams)])
    edges = pa.table({"src": pairs[:, 0], "dst": pairs[:, 1], "time": np.arange(len(pairs))})
    settings = {"train.task": "link", "data.edges": edges, "data.undirected": True, "cluster.mode": "local"}
    run = train(None, settings | {"train.epochs": 4, "train.batch_size": 32, "run.dir": tmp_path / "run"}).run_dir
    links = pyarrow.parquet.read_table(predict(run, tmp_path / "links.parquet", top_k=2, nodes=list(range(size))))
    assert np.mean(links["dst"].to_numpy() < size) > 0.8
