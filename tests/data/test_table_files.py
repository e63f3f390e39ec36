import bz2
import gzip
import io
import lzma
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from distgnn.api.listed_ids import listed_nodes, listed_pairs
from distgnn.data.config import DataConfig
from distgnn.data.prepare import prepare_store
from distgnn.data.tables import csv_rows
from distgnn.data.tables.id_lists import read_columns
from distgnn.errors import DataError
from tests.data.stores import edges_of
from tests.data.tables import EDGES, NODES, all_ids, config_of, named_edges, prepared, write, zipped
from tests.support import shared_data

pytestmark = pytest.mark.heavy


def german(text):
    return text.replace(",", ";").replace(".", ",")


def columns(text):
    options = pyarrow.csv.ConvertOptions(strings_can_be_null=True)
    return pyarrow.csv.read_csv(io.BytesIO(text.encode()), convert_options=options).to_pydict()


def header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


FORMS = {
    "semicolons and decimal commas": german,
    "thousands": lambda text: re.sub(r"1(\d{3},)", r"1.\1", german(text)),
    "quoted thousands": lambda text: re.sub(r"1(\d{3}\.\d+)", r'"1,\1"', text),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "a separator line": lambda text: "sep=;\n" + german(text),
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "two colons": lambda text: text.replace(",", "::"),
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "upper case": lambda text: header(str.upper)(text.replace("train", "TRAIN").replace("true", "True")),
    "spaces": lambda text: text.replace(",", " , ").replace("\n", " \n"),
    "quotes after spaces": lambda text: re.sub(r",([^,\n]+)", r', "\1"', text),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n", 2) + ",,\n \n",
    "a title": lambda text: "Accounts, as of May\n\n" + text,
    "a padded title": lambda text: "Export" + "," * text.partition("\n")[0].count(",") + "\n" + text,
    "comments": lambda text: "# made today\n" + text + "# the end\n",
    "trailing commas": lambda text: text.replace("\n", ",\n"),
    "an index": lambda text: "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(text.splitlines())),
    "the header again": lambda text: text + text.partition("\n")[0],
    "accents apart": lambda text: unicodedata.normalize("NFD", text),
    "val": lambda text: text.replace("valid", "val"),
    "words for missing": lambda text: text.replace("7,,", "7,N/A,").replace("u9,\n", "u9,NaN\n"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode(), 1),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
    "zstd": lambda text: pa.compress(text.encode(), "zstd", asbytes=True),
    "zip": zipped,
    "Parquet": columns,
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("clean")).fingerprint


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them_give_the_same_store(tmp_path, clean, form):
    assert prepared(tmp_path, FORMS[form](NODES), FORMS[form](EDGES)).fingerprint == clean


@pytest.mark.parametrize("form", [str, columns])
def test_many_files_are_one_table_in_the_order_of_their_numbers(tmp_path, clean, form):
    head, *rows = EDGES.splitlines(keepends=True)
    for number, part in {2: rows[:2], 10: rows[2:4], 11: rows[4:5], 12: rows[5:]}.items():
        text = head + "".join(part)
        write(tmp_path / "parts" / f"part-{number}", form(text) if form is str or number > 10 else typed(text))
    write(tmp_path / "parts" / "_SUCCESS", "x")
    for given in ("parts", "parts/part-*"):
        assert (
            prepare_store(DataConfig(**vars(config_of(tmp_path)) | {"edges": str(tmp_path / given)})).fingerprint
            == clean
        )


def test_folder_names_give_columns(tmp_path):
    for split, src in (("train", [0, 1]), ("test", [2])):
        write(tmp_path / f"split={split}" / "0.parquet", {"src": src, "dst": [node + 3 for node in src]})
    store = prepare_store(DataConfig(edges=str(tmp_path)), "link")
    assert store.ids(store.splits["test"].ravel()).to_pylist() == [2, 5]


def typed(text):
    """Ids that all look like numbers stay text."""
    rows = [line.split(",") for line in text.splitlines()[1:]]
    return {"dst": [row[1] for row in rows], "src": [row[0] for row in rows], "amount": [float(row[2]) for row in rows]}


def test_the_store_does_not_depend_on_where_blocks_end(tmp_path, monkeypatch):
    edges = "src,dst,memo,w\r\n" + "".join(f'n{i % 7},m{i % 11},"é\r\n""{i}""",{i}.5\r\n' for i in range(40))
    whole = prepared(tmp_path / "whole", None, edges)
    monkeypatch.setattr(csv_rows, "BLOCK_BYTES", 37)
    assert prepared(tmp_path / "parts", None, edges).fingerprint == whole.fingerprint
    assert whole.num_edges == 40
    with pytest.raises(DataError, match="line 82: dst is empty"):
        prepared(tmp_path / "bad", None, edges + "n1,,x,1\r\n")


def test_a_number_that_may_have_decimals_or_thousands_needs_a_choice(tmp_path):
    edges = "src;dst;w\nbo;cy;1.234\nbo;cy;5\n"
    with pytest.raises(DataError, match=r"line 2: w '1.234' may have decimals or thousands. Set data\.decimal"):
        prepared(tmp_path, None, edges)
    assert prepared(tmp_path, None, edges, decimal="comma").graph.edge_data["w"].tolist() == [1234, 5]


@pytest.mark.parametrize(
    "text",
    [
        "# Directed graph: x.txt\n# Nodes: 3 Edges: 3\n# FromNodeId\tToNodeId\n30\t4\n4\t1000\n1000\t30\n",
        "% konect\n  30   4\n   4 1000 \n# note\n1000  30",
        "30,4\n4,1000\n1000,30\n",
    ],
)
def test_edge_lists_need_no_header_and_no_node_table(tmp_path, text):
    store = prepared(tmp_path, None, text)
    assert all_ids(store) == [30, 4, 1000]
    assert named_edges(store) == [(4, 1000), (30, 4), (1000, 30)]


def test_a_first_row_that_may_be_an_edge_is_never_lost(tmp_path):
    with pytest.raises(DataError, match=r"may be a header or an edge. Set data\.header"):
        prepared(tmp_path, edges="ann,bo\nu9,7\n")
    assert named_edges(prepared(tmp_path, edges="ann,bo\nu9,7\n", header=False)) == [("ann", "bo"), ("u9", "7")]
    with pytest.raises(DataError, match="may be a header or an edge"):
        prepared(tmp_path, None, "ann,bo\ncy,di\ned,flo\ngil,hal\nhal,ida\n")
    assert prepared(tmp_path, None, "follower,followed\ncy,di\ndi,flo\n").num_edges == 2


@pytest.mark.parametrize("name", ["karate", "west0067", "jagmesh7"])
def test_matrix_market_files_agree_with_scipy(name):
    path = shared_data("matrices") / f"{name}.mtx"
    store, matrix = (
        prepare_store(DataConfig(edges=str(path)), need_labels=False),
        pytest.importorskip("scipy.io").mmread(path),
    )
    dense = np.zeros(matrix.shape)
    np.add.at(dense, tuple(edges_of(store).T), store.graph.edge_data.get("weight", 1))
    np.testing.assert_allclose(dense, matrix.toarray(), rtol=1e-6)
    assert all_ids(store) == list(range(1, len(dense) + 1))


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("3 3 2\n1 2\n", "has 1 entries, but declares 2"),
        ("3 3 1\n1 4\n", 'line 3: dst "4" is not a row'),
        ("3 4 1\n1 2\n", "is square"),
        ("99999999999 99999999999 1\n1 2\n", "the limit for tables is 2,147,483,647"),
    ],
)
def test_a_wrong_matrix_is_refused(tmp_path, rest, message):
    with pytest.raises(DataError, match=message):
        prepared(tmp_path, None, "%%MatrixMarket matrix coordinate pattern general\n" + rest)


@pytest.mark.parametrize("layout", [np.asarray, np.transpose])
def test_numpy_files_make_a_graph(tmp_path, layout):
    arrays = {"edges": layout([[0, 1], [3, 1], [1, 2]]), "features": np.eye(5), "label": [0, 1, -1, 1, 0]}
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    paths = {name: [str(tmp_path / f"{name}.npy")] for name in ("features", "label")}
    store = prepare_store(DataConfig(edges=str(tmp_path / "edges.npy"), scale=False, **paths))
    assert (named_edges(store), store.labels.tolist()) == ([(0, 1), (1, 2), (3, 1)], arrays["label"])
    assert np.array_equal(store.features, np.eye(5))
    np.save(tmp_path / "features.npy", np.array([{}] * 5))
    with pytest.raises(DataError, match=r"features\.npy is not a whole \.npy file of numbers"):
        prepare_store(DataConfig(edges=str(tmp_path / "edges.npy"), **paths))


@pytest.mark.parametrize("form", ["gzip", "bzip2", "xz", "zstd", "zip", "Parquet"])
def test_a_cut_off_file_is_named_and_a_rerun_recovers(tmp_path, clean, form):
    config = config_of(tmp_path, edges=FORMS[form](EDGES))
    whole = (tmp_path / "edges").read_bytes()
    write(tmp_path / "edges", whole[:-12])
    with pytest.raises(DataError, match="edges is cut off or damaged"):
        prepare_store(config)
    write(tmp_path / "edges", whole)
    assert prepare_store(config).fingerprint == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: "\n\n", "is empty"),
        (lambda: '{"src": 1, "dst": 2}\n', "looks like JSON"),
        (lambda: b"src,dst\n\x00\x01,2\n", "is not text"),
        (lambda: b"src,dst\n\x81,2\n", r"line 2: .*data\.text_encoding"),
        (lambda: ",".join(f"c{i}" for i in range(20_001)), "the limit is 20,000"),
        (lambda: gzip.compress(b"x" * (20 << 20), 1), "a line of over 16 MB"),
    ],
)
def test_what_is_no_table_is_refused(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        prepared(tmp_path, None, content())


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("007\n7\n", [["007", "7"]]),
        ("Id\r\nann lee\r\n\r\nbo\r\n".encode("utf-8-sig"), [["ann lee", "bo"]]),
        ("ann\nbo\n", [["ann", "bo"]]),
        ("account\n4\n5\n", [["4", "5"]]),
        ("u9\n", [["u9"]]),
        ("score;id\n0,5;a\n", [["a"]]),
        ({"id": [4, 5]}, [["4", "5"]]),
        ("dst,src\na,b\n", [["b"], ["a"]]),
        ("ann bo\ncy di\n", [["ann", "cy"], ["bo", "di"]]),
        ("src,dst\n", [[], []]),
    ],
)
def test_lists_of_ids_and_pairs_are_read_as_text(tmp_path, content, expected):
    found, _ = read_columns(write(tmp_path / "list", content), len(expected), DataConfig())
    assert [column.to_pylist() for column in found] == expected


def test_a_first_line_that_names_a_node_is_no_header(tmp_path):
    store = prepared(tmp_path)

    def ids_of(listed):
        return store.ids(listed.rows_in(store, [0])).to_pylist()

    for text in ("ann\n7\n", "ann,Oslo\n7,Lima\n", "name,town\nann,Oslo\n7,Lima\n"):
        assert ids_of(listed_nodes(write(tmp_path / "list", text), DataConfig(), {})) == ["ann", "7"]
    pairs = listed_pairs(write(tmp_path / "list", "ann,bo\nu9,7\n"), DataConfig(), {})
    assert [ids_of(ends) for ends in pairs] == [["ann", "u9"], ["bo", "7"]]
