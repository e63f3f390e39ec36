import hashlib
import mmap
import multiprocessing
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from distgnn import Graph, _native, prepare
from distgnn.sampling import NeighborSampler
from tests.sampling.modes import MODES, first_hop
from tests.support import SMALL, arrays_of, random_graph

every_mode = pytest.mark.parametrize("mode", MODES)


@pytest.fixture(scope="module")
def large():
    return random_graph(40_000, 600_000)[0]


def digest(batch):
    return hashlib.sha256(pickle.dumps(arrays_of(batch))).hexdigest()


@every_mode
def test_blocks_chain_and_hold_real_edges_with_their_data(mode):
    graph, src, dst, data = random_graph()
    sampler = MODES[mode](graph, [3, -1, 2], edge_ids=True, edge_data=["w", "keep"], values="w")
    options = getattr(MODES[mode], "keywords", {})
    eligible = ((data["w"] > 0) | ("prob" not in options)) & (data["keep"] | ("mask" not in options))
    batch = sampler.sample([250, 4, 17], step=5)
    targets = [250, 4, 17]
    for block in reversed(batch.blocks):
        ids, sources = block.edge_ids, block.src_nodes[block.indices]
        assert block.dst_nodes.tolist() == targets
        assert block.src_nodes.tolist() == list(dict.fromkeys(targets + sources.tolist()))
        assert np.array_equal(src[ids], sources)
        assert np.array_equal(dst[ids], np.repeat(targets, np.diff(block.indptr)))
        assert eligible[ids].all()
        assert "replace" in mode or len(set(ids)) == len(ids)
        assert np.array_equal(block.edge_data["keep"], data["keep"][ids])
        assert np.array_equal(block.values, data["w"][ids])
        assert np.array_equal(block.degrees, np.bincount(dst, eligible, 300)[block.src_nodes])
        sums = np.bincount(dst, data["w"] * eligible * (src != dst), 300)
        np.testing.assert_allclose(block.weighted_degrees, sums[block.src_nodes])
        targets = block.src_nodes.tolist()
    assert batch.input_nodes.tolist() == targets


def test_the_first_fanout_applies_to_the_seeds():
    graph = Graph.from_edges(*np.indices((60, 60)).reshape(2, -1))
    blocks = NeighborSampler(graph, [15, 10, 5]).sample([0, 1]).blocks
    assert [set(np.diff(block.indptr)) for block in blocks] == [{5}, {10}, {15}]


def test_repeated_seeds_get_one_result_each_in_the_order_given():
    batch = NeighborSampler(random_graph()[0], [2]).sample(torch.tensor([4, 9, 4]))
    assert batch.blocks[-1].dst_nodes.tolist() == [4, 9]
    assert batch.seed_index.tolist() == [0, 1, 0]
    assert batch.seeds.tolist() == [4, 9, 4]


@every_mode
def test_a_seed_without_in_edges_and_an_empty_seed_list(mode):
    graph = Graph.from_edges([0], [1], 3, {"w": [1.0], "keep": [True]})
    sampler = MODES[mode](graph, [2, 2], edge_ids=True, edge_data=["w"])
    assert [(b.num_dst, b.num_src, b.num_edges) for b in sampler.sample([2]).blocks] == [(1, 1, 0)] * 2
    assert [(b.num_dst, b.num_src, b.num_edges) for b in sampler.sample([]).to("cpu").blocks] == [(0, 0, 0)] * 2


@every_mode
def test_batches_do_not_depend_on_threads_or_instruction_set(mode, large, instruction_sets):
    def sample(threads):
        return digest(MODES[mode](large, [8, 5], threads=threads).sample(np.arange(0, 40_000, 40), 3))

    digests = {sample(threads) for threads in (1, 2, 8)} | {sample(2) for _ in instruction_sets}
    assert len(digests) == 1


@every_mode
def test_picks_do_not_depend_on_the_id_type_or_on_asking_for_edges(mode):
    graph = random_graph()[0]
    plain = MODES[mode](graph, [4], threads=1)
    wide = MODES[mode](replace(graph, indices=graph.indices.astype(np.int64), _derived=type(graph._derived)()), [4])
    nodes = np.arange(300, dtype=np.int32)
    expected = first_hop(plain, nodes).sources
    assert np.array_equal(first_hop(wide, nodes.astype(np.int64)).sources, expected)
    block = MODES[mode](graph, [4], edge_ids=True).sample(nodes).blocks[0]
    assert np.array_equal(block.src_nodes[block.indices], expected)
    assert np.array_equal(block.edge_weights, first_hop(plain, nodes).edge_weights)


@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "labor-importance"])
def test_a_nodes_picks_do_not_depend_on_the_other_seeds(mode):
    sampler = MODES[mode](random_graph()[0], [3, 3], edge_ids=True)
    whole, *parts = (sampler.sample(seeds, 7) for seeds in (range(30), range(11), range(11, 30)))
    for layer in (0, 1):
        assert set(whole.blocks[layer].edge_ids) == {e for part in parts for e in part.blocks[layer].edge_ids}
        assert whole.blocks[layer].key == parts[0].blocks[layer].key != whole.blocks[1 - layer].key


@pytest.mark.parametrize("fanout", [1, 5, 32, 33])
def test_uniform_picks_are_those_of_floyds_algorithm(fanout, instruction_sets):
    sizes = [*range(70), 2**32 - 1, 5000, 2**32 + 40]
    indptr = np.cumsum([0, *sizes])
    zeros = mmap.mmap(-1, 4 * indptr[-1], mmap.MAP_PRIVATE, mmap.PROT_READ)  # takes no memory
    graph = indptr, np.frombuffer(zeros, np.int32), None, None

    def floyd(node):
        size, slots = sizes[node], []
        if size <= fanout:
            return list(range(size))
        for turn, last in enumerate(range(size - fanout, size)):
            slot = _native.draw(_native.draw(7, node), turn) * (last + 1) >> 64
            slots.append(last if slot in slots else slot)
        return slots

    nodes = np.array([*range(72)] * 9 + [72], np.int32)  # enough for chunks of more rows than a vector has lanes
    by_node = [[indptr[node] + slot for slot in floyd(node)] for node in range(len(sizes))]
    for _ in instruction_sets:
        offsets, _, positions, _ = _native.pick_neighbors(graph, nodes, fanout, True, False, 1, 7, False, None)
        assert [row.tolist() for row in np.split(positions, offsets[1:-1])] == [by_node[node] for node in nodes]


@pytest.mark.parametrize(
    ("dtype", "limit"), [(np.int32, 70_000), (np.int64, 70_000), (np.int32, 2**31 - 1), (np.int64, 2**33)]
)
def test_relabelling_many_ids_matches_a_dict(dtype, limit):
    rng = np.random.default_rng(0)
    pool = np.unique(rng.integers(0, limit, 60_000)).astype(dtype)
    known, ids = rng.permutation(pool)[:20_000], rng.choice(pool, 100_001)
    nodes, indices = _native.relabel(known, ids, limit, 3)
    assert nodes.tolist() == list(dict.fromkeys([*known.tolist(), *ids.tolist()]))
    assert np.array_equal(nodes[indices], ids)


def test_arrays_are_read_only_and_never_recycled_under_the_caller(large):
    sampler = NeighborSampler(large, [5, 5])
    kept = sampler.sample(range(500)).blocks[0].indices[10:]
    before = kept.copy()
    for step in range(5):
        batch = sampler.sample(range(500), step + 1)
    assert np.array_equal(kept, before)
    assert not any(a.flags.writeable for a in vars(batch.blocks[0]).values() if isinstance(a, np.ndarray))
    batch.blocks[0].to("cpu").src_nodes.zero_()
    assert batch.input_nodes.any()


def test_sampling_works_from_several_threads_after_a_fork_and_after_pickling(large):
    sampler = NeighborSampler(large, [8, 8], prob="w", threads=2)

    def sample(sampler=sampler):
        return digest(sampler.sample(range(1000), 1))

    expected = sample()
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(sample, [sampler] * 6)) == {expected}
    assert sample(pickle.loads(pickle.dumps(sampler))) == expected
    child = multiprocessing.get_context("fork").Process(target=lambda: exit(sample() != expected))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_pick_releases_the_gil(large):
    arrays, nodes = (large.indptr, large.indices, None, None), np.zeros(20_000, np.int32)
    ticks, done = [], threading.Event()

    def tick():
        while not done.wait(0.0005):
            ticks.append(time.perf_counter())

    with ThreadPoolExecutor(1) as pool:
        pool.submit(tick)
        started = time.perf_counter()
        _native.pick_labor(arrays, nodes, 5, False, False, 1, (1, 2, 0.6, 0.8, True), 0, False)
        ended = time.perf_counter()
        done.set()
    margin = (ended - started) / 4
    assert any(started + margin < moment < ended - margin for moment in ticks)


@pytest.mark.heavy
def test_offsets_beyond_2_to_the_31(tmp_path):
    start = 2**31 + 5
    indices = np.memmap(tmp_path / "sparse", np.int32, "w+", shape=start + 3)
    indices[start:] = [2, 3, 1]
    graph = Graph(np.array([0, start, start + 3, start + 3, start + 3]), indices)
    # The degree table would read all 8 GB of the file's holes.
    graph._derived.get(("degrees-v1", None, None, None), lambda: {"degrees": np.array([2**31 - 1, 3, 0, 0], np.int32)})
    block = NeighborSampler(graph, [200], edge_ids=True).sample([1, 0]).blocks[0]
    assert block.edge_ids[:3].tolist() == [start, start + 1, start + 2]
    assert block.src_nodes[block.indices[:3]].tolist() == [2, 3, 1]
    assert len(set(block.edge_ids[3:])) == 200
    assert 2**30 < block.edge_ids[3:].max() < start


@pytest.mark.parametrize("zero_share", [0, 0.001, 0.36, 0.5])
def test_an_index_takes_at_most_8_bytes_per_edge(zero_share):
    graph, *_ = random_graph()
    w = (np.random.default_rng(0).random(6000) >= zero_share).astype(np.float32)
    graph = Graph.from_csc(graph.indptr, graph.indices, {"w": w})
    starts, _, words, _, _ = NeighborSampler(graph, [2], prob="w")._picker.index
    assert words.nbytes + (0 if starts is graph.indptr else starts.nbytes) <= 8 * graph.num_edges


def test_an_index_is_kept_with_the_store_and_mapped_by_later_samplers(tmp_path, monkeypatch):
    settings = SMALL | {"data.cache": tmp_path, "data.random_edge_seed": 0}
    first = NeighborSampler(prepare(None, settings).graph, [3], prob="prob")
    monkeypatch.delattr(_native, "fill_index")
    monkeypatch.delattr(_native, "tally")
    second = NeighborSampler(prepare(None, settings).graph, [3], prob="prob")
    assert not second._picker.index.words.flags.owndata
    assert arrays_of(first.sample(range(99))) == arrays_of(second.sample(range(99)))
