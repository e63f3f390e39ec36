from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from distgnn import prepare
from distgnn.errors import DataError
from distgnn.features.table import SpreadTable
from distgnn.graph.folder import open_folder
from distgnn.partition import Partition, PartitionSpec
from distgnn.partition.shipments import Layout, Part
from distgnn.sampling.config import SamplerConfig
from distgnn.sampling.history import Change
from distgnn.sampling.link_config import LinkConfig
from distgnn.sampling.negatives import WithNegatives
from distgnn.sampling.request import hop_requests
from tests.partition.hosts import Hosts, ship
from tests.support import SMALL, arrays_of, tiny_ogb

SAMPLERS = {
    "uniform": {},
    "all": {"fanouts": [-1, 2]},
    "replace": {"replace": True, "edge_ids": True},
    "prob": {"prob": "prob", "edge_data": ["prob", "mask"]},
    "quickselect": {"prob": "Prob", "pick": "quickselect"},
    "rejection": {"prob": "prob", "mask": "mask", "pick": "rejection"},
    "mask": {"mask": "mask", "edge_ids": True},
    "labor": {"kind": "labor", "kappa": 3},
    "labor-prob": {"kind": "labor", "prob": "prob", "layer_dependency": True},
    "labor-fixed": {"kind": "labor", "mask": "mask", "fixed_fanout": True},
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Directed, with repeats, isolated nodes, and a self-loop in one partition only."""
    edges = np.random.default_rng(0).integers(0, 280, (3000, 2))
    edges = np.concatenate([edges[edges[:, 0] != edges[:, 1]], [[7, 7]]])
    folder = tiny_ogb(tmp_path_factory.mktemp("in"), nodes=300, train=100, edges=edges)
    return prepare(None, {"data.path": folder, "data.random_edge_seed": 0})


def spec_of(store, values=None, **sampler):
    return PartitionSpec(store, SamplerConfig(**{"fanouts": [4, 3]} | sampler), values, 30, seed=5)


def assert_same_batches(spec, hosts, whole, steps=(1, 6)):
    """A host's share has other seeds than one process would give that rank, so the whole graph samples those."""
    for step in steps:
        requests = hop_requests(spec.seed, step, spec.sampler.fanouts)
        for index, partition in hosts.partitions.items():
            batch = partition.batch(step, index, len(hosts.partitions)).batch
            same = whole._graph.sample(batch.seeds, requests, spec.schedule().exclusion(batch.examples))[0]
            assert arrays_of(batch) == arrays_of(same)
            request = np.arange(0, 300, 7), (2, -1), range(2), step
            assert arrays_of(partition.evaluation_batch(*request).batch) == arrays_of(
                whole.evaluation_batch(*request).batch
            )


@pytest.mark.parametrize("mode", SAMPLERS)
def test_every_sampler_draws_the_whole_graphs_batches(store, tmp_path, mode):
    spec = spec_of(store, "prob" if mode == "prob" else None, **SAMPLERS[mode])
    assert_same_batches(spec, Hosts(spec, tmp_path, (0, 1, 2, 1)), Partition(spec, 0, 1, 1))


def test_link_batches_exclude_the_same_edges_on_every_host(tmp_path):
    spec = replace(
        spec_of(prepare(None, SMALL | {"train.task": "link"})),
        order=partial(WithNegatives, config=LinkConfig(negatives=2)),
    )
    assert_same_batches(spec, Hosts(spec, tmp_path, (0, 1, 2)), Partition(spec, 0, 1, 1))


def test_importance_iterations_keep_about_the_fanout_across_hosts(store, tmp_path):
    hosts = Hosts(spec_of(store, kind="labor", importance_iterations=2), tmp_path, (0, 1))
    block = hosts.partitions[0].batch(1, 0, 1).batch.blocks[0]
    assert 2 < block.num_edges / block.num_dst < 4
    assert block.edge_weights.sum() / block.num_dst == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(("method", "count"), [("metis", 3), ("stream", 4), ("range", 2), ("auto", 310)])
def test_the_partitions_edges_together_are_the_inputs(store, tmp_path, monkeypatch, method, count):
    monkeypatch.setattr("distgnn.partition.shipments.PIECE_BYTES", 5000)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    layout, edges = Layout(count, method).settled(store), []
    for index in range(count):
        part = open_folder(ship(store, tmp_path, Part(layout, index, True, False, 0)))
        edges += zip(part["indices"], np.repeat(part["nodes"], np.diff(part["indptr"])), part["edge/prob"], strict=True)
        assert np.array_equal(part["features"], store.features[part["nodes"]])
    graph = store.graph
    targets = np.repeat(np.arange(300), np.diff(graph.indptr))
    assert sorted(edges) == sorted(zip(graph.indices, targets, graph.edge_data["prob"], strict=True))


def test_the_shares_together_are_the_step_and_stay_mostly_at_home(store, tmp_path):
    spec = spec_of(store)
    spread = Hosts(spec, tmp_path, (1, 0, 2)).specs[0]
    shares = [spread.schedule().seeds(2, rank, 3).nodes[:, 0] for rank in range(3)]
    assert sorted(np.concatenate(shares)) == sorted(spec.schedule().seeds(2).nodes[:, 0])
    assert np.mean([spread.spread.host_of(share) == rank for rank, share in enumerate(shares)]) > 0.6


def test_each_other_host_gets_one_call_per_hop_and_none_with_the_graph_replicated(store, tmp_path):
    spec = spec_of(store)
    split, replicated = (Hosts(spec, tmp_path / str(copy), (0, 1, 1, 2, 2), replicate=copy) for copy in (False, True))
    assert split.partitions[0].batch(1, 0, 1).moved > 0
    assert split.calls == 2 * (2 + 1)  # two hops, and the degrees
    assert_same_batches(spec, replicated, Partition(spec, 0, 1, 1))
    assert replicated.calls == 0


def test_changed_weights_reach_their_owners_and_come_back_whole(store, tmp_path):
    spec, rng = spec_of(store, prob="prob", edge_data=["prob"]), np.random.default_rng(0)
    count = store.num_edges
    changes = [
        Change(2, rng.permutation(count)[:500], rng.integers(0, 3, 500).astype(np.float32)),
        Change(4, None, rng.integers(0, 3, count).astype(np.float32)),
        Change(6, np.arange(900), np.zeros(900, np.float32)),
    ]
    hosts, whole, resumed = Hosts(spec, tmp_path, (0, 1, 1)), Partition(spec, 0, 1, 1), Partition(spec, 0, 1, 1)
    for partition in (whole, *hosts.partitions.values()):
        partition.change_weights(changes, 0)
    assert_same_batches(spec, hosts, whole, (1, 3, 5, 7))
    resumed.change_weights([change for each in hosts.partitions.values() for change in each.weight_changes(5)], 5)
    assert_same_batches(spec, hosts, resumed, (6, 7))


@pytest.mark.parametrize("half", [False, True])
def test_rows_are_right_from_any_host_and_a_cache_cuts_their_traffic(store, tmp_path, half):
    spec, moved = replace(spec_of(store), half=half), {}
    row_bytes = 6 if half else 12
    for cache in (None, (50 * row_bytes, "degree"), (50 * row_bytes, "likelihood"), (10**9, "likelihood")):
        hosts = Hosts(spec, tmp_path / str(cache), (0, 1), cache=cache, hosts=3)
        for host in (2, 1, 0):  # the last has no partition
            table, moved[cache] = SpreadTable.of_features(hosts.specs[host].spread, spec.features()[:0], hosts), 0
            for step in range(1, 13):
                nodes = hosts.partitions[0].batch(step, 0, 8).batch.input_nodes[: 0 if step == 1 else None]
                found, places = table.read(nodes), table.held_places(nodes)
                assert np.array_equal(found.in_order(), spec.features()[nodes])
                assert np.array_equal(np.concatenate(table.held)[places[places >= 0]], found.in_order()[places >= 0])
                assert (found.moved > 0) == (places < 0).any()
                moved[cache] += found.moved
    uncached, by_degree, by_likelihood, all_cached = moved.values()
    assert uncached > by_degree > by_likelihood > all_cached == 0


def test_a_bad_weight_in_a_partition_is_named_by_its_edges_own_ends(tmp_path):
    edges, weights = [(node - 1, node) for node in range(1, 40)], [1] * 38 + [-1]
    store = prepare(None, {"data.path": tiny_ogb(tmp_path / "in", edges=edges, edge_features=weights)})
    with pytest.raises(DataError, match=r"prob 'feat' of the edge 38 -> 39 is -1"):
        Hosts(spec_of(store, prob="feat"), tmp_path, (0, 1), "range")


def test_features_beyond_half_precision_are_refused(tmp_path):
    store = prepare(None, {"data.path": tiny_ogb(tmp_path / "in", features=np.full((40, 2), 7e4))})
    with pytest.raises(DataError, match=r"70000.*65504.*feature_precision"):
        replace(spec_of(store), half=True).features()
