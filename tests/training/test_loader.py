import numpy as np
import pytest
import torch

from distgnn import Loader, prepare
from distgnn.api.resolve import resolve_config, resolve_spec
from distgnn.data.prepare import prepare_store
from distgnn.graph import Seeds
from distgnn.partition import Partition, PartitionSpec
from distgnn.sampling import NeighborSampler
from distgnn.sampling.config import SamplerConfig
from distgnn.sampling.schedule import Schedule, Shuffled
from tests.support import SMALL, arrays_of, random_graph


@pytest.fixture
def sampler():
    return NeighborSampler(random_graph()[0], [3, 2], prob="w", edge_data=["w"], seed=5)


def test_each_epoch_uses_each_seed_once_in_a_new_order(sampler):
    loader = Loader(sampler, range(100), 32)
    first, second = ([batch.seeds.tolist() for batch in loader] for _ in range(2))
    assert [len(seeds) for seeds in first] == [32, 32, 32, 4]
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(100))
    assert first != second
    assert (len(loader), loader.step) == (4, 8)
    assert next(iter(Loader(sampler, [7, 3, 5], 2, shuffle=False, device="cpu"))).seeds.equal(
        torch.tensor([7, 3]).int()
    )
    assert list(Loader(sampler, [], 2)) == []


def test_a_loader_resumes_in_mid_epoch_and_starts_afresh_after_a_break(sampler):
    whole = [arrays_of(batch) for batch in Loader(sampler, range(100), 32)]
    assert [arrays_of(batch) for batch in Loader(sampler, range(100), 32, step=2)] == whole[2:]
    loader = Loader(sampler, range(100), 32)
    next(iter(loader))
    assert len(list(loader)) == 4
    loader.step = 3
    assert [arrays_of(batch) for batch in loader] == whole[3:]


def test_changed_weights_overrule_what_was_prefetched(sampler):
    loader = Loader(sampler, range(300), 20, prefetch=8)
    for batch in loader:
        assert loader.step == 1 or set(batch.blocks[0].edge_data["w"]) == {loader.step}
        sampler.set_weights(loader.step + 1, step=loader.step + 1)


def test_seven_nodes_in_batches_of_three_over_four_ranks():
    schedule = Schedule(Shuffled(Seeds(np.arange(7)[:, None]), seed=0), 3)
    shares = [[schedule.seeds(step, rank, 4).nodes[:, 0].tolist() for rank in range(4)] for step in (1, 2, 3)]
    assert [[node for share in step for node in share] for step in shares] == [
        schedule.seeds(s).nodes[:, 0].tolist() for s in (1, 2, 3)
    ]
    assert sorted(node for step in shares for share in step for node in share) == list(range(7))


def test_nodes_sorted_by_label_are_shuffled_over_the_whole_set():
    schedule = Schedule(Shuffled(Seeds(np.arange(8000)[:, None]), seed=0), 1000)
    for rank in (0, 1):
        assert np.bincount(schedule.seeds(1, rank, 2).nodes[:, 0] // 2000) == pytest.approx([125] * 4, abs=35)


@pytest.fixture
def spec():
    return PartitionSpec(prepare(None, SMALL), SamplerConfig(fanouts=[4, 3]), None, 40, seed=2)


def test_the_loader_gives_the_batches_that_training_uses(spec):
    loader = Loader(
        NeighborSampler(spec.store.graph, [4, 3], seed=2), spec.store.splits["train"], 40, rank=1, num_ranks=3
    )
    partition = Partition(spec, 1, 2, threads=1)
    assert [arrays_of(batch) for batch in loader] == [
        arrays_of(partition.batch(step, 1, 3).batch) for step in range(1, 9)
    ]


def test_edge_ids_and_data_come_with_a_runs_blocks_on_request():
    config, _ = resolve_config(
        "demo", ["data.random_edge_seed=0", "sampler.edge_ids=true", "sampler.edge_data=prob,mask"]
    )
    store = prepare_store(config.data)
    block = Partition(resolve_spec(config, store, "cpu").data, 0, 1, 1).batch(1, 0, 1).batch.blocks[0]
    graph = store.graph
    ids = np.arange(graph.num_edges) if graph.edge_ids is None else graph.edge_ids
    in_graph = set(zip(ids, graph.indices, graph.edge_data["mask"], strict=True))
    assert in_graph >= set(zip(block.edge_ids, block.src_nodes[block.indices], block.edge_data["mask"], strict=True))
