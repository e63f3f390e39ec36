import gzip
import os
import pickle
import shutil

import numpy as np
import pytest

from distgnn import prepare
from distgnn.data import edge_sorter, number_files
from distgnn.data.config import DataConfig
from distgnn.data.prepare import prepare_like
from distgnn.data.tables import csv_rows
from distgnn.errors import ConfigError, DataError
from distgnn.sampling import NeighborSampler
from tests.support import contents, shared_data, tiny_ogb, write_csv, write_ogb

both_layouts = pytest.mark.parametrize("binary", [False, True], ids=["csv", "npz"])


def read(folder, **keys):
    return prepare(None, {"data": {"path": folder, "cache": folder.parent / "cache", **keys}})


def edges_of(graph):
    return list(
        zip(graph.indices.tolist(), np.repeat(range(graph.num_nodes), np.diff(graph.indptr)).tolist(), strict=True)
    )


def edit(path, change):
    path.write_bytes(gzip.compress(change(gzip.decompress(path.read_bytes()))))


def set_line(number, text):
    return lambda data: b"\n".join([*data.split(b"\n")[: number - 1], text, *data.split(b"\n")[number:]])


@both_layouts
@pytest.mark.parametrize("undirected", [False, True])
def test_streaming_in_small_parts_gives_the_graph_of_a_plain_reading(tmp_path, monkeypatch, binary, undirected):
    monkeypatch.setattr(number_files, "BLOCK_BYTES", 400)
    monkeypatch.setattr(csv_rows, "BLOCK_BYTES", 400)
    monkeypatch.setattr(edge_sorter, "BUCKET_BYTES", 900)
    rng = np.random.default_rng(0)
    edges, x = rng.integers(0, 40, (500, 2)), rng.normal(size=(40, 3)).astype(np.float32)
    numbers = np.arange(1000).reshape(500, 2)
    folder = tiny_ogb(tmp_path / "in", edges=edges, features=x, edge_features=numbers, binary=binary)
    store = read(folder, undirected=undirected)

    given = [(u, v, 2 * i) for i, (u, v) in enumerate(edges.tolist())]
    added = [(v, u, i) for u, v, i in given if undirected and u != v]
    expected = sorted(given + added, key=lambda edge: edge[1])
    assert edges_of(store.graph) == [edge[:2] for edge in expected]
    assert store.graph.edge_data["feat"].tolist() == [[i, i + 1] for *_, i in expected]
    assert store.graph.edge_ids.tolist() == [i // 2 for *_, i in expected]
    assert np.array_equal(store.features, x)
    assert store.labels.tolist() == [i % 3 for i in range(40)]
    assert (store.num_classes, len(store.splits["valid"]), store.generated) == (3, 11, False)


def test_an_edge_index_saved_from_a_transposed_array_is_read(tmp_path):
    folder = tiny_ogb(tmp_path / "in", binary=True)
    expected, arrays = read(folder).fingerprint, dict(np.load(folder / "raw/data.npz"))
    np.savez(folder / "raw/data.npz", **arrays | {"edge_index": np.asfortranarray(arrays["edge_index"])})
    assert read(folder).fingerprint == expected


@both_layouts
def test_unlabelled_nodes_leave_the_splits(tmp_path, binary):
    labels = [0, np.nan, 2, 1, np.nan]
    store = read(write_ogb(tmp_path / "in", [], np.eye(5), labels, ([0, 1, 2], [3, 4], []), binary=binary))
    assert store.labels.tolist() == [0, -1, 2, 1, -1]
    assert [nodes.tolist() for nodes in store.splits.values()] == [[0, 2], [3], []]


@both_layouts
def test_several_labels_per_node_and_features_from_edges(tmp_path, binary):
    labels = [[1, 0], [np.nan, 1], [np.nan, np.nan]]
    edges, data = [(0, 1), (2, 1), (1, 0)], [[1, 2], [3, 6], [5, 5]]
    store = read(write_ogb(tmp_path / "in", edges, None, labels, ([0, 1, 2], [], []), data, binary))
    assert store.labels.tolist() == [[1, 0], [-1, 1], [-1, -1]]
    assert store.splits["train"].tolist() == [0, 1]
    assert store.features.tolist() == [[5, 5], [2, 4], [0, 0]]


@pytest.mark.parametrize(
    "change",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.rstrip(),
        lambda data: data + b"\n\n",
        lambda data: data.replace(b",", b", "),
    ],
)
def test_harmless_differences_give_the_same_store(tmp_path, change):
    folder = tiny_ogb(tmp_path / "in")
    expected = read(folder).fingerprint
    for path in folder.rglob("*.gz"):
        edit(path, change)
    assert read(folder).fingerprint == expected


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("raw/edge", set_line(150, b"3,40"), r"edge\.csv\.gz, line 150, column 2: 40 is not a node id"),
        ("raw/edge", set_line(2, b"\n-1,4"), "line 3, column 1: -1 is not a node id"),
        ("raw/edge", set_line(7, b"1.5,4"), "line 7, column 1: 1.5 is not a node id"),
        ("raw/edge", set_line(7, b"1,"), "line 7, column 2: an empty field or nan is not a node id"),
        ("raw/edge", set_line(99, b"1,2,3"), "line 99: 3 cells"),
        ("raw/edge", lambda data: b"src,dst\n" + data, "line 1: 'src' is not a number.*no header"),
        ("raw/edge", lambda data: data + b"1,2\n", "has 201 rows of edge, but num-edge-list says 200"),
        ("raw/edge", lambda data: b"", "has 0 rows of edge"),
        (
            "raw/node-feat",
            set_line(31, b"1,nan,2"),
            r"node-feat\.csv\.gz, line 31, column 2: an empty field or nan is not a finite",
        ),
        ("raw/node-feat", set_line(31, b"1,2,1e99"), "line 31, column 3: inf is not a finite"),
        ("raw/node-feat", set_line(6, b",,"), "has 39 rows of node-feat"),
        ("raw/node-label", lambda data: data.replace(b"2", b"1").replace(b"\n", b",\n"), "trailing commas"),
        ("raw/node-feat", set_line(40, b""), "has 39 rows of node-feat"),
        ("raw/node-label", set_line(4, b"0.5"), "node-label.csv.gz has whole numbers, except for 0.5"),
        ("raw/node-label", lambda data: data[:20], "has 10 rows of node-label"),
        ("raw/num-node-list", lambda data: b"20\n20\n", "one count"),
        ("split/given/test", set_line(2, b"77"), r"test\.csv\.gz, line 2: 77 is not a node id"),
        ("split/given/train", lambda data: b"", "no labelled training node"),
    ],
)
def test_bad_content_is_named_by_file_and_line_and_leaves_no_store(tmp_path, monkeypatch, file, change, message):
    monkeypatch.setattr(number_files, "BLOCK_BYTES", 400)
    monkeypatch.setattr(csv_rows, "BLOCK_BYTES", 400)
    folder = tiny_ogb(tmp_path / "in")
    edit(folder / f"{file}.csv.gz", change)
    with pytest.raises(DataError, match=message):
        read(folder)
    assert not [path for path in tmp_path.glob("cache/*") if path.is_dir()]


@pytest.mark.parametrize(("binary", "name"), [(False, "edge.csv.gz"), (False, "node-feat.csv.gz"), (True, "data.npz")])
def test_a_cut_off_file_is_named_and_a_rerun_recovers(tmp_path, binary, name):
    path = tiny_ogb(tmp_path / "in", binary=binary) / "raw" / name
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(DataError, match=f"{name} is cut off"):
        read(tmp_path / "in")
    path.write_bytes(whole)
    assert read(tmp_path / "in").graph.num_edges == 200


def test_a_missing_file_or_folder_is_named(tmp_path):
    with pytest.raises(DataError, match="nowhere does not exist"):
        read(tmp_path / "nowhere")
    (tiny_ogb(tmp_path / "in") / "split/given/valid.csv.gz").unlink()
    with pytest.raises(DataError, match=r"valid\.csv\.gz is missing"):
        read(tmp_path / "in")


def test_pickled_arrays_are_refused(tmp_path):
    folder = tiny_ogb(tmp_path / "in", binary=True)
    np.savez(folder / "raw/node-label.npz", node_label=np.array([{}] * 40))
    with pytest.raises(DataError, match="node_label is object"):
        read(folder)


def test_several_splits_need_a_choice(tmp_path):
    folder = tiny_ogb(tmp_path / "in")
    for node, name in enumerate(("train", "valid", "test"), 5):
        write_csv(folder / f"split/other/{name}.csv.gz", [node])
    with pytest.raises(ConfigError, match=r"data\.split.*given, other"):
        read(folder)
    assert read(folder, split="other").splits["train"].tolist() == [5]
    with pytest.raises(ConfigError, match=r"data\.split is 'given', but the store"):
        read(read(folder, split="other").path, split="given")


@pytest.mark.parametrize("name", ["new", "generated"])
def test_a_graph_to_predict_on_needs_no_split_whatever_its_folder_is_called(tmp_path, name):
    folder = tiny_ogb(tmp_path / name)
    trained_on = read(folder)
    shutil.rmtree(folder / "split")
    new = prepare_like(DataConfig(path=str(folder)), trained_on.encoding)
    assert np.array_equal(new.features, trained_on.features)


def test_a_handle_on_a_store_that_was_since_replaced_leaves_the_new_one_alone(tmp_path):
    folder = tiny_ogb(tmp_path / "in", edge_features=np.arange(200) % 2)
    old = read(folder)
    write_csv(folder / "raw/edge-feat.csv.gz", 1 - np.arange(200) % 2)
    for store in (old, read(folder)):
        block = NeighborSampler(store.graph, [2], prob="feat", edge_data=["feat"]).sample(range(40)).blocks[0]
        assert block.edge_data["feat"].all()
    with pytest.raises(DataError, match="replaced after its input changed"):
        pickle.loads(pickle.dumps(old))


def test_a_store_is_reused_until_its_input_changes_and_the_input_is_never_written(tmp_path):
    folder = tiny_ogb(tmp_path / "in")
    before, first = contents(folder), read(folder)
    inode = (first.path / "0.bin").stat().st_ino
    assert (read(folder).path / "0.bin").stat().st_ino == inode
    assert read(first.path).fingerprint == first.fingerprint
    assert contents(folder) == before
    (folder / "raw/node-label.csv.gz").unlink()
    for label in "12":  # the second file has the size and the time of the first
        (folder / "raw/node-label.csv").write_text(f"{label}\n" + "0\n1\n2\n" * 13)
        os.utime(folder / "raw/node-label.csv", (1, 1))
        assert read(folder).labels[0] == int(label)
    with pytest.raises(ConfigError, match="inside the input"):
        read(folder, cache=folder / "stores")


def test_cora_has_its_published_counts(tmp_path):
    store = prepare(None, {"data.path": shared_data("cora"), "data.undirected": True})
    assert (store.graph.num_edges, store.features.shape, store.num_classes) == (10_556, (2708, 1433), 7)
