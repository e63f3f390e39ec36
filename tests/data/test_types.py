from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch_geometric.data import HeteroData

from distgnn.data.config import DataConfig
from distgnn.data.in_memory import Dataset
from distgnn.data.prepare import prepare_like, prepare_store
from distgnn.errors import ConfigError, DataError
from distgnn.graph import Graph
from tests.data.tables import all_ids, config_of, prepared

pytestmark = pytest.mark.heavy
PAIRS = [(i % 20, i * 7 % 13) for i in range(100)]
RATINGS = "user_id,item_id,stars,liked,price,shop_kind\n" + "".join(
    f"{user},{item},{1 + i % 5},{1 + i % 5 > 3},{i % 11},{'ab'[i % 3 == 0]}\n" for i, (user, item) in enumerate(PAIRS)
)


def counts(store):
    return {kind.name: kind.num_nodes for kind in store.node_types}


def test_user_7_and_item_7_are_two_nodes_and_negatives_join_the_two_kinds(tmp_path):
    store = prepared(tmp_path, None, RATINGS, "link")
    user, item = (store.rows_of(pa.array([7]), kind)[0] for kind in (0, 1))
    assert counts(store) == {"user": 20, "item": 13}
    assert (store.types_of([user, item]).tolist(), store.ids([user, item]).to_pylist()) == ([0, 1], [7, 7])
    assert store.relation_types == [(0, 1), (1, 0)]
    assert (store.types_of(store.negative_pairs["test"]) == [0, 1]).all()
    assert counts(prepared(tmp_path, None, RATINGS, "link", bipartite=False)) == {"node": 20}


def test_edge_features_are_fitted_on_the_training_links_alone(tmp_path):
    graph = prepared(tmp_path, None, RATINGS, "link", edge_features=["price"]).graph
    assert graph.num_edges < 200
    assert graph.edge_data["features"].mean() == pytest.approx(0, abs=1e-6)


def test_a_bad_cell_in_an_edge_feature_names_the_key_for_edges(tmp_path):
    with pytest.raises(DataError, match=r"line 102: price '#ref!'.*\nOr set data\.edge_features"):
        prepared(tmp_path, None, RATINGS + "1,1,1,False,#ref!,a\n", "link")


def test_ends_that_share_no_id_are_two_kinds(tmp_path):
    store = prepared(tmp_path, None, "src,dst\n" + "".join(f"u{user},{item}\n" for user, item in PAIRS), "link")
    assert (counts(store), store.relation_types) == ({"src": 20, "dst": 13}, [(0, 1), (1, 0)])
    assert store.ids(store.node_types[0].nodes()).to_pylist() == [f"u{user}" for user in range(20)]
    assert (store.types_of(store.splits["train"]) == [0, 1]).all()


def test_a_node_table_of_one_end_gives_only_that_type_its_columns(tmp_path):
    items = "item_id,weight,label\n" + "".join(f"{i},{i},{i % 2}\n" for i in range(13))
    store = prepared(tmp_path, items, RATINGS, edge_features=["none"], structural=False)
    assert (counts(store), store.seed_types) == ({"item": 13, "user": 20}, (0,))
    assert (np.diff(store.features[:13, 0]) > 0).all()
    assert (store.features[13:] == 1).all()
    assert store.relation_types[0] == (1, 0)


def test_an_edge_label_and_its_copy_are_no_features(tmp_path):
    store = prepared(tmp_path, None, RATINGS, "edge", label=["liked"], edge_features=["price", "shop_kind"])
    test = store.seeds["test"]
    assert test.labels.tolist() == [int(1 + i % 5 > 3) for i in sorted(test.edge_ids)]
    assert (store.num_edges, store.num_edge_features, test.features.shape[1]) == (200, 3, 3)
    copied = prepared(tmp_path, None, RATINGS.replace("stars", "mark"), "edge", label=["mark"], label_kind="number")
    assert "mark" not in copied.graph.edge_data
    twin = "src,dst,label,flag\n" + "".join(f"{a},{b},{i % 2},{i % 2}\n" for i, (a, b) in enumerate(PAIRS))
    assert list(prepared(tmp_path, None, twin, "edge").graph.edge_data) == []
    with pytest.raises(ConfigError, match="flag alone gives the label away"):
        prepared(tmp_path, None, twin, "edge", edge_features=["flag"])


def test_a_new_graph_keeps_the_runs_types_relations_and_numbers(tmp_path):
    rows = "".join(f"{user},{item},{'xy'[i % 2]},{i}\n" for i, (user, item) in enumerate(PAIRS))
    run = prepared(tmp_path, None, f"user_id,item_id,how,time\n{rows}", "link", relation="how")
    config = config_of(tmp_path, None, "user_id,item_id,how,time\n99,3,y,200\n3,99,z,201\n")
    new = prepare_like(config, run.encoding, ids=run.ids(np.arange(run.num_rows)))
    assert all_ids(new) == [*all_ids(run), 99, 99]
    assert [kind.ranges for kind in new.node_types] == [[(0, 20), (33, 34)], [(20, 33), (34, 35)]]
    assert (new.relation_names, sorted(new.graph.relations)) == (run.relation_names, [1, 3])
    with pytest.raises(DataError, match="has dates, but the run's times were plain numbers"):
        prepare_like(config_of(tmp_path, None, "user_id,item_id,how,time\n1,1,x,2024-01-01\n"), run.encoding)
    warm = prepare_store(
        replace(config, edges=config_of(tmp_path, None, f"user_id,item_id,how,time\n{rows}").edges),
        "link",
        warm=run.encoding,
    )
    assert (warm.relation_names, warm.clock) == (run.relation_names, run.clock)


def test_a_graph_in_memory_keeps_its_times_relations_and_edge_labels():
    src, dst = np.array(PAIRS).T
    graph = Graph.from_edges(src, dst, times=np.arange(100)[::-1], relations=np.arange(100) % 2)
    store = prepare_store(DataConfig(), "edge", Dataset(graph, None, np.arange(100) % 3))
    test = store.seeds["test"]
    assert (test.edge_ids.tolist(), test.times.tolist()) == (list(range(20)), list(range(99, 79, -1)))
    assert (test.labels.tolist(), test.nodes.tolist()) == ([i % 3 for i in range(20)], list(map(list, PAIRS[:20])))
    assert store.relation_names == ["0", "1", "rev_0", "rev_1"]


def shop():
    data, ends = HeteroData(), torch.tensor(PAIRS).T
    data["user"].x, data["user"].y = torch.ones(20, 3), torch.arange(20) % 2
    data["item"].num_nodes = 13
    for key, index in ((("user", "buys", "item"), ends), (("item", "rev_buys", "user"), ends.flip(0))):
        data[key].edge_index, data[key].time = index, torch.arange(100)
    return data


def test_hetero_data_is_taken_as_given():
    data = shop()
    data["user"].time = torch.arange(20) + 50
    store = prepare_store(DataConfig(), "node", data)
    assert [(kind.name, kind.num_features) for kind in store.node_types] == [("item", 1), ("user", 3)]
    assert (store.num_edges, store.relation_types, store.seed_types) == (200, [(0, 1), (1, 0)], (1,))
    assert store.ids(store.splits["test"]).to_pylist() == [16, 17, 18, 19]
    assert store.seeds["test"].times.tolist() == [66, 67, 68, 69]


@pytest.mark.parametrize("time", [None, "none"])
def test_the_reverse_of_a_held_out_hetero_link_is_held_out_too(time):
    data = shop()
    data["user", "buys", "item"].test_mask = torch.arange(100) < 10
    store = prepare_store(DataConfig(time=time, valid_share=0), "link", data)
    is_held_out = store.graph.edge_ids % 100 < 10
    assert len(store.splits["test"]) == 10
    assert (store.types_of(store.negative_pairs["test"]) == [1, 0]).all()
    if time is None:
        assert store.graph.times[is_held_out].tolist() == [99] * 20
    else:
        assert (store.num_edges, is_held_out.sum()) == (180, 0)


def test_an_edge_label_saved_again_as_words_or_one_hot_is_no_feature(tmp_path):
    grades = [i * 3 % 5 for i in range(len(PAIRS))]
    edges = {"src": [src for src, _ in PAIRS], "dst": [dst for _, dst in PAIRS], "shop": ["a", "b"] * 50}
    one_hot = edges | {"label": grades, "coded": np.eye(5)[grades].tolist()}
    in_words = edges | {"label": [0.5 + grade for grade in grades], "said": [f"s{grade}" for grade in grades]}
    for table in (one_hot, in_words):
        store = prepared(tmp_path, None, table | {"time": list(range(100))}, "edge")
        assert [feature["column"] for feature in store.encoding["edge_features"]] == ["shop"]
