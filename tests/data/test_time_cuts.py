from datetime import date

import numpy as np
import pytest

from distgnn.errors import ConfigError, DataError
from tests.data.stores import edges_of, pairs_of
from tests.data.tables import all_ids, prepared

pytestmark = pytest.mark.heavy
CUTS = {"time": "t", "train_until": 10, "valid_until": 20, "test_until": 30}
NODES = "id,t,x,label\n" + "".join(f"{i},{i},{i % 4},{i % 2}\n" for i in range(32))
EDGES = "src,dst,t,amount\n" + "".join(f"{i},{i // 2},{i},{i % 5}\n" for i in range(32))


def seen_by(store, split):
    """All that a model of any depth can read for the split's nodes: their features, and their component's edges."""
    copy = store.splits[split][0] // store.num_rows
    edges = edges_of(store)
    assert np.array_equal(edges[:, 0] // store.num_rows, edges[:, 1] // store.num_rows)
    own = edges[:, 1] // store.num_rows == copy
    features = store.features[copy * store.num_rows :][: store.num_rows]
    return features.tolist(), edges[own].tolist(), store.graph.edge_data["amount"][own].tolist()


@pytest.mark.parametrize(("time", "blind"), [(9, 0), (10, 1), (20, 2), (30, 3)])
def test_a_planted_leak_reaches_only_the_splits_after_it(tmp_path, time, blind):
    leak = "".join(f"0,{node},{time},9999\n" for node in range(1, 32, 2))  # marks each positive node
    plain, planted = (prepared(tmp_path, NODES, EDGES + more, undirected=True, **CUTS) for more in ("", leak))
    same = [seen_by(plain, split) == seen_by(planted, split) for split in ("train", "valid", "test")]
    assert same == [True] * blind + [False] * (3 - blind)


def test_each_row_is_predicted_in_its_own_splits_copy(tmp_path):
    store = prepared(tmp_path, NODES, EDGES, **CUTS)
    nodes = store.nodes_of(np.arange(32))
    assert (store.num_rows, store.graph.num_nodes, all_ids(store)) == (32, 128, list(range(32)))
    assert nodes.tolist() == [*range(10), *range(42, 52), *range(84, 94), 126, 127]  # the last two see all edges
    assert np.array_equal(np.concatenate(list(store.splits.values())), nodes[:30])
    assert store.rows_of_nodes(nodes).tolist() == list(range(32))
    assert store.labels[nodes].tolist() == [0, 1] * 16
    assert [feature["column"] for feature in store.encoding["features"]] == ["x"]


def test_without_cuts_or_node_times_the_shares_and_first_edges_decide(tmp_path):
    nodes = "id,label\n" + "".join(f"{i},{i % 2}\n" for i in range(10))
    store = prepared(tmp_path, nodes, "src,dst,t\n" + "".join(f"{i},9,{9 - i}\n" for i in range(10)), time="t")
    assert [store.rows_of_nodes(nodes).tolist() for nodes in store.splits.values()] == [
        [4, 5, 6, 7, 8, 9],
        [2, 3],
        [0, 1],
    ]


@pytest.mark.parametrize(
    "days",
    [
        [date(2024, 1, day) for day in (1, 1, 2, 2, 3, 3)],
        ["01/01/2024", "1/1/2024 9:30", "02/01/2024", "2/1/2024", "03/01/2024", "13/01/2024"],
        ["01/01/2024", "1/1/2024", "01/02/2024", "1/2/2024", "01/03/2024", "1/13/2024"],
        ["1 Jan 2024", "01.01.2024", "January 2, 2024", "2-Jan-2024", "3.1.2024", "2024-1-4"],
        [
            "2024-01-01",
            "2024-01-02T00:30:00+01:00",
            "2024/01/02",
            "2024-01-02 23:59",
            "2024-01-03T00:00:00Z",
            "2025-01-01",
        ],
    ],
)
def test_a_link_belongs_to_the_time_of_its_first_edge(tmp_path, days):
    edges = {"src": [0, 1, 2, 1, 3, 4], "dst": [1, 2, 3, 0, 2, 5], "day": days}
    store = prepared(tmp_path, None, edges, "link", time="day", train_until="2024-01-02", valid_until="2024-01-03")
    assert [pairs.tolist() for pairs in store.splits.values()] == [[[0, 1], [1, 2]], [[2, 3]], [[4, 5]]]
    assert edges_of(store).tolist() == [[0, 1], [1, 2]]


def test_a_column_splits_links_and_a_pair_in_two_splits_is_held_out(tmp_path):
    edges = "src,dst,w,split\n0,1,1,train\n1,2,50,train\n2,1,50,test\n3,4,50,val\n4,5,50,\n"
    store = prepared(tmp_path, None, edges, "link", scale=False)
    assert [pairs_of(pairs) for pairs in store.splits.values()] == [
        pairs_of([pair]) for pair in ((0, 1), (3, 4), (1, 2))
    ]
    assert edges_of(store).tolist() == [[0, 1]]
    assert store.features.max() < np.log1p(50) / 2
    assert any("splits overlap in 1 pairs" in note for note in store.notes)


def test_unclear_times_are_refused(tmp_path):
    edges = "src,dst,t\n0,1,2024-01-01\n1,2,2024-01-02\n2,3,01/02/2024\n"
    with pytest.raises(DataError, match="line 4: t '01/02/2024' is not a time that can be read in just one way"):
        prepared(tmp_path, None, edges, "link", time="t")
    with pytest.raises(ConfigError, match=r"data\.train_until is 10, but must be a date"):
        prepared(tmp_path, None, edges, "link", **CUTS)
    with pytest.raises(DataError, match=r"line 34: t \(empty\) is not a time"):
        prepared(tmp_path, NODES, EDGES + "1,2,,3\n", **CUTS)
