"""Sampling with relations and times, on one host."""

from dataclasses import replace

import numpy as np
import pytest

from distgnn import Graph, Loader, _native
from distgnn.errors import ConfigError, DataError
from distgnn.graph.clock import Clock
from distgnn.sampling import LaborSampler, NeighborSampler
from distgnn.sampling.config import SamplerConfig
from distgnn.sampling.exclusion import Exclusion
from tests.sampling.timed import MODES, OLDEST, TIMELESS, Edges, past_of, sampler_for, twin_picks
from tests.support import arrays_of

EDGES = Edges.random(0)
SOME_TIMELESS = replace(EDGES, times=np.where(np.arange(1500) % 9 == 0, TIMELESS, EDGES.times))
SEEDS, TIMES = np.array([0, 1, 0, 0, 7, 39, 20]), np.array([30, 30, 12, 30, 0, 45, 21])
UNTIMED_MODES = [mode for mode, options in MODES.items() if not {"window", "by_time"} & set(options)]


def assert_is_a_sample(batch, edges, step, fanouts=(3, 2), **options):
    """Checks every array of every block against the list of edges."""
    has_twin = options.get("kind") != "labor" and ("prob" not in options or "by_time" in options)
    for hop, block in enumerate(reversed(batch.blocks)):
        times = [None] * block.num_src if block.src_times is None else block.src_times.tolist()
        units = list(zip(block.src_nodes.tolist(), times, strict=True))
        assert len(set(units)) == len(units)
        assert set(range(block.num_dst, block.num_src)) <= set(block.indices.tolist())
        weighted = block.degrees if block.weighted_degrees is None else block.weighted_degrees
        for row, (node, time) in enumerate(units):
            seen = edges.seen(node, time, **options)
            assert (block.degrees[row], weighted[row]) == (len(seen), np.count_nonzero(edges.src[seen] != node))
            if row >= block.num_dst:
                continue
            entries = slice(block.indptr[row], block.indptr[row + 1])
            ids = block.edge_ids[entries].tolist()
            assert set(ids) <= set(seen)
            if has_twin:
                assert ids == twin_picks(edges, node, time, step, hop, fanouts[hop], **options)
            assert [units[i] for i in block.indices[entries]] == [(source, time) for source in edges.src[ids]]
            assert block.relations[entries].tolist() == sorted(edges.relations[ids]) == edges.relations[ids].tolist()
            counts = np.bincount(edges.relations[seen], minlength=3)
            assert block.counts[entries].tolist() == counts[edges.relations[ids]].tolist()
            if options.get("kind") != "labor" and "replace" not in options and fanouts[hop] > 0:
                assert len(set(ids)) == np.minimum(counts, fanouts[hop]).sum()
            if time is not None:
                ages = [OLDEST if own == TIMELESS else time - own for own in edges.times[ids].tolist()]
                assert block.ages[entries].tolist() == ages


@pytest.mark.parametrize("mode", MODES)
def test_batches_agree_with_the_slow_twin(mode):
    for edges in (EDGES, SOME_TIMELESS):
        batch = sampler_for(edges.graph(), edge_ids=True, **MODES[mode]).sample(SEEDS, 4, TIMES)
        assert batch.seeds.tolist() == SEEDS.tolist()
        assert batch.blocks[-1].src_times[batch.seed_index].tolist() == TIMES.tolist()
        assert batch.blocks[-1].num_dst == 6
        assert_is_a_sample(batch, edges, 4, **MODES[mode])


@pytest.mark.parametrize("mode", UNTIMED_MODES)
def test_relations_without_times_and_with_excluded_edges(mode):
    sampler = sampler_for(EDGES.graph(timed=False), edge_ids=True, **MODES[mode])
    assert_is_a_sample(sampler.sample(SEEDS, 2), EDGES, 2, **MODES[mode])

    pairs = np.stack([EDGES.src, EDGES.dst], axis=1)[:60].astype(np.int32)
    gone = np.isin(EDGES.src * 40 + EDGES.dst, [pairs @ [40, 1], pairs @ [1, 40]])
    without = replace(EDGES, dst=np.where(gone, -1, EDGES.dst))
    assert_is_a_sample(sampler._sample(SEEDS, 2, excluded=Exclusion(pairs, False)), without, 2, **MODES[mode])


@pytest.mark.parametrize("mode", MODES)
def test_nothing_at_or_after_a_seeds_time_changes_its_batch(mode):
    def sample(edges, seeds, times):
        values = "prob" if trial % 2 else None
        sampler = sampler_for(edges.graph(), edge_data=["prob", "mask"], values=values, **MODES[mode])
        if trial >= 4:
            sampler.set_weights(edges.prob[::-1] * (edges.times >= time) + edges.prob, step=0)
        return sampler.sample(seeds, trial, times)

    for trial in range(6):
        rng = np.random.default_rng(trial)
        time, seeds = int(rng.integers(5, 35)), rng.integers(40, size=12)
        edges = SOME_TIMELESS if trial == 3 else EDGES
        edges = edges.only((edges.src != edges.dst) | (trial != 0))  # then only the other future has self-loops
        other = edges.with_another_future(time, trial + 100)
        earlier = time - rng.integers(3, size=12)
        assert arrays_of(sample(edges, seeds, earlier)) == arrays_of(sample(other, seeds, earlier))

        # Seeds of later times do see the change, and must pass none of it on.
        mixed = np.where(np.arange(12) < 4, time, time + 20)
        ours, theirs = sample(edges, seeds, mixed), sample(other, seeds, mixed)
        assert all(past_of(ours, seed) == past_of(theirs, seed) for seed in range(4))
        assert any(past_of(ours, seed) != past_of(theirs, seed) for seed in range(4, 12))


@pytest.mark.parametrize("mode", [mode for mode in MODES if "latest" not in mode])
def test_each_relations_estimate_is_unbiased(mode):
    options, steps = MODES[mode] | {"fanouts": [3], "kappa": 1}, 600
    if options.get("kind") != "labor":
        del options["kappa"]
    edges = replace(Edges.random(1, nodes=2, count=90), src=np.arange(90))  # distinct sources, for a fixed fanout
    sampler = sampler_for(edges.graph(90), edge_ids=True, **options)
    sums = np.zeros((steps, 90))
    for step in range(steps):
        block = sampler.sample([0], step, [30]).blocks[0]
        weights = block.edge_weights
        if weights is None:
            weights = 1 / np.bincount(block.relations)[block.relations]
        np.add.at(sums[step], block.edge_ids, weights)

    seen, expected = edges.seen(0, 30, **options), np.zeros(90)
    expected[seen] = edges.prob[seen] if "prob" in options else 1
    expected /= np.bincount(edges.relations, expected)[edges.relations]
    errors = np.sqrt(np.maximum(sums.var(axis=0), expected / 3) / steps)
    assert np.all(np.abs(sums.mean(axis=0) - expected) <= 4.5 * errors + 1e-6)


def test_the_latest_edges_share_their_weight_and_ties_go_to_the_last_given():
    graph = Graph.from_edges([1, 2, 3, 4, 5], [0] * 5, edge_data={"w": [9, 1, 3, 0, 9]}, times=[5, 5, 5, 5, 6])
    for sampler in (NeighborSampler, LaborSampler):
        block = sampler(graph, [2], by_time="latest", prob="w").sample([0], times=[6]).blocks[0]
        assert block.src_nodes.tolist() == [0, 2, 3]
        assert (block.edge_weights.tolist(), block.counts.tolist()) == ([0.25, 0.75], [3, 3])
        assert (block.relations, block.scheme) == (None, None)


def test_values_are_summed_as_of_each_nodes_time():
    graph = Graph.from_edges([1, 0, 2, 0], [0] * 4, edge_data={"w": [2.0, 5.0, 3.0, 7.0]}, times=[1, 2, 3, 4])
    block = NeighborSampler(graph, [1], values="w").sample([0, 0, 0], times=[2, 3, 9]).blocks[0]
    assert (block.weighted_degrees[:3].tolist(), block.loop_values[:3].tolist()) == ([2, 2, 5], [1, 5, 7])
    assert NeighborSampler(graph, [1], degrees=False).sample([0]).blocks[0].degrees is None


def test_changed_weights_hold_from_their_step():
    sampler = sampler_for(EDGES.graph(), edge_ids=True)
    sampler.set_weights(EDGES.prob, step=5)
    assert_is_a_sample(sampler.sample(SEEDS, 4, TIMES), EDGES, 4)
    assert_is_a_sample(sampler.sample(SEEDS, 5, TIMES), EDGES, 5, prob="prob")


@pytest.mark.parametrize("mode", ["uniform", "prob-window", "labor-importance"])
def test_threads_and_the_width_of_ids_change_nothing(mode):
    edges, rng = Edges.random(2, nodes=900, count=30_000), np.random.default_rng(0)
    edges = replace(edges, times=np.where(edges.dst % 200 == 0, edges.times % 3 + TIMELESS, edges.times))
    graph, seeds, times = edges.graph(900), rng.integers(900, size=400), rng.integers(36, 40, size=400)
    wide = replace(graph, indices=graph.indices.astype(np.int64))
    one = sampler_for(graph, **MODES[mode]).sample(seeds, 1, times)
    assert arrays_of(one) == arrays_of(sampler_for(graph, threads=3, **MODES[mode]).sample(seeds, 1, times))
    other = sampler_for(wide, **MODES[mode]).sample(seeds, 1, times)
    assert one.input_nodes.tolist() == other.input_nodes.tolist()


def test_rows_that_are_all_alike_give_the_same_batches():
    """Native code finds the rows of a table's foreign keys by arithmetic. Node 110 ends one such stretch."""
    facts = replace(Edges.random(3, nodes=200, count=480), dst=np.repeat(np.arange(40, 200), 3))
    facts = replace(facts, relations=np.tile([2, 0, 2], 160) * (facts.dst != 110))
    edges, seeds = EDGES.joined(facts), np.array([39, 40, 41, 109, 110, 111, 150, 199])
    graph = edges.graph(200)
    assert _native.find_stretches(graph.indptr, graph.indices, graph.relations).tolist() == [111, 200, 40, 110]
    assert_is_a_sample(sampler_for(graph, edge_ids=True).sample(seeds, 1, 30), edges, 1)


def test_relations_without_edges_cost_nothing():
    """With two billion relations, any table or loop over them would show."""
    many = replace(EDGES, relations=np.random.default_rng(0).integers(200, size=1500) * 10_000_000)
    batch = sampler_for(many.graph(), edge_ids=True, fanouts=[1]).sample(SEEDS, 0, TIMES)
    units = dict.fromkeys(zip(SEEDS.tolist(), TIMES.tolist(), strict=True))
    assert batch.blocks[0].edge_ids.tolist() == [e for unit in units for e in twin_picks(many, *unit, 0, 0, 1)]


def test_pair_history_counts_each_way_before_the_time():
    rng = np.random.default_rng(0)
    src, dst, times = rng.integers(8, size=200), rng.integers(8, size=200), rng.integers(45, size=200)
    found = sampler_for(EDGES.graph(), mask="mask", window=3).pair_history(src, dst, times, relations=[0, 2])
    for i in range(200):
        for way, (a, b) in enumerate([(src[i], dst[i]), (dst[i], src[i])]):
            ids = [e for e in EDGES.seen(b, times[i], mask="mask") if EDGES.src[e] == a and EDGES.relations[e] != 1]
            assert found[i, way].tolist() == [len(ids), min(times[i] - EDGES.times[ids], default=0)]
    assert found[..., 0].max() > 2


def test_the_extremes_of_int64_do_not_wrap():
    graph = Graph.from_edges([1, 2, 3, 4], [0] * 4, times=[TIMELESS, TIMELESS + 1, 0, OLDEST])

    def ages(time, window=None):
        return NeighborSampler(graph, [-1], window=window).sample([0], times=time).blocks[0].ages.tolist()

    assert ages(OLDEST) == ages(None) == [OLDEST, OLDEST, OLDEST]
    assert ages(TIMELESS) == []
    assert ages(TIMELESS + 3, window=OLDEST) == [OLDEST, 2]
    assert ages(5, window=OLDEST) == ages(5, window=5) == [OLDEST, 5]
    assert ages(5, window=4) == [OLDEST]


def test_empty_graphs_and_batches():
    empty = EDGES.only(np.zeros(1500, bool)).graph()
    for options in MODES.values():
        assert sampler_for(empty, **options).sample([1, 1], times=[3, 4]).input_nodes.tolist() == [1, 1]
        block = sampler_for(EDGES.graph(), **options).sample([], times=[]).blocks[0]
        assert (block.num_src, len(block.ages), len(block.relations)) == (0, 0, 0)


def test_from_csc_shares_sorted_rows_and_sorts_others():
    graph = EDGES.graph()
    same = Graph.from_csc(graph.indptr, graph.indices, times=graph.times, relations=graph.relations)
    assert np.shares_memory(same.times, graph.times)
    other = Graph.from_csc([0, 3, 4], [0, 1, 1, 0], times=[5, 3, 4, 1], relations=[1, 1, 0, 0])
    assert (other.edge_ids.tolist(), other.times.tolist(), other.num_relations) == ([2, 1, 0, 3], [4, 3, 5, 1], 2)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [("times", np.flip, "not in order"), ("relations", np.flip, "not in order"), ("relations", np.invert, "range")],
)
def test_damaged_rows_are_refused(name, damage, message):
    graph = EDGES.graph()
    damaged = replace(graph, **{name: np.ascontiguousarray(damage(getattr(graph, name)))})
    with pytest.raises(DataError, match=message):
        NeighborSampler(damaged, [-1]).sample(np.arange(40), times=20)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Graph.from_edges([0], [1], times=[0.5]), "times must hold integers"),
        (lambda: Graph.from_edges([0], [1], times=[1, 2]), "one integer for each edge"),
        (lambda: Graph.from_edges([0], [1], times=np.array(["2020"], "M8[D]")), "For dates"),
        (lambda: Graph.from_edges([0], [1], relations=[-1]), r"relations\[0\] is -1"),
        (lambda: Graph.from_edges([0], [1], relations=[2], num_relations=2), "below 2"),
        (lambda: sampler_for(EDGES.graph()).sample([0], times=[2**63]), "below 2"),
        (lambda: sampler_for(EDGES.graph()).sample([0], times=[np.nan]), "integers"),
        (lambda: sampler_for(EDGES.graph()).sample([0, 1], times=[3]), "each seed"),
        (lambda: sampler_for(EDGES.graph(timed=False)).sample([0], times=[3]), "the graph has none"),
        (lambda: sampler_for(EDGES.graph(timed=False)).pair_history([0], [1]), "needs a graph with times"),
        (lambda: sampler_for(EDGES.graph(timed=False), by_time="latest"), "needs a graph with times"),
        (lambda: sampler_for(EDGES.graph(), by_time="last"), "latest"),
        (lambda: sampler_for(EDGES.graph(), window=0), "window"),
        (lambda: sampler_for(EDGES.graph(), window=2**63), "window"),
        (lambda: SamplerConfig(window="a month").check(), "sampler.window"),
        (lambda: SamplerConfig(window="30d").build(EDGES.graph(timed=False)), "data.time"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ConfigError, DataError), match=message):
        call()


def test_a_run_takes_the_latest_edges_unless_it_asks_for_draws():
    graph = EDGES.graph()
    assert SamplerConfig().build(graph)._picker.takes_latest
    assert not SamplerConfig(kind="labor").build(graph)._picker.takes_latest
    assert not SamplerConfig(by_time="uniform").build(graph)._picker.takes_latest
    assert SamplerConfig(window="2m").build(graph, Clock(ticks_per_second=10))._picker.window == 1200


def test_the_loader_keeps_each_seed_with_its_time_and_label():
    sampler, rows = sampler_for(EDGES.graph()), []
    for step, batch in enumerate(Loader(sampler, SEEDS, 3, times=TIMES, labels=np.arange(7)), 1):
        mine = batch.examples.labels
        assert arrays_of(batch) == arrays_of(sampler.sample(SEEDS[mine], step, TIMES[mine]))
        rows += mine.tolist()
    assert sorted(rows) == list(range(7))
