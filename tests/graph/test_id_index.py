from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from distgnn import prepare
from distgnn.graph import Store, id_index
from distgnn.graph.id_index import IdIndex
from distgnn.graph.node_ids import find
from tests.timed_support import write

ASKED = ["7", "007", "-3", "+7", "7.0", "", None, "é", "u9", "0", "-0", "18446744073709551615", "9" * 30, "2", "40"]
KNOWN = {
    "text": pa.array(["u9", "007", "7", "é", "-3", "70", "2"], pa.large_string()),
    "integers": pa.array([40, 7, -3, 0, 2, 2**63 - 1, 5]),
    "rising": pa.array([-3, 0, 2, 5, 7, 40, 41]),
    "unsigned": pa.array([7, 2**64 - 1, 0, 3, 4, 5, 2], pa.uint64()),
    "none": None,
}


@pytest.mark.parametrize("ranges", [[(0, 7)], [(2, 5)], [(0, 2), (5, 7)], []])
@pytest.mark.parametrize("kind", KNOWN)
def test_the_index_finds_what_a_search_through_all_ids_finds(kind, ranges):
    rows = np.array([row for start, stop in ranges for row in range(start, stop)], np.int64)
    known = pa.array(rows) if KNOWN[kind] is None else KNOWN[kind].take(rows)
    index = IdIndex(KNOWN[kind], ranges, lambda build: build())
    for asked in (pa.array(ASKED), pa.array(["7", "007", "2"]), pa.array([7, 2, 99, -3]), pa.array([], pa.string())):
        assert index.find(asked).tolist() == np.append(rows, -1)[find(asked, known)].tolist()
    assert index.find(np.array(ASKED, object)).tolist() == index.find(pa.array(ASKED)).tolist()
    assert [index.find(np.array([one], object))[0] for one in ASKED] == index.find(pa.array(ASKED)).tolist()


def test_ids_with_the_same_hash_are_told_apart(monkeypatch):
    monkeypatch.setattr(id_index, "text_hashes", lambda ids, key: np.zeros(len(ids), np.uint64))
    index = IdIndex(KNOWN["text"], [(0, 7)], lambda build: build())
    assert index.find(pa.array(["2", "u9", "x", "é"])).tolist() == [6, 0, -1, 3]


@pytest.fixture
def path(tmp_path):
    names = [f"u{i}" for i in range(50)]
    edges = write(tmp_path / "edges.parquet", {"src": names, "dst": np.roll(names, 7)})
    return prepare(None, {"train.task": "link", "data.edges": edges, "data.cache": str(tmp_path / "cache")}).path


def ids_found(path):
    store = Store.open(path)
    return store.ids(store.rows_of(pa.array(["u31", "u2"]))).to_pylist()


def test_openers_at_the_same_time_share_one_kept_index(path, monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ids_found, 4 * [path])) == 4 * [["u31", "u2"]]
    assert len(list(path.glob("derived/*/ids-v1-*/"))) == 1
    monkeypatch.setattr(IdIndex, "_build", None)
    assert ids_found(path) == ["u31", "u2"]


def test_a_store_that_cannot_be_written_gets_its_index_in_memory(path):
    (path / "derived").write_text("a file in the folder's place stops root too")
    assert ids_found(path) == ["u31", "u2"]
