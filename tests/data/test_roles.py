"""Which columns are ends and ids: inferred where that is certain, and otherwise asked for."""

import numpy as np
import pytest

from distgnn.data.tables import table, two_tables
from distgnn.errors import ConfigError, DataError
from tests.data.tables import EDGES, NODES, named_edges, prepared, write

pytestmark = pytest.mark.heavy
PAIRS = np.random.default_rng(0).integers(1, 50, (150, 2)).tolist()


def rows(header, form):
    return header + "".join(form(i, a, b) + "\n" for i, (a, b) in enumerate(PAIRS))


@pytest.mark.parametrize(
    "edges",
    [
        rows("n:int,:END_ID,:START_ID\n", lambda i, a, b: f"{i % 4},{b},{a}"),
        rows("user_id,friend_id\n", lambda i, a, b: f"{a},{b}"),
        rows("", lambda i, a, b: f"{a} {b} {i % 9} {i}"),
        rows("from_user,to_user,from_zone,note\n", lambda i, a, b: f"{a},{b},{a % 5},n{i}"),
    ],
    ids=range(4),
)
def test_ends_that_are_certain_are_found(tmp_path, edges):
    assert named_edges(prepared(tmp_path, None, edges)) == sorted(map(tuple, PAIRS))


@pytest.mark.parametrize(
    "edges",
    [
        rows("", lambda i, a, b: f"{a}\t{i % 3}\t{b}"),
        rows("from_city,caller,to_city,callee\n", lambda i, a, b: f"c{a % 7},p{a},c{b % 7},p{b}"),
        rows("size,one,two\n", lambda i, a, b: f"{i % 6},{a},{b}"),
    ],
    ids=range(3),
)
def test_ends_that_are_in_doubt_are_asked_for(tmp_path, edges):
    with pytest.raises(ConfigError, match=r"data\.src"):
        prepared(tmp_path, None, edges)


def test_kinds_that_are_in_doubt_are_asked_for(tmp_path):
    shelves = rows("bookId,shelfId\n", lambda i, a, b: f"{a},{b % 9}")
    with pytest.raises(ConfigError, match=r"data\.bipartite"):
        prepared(tmp_path, None, shelves)
    assert [kind.name for kind in prepared(tmp_path, None, shelves, bipartite=True).node_types] == ["book", "shelf"]


@pytest.mark.parametrize("form", ["{:.5E}", "{:.2e}", "{:.0f}"])
def test_rounded_ids_are_refused(tmp_path, form):
    with pytest.raises(DataError, match="were rounded"):
        prepared(tmp_path, None, rows("src,dst\n", lambda i, a, b: f"{form.format(4.1e15 + a * 10)},shop{b}"))


def test_an_id_column_with_many_repeats_is_named(tmp_path):
    nodes = "x,team_id,label\n" + "".join(f"{i}.5,{i % 6},{i % 2}\n" for i in range(60))
    with pytest.raises(DataError, match="team_id '0' is already at"):
        prepared(tmp_path, nodes, "src,dst\n1,2\n3,4\n")
    nodes = "team,label\n" + "".join(f"{i % 3},{i % 2}\n" for i in range(60))
    with pytest.raises(ConfigError, match=r"its column team\. Set data\.id"):
        prepared(tmp_path, nodes, "src,dst\n1,20\n2,30\n1,40\n")


def test_a_column_may_say_that_edges_are_undirected(tmp_path):
    edges = "src,dst,kind\na,b,Undirected\nb,c,undirected\n"
    assert named_edges(prepared(tmp_path, None, edges)) == [("a", "b"), ("b", "a"), ("b", "c"), ("c", "b")]
    assert named_edges(prepared(tmp_path, None, edges, undirected=False)) == [("a", "b"), ("b", "c")]
    with pytest.raises(DataError, match=r"only some edges\. Set data\.undirected"):
        prepared(tmp_path, None, edges + "c,d,Directed\n")


def test_one_bad_cell_does_not_cost_an_edge_column(tmp_path):
    edges = EDGES.replace("4.25", "4.2S")
    with pytest.raises(DataError, match=r"line 4: amount '4\.2S' is not a number"):
        prepared(tmp_path, edges=edges)
    assert not prepared(tmp_path, edges=edges, edge_features=["none"]).graph.edge_data


def test_only_needed_columns_are_read(tmp_path, monkeypatch):
    asked, batches = set(), table.Table.batches
    monkeypatch.setattr(table.Table, "batches", lambda self, names: asked.update(names) or batches(self, names))
    prepared(tmp_path, edges="src,dst,memo,raceId,amount\nu9,7,rent,4,1\n", features=["city"])
    assert {"city", "amount"} <= asked
    assert not asked & {"memo", "raceid", "score", "vip"}


def test_input_that_changes_while_it_is_read_is_refused(tmp_path, monkeypatch):
    to_encode = two_tables.NodeTable.to_encode

    def rewrite_first(self, contents, edges):
        write(tmp_path / "nodes", NODES.replace("31", "3"))
        return to_encode(self, contents, edges)

    monkeypatch.setattr(two_tables.NodeTable, "to_encode", rewrite_first)
    with pytest.raises(DataError, match="nodes changed while it was read"):
        prepared(tmp_path, cache=str(tmp_path / "cache"))
    assert not list(tmp_path.glob("cache/*/"))
