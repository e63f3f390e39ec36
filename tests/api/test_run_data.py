"""How runs find, keep and distrust their stores."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from distgnn import Dataset, Graph, predict, prepare, train
from distgnn.api.resolve import resolve_config
from distgnn.api.run_data import store_spec, trained_on
from distgnn.cli import main
from distgnn.cluster.earlier_stores import was_made_from
from distgnn.errors import ConfigError, DataError, RunError
from distgnn.graph import Store, checksums
from distgnn.graph.folder import read_manifest
from distgnn.training.folder.checkpoint import Checkpoint
from distgnn.training.folder.run_files import read_latest
from tests.api.tables import accounts, settings, write
from tests.support import ROOT, SMALL, losses, tiny_ogb

pytestmark = pytest.mark.usefixtures("in_tmp_path")

NODES, EDGES = accounts()


@pytest.fixture
def config(tmp_path):
    """A run on tables, which stops after its first step."""
    data = {"data.cache": str(tmp_path / "cache"), "data.reverse": True}  # so that `prepare` gives the run's store
    return settings(tmp_path, "status", run__max_steps=1, train__epochs=1) | data


def stores():
    return sorted(Path("cache").resolve().glob("[!.]*/"))


def scores(run="run", overrides=None, **options):
    table = pq.read_table(predict(run, "out.parquet", overrides, **options))
    return dict(zip(table["id"].to_pylist(), table["score_fraud"].to_pylist(), strict=True))


def edit_in_place():
    """The file keeps its size."""
    table = Path("data/accounts.csv")
    table.write_text(table.read_text().replace('"de"', '"fr"', 20))


def flip_a_byte(store, array="features"):
    path = store / read_manifest(store)["arrays"][array]["file"]
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_keys_that_a_repeated_command_leaves_out_keep_the_runs_values():
    whole = train(None, SMALL | {"train.epochs": 1})
    train(None, SMALL | {"train.epochs": 1, "run.dir": "run", "run.max_steps": 3})
    with pytest.raises(RunError, match=r"model\.hidden was 16, now 8"):
        train(None, {"run.dir": "run", "model.hidden": 8})
    assert train(None, {"run.dir": "run"}).finished
    assert np.array_equal(losses("run"), losses(whole.run_dir))


def test_a_run_goes_on_and_predicts_when_its_tables_have_moved_or_are_gone(config):
    train(None, config)
    before = scores(split="test")
    shutil.move("data", "moved")
    moved = {"data.nodes": "moved/accounts.csv", "data.edges": "moved/transfers.parquet"}
    assert scores(split="test") == scores(overrides=moved, split="test") == before
    with pytest.raises(DataError, match="does not exist"):
        train(None, {"resume": "run", "data.nodes": "typo.csv"})
    assert train(None, {"resume": "run", "run.max_steps": 2}).step == 2
    assert train(None, {"resume": "run", "run.max_steps": 3} | moved).step == 3


def test_an_edited_table_is_new_data_and_the_old_store_lasts_as_long_as_its_run(config):
    train(None, config)
    (own,), before = stores(), scores()
    edit_in_place()
    assert scores() != before
    with pytest.raises(RunError, match=f"other data.*\n.*data.path={own},"):
        train(None, config)
    prepare(None, config)
    assert scores(overrides={"data.path": own}) == before
    assert train(None, {"resume": "run", "run.max_steps": 2, "data.path": own}).step == 2

    shutil.rmtree("run")
    unused = prepare(None, config).path
    edit_in_place()
    assert prepare(None, config).path in stores()
    assert not own.exists()
    assert not unused.exists()


def test_a_changed_data_key_is_named(config):
    train(None, config)
    with pytest.raises(RunError, match=r"data\.split_seed was 0, now 1"):
        train(None, config | {"data.split_seed": 1})
    with pytest.raises(ConfigError, match=r"data\.repeats is 'sum', but a new graph is encoded as the run's was"):
        scores(overrides={"data.edges": config["data.edges"], "data.repeats": "sum"})
    assert scores(overrides={key: config[key] for key in config if key.startswith("data.")}) == pytest.approx(scores())


def test_a_graph_in_memory_is_needed_again_only_once_its_store_is_gone():
    data = Dataset(Graph.from_edges(np.arange(19), np.arange(1, 20), 20), np.eye(20), np.arange(20) % 2)
    config = {"cluster.mode": "local", "run.max_steps": 1, "run.dir": "run", "data.cache": "cache"}
    train(None, config, graph=data)
    assert train(None, {"resume": "run", "run.max_steps": 2}).step == 2
    with pytest.raises(RunError, match="other data"):
        train(None, config, graph=Dataset(data.graph, 2 * data.features, data.labels))
    written = predict("run", "out.csv").read_text()
    shutil.rmtree("cache")
    for call in (lambda: predict("run", "out.csv"), lambda: train(None, "resume=run")):
        with pytest.raises(ConfigError, match=r"in memory.*graph="):
            call()
    assert predict("run", "out.csv", graph=data).read_text() == written


def test_a_store_of_the_first_format_is_known_by_the_arrays_that_it_was_made_from():
    store = Store.open(ROOT / "tests/formats/v1/store")
    graph, features, labels, splits = store.graph, store.features, store.labels, store.splits
    assert was_made_from(store, Dataset(graph, features, labels, splits))
    turned = Graph(graph.indptr, (graph.indices + 1) % graph.num_nodes)
    swapped = {**splits, "valid": splits["test"], "test": splits["valid"]}
    assert not was_made_from(store, Dataset(turned, features, labels, splits))
    assert not was_made_from(store, Dataset(graph, features + 1, labels, splits))
    assert not was_made_from(store, Dataset(graph, features, labels[::-1], splits))
    assert not was_made_from(store, Dataset(graph, features, labels, swapped))


def test_a_lost_store_of_the_first_format_is_made_again_by_that_formats_rules():
    """The fingerprints are those that the release which wrote format 1 gave this data."""

    def is_made_again(keys, fingerprint):
        config = resolve_config(None, keys)[0]
        run = Checkpoint(1, asdict(config), fingerprint, {}, {}, None, [])
        return trained_on(run).is_in(store_spec(config, resumed=run).obtain())

    generated = "493c395fb090faeb408b5489d4b8bbaf162722a6432310fe5a3495edc7af899b"
    assert is_made_again(SMALL, generated)
    assert not is_made_again(SMALL | {"data.generate.seed": 1}, generated)
    with_repeated_edges = {"data.path": tiny_ogb(Path("ogb"), binary=True), "data.undirected": True}
    assert is_made_again(with_repeated_edges, "35032912e3753936f65a19343cbb0373ad7ec1bff4d5dd5a50f89280f68d2ff1")


@pytest.mark.parametrize("damage", ["a byte", "a cut", "the manifest"])
def test_every_command_calls_a_damaged_store_damaged(config, capsys, damage):
    train(None, config)
    (store,) = stores()
    if damage == "a byte":
        flip_a_byte(store)
    elif damage == "a cut":
        (store / "0.bin").write_bytes((store / "0.bin").read_bytes()[:-1])
    else:
        (store / "manifest.json").write_text((store / "manifest.json").read_text().replace('"fraud"', '"fraue"'))
    keys = [f"{key}={value}" for key, value in config.items() if key.startswith("data.")]
    for command in (
        ["predict", "run=run", "out=out.csv"],
        ["train", "resume=run"],
        ["train", *keys],
        ["train", f"data.path={store}", "train.task=link"],
        ["prepare", *keys],
        ["inspect", *keys],
    ):
        assert main(command) == 1
        assert f"error: {store} is damaged" in capsys.readouterr().err, command
    assert stores() == [store]


def test_a_large_store_is_read_only_when_a_file_was_touched_or_by_inspect(monkeypatch):
    monkeypatch.setattr(checksums, "ALWAYS_READ_BYTES", 0)
    read, sha256 = [], checksums._sha256
    monkeypatch.setattr(checksums, "_sha256", lambda path: read.append(path) or sha256(path))
    config = SMALL | {"data.cache": "cache"}
    store = prepare(None, config).path
    assert read == []
    assert main(["inspect", f"data.path={store}"]) == 0
    assert set(read) == set(store.glob("*.bin"))
    flip_a_byte(store)
    with pytest.raises(DataError, match="does not match its checksum"):
        prepare(None, config)


def test_damage_to_what_was_derived_from_a_store_is_repaired(config):
    train(None, config | {"train.feature_precision": "float16"})
    before = scores()
    for manifest in stores()[0].glob("derived/**/manifest.json"):
        for entry in json.loads(manifest.read_text())["arrays"].values():
            path = manifest.with_name(entry["file"])
            path.write_bytes(bytes(path.stat().st_size))
    assert scores() == before


class ByNumber(torch.nn.Module):
    """A node's output is a row of a table."""

    def __init__(self, in_dim, out_dim):
        super().__init__()
        self.rows = torch.nn.Embedding(700, out_dim)

    def forward(self, blocks, x):
        return self.rows(blocks[-1].dst_nodes)


def tomorrow(folder):
    """The tables in another order, with a new account in a new country, and without the account u9."""
    ends = np.stack([EDGES["src"], EDGES["dst"]])
    new = NODES.slice(0, 1).to_pylist()[0] | {"id": "new", "country": "at"}
    rows = [new, *(row for row in reversed(NODES.to_pylist()) if row["id"] != "u9")]
    return write(Path(folder).resolve(), pa.Table.from_pylist(rows), EDGES.filter((ends != "u9").all(0)))


def test_a_new_graph_keeps_the_node_numbers_that_an_own_model_indexes_by(config):
    train(None, config, model=ByNumber)
    before = scores()
    shutil.rmtree("cache")
    tomorrow("data")
    after = scores()
    assert list(after) == ["new", *(name for name in reversed(before) if name != "u9")]
    assert all(after[name] == before[name] for name in list(after)[1:])
    with pytest.raises(DataError, match="'u9' is not an id"):
        scores(nodes=["u9"])


@pytest.mark.parametrize("model", [None, ByNumber])
def test_a_warm_start_keeps_the_encoding_and_the_node_numbers_also_when_it_is_resumed(config, model):
    train(None, config, model=model)
    tables = tomorrow("tomorrow")
    warm = config | tables | {"train.init_from": "run", "run.dir": "warm", "optim.lr": 1e-300}
    train(None, warm, model=model)
    assert read_latest(Path("warm")).encoding["features"] == read_latest(Path("run")).encoding["features"]
    assert scores("warm") == pytest.approx(scores("run", tables))
    for folder in ("run", "cache"):
        shutil.rmtree(folder)
    assert train(None, {"resume": "warm", "run.max_steps": None}).finished


def test_a_warm_start_takes_a_prepared_store_only_if_its_inputs_and_classes_mean_the_same(config):
    train(None, config)
    plain = {key: value for key, value in config.items() if not key.startswith("data.")} | {"train.init_from": "run"}
    rescaled = NODES.set_column(1, "age", pa.array(NODES["age"].to_numpy() + 1))
    store = prepare(None, config | write(Path("rescaled"), rescaled, EDGES))
    assert train(None, plain | {"data.path": store.path, "run.dir": "a"}).step == 1
    for column, old, new in (("country", "de", "no"), ("status", "fraud", "abuse")):
        renamed = pa.array([name.replace(old, new) for name in NODES[column].to_pylist()])
        tables = write(Path(column), NODES.set_column(NODES.column_names.index(column), column, renamed), EDGES)
        with pytest.raises(ConfigError, match=r"encoded otherwise.*prepare it with the same train\.init_from"):
            train(None, plain | {"data.path": prepare(None, config | tables).path, "run.dir": "b"})
    store = prepare(None, config | tomorrow("tomorrow") | {"train.init_from": "run"})
    assert train(None, plain | {"data.path": store.path, "run.dir": "b"}).step == 1


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_run_keeps_the_store_that_earlier_rules_made_of_its_data(config, monkeypatch, in_memory):
    def graph(scale):
        ring = Graph.from_edges(np.arange(40), np.roll(np.arange(40), 1), 40)
        return Dataset(ring, scale * np.arange(40.0), np.arange(40) % 2) if in_memory else None

    if in_memory:
        config = {key: value for key, value in config.items() if not key.startswith("data.") or key == "data.cache"}
    with monkeypatch.context() as earlier:
        earlier.setattr("distgnn.data.prepare.RULES", 0)
        train(None, config | {"train.epochs": 3}, graph=graph(1))
    before = stores()
    assert train(None, {"resume": "run", "run.max_steps": 2}, graph=graph(1)).step == 2
    assert stores() == before
    edit_in_place()
    with pytest.raises(RunError, match="other data"):
        train(None, {"resume": "run", "run.max_steps": 3}, graph=graph(2))


def test_a_link_run_keeps_its_features_from_edges_when_its_input_is_read_again(config, monkeypatch):
    links = {key: value for key, value in config.items() if key not in ("data.nodes", "data.label", "data.features")}
    summed = {"columns": ["amount"], "structural": True, "undirected": False, "signatures": "id"}
    with monkeypatch.context() as earlier:
        earlier.setattr("distgnn.data.prepare.RULES", 0)
        earlier.setattr("distgnn.data.edge_features.choose_recipe", lambda *_: summed)
        train(None, links | {"train.task": "link"})
    Path(config["data.edges"]).touch()
    assert train(None, {"resume": "run", "run.max_steps": 2}).step == 2
