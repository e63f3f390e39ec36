"""Learned embeddings: their first values, their updates, their files, and what other graphs get of them."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from distgnn import Run, Scorer, predict, train
from distgnn.api import learned
from distgnn.api.saved import read_saved
from distgnn.errors import ConfigError, DataError, RunError
from distgnn.nn import GraphSAGE
from distgnn.training import saver
from distgnn.training.config import OptimConfig
from distgnn.training.embeddings import table, transfer
from distgnn.training.embeddings.index import RowIndex
from distgnn.training.embeddings.mapped import MappedRows
from distgnn.training.embeddings.optimizer import RowOptimizer
from distgnn.training.folder.checkpoint import Checkpoint
from distgnn.training.folder.run_files import checkpoints_in, read_latest
from distgnn.training.folder.run_folder import RunFolder
from distgnn.training.group import Group
from distgnn.training.lr import lr_factor
from distgnn.training.tasks.task import Step
from tests.partition.threads import use_threads
from tests.support import SMALL, losses
from tests.timed_support import read, write
from tests.training.learned import ITEMS, USERS, WIDTH, keys_for, listens, saved_table

pytestmark = pytest.mark.usefixtures("in_tmp_path")

NO_LAYERS = {"sampler.fanouts": []}


@pytest.fixture(scope="module", autouse=True)
def small_shards():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transfer, "SHARD_NUMBERS", 23 * WIDTH)
        patch.setattr("os.fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return keys_for(tmp_path_factory.mktemp("listens")) | NO_LAYERS


@pytest.fixture(scope="module")
def trained(keys, tmp_path_factory):
    """Random pairs teach nothing, so its best epoch is not its last."""
    result = train(None, keys | {"train.epochs": 8, "run.dir": tmp_path_factory.mktemp("trained")})
    assert result.best_epoch < 7
    return result


def vectors(run, overrides=None):
    """By id, as `predict` writes them."""
    found = read(predict(run, "vectors.parquet", overrides, output="embeddings"))
    return dict(zip(found["id"], found["embedding"], strict=True))


def first_vectors(keys):
    """By (type, id), and the run's folder."""
    with Run(None, keys) as run:
        run._started()
        store, saved = run._plan.spec.data.store, read_saved("run", str(run.dir))
    nodes = np.arange(store.num_nodes)
    names = zip(store.types_of(nodes).tolist(), store.ids(nodes).to_pylist(), strict=True)
    return dict(zip(names, MappedRows(saved.rows, saved.shards, store).take(nodes).tolist(), strict=True))


@pytest.mark.parametrize(
    ("config", "twin"),
    [
        (OptimConfig("adam", 0.1, weight_decay=0.3), torch.optim.Adam),
        (OptimConfig("adamw", 0.1, weight_decay=0.3, args={"betas": [0.5, 0.8], "eps": 0.01}), torch.optim.AdamW),
        (OptimConfig("sgd", 0.1, weight_decay=0.3), torch.optim.SGD),
        (OptimConfig("sgd", 0.1, weight_decay=0.3, args={"momentum": 0.9}), torch.optim.SGD),
    ],
)
def test_touched_rows_move_as_in_torch_and_others_stay_whatever_the_momentum_and_decay(config, twin):
    optimizer, rng, rows = RowOptimizer.of(config), np.random.default_rng(0), np.array([7, 2, 4])
    held = rng.random((9, 1 + optimizer.moments, 5))
    held[rows, 1:] = 0
    before, parameter = held.copy(), torch.tensor(held[rows, 0], requires_grad=True)
    theirs = twin([parameter], lr=0.05, weight_decay=0.3, **config.args)
    for step in range(1, 5):
        gradients = rng.normal(size=(3, 5))
        optimizer.update(held, rows, gradients, scale=0.25, lr_factor=0.5, step=step, threads=1)
        parameter.grad = torch.tensor(gradients / 4)
        theirs.step()
    np.testing.assert_allclose(held[rows, 0], parameter.detach(), rtol=0, atol=1e-12)
    np.testing.assert_array_equal(np.delete(held, rows, 0), np.delete(before, rows, 0))
    with pytest.raises(DataError, match="row"):
        optimizer.update(held, rows + 2, gradients, 1, 1, 1, 1)


def test_a_node_twice_in_a_batch_or_in_two_shares_gets_one_update_from_the_summed_gradient(keys, monkeypatch, tmp_path):
    """The twin is a dense table in plain torch, whose rows are updated only where the batch has them."""
    use_threads(monkeypatch, tmp_path, [((0, 1), (0, 1))])
    optim = {"optim.kind": "sgd", "optim.momentum": 0.9, "optim.weight_decay": 0.1, "optim.embedding_lr": 2.0}
    optim |= {"optim.clip": 0.03, "optim.warmup_steps": 3, "train.batch_size": 12, "run.keep_checkpoints": 9}
    with Run(None, keys | optim) as run:
        run.train(until=5)
        spec = run._plan.spec
    by_key = np.argsort(RowIndex(spec.data.store, spec.data.embedded).keys(np.arange(USERS + ITEMS)))
    dense, clipped = torch.tensor(saved_table(run.dir, 0)[np.argsort(by_key), 0]), []
    velocity = torch.zeros_like(dense)
    for step in range(1, 6):
        seeds = spec.data.schedule().seeds(step)
        nodes, leaf = torch.tensor(seeds.nodes.ravel()).long(), dense.clone().requires_grad_()
        touched = nodes.unique()
        assert len(touched) < len(nodes) < len(dense)
        assert set(seeds.nodes[:6].ravel()) & set(seeds.nodes[6:].ravel())
        rows = leaf[nodes]
        loss, count = spec.task.loss(Step(rows, seeds, torch.tensor, spec.task.build_head(), learned=rows))
        (loss / count).backward()
        assert losses(run.dir)[step - 1] == pytest.approx(loss.item() / count, abs=1e-12)
        clipped.append(torch.nn.utils.clip_grad_norm_(leaf, 0.03) > 0.03)
        velocity[touched] = (0.9 * velocity + leaf.grad + 0.1 * dense)[touched]
        dense[touched] -= 2.0 * lr_factor("constant", step, 99, 3) * velocity[touched]
    assert any(clipped)
    np.testing.assert_allclose(saved_table(run.dir), torch.stack([dense, velocity], 1)[by_key], rtol=0, atol=1e-12)


def test_a_first_value_depends_on_the_seed_the_type_and_the_id_alone(tmp_path):
    columns = {name: [text[1:] for text in column] for name, column in listens().items()}  # both have "7"
    first = first_vectors(keys_for(tmp_path, columns))
    others = {name: ["99", *column[::-1]] for name, column in columns.items()}
    again = first_vectors(keys_for(tmp_path, others, "others") | {"train.precision": "float32"})
    assert len(again) == len(first) + 2
    assert first.items() <= again.items()
    numbers = np.array(list(first.values()))
    assert len(np.unique(numbers)) == numbers.size
    assert (numbers.mean(), numbers.std()) == pytest.approx((0, 0.1), abs=0.015)
    assert not np.isin(list(first_vectors(keys_for(tmp_path, columns) | {"seed": 1}).values()), numbers).any()


def test_the_result_and_predictions_are_of_the_best_epochs_vectors(trained):
    best = Path(trained.run_dir) / "checkpoints" / "best.safetensors"
    assert trained.valid["auroc"] == pytest.approx(Checkpoint.read(best).best.score)
    assert vectors(trained.run_dir) == vectors(best) != vectors(checkpoints_in(Path(trained.run_dir))[-1])


def test_a_node_model_without_hidden_layers_gives_its_learned_vectors_as_embeddings():
    run = train(None, SMALL | NO_LAYERS | {"model.embeddings": 1, "run.max_steps": 1}).run_dir
    written = np.array(list(vectors(run).values()), np.float32)
    assert sorted(written.tolist()) == sorted(saved_table(run)[:, 0].tolist())


def test_newer_tables_keep_each_ids_vector_and_an_unseen_id_has_none(trained, keys, tmp_path, capsys):
    known, old = vectors(trained.run_dir), listens()
    newer = {"user": ["new", "u3", *old["user"][:20:-1]], "item": ["i2", "u3", *old["item"][:20:-1]]}
    newer = keys_for(tmp_path, newer) | NO_LAYERS
    found = read(predict(trained.run_dir, "out.parquet", {"data.edges": newer["data.edges"]}, output="embeddings"))
    expected = {("user" if name[0] == "u" else "item", name): vector for name, vector in known.items()}
    expected |= {("user", "new"): [0] * WIDTH, ("item", "u3"): [0] * WIDTH}
    assert found["embedding"] == [expected[name] for name in zip(found["type"], found["id"], strict=True)]
    assert "2 nodes are new" in capsys.readouterr().err

    del newer["model.embeddings"]
    warm = first_vectors(newer | {"train.init_from": trained.run_dir})
    assert 40 < len(warm) < len(expected)
    for (kind, name), vector in warm.items():
        assert vector == pytest.approx(expected[("user", "item")[kind], name], abs=1e-6)
    with pytest.raises(ConfigError, match=f"model.embeddings is 3, but must be {WIDTH}, as in the run"):
        train(None, newer | {"train.init_from": trained.run_dir, "model.embeddings": 3})


def test_mapped_rows_are_found_by_id_on_any_store(trained, tmp_path):
    saved, known = read_saved("run", str(trained.run_dir)), vectors(trained.run_dir)
    with Run(None, keys_for(tmp_path, {name: column[::-1] for name, column in listens().items()})) as run:
        store = run._plan.spec.data.store
    mapped, nodes = MappedRows(saved.rows, saved.shards, store), np.array([64, 0, 30, 0])
    np.testing.assert_allclose(mapped.take(nodes), [known[name] for name in store.ids(nodes).to_pylist()], atol=1e-6)
    assert not mapped.take(np.array([65])).any()


def test_shards_go_with_the_last_checkpoint_that_names_them(trained):
    folder = Path(trained.run_dir) / "checkpoints"
    kept = [Checkpoint.read(path) for path in folder.glob("*.safetensors")]
    assert {path.name for path in (folder / "embeddings").iterdir()} == set().union(*(c.shard_files for c in kept))
    assert (len(kept), len(list((folder / "embeddings").iterdir()))) == (3, 3 * (1 + 2 * 3))  # the keys are shared


def test_a_stop_among_the_shards_leaves_the_previous_checkpoint_whole(trained, keys, monkeypatch):
    keys = keys | {"run.dir": "run", "run.keep_checkpoints": 1}
    train(None, keys | {"run.max_steps": 2})
    write, written = RunFolder.write_shard, []

    def stopping(folder, array):
        written.append(write(folder, array + 1))
        if len(written) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "write_shard", stopping)
        with pytest.raises(KeyboardInterrupt):
            train(None, keys)
    assert read_latest(Path("run")).step == 2
    resumed = losses(train(None, keys).run_dir).tolist()
    assert resumed == losses(trained.run_dir)[: len(resumed)].tolist()
    assert not any(Path("run/checkpoints/embeddings", name).exists() for name in written)


def test_a_missing_or_damaged_shard_is_named(trained):
    shutil.copytree(trained.run_dir, "copy")
    shutil.copy("copy/checkpoints/best.safetensors", "alone.safetensors")
    with pytest.raises(DataError, match="together with the folder embeddings"):
        vectors("alone.safetensors")
    shard = Path("copy/checkpoints/embeddings", read_latest(Path("copy")).best.rows.vectors[1])
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(DataError, match=f"{shard.name}, with .* does not match its checksum"):
        vectors("copy")


def test_types_without_features_get_vectors_unless_they_are_events_timed_too_many_or_for_an_own_model(
    tmp_path, monkeypatch
):
    def chosen(keys, **own):
        with Run(None, keys, **own) as run:
            return run._config.model.embeddings, run._config.model.embedded

    old, folder = listens(), tmp_path / "shop"
    folder.mkdir()
    count, users = len(old["user"]), [f"u{i}" for i in range(USERS)]
    write(folder / "users.parquet", {"user_id": users, "age": np.arange(USERS) % 7 / 2, "label": np.arange(USERS) % 2})
    write(folder / "items.parquet", {"item_id": [f"i{i}" for i in range(ITEMS)]})
    write(folder / "orders.parquet", {"order_id": np.arange(count), "user_id": old["user"], "item_id": old["item"]})
    shop = {"data.tables": folder, "data.target": "users", "cluster.mode": "local"}
    assert chosen(shop) == (64, ["items"])
    assert chosen(shop | {"model.embeddings": 8}) == (8, ["items", "users"])
    assert chosen(shop | {"model.embeddings": 0}) == (0, [])
    assert chosen(shop, model=lambda in_dim, out_dim: GraphSAGE(in_dim, out_dim)) == (0, [])

    timed = keys_for(tmp_path, old | {"time": np.arange(count) * 7 % 100}) | {
        "model.kind": "sage",
        "model.embeddings": None,
    }
    assert chosen(timed) == (64, ["user", "item"])
    assert chosen(timed | {"data.bipartite": False}) == (0, [])
    monkeypatch.setattr(learned, "MOST_UNASKED", USERS)
    assert chosen(timed) == (64, ["item"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.embedded": "items"}, "node types are user, item. Did you mean item"),
        ({"model.embeddings": -1}, "model.embeddings is -1"),
        ({"optim.args.amsgrad": True}, "optim.args.amsgrad .* left out with model.embeddings"),
    ],
)
def test_keys_that_cannot_be_followed_are_refused(keys, settings, message):
    with pytest.raises(ConfigError, match=message):
        Run(None, keys | settings)


def test_a_table_that_does_not_fit_or_is_not_finite_stops_the_run(keys, monkeypatch):
    of = RowOptimizer.of
    monkeypatch.setattr(RowOptimizer, "of", lambda config: replace(of(config), lr=np.inf))
    with pytest.raises(RunError, match="learned vectors are not finite after step 1"):
        train(None, keys | {"run.max_steps": 1})
    monkeypatch.setattr(table, "available_memory", lambda: 1000)
    with pytest.raises(RunError, match="Add hosts, lower model"):
        train(None, keys)


def test_a_model_of_labels_trains_with_none_to_all_of_its_vectors_hidden(tmp_path, keys):
    old, users = listens(), [f"u{i}" for i in range(USERS)]
    labels = {"id": users + [f"i{i}" for i in range(ITEMS)], "label": np.arange(USERS + ITEMS) % 2}
    graph = {
        "data.edges": write(tmp_path / "e.parquet", {"src": old["user"], "dst": old["item"]}),
        "data.nodes": write(tmp_path / "n.parquet", labels),
        "cluster.mode": "local",
    }

    def rows_read(keys):
        """In each of 90 steps, and in scoring."""
        with Run(None, keys) as run:
            embeddings, nodes = table.Embeddings(run._plan.spec, Group()), np.arange(USERS + ITEMS)
        return np.array([len(embeddings.wanted(nodes, step).slots) for step in [*range(1, 91), None]]) / len(nodes)

    *steps, scoring = rows_read(graph)
    assert 20 < steps.count(0) < 40
    assert 0.9 < max(steps) <= scoring == 1
    assert rows_read(graph | {"model.embedding_dropout": 0}).min() == rows_read(keys).min() == 1


def test_a_model_of_vectors_alone_refuses_a_graph_in_which_it_knows_no_id(trained, tmp_path):
    renamed = {name: [f"x{text}" for text in column] for name, column in listens().items()}
    other = {"data.edges": keys_for(tmp_path, renamed)["data.edges"]}
    with pytest.raises(DataError, match="none of the run's ids"):
        predict(trained.run_dir, None, other, top_k=3)
    with pytest.raises(DataError, match="none of the run's ids"):
        Scorer(trained.run_dir, other)


def test_a_table_that_is_slow_to_save_is_saved_after_the_best_epochs_and_the_last(trained, keys, monkeypatch):
    monkeypatch.setattr(saver, "SLOW_SAVE_SECONDS", 0)
    monkeypatch.setattr(saver, "SAVING_SHARE", 1e-9)
    result = train(None, keys | {"train.epochs": 8, "run.keep_checkpoints": 99})
    epochs = [8 * Checkpoint.read(path).step // result.step for path in checkpoints_in(Path(result.run_dir))]
    assert epochs[-2:] == [trained.best_epoch, 8]
    assert result.test == trained.test
    assert saved_table(result.run_dir).tobytes() == saved_table(trained.run_dir).tobytes()


def test_ends_that_only_their_ids_tell_apart_get_reverses_and_lightgcn_unless_keys_say_otherwise(tmp_path):
    def chosen(keys):
        edges = write(tmp_path / "e.parquet", dict(zip(("src", "dst"), listens().values(), strict=True)))
        with Run(None, {"data.edges": edges, "train.task": "link", "cluster.mode": "local"} | keys) as run:
            return run._config.model.kind, run._plan.spec.data.store.num_relations

    assert chosen({}) == ("lightgcn", 2)
    assert chosen({"data.reverse": False}) == ("lightgcn", 1)
    assert chosen({"model.embeddings": 0})[0] == "sage"
