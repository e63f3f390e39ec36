import os

import numpy as np
import pyarrow as pa
import pytest

from distgnn.data import scaling
from distgnn.data.config import DataConfig
from distgnn.data.prepare import input_files, prepare_like, prepare_store
from distgnn.errors import ConfigError, DataError
from distgnn.sampling import NeighborSampler
from distgnn.training.tasks.choice import choose_task
from distgnn.training.tasks.task import Options
from tests.data.stores import edges_of
from tests.data.tables import EDGES, NODES, all_ids, config_of, named_edges, prepared, write
from tests.support import shared_data

pytestmark = pytest.mark.heavy
PAIR = "src,dst\n0,1\n"


def labels_as_given(store):
    """As `predict` would write them, with None for no label."""
    if store.regression:
        return pa.array(store.labels, from_pandas=True).to_pylist()
    labels = choose_task(Options(), store).as_given(store.labels.clip(0)).to_pylist()
    return [label if number >= 0 else None for label, number in zip(labels, store.labels, strict=True)]


def labelled(tmp_path, column, **keys):
    if isinstance(column, str):
        nodes = "id,label\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(column.split(" ")))
    else:
        nodes = {"id": range(len(column)), "label": column}
    return prepared(tmp_path, nodes, PAIR, **keys)


def test_ids_come_back_exactly_as_given(tmp_path):
    store = prepared(tmp_path)
    assert all_ids(store) == ["u9", "007", "7", "ann", "bo", "cy"]
    assert store.rows_of(pa.array(["7", "007", "07", "U9"])).tolist() == [2, 1, -1, -1]
    assert named_edges(store) == sorted(tuple(line.split(",")[:2]) for line in EDGES.split()[1:])


@pytest.mark.parametrize(
    "ids",
    [[2**53 + 1, -4, 2**63 - 1], pa.array([2**64 - 1, 0, 5], pa.uint64()), ["1", "2", "3"], ["NA", " x", "=1\n"]],
)
def test_ids_in_parquet_keep_their_type_and_value(tmp_path, ids):
    store = prepared(tmp_path, {"id": ids, "label": [0, 1, 0]}, {"src": ids[:2], "dst": ids[1:]})
    assert all_ids(store) == pa.array(ids).to_pylist()
    assert store.rows_of(pa.array([str(given) for given in all_ids(store)])).tolist() == [0, 1, 2]
    assert edges_of(store).tolist() == [[0, 1], [1, 2]]


def test_integers_saved_as_floats_still_name_their_nodes_or_are_refused(tmp_path):
    edges = "src,dst\n0,1.0\n1,0.000e+00\n"
    assert named_edges(prepared(tmp_path, "id,label\n0,0\n1,1\n", edges)) == [(0, 1), (1, 0)]
    assert named_edges(prepared(tmp_path, None, "src,dst\n0,1.0\n1,2.0\n")) == [(0, 1), (1, 2)]
    with pytest.raises(DataError, match=r"1\.0 with and without"):
        prepared(tmp_path, None, edges)


def test_columns_are_inferred_and_printed_also_from_the_cache(tmp_path, capsys):
    nodes = "Name,Account No,Branch ID,x,is_fraud,part\nAl,a1,4,1,0,train\nBo,a2,4,2,1,train\nCy,a3,5,3,0,val\n"
    config = config_of(tmp_path, nodes, "tx_id,to_account,from_account\n1,a1,a2\n", label=["Is Fraud"])
    for built in (True, False):
        store, said = prepare_store(config), capsys.readouterr().err
        assert "data.src=from_account data.dst=to_account data.id=account_no data.split=part" in said
        assert ("preparing" in said) == built
    assert [feature["column"] for feature in store.encoding["features"]] == ["x"]
    assert named_edges(store) == [("a2", "a1")]


def test_ends_are_found_by_their_values_or_asked_for(tmp_path):
    assert named_edges(prepared(tmp_path, edges="n,buyer,seller\n3,bo,cy\n")) == [("bo", "cy")]
    with pytest.raises(ConfigError, match=r"Set data\.src and data\.dst"):
        prepared(tmp_path, edges="agent,buyer,seller\nann,bo,cy\n")


@pytest.mark.parametrize("column", ["id", "label", "split"])
def test_id_label_and_split_are_never_features(tmp_path, column):
    with pytest.raises(ConfigError, match="cannot be a feature"):
        prepared(tmp_path, features=["age", column])
    for keys in ({"split": "random"}, {"task": "link"}):
        assert column not in [feature["column"] for feature in prepared(tmp_path, **keys).encoding["features"]]


def test_features_are_fitted_on_training_nodes_only(tmp_path):
    features = prepared(tmp_path, NODES.replace("1250.5", "12.5"), edge_features=["none"]).features
    score = np.array([12.5, 0.25, -3.5, 12.125, 7, 0.5])
    expected = {
        "age": (np.array([31, 45, 38, 28, 52, 39]) - 38) / 7,
        "age is missing": [0, 0, 1, 0, 0, 0],
        "score": (score - score[:3].mean()) / score[:3].std(),
        "oslo": [0, 1, 1, 0, 0, 1],
        "zürich": [1, 0, 0, 1, 0, 0],
        "vip": [1, 0, 0, 1, 0, 1 / 3],
    }
    np.testing.assert_allclose(features, np.column_stack(list(expected.values())), atol=1e-6)


def test_vector_columns_and_npy_files_give_the_same_features(tmp_path):
    x = np.array([[1, 2], [3, np.nan], [5, 6], [9, 9]])
    nodes = {"id": range(4), "label": [0, 1, 0, 1], "split": ["train"] * 3 + ["test"]}
    np.save(tmp_path / "x.npy", np.asfortranarray(x))
    stores = [
        prepared(tmp_path, nodes | {"x": x.tolist()}, PAIR),
        prepared(tmp_path, nodes | {"x": [str(row) for row in x.tolist()]}, PAIR),
        prepared(tmp_path, nodes, PAIR, features=[str(tmp_path / "x.npy")]),
    ]
    expected = np.column_stack([(x[:, 0] - 3) / x[:3, 0].std(), [-1, 0, 1, 2.5], [0, 1, 0, 0]])
    for store in stores:
        np.testing.assert_allclose(store.features, expected, atol=1e-6)
    with pytest.raises(DataError, match=r"row 2: x .* does not have 2 values"):
        prepared(tmp_path, nodes | {"x": [[1, 2], [3], None, []]}, PAIR)


def test_edge_columns_become_edge_data_and_node_features(tmp_path):
    store = prepared(tmp_path, features=["none"], structural=False, scale=False)
    np.testing.assert_array_equal(store.graph.edge_data["Amount"], [np.nan, 10.5, 1, 2, 4.25, 1300.75])
    with pytest.raises(DataError, match="nan"):
        NeighborSampler(store.graph, [2], prob="amount")
    u9, bond = [1, 0, 0, 0, 3, 15.75, 5.25, 10.5], [2, 11.5, 5.75, 10.5, 1, 2, 2, 2]
    np.testing.assert_allclose(store.features[[0, 1, 5]], np.log1p([u9, bond, [0] * 8]), atol=1e-5)


def test_an_edges_label_is_not_summed_into_features(tmp_path):
    store = prepared(tmp_path, "id,fraud\n0,0\n1,1\n", "src,dst,fraud,w\n0,1,1,2\n", label=["fraud"])
    assert store.encoding["derived"]["columns"] == ["w"]


def test_the_logarithm_is_close_to_numpys():
    values = np.array([0, 1e-3, -0.999, 1, -7, 1e30])
    np.testing.assert_allclose(scaling.signed_log(values), np.sign(values) * np.log1p(np.abs(values)), atol=1e-6)


def test_a_graph_without_features_gets_structural_ones(tmp_path):
    store = prepared(tmp_path, "id,label\n0,0\n1,1\n2,0\n", "src,dst\n0,1\n0,2\n", undirected=True, scale=False)
    np.testing.assert_allclose(store.features, np.log1p([[2, 1], [1, 2], [1, 2]]), atol=1e-5)


def test_repeated_edges_are_summed_on_request(tmp_path):
    edges = "src,dst,w,ok\nu9,7,1,no\nbo,7,8,no\nu9,7,2,yes\n7,bo,4,no\n"
    store = prepared(tmp_path, edges=edges, repeats="sum")
    assert edges_of(store).tolist() == [[0, 2], [4, 2], [2, 4]]
    data = {name: values.tolist() for name, values in store.graph.edge_data.items()}
    assert data == {"count": [2, 1, 1], "w": [3, 8, 4], "ok": [True, False, False]}


def test_an_edge_to_an_unknown_node_is_an_error_with_its_line_or_dropped_or_added(tmp_path):
    edges = EDGES.replace("007,7,2\n", "007,7,2\n\nu99,7,500\n7,u98,600\n")
    with pytest.raises(DataError, match=r'edges, line 5: src "u99" is not an id in .*nodes \(edges like it: 2\)'):
        prepared(tmp_path, edges=edges)
    dropped = prepared(tmp_path, edges=edges, unknown_nodes="drop")
    assert "warning: 2 edges name unknown nodes, and are dropped" in dropped.notes
    assert np.array_equal(dropped.features, prepared(tmp_path / "clean").features)
    assert sorted(dropped.graph.edge_ids) == [0, 1, 4, 5, 6, 7]
    added = prepared(tmp_path, edges=edges, unknown_nodes="add")
    assert all_ids(added)[6:] == ["u99", "u98"]
    assert (added.labels[6:].tolist(), added.features[6, :2].tolist()) == ([-1, -1], [0, 1])


def test_unlabelled_nodes_are_left_out_and_the_rarer_class_is_positive(tmp_path):
    store = prepared(tmp_path)
    assert labels_as_given(store) == ["fraud", "ok", "ok", "ok", "fraud", None]
    assert (store.class_names, store.splits["test"].tolist()) == (["ok", "fraud"], [4])


@pytest.mark.parametrize(
    ("column", "keys", "expected"),
    [
        ("10 2 NaN 2.0", {}, [10, 2, None, 2]),
        ("-1 1 1", {}, [-1, 1, 1]),
        ("-1 1 0 unknown", {"unlabelled": ["-1", "unknown"]}, [None, 1, 0, None]),
        ("TRUE False true", {}, [True, False, True]),
        ("1 2 3+ 1", {"label_kind": "class"}, ["1", "2", "3+", "1"]),
        (["1", "02", None], {}, ["1", "02", None]),
        ([1.0, np.nan, 0.0], {}, [1, None, 0]),
        ("0.5  2", {}, [0.5, None, 2.0]),
        ("4 2 1", {"label_kind": "number"}, [4.0, 2.0, 1.0]),
    ],
)
def test_labels_come_back_as_given(tmp_path, column, keys, expected):
    store = labelled(tmp_path, column, **keys)
    assert repr(labels_as_given(store)) == repr(expected)
    assert sum(map(len, store.splits.values())) == sum(label is not None for label in expected)


@pytest.mark.parametrize("column", ["b|a b  []", [["b", "a"], ["b"], None, []], [[1, 1], [0, 1], None, [0, 0]]])
def test_a_node_may_have_several_labels(tmp_path, column):
    assert labelled(tmp_path, column).labels.tolist() == [[1, 1], [0, 1], [-1, -1], [0, 0]]


def test_several_label_columns_make_several_labels(tmp_path):
    store = prepared(tmp_path, "id,a,b\n0,1,no\n1,,yes\n", PAIR, label=["a", "b"])
    assert (store.labels.tolist(), store.class_names) == ([[1, 0], [-1, 1]], ["a", "b"])


def test_labels_that_may_be_classes_or_amounts_need_a_choice(tmp_path):
    with pytest.raises(DataError, match=r"50 different whole numbers. Set data\.label_kind"):
        labelled(tmp_path, list(range(50)))


@pytest.mark.parametrize("masks", ["train_mask,val_mask,test_mask", "train,valid,test"])
def test_mask_columns_are_a_split_and_a_node_in_two_goes_to_the_later(tmp_path, masks):
    nodes = f"id,label,{masks},fold_2\n0,0,1,0,0,1\n1,1,1,0,1,0\n2,0,0,1,0,2\n"
    store = prepared(tmp_path, nodes, PAIR)
    assert [rows.tolist() for rows in store.splits.values()] == [[0], [2], [1]]
    assert store.encoding["features"] == []
    assert any("splits overlap in 1 nodes" in note for note in store.notes)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("bo,52", "u9,52", r"line 6: id 'u9' is already at .*line 2"),
        ("bo,52", ",52", "line 6: id is empty"),
        ("bo,52", "bo,5x2", "line 6: age '5x2' is not a number"),
        ("fraud,test", "fraud,tset", "line 6: split 'tset' is not train, valid, test"),
        ("fraud,test", "fraud,test,more", "line 6: 8 cells, but the table has 7 columns"),
        ("Lima", '"Lima', "line 6: a quote"),
        ("city", "AGE", "two columns called 'age'"),
        ("fraud", "ok", "only the label 'ok'"),
        ("train", "test", "no labelled training node"),
    ],
)
def test_a_fault_in_the_node_table_is_named(tmp_path, old, new, message):
    with pytest.raises(DataError, match=message):
        prepared(tmp_path, NODES.replace(old, new))


def test_a_changed_file_is_noticed_even_with_its_size_and_time(tmp_path):
    config = config_of(tmp_path)
    before, stat = prepare_store(config), (tmp_path / "edges").stat()
    write(tmp_path / "edges", EDGES.replace("bo,ann", "cy,ann"))
    os.utime(config.edges, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = prepare_store(config)
    assert ("cy", "ann") in set(named_edges(after)) - set(named_edges(before))


def test_a_new_graph_is_encoded_like_the_old_one(tmp_path):
    old = prepared(tmp_path, undirected=True)
    same = prepare_like(config_of(tmp_path), old.encoding)
    assert np.array_equal(same.features, old.features)
    nodes = "vip,city,score,age,id\nfalse,Paris,0.25,59,n1\n,OSLO,1,,n2\n"
    new = prepare_like(config_of(tmp_path / "new", nodes, "src,dst,amount\nn1,n2,\n"), old.encoding)
    np.testing.assert_allclose(new.features[0, :6], [3, 0, old.features[1, 2], 0, 0, 0], atol=1e-6)
    assert new.features[1, 3] == 1
    assert (new.class_names, new.num_edges, new.features.shape[1]) == (old.class_names, 2, old.features.shape[1])
    with pytest.raises(ConfigError, match="needs the column 'age'"):
        prepare_like(config_of(tmp_path / "new", nodes.replace("age", "height"), "src,dst,amount\n"), old.encoding)


def test_paths_become_absolute_and_inputs_are_listed_unread(tmp_path, in_tmp_path):
    parts = [write(tmp_path / f"e{i}.csv", "") for i in (1, 2)]
    config = DataConfig(edges="e*.csv", nodes="n.csv", features=["age", "x.npy"], cache="s3://bucket/stores")
    assert config.absolute().features == ["age", str(tmp_path / "x.npy")]
    assert config.absolute().cache == "s3://bucket/stores"
    assert list(map(str, input_files(config))) == [*parts, str(tmp_path / "n.csv"), str(tmp_path / "x.npy")]


def test_tolokers_needs_only_its_label_named():
    folder = shared_data("tolokers")
    files = {"nodes": str(folder / "nodes.csv"), "edges": str(folder / "edges.csv.gz")}
    store = prepare_store(DataConfig(**files, label=["label"], undirected=True))
    assert (store.features.shape, store.num_edges, len(store.splits["train"])) == ((11_758, 10), 1_038_000, 5879)
