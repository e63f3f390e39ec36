"""Relations and times on three hosts: the whole graph's batches, in which no seed sees its future."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest

from distgnn.errors import ConfigError
from distgnn.partition import Partition, PartitionSpec
from distgnn.sampling.config import SamplerConfig
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.history import Change
from distgnn.sampling.pairs import PairQuery
from distgnn.sampling.request import hop_requests
from tests.partition.hosts import Hosts
from tests.sampling.timed import MODES, Edges, past_of, store_of
from tests.support import arrays_of

NOW, HOMES = 22, (0, 1, 2, 1)
RANDOM = Edges.random(5)
# Only the other future has self-loops on more than one host.
EDGES = RANDOM.only((RANDOM.src != RANDOM.dst) | (RANDOM.src == 0))
SEEDS = np.array([0, 3, 17, 3, 38, 25, 0, 9])
TIMES = NOW + np.array([0, -1, 0, -7, 0, 9, 15, 20])


def spec_of(store):
    return PartitionSpec(store, SamplerConfig(fanouts=[3, 2]), None, 16, seed=5)


def shipped(edges, folder, **shape):
    spec = spec_of(store_of(edges, folder, **shape))
    return spec, Hosts(spec, folder, HOMES)


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return shipped(EDGES, tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return shipped(EDGES.with_another_future(NOW, 6), tmp_path_factory.mktemp("theirs"))


def partitions_for(shipment, values=None, **options):
    """The whole graph's partition and each of three hosts', with this sampler."""
    spec, hosts = shipment[0], copy(shipment[1])
    changes = {"sampler": SamplerConfig(**{"fanouts": [3, 2], "edge_data": ["prob"]} | options), "values": values}
    hosts.partitions = {
        index: Partition(replace(hosts.specs[host], **changes), index, len(HOMES), 1, hosts)
        for index, host in enumerate(HOMES)
    }
    return Partition(replace(spec, **changes), 0, 1, 1), list(hosts.partitions.values())


def batch_of(partition, times):
    return partition.evaluation_batch(SEEDS, tuple(partition._fanouts), range(2), 3, times).batch


@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "labor-importance"])
def test_hosts_draw_the_whole_graphs_batches_and_see_no_future(ours, theirs, mode):
    options = {"by_time": "uniform", "values": "prob" if "prob" in mode else None} | MODES[mode]
    whole, parts = partitions_for(ours, **options)
    here, there = parts[0], partitions_for(theirs, **options)[1][2]
    for times in (TIMES, None):
        assert arrays_of(batch_of(here, times)) == arrays_of(batch_of(whole, times))
    for rank, partition in enumerate(parts[:3]):
        batch = partition.batch(2, rank, 3).batch
        assert batch.blocks[-1].src_times[batch.seed_index].tolist() == batch.examples.times.tolist()
        requests = hop_requests(5, 2, whole._fanouts)
        assert arrays_of(batch) == arrays_of(whole._sample(batch.seeds, batch.examples.times, requests, None)[0])

    earlier = np.minimum(TIMES, NOW)
    assert arrays_of(batch_of(here, earlier)) == arrays_of(batch_of(there, earlier))
    mixed = batch_of(here, TIMES), batch_of(there, TIMES)
    assert [past_of(mixed[0], seed) == past_of(mixed[1], seed) for seed in range(8)] == (TIMES <= NOW).tolist()


def test_importances_are_refused_since_they_would_depend_on_the_partitions(ours):
    with pytest.raises(ConfigError, match="replicate_graph"):
        partitions_for(ours, **MODES["labor-importance"])


def test_edge_ids_changed_weights_and_a_replicated_graph(ours, tmp_path):
    whole, parts = partitions_for(ours, by_time="uniform", edge_ids=True)
    replicated = Hosts(whole._spec, tmp_path, (0, 1), replicate=True).partitions[1]
    before = arrays_of(batch_of(whole, TIMES))
    for partition in (whole, replicated, *parts):
        partition.change_weights([Change(3, np.arange(700), np.zeros(700, np.float32), by_id=True)], 0)
    batch = batch_of(whole, TIMES)
    assert batch.blocks[0].edge_ids.min() >= 700
    assert before != arrays_of(batch) == arrays_of(batch_of(parts[1], TIMES)) == arrays_of(batch_of(replicated, TIMES))


def test_a_pairs_history_is_the_same_on_any_host_and_in_any_future(ours, theirs):
    rng = np.random.default_rng(0)
    query = PairQuery(rng.integers(12, size=(100, 2)), rng.integers(NOW + 1, size=100), (0, 1))
    whole, parts = partitions_for(ours, mask="mask")
    expected = whole.pair_history(query)
    assert expected[..., 0].max() > 1
    for partition in (*parts, partitions_for(theirs, mask="mask")[1][0]):
        assert np.array_equal(partition.pair_history(query), expected)
    assert parts[0].pair_history(PairQuery(query.pairs[:0], query.times[:0])).shape == (0, 2, 2)


def test_relations_without_times_exclude_the_same_edges_on_every_host(tmp_path):
    untimed = shipped(EDGES, tmp_path, timed=False)
    excluded = Exclusion(np.stack([EDGES.src, EDGES.dst], axis=1)[:80].astype(np.int32), True)
    for mode in ("uniform", "prob", "labor"):
        whole, parts = partitions_for(untimed, **MODES[mode])
        batches = [each._sample(SEEDS, None, hop_requests(5, 1, [3, 2]), excluded)[0] for each in (whole, parts[2])]
        assert arrays_of(batches[0]) == arrays_of(batches[1]) != arrays_of(batch_of(whole, None))
