import numpy as np
import pytest

from distgnn import Graph
from distgnn.data.config import DataConfig
from distgnn.data.in_memory import Dataset
from distgnn.data.prepare import prepare_store
from distgnn.errors import DataError
from tests.data.stores import edges_of

pytestmark = pytest.mark.heavy
GRAPH = Graph.from_edges([2, 0, 1], [0, 1, 0], 4, {"edge_weight": np.float32([5, 6, 7])})
X = np.arange(8, dtype=np.float32).reshape(4, 2)


def stored(own, **keys):
    return prepare_store(DataConfig(**keys), own=own)


def test_pyg_data_gives_the_store_of_the_same_dataset():
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.data")
    masks = {f"{name}_mask": torch.arange(4) == node for node, name in enumerate(("train", "val", "test"))}
    edges = {"edge_index": torch.tensor([[2, 0, 1], [0, 1, 0]]), "edge_weight": torch.tensor([5.0, 6, 7])}
    store = stored(pyg.Data(torch.tensor(X), y=torch.tensor([[0], [2], [1], [-1]]), **edges, **masks))
    splits = {"train": [0], "valid": [1], "test": [2]}
    assert store.fingerprint == stored(Dataset(GRAPH, X, [0, 2, 1, -1], splits)).fingerprint
    assert (edges_of(store).tolist(), store.num_classes) == ([[2, 0], [1, 0], [0, 1]], 3)
    assert store.graph.edge_data["edge_weight"].tolist() == [5, 7, 6]
    assert np.array_equal(store.features, X)


def test_data_in_memory_is_cached_by_its_contents():
    features, labels = X.copy(), [0.5, 1, np.nan, 2]
    first = stored(Dataset(GRAPH, features, labels))
    assert (first.regression, first.num_classes, sum(map(len, first.splits.values()))) == (True, 1, 3)
    assert stored(Dataset(GRAPH, X, labels)).path == stored(first).path == first.path
    features[3, 1] = -1
    assert stored(Dataset(GRAPH, features, labels)).features[3, 1] == -1


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (Dataset(GRAPH, X[:3], [0, 1, 0, 1]), r"features has shape \(3, 2\)"),
        (Dataset(GRAPH, np.where(X == 5, np.nan, X), [0, 1, 0, 1]), r"features\[2, 1\] is not a finite"),
        (Dataset(GRAPH, X, [[0, 1], [1, 0], [0, -2], [1, 1]]), r"labels\[2\] has -2"),
        (Dataset(GRAPH, X, [0, 1, 0, 1], {"train": [4]}), r"splits\['train'\]\[0\] is 4"),
        (Dataset(GRAPH, X), "has no labels"),
        ("graph.csv", "graph is a str"),
    ],
)
def test_wrong_data_in_memory_is_named(own, message):
    with pytest.raises(DataError, match=message):
        stored(own)


@pytest.mark.parametrize("layout", ["to_sparse", "to_sparse_csr", "to_sparse_csc"])
def test_a_ring_has_edge_data_and_may_have_sparse_features(layout):
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.data")
    ring, x = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 0]]), getattr(torch.tensor(X), layout)()
    store = stored(pyg.Data(x, ring, y=torch.tensor([0, 1, 0, 1]), cost=torch.tensor([5.0, 6, 7, 8])))
    assert {name: values.tolist() for name, values in store.graph.edge_data.items()} == {"cost": [8, 5, 6, 7]}
    assert np.array_equal(store.features, X)


def test_masks_of_edges_split_links_and_an_edge_in_none_is_no_negative():
    src, dst = np.arange(6), np.array([5, 4, 3, 1, 0, 2])
    masks = {"train": src < 3, "val": src == 3, "test": src == 4}
    store = prepare_store(DataConfig(), "link", Dataset(Graph.from_edges(src, dst), None, splits=masks))
    assert [edges.tolist() for edges in store.splits.values()] == [[[0, 5], [1, 4], [2, 3]], [[3, 1]], [[4, 0]]]
    assert sorted(store.graph.edge_ids) == [0, 1, 2]
    assert {2, 5} not in [set(pair) for pairs in store.negative_pairs.values() for pair in pairs.tolist()]


def test_edges_labelled_zero_are_links_only_on_request():
    own = Dataset(Graph.from_edges(range(9), range(1, 10), 10, {"edge_label": np.arange(9) % 2}), None)
    with pytest.raises(DataError, match="edge_label is 0 or less"):
        prepare_store(DataConfig(), "link", own)
    assert sum(map(len, prepare_store(DataConfig(edge_features=["none"]), "link", own).splits.values())) == 9
