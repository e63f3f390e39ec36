"""An edge's id is its place in the input: in a run's blocks and in `set_weights`, on one host and on several."""

import numpy as np
import pytest

from distgnn import Dataset, Graph
from distgnn.data.config import DataConfig
from distgnn.data.prepare import prepare_store
from distgnn.errors import DataError
from distgnn.partition import Partition, PartitionSpec
from distgnn.sampling.config import SamplerConfig
from distgnn.sampling.history import Change
from tests.link_support import distinct_edges, pairs_in
from tests.partition.hosts import Hosts

NODES = 30
EDGES = np.random.default_rng(0).permutation(distinct_edges(NODES, 80))


@pytest.fixture(scope="module", params=["node", "link"])
def spec(request, tmp_path_factory):
    """Undirected, so an id stands at two positions, or for a held-out link at none."""
    data = Dataset(Graph.from_edges(*EDGES.T, NODES, {"w": np.ones(len(EDGES))}), np.eye(NODES), np.arange(NODES) % 2)
    config = DataConfig(cache=str(tmp_path_factory.mktemp("cache")), undirected=True)
    sampler = SamplerConfig(fanouts=[-1], prob="w", edge_ids=True, edge_data=["w"])
    return PartitionSpec(prepare_store(config, request.param, data), sampler, None, 8, seed=0)


def partitions_of(spec, folder, hosts):
    return [Partition(spec, 0, 1, 1)] if hosts == 1 else list(Hosts(spec, folder, (0, 1, 1)).partitions.values())


def whole_block(partition, step):
    return partition.evaluation_batch(np.arange(NODES), (-1,), range(1), step).batch.blocks[0]


@pytest.mark.parametrize("hosts", [1, 2])
def test_blocks_name_edges_by_their_place_in_the_input(spec, tmp_path, hosts):
    block = whole_block(partitions_of(spec, tmp_path, hosts)[0], 1)
    assert block.edge_ids.dtype == np.int64
    assert np.array_equal(np.sort(pairs_in(block)), np.sort(EDGES[block.edge_ids]))
    assert set(np.bincount(block.edge_ids)) == ({0, 2} if spec.store.task == "link" else {2})


@pytest.mark.parametrize("hosts", [1, 2])
def test_a_change_by_id_reaches_both_directions_and_is_saved_by_position(spec, tmp_path, hosts):
    first, some = np.arange(1.0, len(EDGES) + 1), np.arange(len(EDGES))[::-3]
    second = first.copy()
    second[some] += 100
    changes = [Change.checked(spec.store, first, None, 2), Change.checked(spec.store, second[some], some, 3)]
    partitions, resumed = partitions_of(spec, tmp_path, hosts), Partition(spec, 0, 1, 1)
    for partition in partitions:
        partition.change_weights(changes, 0)
    saved = [change for partition in partitions for change in partition.weight_changes(2)]
    assert not any(change.by_id for change in saved)
    resumed.change_weights(saved, 2)
    for partition in (partitions[0], resumed):
        for step, weights in ((2, first), (3, second)):
            block = whole_block(partition, step)
            assert block.num_edges == spec.store.num_edges
            assert np.array_equal(block.edge_data["w"], weights[block.edge_ids])


def test_a_vector_goes_by_position_only_if_it_has_that_length(spec):
    partition, by_position = Partition(spec, 0, 1, 1), np.arange(1.0, spec.store.num_edges + 1)
    partition.change_weights([Change.checked(spec.store, by_position, None, 1)], 0)
    assert np.array_equal(whole_block(partition, 1).edge_data["w"], by_position)
    with pytest.raises(DataError, match=f"one for each of the {len(EDGES)} edges"):
        Change.checked(spec.store, by_position[1:], None, 1)
    with pytest.raises(DataError, match=f"below {len(EDGES)}"):
        Change.checked(spec.store, 1, [len(EDGES)], 1)
