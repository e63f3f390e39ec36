from itertools import product

import numpy as np
import pytest

from distgnn import Graph, _native
from distgnn.data.config import DataConfig
from distgnn.data.in_memory import Dataset
from distgnn.data.prepare import prepare_store
from distgnn.errors import DataError
from distgnn.sampling import LaborSampler, NeighborSampler
from distgnn.sampling.exclusion import Exclusion
from tests.link_support import both_ways, distinct_edges, link_schedule, outline, pairs_in
from tests.sampling.modes import MODES
from tests.support import arrays_of, random_graph


def sample(sampler, edges, undirected, seeds=None, step=0):
    edges = np.asarray(edges, np.int32).reshape(-1, 2)
    return sampler._sample(edges.ravel() if seeds is None else seeds, step, excluded=Exclusion(edges, undirected))


def graph_of(edges, undirected, nodes=30):
    edges = np.array(sorted(both_ways(edges) if undirected else map(tuple, edges.tolist())))
    return Graph.from_edges(*edges.T, nodes, {"w": 1.0 + edges.sum(1) % 5, "twos": np.full(len(edges), 2.0)})


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("exclude", [True, False])
def test_no_rank_sees_a_target_edge_or_its_reverse_unless_exclusion_is_off(mode, exclude):
    graph, src, dst, _ = random_graph(60, 1500)  # with repeated edges, reverses and self-loops
    sampler = MODES[mode](graph, [8, 8, 8])
    schedule = link_schedule(outline(np.stack([src, dst], 1), 60), 150, exclude=exclude)
    for step, rank in product((1, 2), range(3)):
        targets = both_ways(schedule.seeds(step).nodes[:, :2])
        share = schedule.seeds(step, rank, 3)
        batch = sampler._sample(share.nodes.ravel(), step, excluded=schedule.exclusion(share))
        assert [targets.isdisjoint(pairs_in(block)) for block in batch.blocks] == [exclude] * 3


@pytest.mark.parametrize("mode", MODES)
def test_every_other_pick_stays_with_its_edge_data(mode):
    graph, src, dst, data = random_graph(60, 1500)
    wide = np.stack([np.arange(1500), -np.arange(1500)], 1).astype(np.int16)
    graph = Graph.from_edges(src, dst, 60, data | {"wide": wide})
    sampler, targets = MODES[mode](graph, [9], edge_ids=True, edge_data=["wide"]), np.stack([src, dst], 1)[:100]
    (plain,), (block,) = sampler.sample(targets.ravel()).blocks, sample(sampler, targets, False).blocks
    banned = both_ways(targets)
    kept = [pair not in banned for pair in pairs_in(plain)]
    assert block.edge_ids.tolist() == plain.edge_ids[kept].tolist() != plain.edge_ids.tolist()
    assert pairs_in(block) == list(zip(src[block.edge_ids], dst[block.edge_ids], strict=True))
    assert np.array_equal(block.edge_data["wide"], wide[block.edge_ids])
    assert set(block.src_nodes) == {*targets.ravel(), *src[block.edge_ids]}


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"), [(NeighborSampler, {}), (LaborSampler, {}), (LaborSampler, {"prob": "w", "unbiased": False})]
)
def test_blocks_of_all_neighbours_are_those_of_the_graph_without_the_edges(undirected, loops, kind, options):
    edges = distinct_edges(30, 70)
    edges = np.concatenate([[[3, 3]], edges, [[4, 4], [5, 5]]]) if loops else edges
    targets, seeds = edges[:25], edges[:4].ravel()  # one trainer's share of a batch
    batch = sample(kind(graph_of(edges, undirected), [-1, -1], **options), [*targets, *targets[:3]], undirected, seeds)
    expected = kind(graph_of(edges[25:], undirected), [-1, -1], **options).sample(seeds)
    for ours, theirs in zip(arrays_of(batch)[0], arrays_of(expected)[0], strict=True):
        assert ours.pop("edge_weights") == pytest.approx(theirs.pop("edge_weights"))
        assert ours == theirs


@pytest.mark.parametrize("options", [{}, {"prob": "w", "mask": "keep", "values": "w"}], ids=["plain", "weighted"])
def test_repeated_masked_and_weighted_edges_are_counted_off_exactly(options):
    graph, src, dst, data = random_graph(60, 1500)
    targets = np.stack([src, dst], 1)[:200]
    banned = both_ways(targets)
    kept = np.array([pair not in banned for pair in zip(src, dst, strict=True)])
    without = Graph.from_edges(src[kept], dst[kept], 60, {name: array[kept] for name, array in data.items()})
    (ours,), _ = arrays_of(sample(NeighborSampler(graph, [-1], **options), targets, False))
    (theirs,), _ = arrays_of(NeighborSampler(without, [-1], **options).sample(targets.ravel()))
    assert ours.pop("edge_weights") == pytest.approx(theirs.pop("edge_weights"))
    assert ours == theirs


def test_without_unbiased_an_edges_value_is_counted_off_as_its_rows_mean():
    edges, options = np.concatenate([[[3, 3]], distinct_edges(30, 70)]), {"values": "twos", "unbiased": False}
    (block,) = sample(NeighborSampler(graph_of(edges, True), [-1], **options), edges[:25], True).blocks
    (expected,) = NeighborSampler(graph_of(edges[25:], True), [-1], **options).sample(edges[:25].ravel()).blocks
    assert block.weighted_degrees == pytest.approx(expected.weighted_degrees)
    assert block.loop_values.tolist() == expected.loop_values.tolist()


def test_an_empty_share_and_an_empty_exclusion_change_nothing():
    sampler = LaborSampler(random_graph()[0], [3, 3])
    assert arrays_of(sample(sampler, [[1, 2]], True, [])) == arrays_of(sampler.sample([]))
    assert arrays_of(sample(sampler, [], True, [1, 2])) == arrays_of(sampler.sample([1, 2]))


def test_ids_beyond_32_bits_are_told_apart():
    big = 2**32
    exclusion = Exclusion(np.array([[big + 1, big + 2]]), False)
    indptr, sources, _ = exclusion.drop(np.array([2, big + 2]), np.array([0, 2, 4]), np.array([1, big + 1] * 2), {})
    assert (indptr.tolist(), sources.tolist()) == ([0, 2, 3], [1, big + 1, 1])


def test_damaged_picks_are_an_error():
    exclusion, ids = Exclusion(np.array([[0, 1]], np.int32), True), np.array([0, 1], np.int32)
    for indptr in ([0, 1], [0, 1, 9], [0, 2, 1]):
        with pytest.raises(DataError, match="out of range"):
            exclusion.drop(ids, np.array(indptr), ids, {})
    for rows in ([5], [-1], [1, 1]):
        with pytest.raises(DataError):
            _native.without_rows(np.zeros((2, 4), np.uint8), np.array(rows))


def test_a_directed_stores_reverse_edges_are_counted_off_where_it_has_them(tmp_path):
    edges = distinct_edges(30, 70)
    graph = Graph.from_edges(*np.concatenate([edges, edges[:40, ::-1]]).T, 30)
    store = prepare_store(DataConfig(cache=str(tmp_path)), "link", Dataset(graph, np.eye(30)))
    schedule = link_schedule(store, 25)
    excluded = schedule.exclusion(schedule.seeds(1))
    (block,) = NeighborSampler(store.graph, [-1])._sample(np.arange(30), 1, excluded=excluded).blocks
    assert block.degrees.tolist() == np.diff(block.indptr).tolist()
    assert 25 < store.num_edges - block.num_edges < 50
