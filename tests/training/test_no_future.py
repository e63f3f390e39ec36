"""From tables to scores: nothing at or after an example's time reaches its batch or its score."""

from dataclasses import replace

import numpy as np
import pytest

from distgnn.api.resolve import resolve_config, resolve_spec, resolve_task
from distgnn.api.run_data import store_spec
from distgnn.cluster import open_cluster
from distgnn.sampling.schedule import Order
from tests.partition.threads import ThreadWorkers
from tests.support import arrays_of
from tests.timed_support import LAST, NODES, events, keys_for, people

SAMPLERS = {
    "latest": {"sampler.window": 60},
    "uniform": {"sampler.by_time": "uniform", "model.kind": "gcn"},
    "labor": {"sampler.kind": "labor", "model.kind": "gat", "model.heads": 2},
}
THREE_HOSTS = ((0, 1, 2), (0, 1))


def changed_from(time, table, fresh, own_row, rng):
    """Of the rows at or after `time`, a third go, a third change all but their time, and `fresh` ones come."""
    fate = np.where(table["time"] >= time, rng.integers(3, size=len(table["time"])), 0)
    if own_row is not None:
        fate[own_row] = 0
    changed = {}
    for name, column in table.items():
        if name not in ("id", "time"):
            column = np.where(fate == 1, rng.choice(fresh[name], len(column)), column)
        changed[name] = np.concatenate([column[fate != 2], fresh[name]])
    return changed


def seen_by(example, keys, folder, model=None):
    """An example's training batch and its score, on one host and on three, and the model that gave them.

    The model is the task, the encoding and the weights. `example` is the ids of its nodes and its time.
    """
    config, _ = resolve_config(None, keys)
    task, encoding, weights = model or (None, None, None)
    with open_cluster(config.cluster) as cluster:
        store = cluster.prepare(replace(store_spec(config), warm=encoding))
        task = task or resolve_task(config, store)
        seed, run_order = find(store, *example), task.order(store, 0)
        if store.task == "link":
            seed = run_order.with_negatives(seed, epoch=1)
        alone = Order(seed, 0)
        alone.forward_relations = run_order.forward_relations
        spec = resolve_spec(config, store, "cpu", task=task)
        spec = replace(spec, data=replace(spec.data, order=lambda store, seed: alone))
        seen = []
        with cluster.workers(spec) as one_host:
            for workers in (one_host, ThreadWorkers(spec, folder, [THREE_HOSTS])):
                workers.start()
                workers.load_state(0, weights)
                weights = workers.state().model
                batch = workers.on_partitions(lambda partition: partition.batch(1, 0, 1).batch)[0]
                history = None if batch.pair_history is None else batch.pair_history.tolist()
                score = workers.answers(seed, False, 0, folder, show=lambda note: None)
                assert batch.blocks[-1].num_edges > 0
                seen.append((arrays_of(batch), history, score.tobytes()))
    return seen, (task, store.encoding, weights)


def find(store, ids, time):
    for seeds in store.seeds.values():
        named = store.ids(seeds.nodes.ravel()).to_numpy().reshape(seeds.nodes.shape)
        rows = np.flatnonzero((named == ids).all(1) & (seeds.times == time))
        if len(rows) > 0:
            return seeds[rows[:1]]
    raise AssertionError("The example is in no split.")


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("task", ["node", "link", "edge"])
def test_an_example_sees_its_past_and_nothing_else(tmp_path, task, sampler):
    rng = np.random.default_rng(list(f"{task} {sampler}".encode()))
    edges, nodes = events(rng), people(rng)
    table = nodes if task == "node" else edges
    row = rng.choice(np.flatnonzero((table["time"] > LAST // 3) & (table["time"] < LAST - 8)))
    time = table["time"][row]
    example = [nodes["id"][row]] if task == "node" else [edges["src"][row], edges["dst"][row]], time

    def run(name, edges, nodes, model=None):
        keys = keys_for(task, tmp_path / name, edges, nodes) | SAMPLERS[sampler] | {"data.relation": "kind"}
        return seen_by(example, keys, tmp_path / name, model)

    before, model = run("before", edges, nodes)

    later = events(rng, 100, first=time, nodes=NODES + 4)
    # At the example's very time: edges between its own nodes, both ways.
    later["time"][:2], later["src"][:2], later["dst"][:2] = time, example[0], example[0][::-1]
    newcomers = {name: column[NODES:] for name, column in people(rng, NODES + 4).items()}
    newcomers["time"][:] = time
    future = changed_from(time, edges, later, None if task == "node" else row, rng)
    is_later = (nodes["time"] > time) & ~np.isin(
        nodes["id"], [edges[end][edges["time"] < time] for end in ("src", "dst")]
    )
    others = nodes | {"x": np.where(is_later, 9.0, nodes["x"]), "label": rng.permutation(nodes["label"])}
    others = {name: np.concatenate([column, newcomers[name]]) for name, column in others.items()}
    assert run("future", future, others, model)[0] == before

    if sampler == "latest":  # the same edges one tick earlier must show, or the test could not fail
        future["time"][-100:-98] -= 1
        for seen, unchanged in zip(run("past", future, others, model)[0], before, strict=True):
            assert seen[0] != unchanged[0]
            assert seen[2] != unchanged[2]
