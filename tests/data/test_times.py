from datetime import date

import numpy as np
import pytest

from distgnn.errors import ConfigError, DataError
from tests.data.stores import edges_of, pairs_of
from tests.data.tables import all_ids, prepared

pytestmark = pytest.mark.heavy
CUTS = {"time": "t", "train_until": 10, "valid_until": 20, "test_until": 30}
NODES = "id,t,x,label\n" + "".join(f"{i},{i},{i % 4},{i % 2}\n" for i in range(32))
EDGES = "src,dst,t,amount\n" + "".join(f"{i},{i // 2},{i},{i % 5}\n" for i in range(32))


def known_edges(store, time):
    """The sorted (edge id, relation, encoded features) of the edges that an example at this time can see."""
    graph = store.graph
    seen = graph.times < time
    columns = (graph.edge_ids[seen], graph.relations[seen], graph.edge_data["features"][seen])
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


def test_later_rows_change_nothing_that_an_earlier_example_sees(tmp_path):
    future = "".join(f"0,{node},20,9999\n" for node in range(1, 32, 2))
    plain, planted = (prepared(tmp_path, NODES, EDGES + more, **CUTS) for more in ("", future))
    assert np.array_equal(plain.features, planted.features)
    assert known_edges(plain, 20) == known_edges(planted, 20)
    assert known_edges(plain, 21) != known_edges(planted, 21)


def test_rows_are_sorted_by_relation_and_time_and_repeats_stay(tmp_path):
    edges = "src,dst,kind,time\n1,0,b,5\n2,0,a,7\n1,0,a,3\n1,0,a,9\n0,2,a,1\n"
    store = prepared(tmp_path, None, edges, relation="kind")
    row = slice(*store.graph.indptr[all_ids(store).index(0) :][:2])
    assert store.relation_names == ["a", "b", "rev_a", "rev_b"]
    assert store.graph.relations[row].tolist() == [0, 0, 0, 1, 2]
    assert store.graph.times[row].tolist() == [3, 7, 9, 5, 1]
    assert store.graph.edge_ids[row].tolist() == [2, 1, 3, 0, 4]


def test_a_node_is_asked_at_its_own_time_or_else_at_its_cut(tmp_path):
    own, at_cuts = prepared(tmp_path, NODES, EDGES, **CUTS), prepared(tmp_path, NODES, EDGES, node_time="t", **CUTS)
    assert (own.num_nodes, own.node_times.tolist()) == (32, list(range(32)))
    assert own.seeds["valid"].times.tolist() == list(range(10, 20))
    assert at_cuts.node_times.tolist() == [10] * 10 + [20] * 10 + [30] * 10 + [32] * 2
    assert [feature["column"] for feature in own.encoding["features"]] == ["x"]
    assert own.encoding["derived"] is None
    assert not prepared(tmp_path, NODES, EDGES, time="none").timed


def test_a_split_against_time_keeps_held_out_edges_from_training(tmp_path):
    rows = [f"{i % 9},{(i + 4) % 9},{i},{'test' if i % 4 == 0 else 'train'}\n" for i in range(40)]
    store = prepared(tmp_path, None, "src,dst,time,split\n" + "".join(rows), "link")
    is_held_out = store.graph.edge_ids % 4 == 0
    assert store.seeds["test"].times.tolist() == store.seeds["test"].edge_ids.tolist() == list(range(0, 40, 4))
    assert store.graph.times[is_held_out].min() >= store.seeds["train"].times.max()
    assert np.array_equal(store.graph.times[~is_held_out], store.graph.edge_ids[~is_held_out])


def test_negatives_have_appeared_and_do_not_depend_on_later_rows(tmp_path):
    rows = "".join(f"{i % 7},{i // 3},{i}\n" for i in range(60))
    later = "".join(f"{100 + i},{200 + i},{70 + i}\n" for i in range(9))
    found = []
    for text in (rows, later + rows):
        store = prepared(tmp_path, None, "user_id,item_id,time\n" + text, "link", train_until=30, valid_until=60)
        negatives, seeds = store.negative_pairs["valid"], store.seeds["valid"]
        assert (store.types_of(negatives) == [0, 1]).all()
        assert (store.first_times[negatives[:, 1]] < seeds.times).all()
        assert (negatives[:, 1] != seeds.nodes[:, 1]).all()
        found.append(store.ids(negatives[:, 1]).to_pylist())
    assert found[0] == found[1]


def test_times_in_different_units_are_refused(tmp_path):
    start = 1_700_000_000
    edges = "src,dst,t\n" + "".join(f"{i},{i // 2},{start + i}\n" for i in range(8))
    for opened in (1000 * start, "2024-01-01"):
        nodes = "id,opened,label\n" + "".join(f"{i},{opened},{i % 2}\n" for i in range(8))
        with pytest.raises(DataError, match=r"t has seconds.*opened has (milliseconds|dates)"):
            prepared(tmp_path, nodes, edges, time="t", node_time="opened")
    with pytest.raises(DataError, match="t mixes seconds and milliseconds"):
        prepared(tmp_path, None, f"{edges}1,2,{1000 * start}\n", "link", time="t")
    assert prepared(tmp_path, None, edges, time="t").clock.duration("2h", "sampler.window") == 7200


def test_without_cuts_or_node_times_the_shares_and_first_edges_decide(tmp_path):
    nodes = "id,label\n" + "".join(f"{i},{i % 2}\n" for i in range(10))
    store = prepared(tmp_path, nodes, "src,dst,t\n" + "".join(f"{i},9,{9 - i}\n" for i in range(10)), time="t")
    assert [store.rows_of_nodes(nodes).tolist() for nodes in store.splits.values()] == [
        [4, 5, 6, 7, 8, 9],
        [2, 3],
        [0, 1],
    ]


@pytest.mark.parametrize(
    "days",
    [
        [date(2024, 1, day) for day in (1, 1, 2, 2, 3, 3)],
        ["01/01/2024", "1/1/2024 9:30", "02/01/2024", "2/1/2024", "03/01/2024", "13/01/2024"],
        ["01/01/2024", "1/1/2024", "01/02/2024", "1/2/2024", "01/03/2024", "1/13/2024"],
        ["1 Jan 2024", "01.01.2024", "January 2, 2024", "2-Jan-2024", "3.1.2024", "2024-1-4"],
        [
            "2024-01-01",
            "2024-01-02T00:30:00+01:00",
            "2024/01/02",
            "2024-01-02 23:59",
            "2024-01-03T00:00:00Z",
            "2025-01-01",
        ],
    ],
)
def test_each_row_is_a_link_of_its_own_time(tmp_path, days):
    edges = {"src": [0, 1, 2, 1, 3, 4], "dst": [1, 2, 3, 0, 2, 5], "day": days}
    store = prepared(tmp_path, None, edges, "link", time="day", train_until="2024-01-02", valid_until="2024-01-03")
    assert [pairs.tolist() for pairs in store.splits.values()] == [
        [[0, 1], [1, 2]],
        [[2, 3], [1, 0]],
        [[3, 2], [4, 5]],
    ]


def test_a_column_splits_links_and_a_pair_in_two_splits_is_held_out(tmp_path):
    edges = "src,dst,w,split\n0,1,1,train\n1,2,50,train\n2,1,50,test\n3,4,50,val\n4,5,50,\n"
    store = prepared(tmp_path, None, edges, "link", scale=False)
    assert [pairs_of(pairs) for pairs in store.splits.values()] == [
        pairs_of([pair]) for pair in ((0, 1), (3, 4), (1, 2))
    ]
    assert edges_of(store).tolist() == [[0, 1]]
    assert store.features.max() < np.log1p(50) / 2
    assert any("splits overlap in 1 pairs" in note for note in store.notes)


def test_unclear_times_are_refused(tmp_path):
    edges = "src,dst,t\n0,1,2024-01-01\n1,2,2024-01-02\n2,3,01/02/2024\n"
    with pytest.raises(DataError, match="line 4: t '01/02/2024' is not a time that can be read in just one way"):
        prepared(tmp_path, None, edges, "link", time="t")
    with pytest.raises(ConfigError, match=r"data\.train_until is 10, but must be a date"):
        prepared(tmp_path, None, edges.replace("01/02/2024", "2024-01-03"), "link", **CUTS)
    with pytest.raises(DataError, match=r"line 34: t \(empty\) is not a time"):
        prepared(tmp_path, NODES, EDGES + "1,2,,3\n", **CUTS)


def edges_with(**columns):
    return {"src": list(range(20)), "dst": [(i + 3) % 20 for i in range(20)]} | columns


@pytest.mark.parametrize("form", ["2024-{:02}", "Mon Jan {:02} 10:00:00 +0000 2024", "202401{:02}T100000"])
def test_times_that_cannot_be_read_are_not_passed_over(tmp_path, form):
    edges = edges_with(created_at=[form.format(1 + i // 2) for i in range(20)])
    with pytest.raises(DataError, match=r"created_at seems to hold times.*data\.time=none"):
        prepared(tmp_path, None, edges, "link")
    assert not prepared(tmp_path, None, edges, "link", time="none").timed


def test_days_saved_as_numbers_are_times_and_a_duration_does_not_displace_them(tmp_path):
    days = [20240101 + i for i in range(20)]
    assert prepared(tmp_path, None, edges_with(order_date=days), "link").seeds["test"].times.tolist() == days[-2:]
    with pytest.raises(ConfigError, match="several columns of times: time, order_date"):
        prepared(tmp_path, None, edges_with(order_date=days, time=[i % 7 for i in range(20)]), "link")


def test_a_named_time_column_is_refused_where_nothing_would_keep_nodes_from_later_edges(tmp_path):
    nodes = "id,x,label,split\n" + "".join(f"{i},{i % 4},{i % 2},{'train' if i % 3 else 'test'}\n" for i in range(32))
    with pytest.raises(ConfigError, match=r"each would see all edges despite data\.time"):
        prepared(tmp_path, nodes, EDGES, time="t")


def test_a_split_that_follows_time_gives_its_cuts(tmp_path):
    splits = ["train"] * 16 + ["valid"] * 8 + ["test"] * 8
    nodes = "id,x,label,split\n" + "".join(f"{i},{i % 4},{i % 2},{split}\n" for i, split in enumerate(splits))
    store = prepared(tmp_path, nodes, EDGES.replace(",t,", ",time,"))
    assert [set(seeds.times.tolist()) for seeds in store.seeds.values()] == [{16}, {24}, {32}]


@pytest.mark.parametrize(
    ("stretches", "late_node", "cuts"),
    [
        ([["train"], ["valid"], ["test"]], 3, [20, 40, 71]),
        ([["train", "valid"], ["train", "valid"], ["test"]], None, [40, 40, 60]),
        ([["train"], ["valid", "test"], ["valid", "test"]], None, [20, 60, 60]),
        ([["train", "valid", "test"]] * 3, None, [60, 60, 60]),
    ],
)
def test_a_split_that_follows_time_only_in_part_is_cut_where_it_does(tmp_path, stretches, late_node, cuts):
    splits = [names[i % len(names)] for names in stretches for i in range(20)]
    nodes = {"id": list(range(60)), "label": [i // 2 % 2 for i in range(60)], "split": splits}
    times = [70 if i == late_node else i for i in range(60)]
    store = prepared(tmp_path, nodes, {"src": nodes["id"], "dst": nodes["id"], "time": times}, src="src", dst="dst")
    assert [set(seeds.times.tolist()) for seeds in store.seeds.values()] == [{cut} for cut in cuts]
