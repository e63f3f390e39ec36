"""Each data key, with each source and task, changes the outcome or is refused by name."""

from dataclasses import fields, replace

import numpy as np
import pytest

from distgnn import Graph
from distgnn.data.config import PLACE_KEYS, SOURCE_KEYS, DataConfig
from distgnn.data.generator import GeneratorConfig
from distgnn.data.in_memory import Dataset
from distgnn.data.prepare import prepare_store
from distgnn.errors import ConfigError, DataError
from distgnn.graph.folder import read_manifest
from tests.data.tables import config_of, prepared, write
from tests.support import tiny_ogb

pytestmark = pytest.mark.heavy
PAIRS = np.random.default_rng(0).integers(0, 40, (120, 2)).repeat([2] + [1] * 119, axis=0)
LABELS = np.arange(40) % 2
PARTS = ["train"] * 25 + ["valid"] * 5 + ["test"] * 10
NODES = "id,code,x,age,other,label,split\n" + "".join(
    f'{i},{39 - i},{i * 7 % 11}.5,{i % 5},"{"éb"[i % 3 > 0]}",{LABELS[i]},{PARTS[i]}\n' for i in range(40)
)
EDGES = "src,dst,w,ts\n" + "".join(f"{a},{b},{i % 7}.5,{i}\n" for i, (a, b) in enumerate(PAIRS)) + '0,"é",1,200\n'
CUTS = {"time": "ts", "train_until": 10, "valid_until": 30}
# What each key is tried with. The first value is its own, and any others are keys that it needs.
TRIALS = {
    "schema": {"schema": {"nodes": {"skip": True}}},
    "nodes": {"nodes": "other.csv"},
    "src": {"src": "dst"},
    "dst": {"dst": "src"},
    "id": {"id": "code"},
    "bipartite": {"bipartite": True},
    "relation": {"relation": "w"},
    "target": {"target": "user"},
    "label": {"label": ["other"]},
    "label_kind": {"label_kind": "number"},
    "unlabelled": {"unlabelled": ["1"]},
    "positive": {"positive": "0"},
    "features": {"features": ["x"]},
    "categorical": {"categorical": ["age"]},
    "edge_features": {"edge_features": ["ts"]},
    "structural": {"structural": True},
    "scale": {"scale": False, "structural": True},
    "unknown_nodes": {"unknown_nodes": "drop"},
    "repeats": {"repeats": "sum"},
    "header": {"header": False},
    "decimal": {"decimal": "comma"},
    "quotes": {"quotes": "none"},
    "text_encoding": {"text_encoding": "cp1252"},
    "undirected": {"undirected": True},
    "reverse": {"reverse": True, "time": "none"},  # timed edges get their reverses anyway
    "split": {"split": "age"},
    "valid_share": {"valid_share": 0.4},
    "test_share": {"test_share": 0.4},
    "split_seed": {"split_seed": 1},
    "time": CUTS,
    "node_time": {"node_time": "code", "time": "ts"},
    "train_until": CUTS | {"train_until": 20},
    "valid_until": CUTS | {"valid_until": 20},
    "test_until": CUTS | {"test_until": 100},
    "label_delay": {"label_delay": 3},
}
NEEDED = {"scale": {"structural": True}, "node_time": {"time": "ts"}, "reverse": {"time": "none"}}
NEEDED |= dict.fromkeys(("train_until", "valid_until", "test_until"), CUTS)


def source(name, folder):
    if name == "text":
        return config_of(folder, NODES, EDGES, unknown_nodes="add"), None
    if name == "parquet":
        np.save(folder / "y.npy", LABELS)
        np.save(folder / "x.npy", np.arange(40.0))
        edges = {"src": PAIRS[:, 0], "dst": PAIRS[:, 1], "ts": range(121), "w": [f"{i},5" for i in range(121)]}
        return config_of(folder, None, edges, label=[str(folder / "y.npy")], features=[str(folder / "x.npy")]), None
    if name == "generated":
        return DataConfig(generate=GeneratorConfig(40, 120, 2, 2), undirected=False), None
    if name == "memory":
        return DataConfig(), Dataset(Graph.from_edges(*PAIRS.T, 40), np.eye(40), LABELS)
    config = DataConfig(path=str(tiny_ogb(folder / "ogb", edges=PAIRS, labels=LABELS)))
    return config if name == "ogb" else DataConfig(path=str(prepare_store(config).path)), None


def outcome(config, task, own):
    try:
        config.check(own is not None)
        return read_manifest(prepare_store(config, task, own, show_notes=False).path)["arrays"]
    except (ConfigError, DataError) as error:
        return str(error)


def test_every_key_has_a_trial():
    assert {field.name for field in fields(DataConfig)} == {*TRIALS, *SOURCE_KEYS, *PLACE_KEYS}


@pytest.mark.parametrize("task", ["node", "link"])
@pytest.mark.parametrize("name", ["text", "parquet", "ogb", "generated", "memory", "store"])
def test_no_key_is_ignored(tmp_path, in_tmp_path, name, task):
    config, own = source(name, tmp_path)
    config = replace(config, label=[]) if task == "link" else config
    write(tmp_path / "other.csv", NODES + "40,40,1.5,1,b,0,train\n")
    assert isinstance(outcome(config, task, own), dict)
    ignored = set()
    for key, keys in TRIALS.items():
        without = outcome(replace(config, **NEEDED.get(key, {})), task, own)
        if outcome(replace(config, **keys), task, own) == without and "data." not in without:
            ignored.add(key)
    # These ask for what holds anyway: all of the file's ids are known, and its commas are decimal ones.
    assert ignored == ({"unknown_nodes", "decimal"} if name == "parquet" else set())


def test_a_share_is_carved_from_a_given_training_split(tmp_path):
    store = prepared(tmp_path, NODES.replace("valid", "train"), EDGES, unknown_nodes="add", valid_share=0.5)
    train, valid, test = (nodes.tolist() for nodes in store.splits.values())
    assert (sorted(train + valid), test) == (list(range(30)), list(range(30, 40)))
    assert 8 <= len(valid) <= 22
    with pytest.raises(ConfigError, match=r"data\.test_share=0\.3 would have no effect"):
        prepared(tmp_path, NODES, EDGES, unknown_nodes="add", test_share=0.3)


def test_a_store_takes_the_keys_that_it_was_prepared_with(tmp_path):
    config = config_of(tmp_path, structural=True, label=["label"])
    store = prepare_store(config)
    assert prepare_store(replace(config, path=str(store.path), src="src")).path == store.path
