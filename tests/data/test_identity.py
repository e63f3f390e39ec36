"""A node is its id, whatever its row, and an edge is one edge, however it is listed."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from distgnn.data.config import DataConfig
from distgnn.data.draws import Purpose, deal, draw, id_hashes
from distgnn.data.prepare import prepare_like, prepare_store
from distgnn.errors import ConfigError
from distgnn.graph import Store
from tests.data.stores import edges_of
from tests.data.tables import all_ids, config_of, named_edges, prepared

pytestmark = pytest.mark.heavy
PAIRS = list(dict.fromkeys(map(tuple, np.sort(np.random.default_rng(0).integers(0, 60, (300, 2))).tolist())))


def edge_table(rows, header="src,dst"):
    return header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def features_by_id(store):
    return dict(zip(all_ids(store), store.features.round(5).tolist(), strict=True))


def test_ids_that_differ_little_are_dealt_evenly_and_by_their_text():
    hashes = id_hashes(pa.array(np.arange(100_000)))
    assert np.array_equal(hashes[5:], id_hashes(pa.array(list(map(str, range(100_000))))[5:]))
    assert len(np.unique(hashes)) == len(hashes)
    periods = deal(draw(0, Purpose.NODE_SPLIT, hashes), (0.1, 0.3))
    np.testing.assert_allclose(np.bincount(periods) / 1e5, [0.6, 0.1, 0.3], atol=0.005)


def test_adding_and_reordering_rows_moves_no_node(tmp_path):
    def split(ids, **keys):
        store = prepared(
            tmp_path, edge_table([(i, len(str(i)) % 2) for i in ids], "id,label"), "src,dst\n0,1\n", **keys
        )
        return {str(all_ids(store)[row]): name for name, rows in store.splits.items() for row in rows}

    before = split(range(200))
    assert before.items() <= split(["new", *reversed(range(300))]).items()
    assert len(before.items() & split(range(200), split_seed=1).items()) < 120


def test_each_split_gets_both_of_two_classes(tmp_path):
    store = prepared(tmp_path, edge_table([(i, int(i < 3)) for i in range(50)], "id,label"), "src,dst\n0,1\n")
    assert [store.labels[nodes].sum() for nodes in store.splits.values()] == [1, 1, 1]


def test_each_of_a_few_classes_has_a_training_node(tmp_path):
    nodes = edge_table([(i, i // 2 if i < 20 else 10) for i in range(50)], "id,label")
    store = prepared(tmp_path, nodes, "src,dst\n0,1\n", valid_share=0.4, test_share=0.4)
    assert set(store.labels[store.splits["train"]]) == set(range(11))


def test_link_splits_negatives_and_signatures_follow_ids(tmp_path):
    def pairs(store, edges):
        return {frozenset(store.ids(edge).to_pylist()) for edge in edges}

    first, turned, grown = (
        prepared(tmp_path, None, edge_table(rows), "link", undirected=True)
        for rows in (PAIRS, [pair[::-1] for pair in PAIRS[::-1]], [(70, 71), (3, 70), *PAIRS])
    )
    assert all_ids(first) != all_ids(turned)
    assert features_by_id(first) == features_by_id(turned)
    assert pairs(first, first.negative_pairs["test"]) == pairs(turned, turned.negative_pairs["test"])
    for name, edges in first.splits.items():
        assert pairs(first, edges) == pairs(turned, turned.splits[name]) <= pairs(grown, grown.splits[name])


def test_a_new_graph_keeps_the_runs_numbers(tmp_path):
    run = prepared(tmp_path, "id,x,label\n1,1,0\n2,2,1\n3,3,0\n", "src,dst\n1,2\n", scale=False)
    config = config_of(tmp_path, "id,x\nn,9\n3,3\n1,1\n", "src,dst\nn,1\n1,3\n")
    new = prepare_like(config, run.encoding, ids=run.ids(np.arange(3)))
    assert (all_ids(new), new.input_rows.tolist()) == (["1", "2", "3", "n"], [3, 2, 0])
    assert (edges_of(new).tolist(), new.features[:, 0].tolist()) == ([[3, 0], [0, 2]], [1, 0, 3, 9])


@pytest.mark.parametrize("repeats", ["keep", "sum"])
def test_an_undirected_graph_is_the_same_however_it_is_listed(tmp_path, repeats):
    once = [(a, b, 1 + (a + b) % 3) for a, b in PAIRS] + [(a, b, w) for a, b in PAIRS[:20] for w in (2, 7)]
    turned = [(b, a, w) for a, b, w in once]
    both = once + [edge for edge in turned if edge[0] != edge[1]]
    mixed = [edge if edge[2] == 7 else other for edge, other in zip(once, turned, strict=True)]
    found = []
    for rows in (once, both, mixed):
        store = prepared(tmp_path, None, edge_table(rows, "src,dst,w"), undirected=True, repeats=repeats)
        ends = np.array(all_ids(store))[edges_of(store)]
        edges = sorted(zip(*ends.T.tolist(), store.graph.edge_data["w"].tolist(), strict=True))
        assert edges == sorted((b, a, w) for a, b, w in edges)
        assert sum(w for a, b, w in edges if a <= b) == sum(w for *_, w in once)
        assert [sorted(rows[i][:2]) for i in store.graph.edge_ids] == np.sort(ends).tolist()
        found.append((edges, features_by_id(store)))
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize(("mask", "undirected"), [("Is OK", False), ("w", True)])
def test_a_hidden_edge_leaves_no_trace_in_features(tmp_path, mask, undirected):
    nodes = edge_table([(i, i % 2) for i in range(60)], "id,label")
    shown = [(a, b, 1 + a % 4, "yes") for a, b in PAIRS]
    hidden = [(0, i, 0, "no") for i in range(1, 60, 2)]  # they mark the positive nodes
    plain, planted = (
        config_of(tmp_path / name, nodes, edge_table(rows, "src,dst,w,Is OK"), undirected=undirected)
        for name, rows in (("plain", shown), ("planted", shown + hidden))
    )
    clean, leaky = prepare_store(plain), prepare_store(planted)
    assert prepare_store(plain, masks=[mask]).path == clean.path
    assert np.array_equal(prepare_store(planted, masks=[mask]).features, clean.features)
    assert np.array_equal(prepare_like(planted, clean.encoding, masks=[mask]).features, clean.features)
    assert not np.array_equal(leaky.features, clean.features)
    with pytest.raises(ConfigError, match="has features made from edges that"):
        prepare_store(DataConfig(path=str(leaky.path)), masks=[mask])


@pytest.mark.parametrize("edge_features", [["none"], ["w"]])
def test_a_hidden_repeat_adds_nothing_to_its_sum(tmp_path, edge_features):
    nodes = edge_table([(i, i + 0.5, i % 2) for i in range(20)], "id,x,label")
    rows = [(0, 1, 100, "no"), (0, 1, 2, "yes"), (0, 1, 3, "yes"), (1, 2, 7, "no")]
    config = config_of(tmp_path, nodes, edge_table(rows, "src,dst,w,ok"), repeats="sum", edge_features=edge_features)

    def sums(masks):
        graph = prepare_store(config, masks=masks).graph
        return [graph.edge_ids.tolist()] + [graph.edge_data[name].tolist() for name in ("w", "count", "ok")]

    assert sums([]) == [[0, 3], [105, 7], [3, 1], [True, False]]
    assert sums(["ok"]) == [[0, 3], [5, 0], [2, 0], [True, False]]


def test_an_undirected_edge_has_one_generated_weight_however_it_is_listed(tmp_path):
    nodes = edge_table([(i, i % 2) for i in range(60)], "id,label")
    found = []
    for rows in (PAIRS, PAIRS[::-1] + [(b, a) for a, b in PAIRS if a != b]):
        store = prepared(tmp_path, nodes, edge_table(rows), undirected=True, random_edge_seed=0)
        weights = dict(zip(map(tuple, edges_of(store).tolist()), store.graph.edge_data["prob"], strict=True))
        assert weights == {(b, a): weight for (a, b), weight in weights.items()}
        assert len(set(weights.values())) > len(PAIRS) / 3
        found.append(weights)
    assert found[0] == found[1]


def test_a_link_store_gives_back_its_whole_graph(tmp_path):
    config = config_of(tmp_path, None, edge_table([pair for pair in PAIRS if pair[0] != pair[1]]), undirected=True)
    store = prepare_store(config, "link")
    from_input, from_store = prepare_like(config, store.encoding), prepare_like(DataConfig(), store.encoding, store)
    assert named_edges(from_store) == named_edges(from_input) != named_edges(store)
    assert features_by_id(from_store) == features_by_id(from_input)


def test_pairs_with_the_same_digits_are_split_independently(tmp_path):
    pairs = [(f"{a}x", f"{a + 500}y") for a in range(100, 300)]
    swapped = [(src[:-1] + "y", dst[:-1] + "x") for src, dst in pairs]
    store = prepared(tmp_path, None, edge_table(pairs + swapped), "link", test_share=0.5)
    tested = [src[:-1] for src in store.ids(store.splits["test"][:, 0]).to_pylist()]
    assert 130 < len(set(tested)) < 170  # three quarters of the numbers, and not half


@pytest.mark.parametrize("name", ["v2_link", "v2_labor", "v2_time_cuts"])
def test_a_released_encoding_gives_the_released_features_on_its_own_data(name):
    folder = Path(__file__).parents[1] / "formats" / name
    released = Store.open(next(folder.glob("cache/*/")))
    files = {key: str(path) for key in ("nodes", "edges") for path in folder.glob(f"{key}.*")}
    new = prepare_like(DataConfig(**files), released.encoding, ids=released.ids(np.arange(released.num_rows)))
    if released.task == "link":  # the other features count held-out edges now
        assert np.array_equal(new.features[:, -64:], released.features[:, -64:])
    else:
        assert np.array_equal(new.features, released.features[-released.num_rows :])
