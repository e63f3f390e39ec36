import numpy as np
import pytest

from distgnn import Graph
from distgnn.data import edge_sorter, edge_streams
from distgnn.data.config import DataConfig
from distgnn.data.generator import GeneratorConfig
from distgnn.data.in_memory import Dataset
from distgnn.data.prepare import prepare_like, prepare_store
from distgnn.errors import ConfigError, DataError
from tests.data.stores import edges_of, pairs_of
from tests.data.tables import prepared
from tests.support import random_graph, shared_data, tiny_ogb

pytestmark = pytest.mark.heavy
GENERATED = GeneratorConfig(300, 2000, features=4, classes=3)


def assert_sound(store, all_pairs):
    train, valid, test = (pairs_of(store.splits[name]) for name in ("train", "valid", "test"))
    assert train | valid | test == all_pairs
    assert len(train) + len(valid) + len(test) == len(all_pairs)
    assert pairs_of(edges_of(store)) == train
    for name in ("valid", "test"):
        negatives = store.negative_pairs[name]
        assert len(pairs_of(negatives)) == len(negatives) == len(store.splits[name]) > 0
        assert not pairs_of(negatives) & all_pairs


def test_a_random_split_has_its_shares_and_leaks_nothing():
    whole, store = (prepare_store(DataConfig(generate=GENERATED), task) for task in ("node", "link"))
    assert_sound(store, pairs_of(edges_of(whole)))
    counts = [len(edges) for edges in store.splits.values()]
    np.testing.assert_allclose(counts, [1700, 100, 200], atol=40)
    assert np.array_equal(store.features, whole.features)
    assert (store.task, store.undirected, store.num_edges) == ("link", True, 2 * counts[0])
    other = prepare_store(DataConfig(generate=GENERATED, split_seed=1), "link")
    assert len(pairs_of(other.splits["test"]) & pairs_of(store.splits["test"])) < 50


@pytest.mark.parametrize("undirected", [False, True])
def test_reverses_and_repeats_of_a_held_out_edge_go_with_it(undirected):
    graph, src, dst, _ = random_graph(60, 1200)
    store = prepare_store(DataConfig(undirected=undirected), "link", Dataset(graph, np.eye(60)))
    assert_sound(store, pairs_of(zip(src, dst, strict=True)))
    listed = [tuple(edge) for edges in store.splits.values() for edge in edges.tolist()]
    given = {(s, d) for s, d in zip(src.tolist(), dst.tolist(), strict=True) if s != d}
    assert set(listed) <= given
    assert len(listed) == (len(pairs_of(given)) if undirected else len(given))


def test_the_split_does_not_depend_on_how_the_edges_are_streamed(tmp_path, monkeypatch):
    first = prepare_store(DataConfig(generate=GENERATED), "link")
    monkeypatch.setattr(edge_sorter, "BUCKET_BYTES", 900)
    monkeypatch.setattr(edge_streams, "EDGE_BYTES_AT_ONCE", 3000)
    assert prepare_store(DataConfig(generate=GENERATED, cache=str(tmp_path)), "link").fingerprint == first.fingerprint


def test_a_node_store_gives_a_link_store_but_not_the_other_way():
    whole = prepare_store(DataConfig(generate=GENERATED))
    store = prepare_store(DataConfig(path=str(whole.path)), "link")
    assert_sound(store, pairs_of(edges_of(whole)))
    assert pairs_of(store.splits["test"]) == pairs_of(
        prepare_store(DataConfig(generate=GENERATED), "link").splits["test"]
    )
    assert prepare_store(DataConfig(path=str(store.path)), "link").path == store.path
    with pytest.raises(ConfigError, match=r"train\.task=link"):
        prepare_store(DataConfig(path=str(store.path)))


@pytest.mark.parametrize("own_columns", ["", ",x"])
def test_no_feature_tells_of_the_links_that_are_learnt(tmp_path, own_columns):
    nodes = f"id{own_columns}\n" + "".join(f"{i}{own_columns and f',{i % 7}'}\n" for i in range(30))
    tables = ("src,dst,amount\n" + "".join(f"{i % 30},{i * i % 29},{i}.5\n" for i in range(n)) for n in (60, 90))
    fewer, more = (prepared(tmp_path, nodes, edges, "link").features for edges in tables)
    assert fewer.shape == (30, 1 if own_columns else 64)
    assert np.array_equal(fewer, more)


def test_structural_features_count_training_edges_only():
    store = prepare_store(DataConfig(scale=False, structural=True), "link", Dataset(random_graph(60, 400)[0], None))
    np.testing.assert_allclose(store.features[:, 0], np.log1p(np.diff(store.graph.indptr)), atol=1e-5)


def test_features_that_a_store_made_from_its_edges_are_made_again(tmp_path):
    folder = tiny_ogb(tmp_path / "ogb", features=None, edge_features=np.arange(200.0).reshape(200, 1))
    whole = prepare_store(DataConfig(path=str(folder)))
    store = prepare_store(DataConfig(path=str(whole.path), scale=False, edge_features=["feat"]), "link")
    sums = np.bincount(edges_of(store)[:, 1], store.graph.edge_data["feat"][:, 0], 40)
    np.testing.assert_allclose(store.features[:, 1], np.log1p(sums), atol=1e-5)


@pytest.mark.parametrize("shape", [(400,), (400, 2, 2)])
def test_a_store_keeps_its_features_for_links_whatever_shape_its_edge_data_feat_has(shape):
    _, src, dst, _ = random_graph(60, 400)
    own = Dataset(Graph.from_edges(src, dst, 60, {"feat": np.ones(shape)}), np.eye(60), np.arange(60) % 2)
    whole = prepare_store(DataConfig(), own=own)
    assert np.array_equal(prepare_store(DataConfig(path=str(whole.path)), "link").features, np.eye(60))


def test_given_edges_are_held_out_whether_or_not_the_graph_has_them():
    graph = Graph.from_edges([0, 1, 2, 3, 4], [1, 2, 3, 2, 5], 8)
    store = prepare_store(DataConfig(), "link", Dataset(graph, np.eye(8), splits={"val": [[2, 3]], "test": [[6, 7]]}))
    assert [edges.tolist() for edges in store.splits.values()] == [[[0, 1], [1, 2], [4, 5]], [[2, 3]], [[6, 7]]]
    assert store.num_edges == 3


def test_a_dense_graph_has_negatives_in_each_split_or_is_refused():
    def dense(lacking):
        src, dst = np.triu_indices(30, 1)
        return prepare_store(DataConfig(), "link", Dataset(Graph.from_edges(src[lacking:], dst[lacking:]), None))

    counts = [len(pairs) for pairs in dense(25).negative_pairs.values()]
    assert (sum(counts), min(counts) > 3) == (25, True)
    with pytest.raises(DataError, match="no links to predict"):
        dense(2)


def test_a_graph_to_predict_on_keeps_all_its_edges():
    encoding = prepare_store(DataConfig(generate=GENERATED), "link").encoding
    whole = prepare_store(DataConfig(generate=GENERATED))
    assert prepare_like(DataConfig(generate=GENERATED), encoding).num_edges == whole.num_edges


def test_cora_is_split_85_5_10():
    store = prepare_store(DataConfig(path=str(shared_data("cora")), undirected=True), "link")
    np.testing.assert_allclose([len(edges) / 5278 for edges in store.splits.values()], [0.85, 0.05, 0.1], atol=0.015)
