"""Inputs that are easily read as something else, or that would let a label into the features."""

import io
import zipfile
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest

from distgnn.data.config import DataConfig
from distgnn.data.prepare import prepare_store
from distgnn.data.tables.dates import parse_times
from distgnn.errors import ConfigError, DataError
from tests.data.tables import EDGES, all_ids, named_edges, prepared, write
from tests.support import tiny_ogb

pytestmark = pytest.mark.heavy
FOUR = {"id": range(4), "label": [0, 1, 0, 1]}
PAIR = "src,dst\n0,1\n"


def feature_columns(store):
    return [feature["column"] for feature in store.encoding["features"]]


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("ids", "error", "message"),
    [
        ([3, 1, 2, 2, 4, 5], DataError, "row 4: account '2' is already at"),
        ([3, 1, 2, None, 4, 5], DataError, "row 4: account is empty"),
        ([5, 1, 2, 4, 6, 7], ConfigError, r"fit both the row numbers .* account\. Set data\.id"),
    ],
)
def test_a_flawed_id_column_never_gives_way_to_row_numbers(tmp_path, ids, error, message):
    with pytest.raises(error, match=message):
        prepared(tmp_path, {"account": ids, "label": [0, 1] * 3}, "src,dst\n1,2\n3,4\n")


@pytest.mark.parametrize("header", [None, False])
def test_an_edge_that_looks_like_a_header_loses_no_edges(tmp_path, header):
    pairs = [("a", "b"), ("b", "c"), ("u", "v"), ("v", "a")]
    assert named_edges(prepared(tmp_path, None, "".join(f"{a},{b}\n" for a, b in pairs), header=header)) == pairs


@pytest.mark.parametrize("rest", ["0,5", "{'weight': 1, 'colour': 2}"])
def test_a_comma_after_an_edges_ends_is_no_delimiter(tmp_path, rest):
    assert named_edges(prepared(tmp_path, None, f"0 1 {rest}\n1 2 {rest}\n")) == [(0, 1), (1, 2)]


def test_ids_may_be_groups_of_digits(tmp_path):
    assert all_ids(prepared(tmp_path, None, "12 34 56,65 43 21\n" * 2)) == ["12 34 56", "65 43 21"]


def test_a_torch_file_beside_a_split_of_nodes_is_ignored(tmp_path):
    folder = tiny_ogb(tmp_path / "in")
    write(next((folder / "split").iterdir()) / "split_dict.pt", "")
    assert prepare_store(DataConfig(path=str(folder))).task == "node"


def test_ids_are_not_garbled_by_a_guessed_encoding(tmp_path):
    russian = "src,dst\nИванов,bo\n".encode("cp1251")  # noqa: RUF001
    damaged, western = "src,dst\nZürich,Köln\n".encode() + b"caf\xe9,bo\n", "src,dst\nZürich,bo\n".encode("cp1252")
    for content, line in (russian, 2), (damaged, 3), (western, 2), (PAIR.encode("utf-16"), 1):
        with pytest.raises(DataError, match=rf"line {line}: .*data\.text_encoding"):
            prepared(tmp_path, None, content)
    assert all_ids(prepared(tmp_path, None, russian, text_encoding="cp1251")) == ["Иванов", "bo"]


def test_joined_files_may_each_have_a_byte_order_mark(tmp_path):
    assert named_edges(prepared(tmp_path, None, PAIR.encode("utf-8-sig") * 2)) == [(0, 1), (0, 1)]


def test_columns_named_like_labels_or_ids_give_no_features(tmp_path):
    nodes = {"id": range(4)} | dict.fromkeys(("is_fraud", "target", "label_code", "CustomerID", "paid"), (0, 1, 0, 1))
    edges = "src,dst,isFraud,from_is_fraud,dst_label,TransactionID,amount\n0,1,1,1,1,77,3\n"
    store = prepared(tmp_path, nodes, edges, label=["is_fraud"])
    assert (feature_columns(store), store.encoding["derived"]["columns"]) == (["paid"], ["amount"])
    assert feature_columns(prepared(tmp_path, FOUR, PAIR, label=[write(tmp_path / "y.npy", npy(FOUR["label"]))])) == []


def test_a_column_called_random_is_no_split(tmp_path):
    store = prepared(tmp_path, FOUR | {"random": [0.1, 0.2, 0.3, 0.4]}, "src,dst,random\n0,1,0.5\n", split="random")
    assert (feature_columns(store), list(store.graph.edge_data)) == (["random"], ["random"])


def test_labels_that_are_lost_get_a_warning(tmp_path):
    nodes = FOUR | {"label": ["Europe", "NA", "Asia", "Europe"], "t": [1, 2, 3, None]}
    notes = "\n".join(prepared(tmp_path, nodes, "src,dst,t\n0,1,1\n", time="t", node_time="t").notes)
    assert "1 nodes have no label" in notes
    assert "warning: 1 labelled nodes have no time" in notes


def test_times_may_have_am_and_pm():
    found = parse_times(pa.array(["1/13/2024 9:30 PM", "1/13/2024 12:30:00 AM", "1/13/2024 12:30pm"]), False)
    assert found.tolist() == [datetime(2024, 1, 13, hour, 30, tzinfo=UTC).timestamp() for hour in (21, 0, 12)]
    with pytest.raises(pa.ArrowInvalid):
        parse_times(pa.array(["1/13/2024 13:30 PM"]), False)


@pytest.mark.parametrize(
    "column",
    [["0,5 1", "2 1,5"] * 2, ["[0,5; 1]", "[2; 1,5]"] * 2, np.array([[0.5, 1], [2, 1.5]] * 2)],
)
def test_vectors_may_have_decimal_commas_or_be_tensors(tmp_path, column):
    column = column if isinstance(column, list) else pa.FixedShapeTensorArray.from_numpy_ndarray(column)
    assert prepared(tmp_path, FOUR | {"v": column}, PAIR, scale=False).features.tolist() == [[0.5, 1], [2, 1.5]] * 2


def test_an_empty_first_vector_and_an_infinite_edge_value_are_missing(tmp_path):
    store = prepared(tmp_path, FOUR | {"v": [[], *[[1, 2]] * 3]}, "src,dst,w\n0,1,inf\n", scale=False)
    assert store.features[:, :2].tolist() == [[1, 2]] * 4
    assert np.isnan(store.graph.edge_data["w"]).all()


def deflate64():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("edges.csv", PAIR)
    content = bytearray(buffer.getvalue())
    content[8] = content[content.find(b"PK\1\2") + 10] = 9
    return content


@pytest.mark.parametrize(
    ("columns", "edges", "keys", "message"),
    [
        (
            {"t": [2021] * 4},
            {"src": [0], "dst": [1], "t": [date(2021, 1, 1)]},
            {"time": "t"},
            "t has dates.*t has plain",
        ),
        ({}, PAIR, {"time": "src"}, "more than one of an edge's end, time"),
        ({"split": [["train"]] * 4}, PAIR, {}, "split does not hold train, valid and test"),
        ({"city": pa.array([b"\xff"] * 4).view(pa.string())}, PAIR, {}, "nodes is cut off or damaged"),
        ({}, npy(np.ones((3, 2), np.float16)), {}, "Save it as integers"),
        ({}, deflate64(), {}, "packed in a way that cannot be read"),
    ],
    ids=range(6),
)
def test_unusable_columns_and_files_get_a_clear_error(tmp_path, columns, edges, keys, message):
    with pytest.raises((ConfigError, DataError), match=message):
        prepared(tmp_path, FOUR | columns, edges, **keys)


@pytest.mark.parametrize(("key", "shape", "message"), [("label", 0, "has 0"), ("features", (4, 0), "no columns")])
def test_an_empty_array_gets_a_clear_error(tmp_path, key, shape, message):
    with pytest.raises(DataError, match=message):
        prepared(tmp_path, FOUR, PAIR, **{key: [write(tmp_path / "a.npy", npy(np.zeros(shape)))]})


def test_a_delta_table_is_refused(tmp_path):
    write(tmp_path / "edges" / "part-0", EDGES)
    write(tmp_path / "edges" / "_delta_log" / "0.json", "{}")
    with pytest.raises(DataError, match="is a Delta table"):
        prepare_store(DataConfig(edges=str(tmp_path / "edges")), "link")
