import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import torch
from sklearn import metrics as sk

from distgnn import Dataset, DistGNNError, Graph, predict, prepare, train
from distgnn.cli import main
from distgnn.errors import WorkerLost
from distgnn.graph import Store
from distgnn.nn import GraphSAGE
from distgnn.nn.config import ModelConfig
from distgnn.nn.models import build_model
from distgnn.nn.whole_graph import as_block
from distgnn.partition import PartitionSpec
from distgnn.training import inference, replica, visiting_order
from distgnn.training.evaluation import Evaluator
from distgnn.training.folder.run_files import read_latest
from distgnn.training.tasks import nodes as node_tasks
from tests.api.tables import accounts, settings, write
from tests.partition.threads import use_threads
from tests.support import ROOT, SMALL, contents, tiny_ogb

pytestmark = pytest.mark.usefixtures("in_tmp_path")

NODES, EDGES = accounts()
TRUTH = NODES.to_pandas().set_index("id")


@pytest.fixture(scope="module")
def fraud(tmp_path_factory):
    return train(None, settings(tmp_path_factory.mktemp("fraud"), "status"))


def predicted(run, overrides=None, **options):
    return pq.read_table(predict(run, "out.parquet", overrides, **options)).to_pandas().set_index("id")


def adjacency(graph):
    indptr, indices = torch.tensor(graph.indptr), torch.tensor(graph.indices).long()
    return torch.sparse_csr_tensor(indptr, indices, torch.ones(len(indices)), (graph.num_nodes,) * 2)


def whole_graph_pass(run, config, store):
    """The best model's last hidden layer, and its probabilities."""
    model = build_model(config, store.features.shape[1], store.num_classes).eval()
    model.load_state_dict({name: torch.tensor(array) for name, array in read_latest(run).best.model.items()})
    adj, x = adjacency(store.graph), torch.tensor(store.features)
    with torch.no_grad():
        probabilities = model(adj, x).softmax(1).numpy()
        for i in range(config.layers - 1):
            x = model.forward_layer(i, as_block(adj), x)
    return x.numpy(), probabilities


@pytest.mark.parametrize("kind", ["sage", "gcn", "gat"])
def test_scores_and_embeddings_are_those_of_a_whole_graph_pass(monkeypatch, kind):
    monkeypatch.setattr(inference, "CHUNK_EDGES", 20_000)
    monkeypatch.setattr(visiting_order, "FEWEST_NODES", 0)
    monkeypatch.setattr(visiting_order, "CLUSTER_NODES", 100)
    config = SMALL | {"model.kind": kind, "sampler.fanouts": [3, 3, 3], "train.epochs": 1}
    run, store = train(None, config).run_dir, prepare(None, config)
    hidden, expected = whole_graph_pass(run, ModelConfig(kind, 3, 16), store)
    table = predicted(run)
    assert list(table.columns) == ["prediction", "score_0", "score_1", "score_2", "score_3"]
    assert list(table.index) == list(range(1500))
    np.testing.assert_allclose(table.iloc[:, 1:], expected, atol=1e-5)
    assert np.array_equal(table.prediction, table.iloc[:, 1:].to_numpy().argmax(1))
    some = predicted(run, output="embeddings", nodes=[9, 4, 9])
    np.testing.assert_allclose(np.stack(some.embedding), hidden[[9, 4, 9]], atol=1e-5)


@pytest.mark.cluster
def test_several_trainers_and_partitions_predict_the_same_also_in_several_passes(fraud, monkeypatch):
    alone, shape = predicted(fraud.run_dir), {"cluster.trainers": 2, "cluster.partitions": 3}
    monkeypatch.setattr(node_tasks, "LAYER_WIDTH", 1)
    monkeypatch.setattr(node_tasks, "TABLE_NUMBERS", 500)
    np.testing.assert_allclose(predicted(fraud.run_dir, shape).score_fraud, alone.score_fraud, atol=1e-5)


def test_several_hosts_predict_the_same_on_a_new_graph(fraud, tmp_path, monkeypatch):
    monkeypatch.setattr(inference, "CHUNK_EDGES", 3000)
    new = write(tmp_path / "new", *accounts(seed=1))
    scores, embeddings = predicted(fraud.run_dir, new), predicted(fraud.run_dir, new, output="embeddings", nodes=["7"])
    use_threads(monkeypatch, tmp_path, [((0, 1, 1), (0, 0, 1))])
    monkeypatch.setattr(node_tasks, "LAYER_WIDTH", 1)
    monkeypatch.setattr(node_tasks, "TABLE_NUMBERS", 500)  # three passes
    np.testing.assert_allclose(predicted(fraud.run_dir, new).score_fraud, scores.score_fraud, atol=1e-5)
    spread = predicted(fraud.run_dir, new, output="embeddings", nodes=["7"])
    np.testing.assert_allclose(spread.embedding["7"], embeddings.embedding["7"], atol=1e-5)


def test_a_csv_file_reproduces_the_reported_score_and_leaves_the_run_as_it_was(fraud, capsys):
    before = contents(fraud.run_dir)
    assert main(["predict", f"run={fraud.run_dir}", "out=test.csv", "split=test"]) == 0
    assert capsys.readouterr().out.strip().endswith("test.csv")
    table = pyarrow.csv.read_csv("test.csv").to_pandas()
    wanted = TRUTH.status[table.id.str.removeprefix("'")] == "fraud"
    assert fraud.test == {"average_precision": pytest.approx(sk.average_precision_score(wanted, table.score_fraud))}
    assert fraud.test["average_precision"] > 3 * wanted.mean()
    assert contents(fraud.run_dir) == before


def test_ids_come_back_as_given_and_listed_ones_in_their_order(fraud, tmp_path):
    everything = predicted(fraud.run_dir)
    assert list(everything.index) == NODES["id"].to_pylist()
    (tmp_path / "ids.csv").write_text("id\n7\nu55\n007\n7\n")
    listed = predicted(fraud.run_dir, nodes=tmp_path / "ids.csv")
    assert list(listed.index) == ["7", "u55", "007", "7"]
    np.testing.assert_allclose(listed.score_fraud, everything.score_fraud[listed.index], atol=1e-6)
    assert predicted(fraud.run_dir, nodes=[], output="predictions").shape == (0, 1)


def test_a_list_of_nodes_has_its_ids_in_the_runs_id_column(tmp_path):
    nodes = NODES.rename_columns(["holder", *NODES.column_names[1:]])
    train(None, settings(tmp_path, "status", run__max_steps=1) | write(tmp_path / "data", nodes, EDGES))
    for text in ("referrer_id,Holder\nu10,u55\nu11,é\n", "Holder\nu55\né\n", "u55\né\n", "id\nu55\né\n"):
        (tmp_path / "ids.csv").write_text(text)
        assert list(predicted("run", nodes="ids.csv").index) == ["u55", "é"]


def test_a_table_that_stays_is_read_as_it_was_in_training(tmp_path):
    config = settings(tmp_path, "status", run__max_steps=1, data__text_encoding="cp1250")
    path = tmp_path / "data" / "accounts.csv"
    path.write_bytes(path.read_text().replace('"de"', '"čr"').encode("cp1250"))
    train(None, config)
    assert predicted("run", {"data.edges": config["data.edges"]}).equals(predicted("run"))


def test_time_cuts_hold_in_the_predictions_of_a_split_and_in_no_others(tmp_path):
    rng = np.random.default_rng(0)
    nodes, edges = (table.append_column("day", pa.array(100 * rng.random(len(table)))) for table in (NODES, EDGES))
    files = write(tmp_path / "timed", nodes, edges)
    result = train(None, settings(tmp_path, "status", data__time="day", data__node_time="day", train__epochs=1) | files)
    test = predicted("run", split="test").score_fraud
    wanted = TRUTH.status[test.index] == "fraud"
    assert result.test["average_precision"] == pytest.approx(sk.average_precision_score(wanted, test))
    whole = predicted("run", {"data.edges": files["data.edges"]}).score_fraud
    np.testing.assert_allclose(predicted("run").score_fraud, whole, atol=1e-5)
    np.testing.assert_allclose(whole[test.index], test, atol=1e-5)
    cut = predicted("run", split="train").score_fraud
    assert not np.allclose(whole[cut.index], cut, atol=1e-3)


def test_the_predictions_of_f1_use_its_threshold_also_for_several_labels(tmp_path):
    result = train(None, settings(tmp_path, "status", eval__metric="f1"))
    table = predicted(result.run_dir, split="test")
    assert result.test["f1"] == pytest.approx(
        sk.f1_score(TRUTH.status[table.index], table.prediction, pos_label="fraud")
    )
    assert not np.array_equal(table.prediction == "fraud", table.score_fraud > 0.5)
    alone = shutil.copy(result.run_dir / "checkpoints" / "best.safetensors", "alone.safetensors")
    assert predicted(alone, split="test").equals(table)

    result = train(None, settings(tmp_path, "tags", eval__metric="f1", run__dir="tags"))
    table = predicted("tags", split="test")
    wanted, given = (column.str.get_dummies("|") for column in (TRUTH.tags[table.index], table.prediction))
    assert result.test["f1"] == pytest.approx(
        sk.f1_score(wanted, given.reindex_like(wanted).fillna(0), average="micro")
    )
    assert result.test["f1"] > 0.8


@pytest.mark.parametrize("steps", [None, 9], ids=["finished", "unfinished"])
def test_a_new_graph_gets_the_runs_encoding_and_units(tmp_path, steps):
    result = train(None, settings(tmp_path, "loss", run__max_steps=steps))
    own = predicted("run").prediction
    if steps is None:
        test = predicted("run", split="test").prediction
        assert result.test["rmse"] == pytest.approx(sk.root_mean_squared_error(TRUTH.loss[test.index], test), rel=1e-5)
        assert result.test["rmse"] < 0.6 * TRUTH.loss.std()
    # Refitting would shift the scaling and the categories of the old nodes, which the new ones do not touch.
    extra = pa.table({"country": ["at"] * 300, "age": [900.0] * 300, "id": [f"new{i}" for i in range(300)]})
    nodes = pa.concat_tables([extra, NODES.select(extra.column_names)])
    new = predicted("run", write(tmp_path / "new", nodes, EDGES)).prediction
    np.testing.assert_allclose(new[own.index], own, rtol=1e-5)
    assert list(new.index) == nodes["id"].to_pylist()
    if steps is None:  # the run's own files have changed
        write(tmp_path / "data", nodes, EDGES)
        np.testing.assert_allclose(predicted("run").prediction, new, rtol=1e-5)


def test_a_graph_in_ogbs_layout_need_not_have_the_runs_classes(tmp_path):
    train(None, SMALL | {"data.generate": None, "data.path": tiny_ogb(tmp_path / "old"), "run.dir": "run"})
    own = predicted("run")
    shutil.rmtree(tmp_path / "old")
    assert predicted("run", {"data.path": tiny_ogb(tmp_path / "new", labels=np.arange(40) % 2)}).equals(own)
    with pytest.raises(DistGNNError, match="gives 5 features, but the run takes 3"):
        predict("run", "out.csv", {"data.path": tiny_ogb(tmp_path / "wide", features=np.ones((40, 5)))})


def test_a_model_given_in_python_is_given_again_and_its_loss_is_not_needed():
    def model(in_dim, out_dim):
        return GraphSAGE(in_dim, out_dim, 8)

    result = train(None, SMALL, model=model, loss=lambda x, y: -x.log_softmax(1).gather(1, y[:, None])[:, 0])
    table, store = predicted(result.run_dir, model=model, split="test"), prepare(None, SMALL)
    assert sk.accuracy_score(store.labels[table.index], table.prediction) == result.test["accuracy"]


def test_each_layer_computes_only_the_nodes_that_the_listed_ones_need(monkeypatch):
    config, computed, forward_layer = SMALL | {"run.max_steps": 1}, {}, GraphSAGE.forward_layer
    run, graph = train(None, config).run_dir, prepare(None, config).graph

    def noting(self, i, block, x):
        computed.setdefault(i, []).extend(block.dst_nodes.tolist())
        return forward_layer(self, i, block, x)

    monkeypatch.setattr(GraphSAGE, "forward_layer", noting)
    predicted(run, nodes=[5])
    assert computed[0] == sorted({5, *graph.indices[graph.indptr[5] : graph.indptr[6]]})


def test_a_checkpoint_of_the_first_format_predicts_with_its_changed_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "formats" / "v1", tmp_path / "v1"))
    assert len(predicted("checkpoint.safetensors")) == Store.open("store").num_rows
    result, labels = train(None, "resume=checkpoint.safetensors"), Store.open("store").labels
    table = predicted(result.run_dir, split="test")
    assert sk.accuracy_score(labels[table.index], table.prediction) == result.test["accuracy"]


def test_predicting_goes_on_after_a_lost_worker(fraud, monkeypatch):
    expected, faults = predicted(fraud.run_dir), ["advance", "rows"]

    def fail_once(name):
        method = getattr(Evaluator, name)

        def failing(*arguments):
            if faults[:1] == [name]:
                raise WorkerLost(f"died in {faults.pop(0)}")
            return method(*arguments)

        monkeypatch.setattr(Evaluator, name, failing)

    fail_once("advance")
    fail_once("rows")
    assert predicted(fraud.run_dir).equals(expected)
    assert not faults


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ids=7,u9999,\x1b[2J"], "entry 2: 'u9999' is not an id"),
        (["model.hidden=8"], "model.hidden is the run's own"),
        (["outptu=scores"], "Did you mean output"),
        (["top_k=3"], "unless a link run"),
        (["out=x.xlsx"], "ends in one of"),
        (["out=s3://b/x.csv"], "on this host"),
        (["run=nowhere\x1b[2J"], r"nowhere\x1b[2J does not exist"),
        (["out={data}/accounts.csv"], "would overwrite"),
        (["out=parts/x.parquet", "data.edges=parts/**/*.parquet"], "would overwrite"),
        (["out=parts/a/b/x.parquet", "data.edges=parts/**/*.parquet"], "would overwrite"),
        (["out=ogb/raw/edge.csv.gz", "data.path=ogb"], "would overwrite"),
        (["out=ogb/split/a/test.csv.gz", "data.path=ogb"], "would overwrite"),
        (["out=~no-such-user.xlsx"], "ends in one of"),
        (["nodes=~no-such-user.csv"], "does not exist"),
        (["data.nodes={data}/transfers.parquet"], "transfers.parquet"),
    ],
)
def test_a_wrong_request_is_named_and_writes_nothing(fraud, tmp_path, capsys, arguments, message):
    arguments = [argument.format(data=fraud.run_dir.parent / "data") for argument in arguments]
    assert main(["predict", f"run={fraud.run_dir}", "out=out.csv", *arguments]) > 0
    assert message in capsys.readouterr().err.partition("error: ")[2]
    assert not list(tmp_path.iterdir())


def test_predicting_builds_no_optimizer_and_no_schedule(fraud, monkeypatch):
    monkeypatch.delattr(replica, "build_optimizer")
    monkeypatch.delattr(PartitionSpec, "schedule")
    assert len(predicted(fraud.run_dir)) == len(NODES)


def test_the_likeliest_of_many_classes_is_found_without_a_table_of_all_scores(monkeypatch):
    graph = Graph.from_edges(np.arange(599), np.arange(1, 600), 600)
    data = Dataset(graph, np.random.default_rng(0).normal(size=(600, 4)), np.arange(600) % 300)
    run = train(None, SMALL | {"data.generate": None, "run.max_steps": 1}, graph=data).run_dir
    monkeypatch.setattr(node_tasks, "TABLE_NUMBERS", 300 * 250)
    sizes, rows = [], Evaluator.rows

    def noting(self, nodes):
        sizes.append(rows(self, nodes).size)
        return rows(self, nodes)

    monkeypatch.setattr(Evaluator, "rows", noting)
    likeliest = predicted(run, output="predictions").prediction
    assert max(sizes) == 600
    scores = predicted(run).iloc[:, 1:].to_numpy()
    assert max(sizes) == 300 * 250
    assert np.array_equal(scores.argmax(1), likeliest)
