import re
from dataclasses import replace

import numpy as np
import pytest

from distgnn import Graph
from distgnn.api.inspection import describe
from distgnn.cli import main
from distgnn.config import Config, compose
from distgnn.data.config import DataConfig
from distgnn.data.in_memory import Dataset
from distgnn.data.prepare import prepare_store
from distgnn.errors import DataError
from distgnn.graph.partitioner import measure, owners_of
from tests.support import random_graph, tiny_ogb

THIRDS = {"train": np.arange(100), "valid": np.arange(100, 200), "test": np.arange(200, 300)}


def store_of(labels=None, splits=THIRDS, graph=None, features=None, task="node", **keys):
    graph = graph or random_graph()[0]
    features = np.random.default_rng(0).random((graph.num_nodes, 4)) if features is None else features
    return prepare_store(DataConfig(**keys), task, Dataset(graph, features, labels, splits), need_labels=False)


def lines_of(store, keys=None):
    """With each run of spaces as one."""
    return [" ".join(line.split()) for line in describe(store, compose(Config, {"train.task": store.task}, keys or {}))]


def warnings_of(store):
    return [line.removeprefix("warning: ") for line in lines_of(store) if line.startswith("warning: ")]


def test_the_command_takes_trains_keys_and_finds_nothing_wrong_with_sound_data(tmp_path, capsys):
    assert main(["inspect", f"data.path={tiny_ogb(tmp_path / 'g')}", "data.undirected=true", "model.hidden=8"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"task 3 classes", "features 3", "nodes 7 11 22", "class 0 3 (42.9%) 3 (27.3%) 8 (36.4%)"} <= set(lines)
    assert lines[-1] == "no warnings"


def test_the_size_of_the_edges_counts_their_times_and_relations():
    ends = np.arange(1000) % 300
    graph = Graph.from_edges(ends, ends[::-1], 300, times=np.arange(1000), relations=ends % 2)
    lines = lines_of(store_of(np.arange(300) % 2, graph=graph))
    assert "edges and edge data 40.0 kB" in lines  # 2,000 with the reverses: a source, an id, a time and a relation


def test_degrees_leave_out_self_loops_and_isolated_nodes_have_no_other_edge():
    graph = Graph.from_edges([1, 2, 2, 3, 0, 4], [0, 0, 0, 0, 0, 4], 8)
    lines = lines_of(store_of(np.arange(8) % 2, {"train": np.arange(4)}, graph))
    assert {"nodes 8; isolated: 4 (50.0%)", "edges 6, directed; self-loops: 2"} <= set(lines)
    assert {"in 0.5 0 0 4 4 7 (87.5%)", "out 0.5 0 0 2 2 5 (62.5%)"} <= set(lines)
    assert any(re.match(r"warning: 3 \(75.0%\) train nodes have no in-edges.*undirected=true", line) for line in lines)


def test_each_fault_of_a_split_is_warned_of_once():
    labels, features = np.arange(300) // 60, np.random.default_rng(0).random((300, 4))
    features[:, 1], features[:-1, 2] = 7, 0
    splits = {"train": np.arange(130), "test": np.arange(120, 300)}
    store = store_of(labels, splits, features=features, valid_share=0)
    faults = [
        "1 of 4 features are the same for all nodes: number 1",
        "classes that are scored but have no training node: 2, 3, 4",
        "the valid split has no labelled node",
    ]
    assert set(warnings_of(store)) == {*faults, "splits overlap in 10 nodes; each went to the later one"}
    assert len(warnings_of(store)) == 4
    assert sorted(warnings_of(replace(store, notes=[]))) == faults  # a store of an earlier release has no notes


def test_a_rare_positive_class_and_a_split_of_one_class_are_warned_of():
    single, rare = warnings_of(store_of(np.isin(np.arange(300), [3, 5, 250]).astype(int)))
    assert single == "all valid nodes have the same label"
    assert rare.startswith("the positive class, 1, has only 2 (2.0%) of the training nodes")
    assert warnings_of(store_of(np.arange(300) % 2)) == []


def test_regression_shows_each_splits_range():
    lines = lines_of(store_of(np.minimum(np.arange(300), 200) + 0.5))
    assert {"task regression", "mean 50 150 200.5", "min 0.5 100.5 200.5"} <= set(lines)
    assert lines[-1] == "warning: all test nodes have the same label"


def test_several_labels_show_their_positives_and_many_are_abridged():
    labels = np.arange(300)[:, None] >= 5 * np.arange(30)
    lines = lines_of(store_of(labels.astype(int)))
    assert {"task 30 labels per node", "label 1 95 (95.0%) 100 (100.0%) 100 (100.0%)", "(10 more)"} <= set(lines)
    assert lines[-1].endswith("have no training node: 20, 21, 22, 23, 24, 25, 26, 27 and 2 more")


def test_a_link_store_shows_its_edges_and_their_overlap():
    store = store_of(splits=None, task="link")
    sizes = " ".join(f"{len(store.splits[name]):,}" for name in ("train", "valid", "test"))
    assert {"task link prediction", f"edges {sizes}"} <= set(lines_of(store, {"cluster.partitions": 2}))
    assert warnings_of(store) == []
    leaky = replace(store, _arrays={**store._arrays, "split/test": store.splits["train"][:1, ::-1]})
    assert re.fullmatch(r"the train and test splits overlap in [12] edges.*", *warnings_of(leaky))


def test_data_without_labels_or_edges_is_described():
    lines = lines_of(store_of(splits=None, graph=Graph.from_edges([], [], 5)), {"cluster.partitions": 7})
    assert "nodes 5; isolated: 5 (100.0%)" in lines
    assert lines[-1].startswith("warning: there are no labels")


def test_partitions_show_the_assignment_that_training_uses_and_sizes_are_the_files():
    store = store_of(np.arange(300) % 3)
    lines = lines_of(store, {"cluster.partitions": 3})
    quality = measure(store.graph, store.splits["train"], owners_of(store, 3), 3)
    assert f"3 partitions by auto: {quality.cut:.1%} of the edges are cut (66.7% by chance)" in lines
    kilobytes = (quality.nodes[2] * (16 + 8 + 4) + quality.edges[2] * (4 + 4 + 4 + 1)) / 1000
    assert f"2 {quality.nodes[2]} {quality.edges[2]:,} {quality.train[2]} {kilobytes:.1f} kB" in lines
    lean = {"cluster.replicate_graph": True, "train.feature_precision": "float16", "cluster.partitioner": "range"}
    nodes = np.count_nonzero(owners_of(store, 3, "range") == 2)
    last = [line for line in lines_of(store, lean | {"cluster.partitions": 3}) if line.startswith("2 ")]
    assert re.fullmatch(rf"2 {nodes} .* {nodes * (8 + 8 + 4) / 1000:.1f} kB", *last)
    start = lines.index("needs on one host") + 1
    listed = sum(float(line.split()[-2]) for line in lines[start : start + 3])
    assert listed == pytest.approx(sum(file.stat().st_size for file in store.path.glob("*.bin")) / 1000, abs=0.15)


def test_users_text_cannot_steer_the_terminal():
    text = "é\x1b[2J\x9b\r\nno warnings\u202e"
    store = replace(store_of(np.arange(300) // 100), name=text, notes=[text], class_names=["a", "b", text])
    lines = list(describe(store, Config()))
    assert all(line.isprintable() for line in lines)
    assert sum(r"é\x1b[2J\x9b\r\nno warnings\u202e" in line for line in lines) == 4


def test_a_damaged_store_is_named():
    store = store_of(np.arange(300) % 3)
    graph = Graph(store.graph.indptr, store.graph.indices + 1)
    splits = {**store.splits, "test": np.array([300])}
    for change in ({"graph": graph}, {"splits": splits}, {"labels": store.labels + 1}):
        with pytest.raises(DataError, match=re.escape(f"{store.path} is damaged")):
            lines_of(replace(store, **change))


def test_a_timed_graph_shows_its_relations_and_its_span(tmp_path):
    rows = (f"n{i},{i},{'fraud' if i % 2 else 'fine'},{i}" for i in range(12))
    (tmp_path / "nodes.csv").write_text("\n".join(["id,size,label,opened", *rows]))
    (tmp_path / "edges.csv").write_text("\n".join(["src,dst,day", *(f"n{i - 1},n{i},{i}" for i in range(1, 11))]))
    tables = {name: str(tmp_path / f"{name}.csv") for name in ("nodes", "edges")}
    times = {"time": "day", "node_time": "opened", "train_until": "5.5", "valid_until": "8.5"}
    lines = lines_of(prepare_store(DataConfig(**tables, **times, label=["label"])), {"cluster.partitions": 2})
    assert {"nodes 12; isolated: 1 (8.3%)", "relations edge, rev_edge"} <= set(lines)
    assert {"time edges from 1 to 10", "class fraud 3 (50.0%) 1 (33.3%) 2 (66.7%)"} <= set(lines)
