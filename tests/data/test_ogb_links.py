import os

import numpy as np
import pytest

from distgnn.data.config import DataConfig
from distgnn.data.ogb_catalog import lookup
from distgnn.data.ogb_links import read_arrays
from distgnn.data.prepare import prepare_store
from distgnn.errors import ConfigError, DataError
from tests.data.stores import edges_of
from tests.support import write_csv

pytestmark = pytest.mark.heavy
torch = pytest.importorskip("torch")
TRAIN, VALID, TEST = np.array([[0, 1], [1, 2], [2, 3]]), np.array([[3, 4]]), np.array([[5, 0], [4, 1]])
FORMS = [{}, {"_use_new_zipfile_serialization": False}]


def write_link_set(folder, split, parts, edges=TRAIN):
    tables = {"edge": edges, "node-feat": np.eye(6), "num-node-list": [6], "num-edge-list": [len(edges)]}
    for name, rows in tables.items():
        write_csv(folder / "raw" / f"{name}.csv.gz", rows)
    (folder / "split" / split).mkdir(parents=True)
    for name, arrays in parts.items():
        torch.save(arrays, folder / "split" / split / f"{name}.pt")


def test_citation2_has_negatives_for_each_edge(tmp_path):
    parts = {"train": TRAIN, "valid": VALID, "test": TEST}
    parts = {name: {"source_node": edges[:, 0], "target_node": edges[:, 1]} for name, edges in parts.items()}
    parts["valid"]["target_node_neg"], parts["test"]["target_node_neg"] = np.array([[0, 5]]), np.array([[2, 3], [0, 5]])
    write_link_set(tmp_path / "ogbl_citation2", "time", parts)
    config = DataConfig(name="ogbl-citation2", root=str(tmp_path))
    store = prepare_store(config, "link")
    assert [edges.tolist() for edges in store.splits.values()] == [TRAIN.tolist(), VALID.tolist(), TEST.tolist()]
    assert (store.negatives["test"].tolist(), store.negative_pairs) == ([[2, 3], [0, 5]], {})
    assert edges_of(store).tolist() == TRAIN.tolist()
    with pytest.raises(ConfigError, match="must be link for ogbl-citation2"):
        prepare_store(config)


def test_shared_negatives_are_read_and_held_out_edges_leave_the_graph(tmp_path):
    parts = {"train": {"edge": TRAIN}, "valid": {"edge": VALID, "edge_neg": torch.tensor([[0, 2]])}}
    parts["test"] = {"edge": TEST, "edge_neg": np.array([[0, 3], [2, 5]])}
    write_link_set(tmp_path, "target", {"split_dict": parts}, np.concatenate([TRAIN, TEST[:, ::-1]]))
    store = prepare_store(DataConfig(path=str(tmp_path), name="ogbl-ddi"), "link")
    assert (store.negative_pairs["valid"].tolist(), store.undirected, store.num_edges) == ([[0, 2]], True, 6)


def test_a_missing_file_and_an_id_out_of_range_are_named(tmp_path):
    write_link_set(tmp_path, "time", {"train": {"edge": TRAIN + 3}, "valid": {}})
    with pytest.raises(DataError, match=r"test\.pt is missing"):
        prepare_store(DataConfig(path=str(tmp_path)), "link")
    torch.save({}, tmp_path / "split" / "time" / "test.pt")
    with pytest.raises(DataError, match=r"train\.pt, train: edge\[5\] is 6"):
        prepare_store(DataConfig(path=str(tmp_path)), "link")


def test_the_catalog_has_each_link_sets_metric():
    assert [lookup(f"ogbl-{name}").metric for name in ("citation2", "collab", "vessel")] == ["mrr", "hits@50", "auroc"]


@pytest.mark.parametrize("form", FORMS)
def test_arrays_and_tensors_are_read_in_each_form_and_a_cut_off_file_is_named(tmp_path, form):
    grid = np.arange(12).reshape(3, 4)
    arrays = {
        "c": grid,
        "f": grid.T,
        "big": grid.astype(">f4"),
        "none": grid[:0],
        "view": torch.tensor(grid).T[1:, ::2],
    }
    torch.save(arrays | {"year": 2019}, path := tmp_path / "split.pt", **form)
    found = read_arrays(path)
    assert all(np.array_equal(found[name], array) for name, array in arrays.items())
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DataError, match=r"split\.pt is damaged"):
        read_arrays(path)


def test_arrays_that_numpy_1_wrote_are_read(tmp_path):
    torch.save({"edge": TRAIN}, path := tmp_path / "train.pt", _use_new_zipfile_serialization=False)
    assert b"numpy._core." in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"numpy._core.", b"numpy.core."))
    assert read_arrays(path)["edge"].tolist() == TRAIN.tolist()


@pytest.mark.parametrize("form", FORMS)
def test_code_in_a_split_file_is_not_run(tmp_path, form):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for value in (MakesFolder(), np.array([MakesFolder()]), np.array([None])):
        torch.save({"edge": value}, tmp_path / "split.pt", **form)
        with pytest.raises(DataError, match="more than plain arrays"):
            read_arrays(tmp_path / "split.pt")
    assert not (tmp_path / "ran").exists()
