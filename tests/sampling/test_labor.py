import numpy as np
import pytest
from scipy import optimize, stats

from distgnn import Graph
from distgnn.errors import ConfigError
from distgnn.sampling import LaborSampler, NeighborSampler
from tests.sampling.laws import (
    follows,
    has_frequencies,
    independent,
    membership,
    neighbours_picked,
    successive_law,
)
from tests.sampling.modes import stars
from tests.support import random_graph

COPIES = 30_000


def scale(a, pi, fanout):
    """c_s by bisection, from the paper's equation."""
    target = (a**2).sum() + a.sum() ** 2 * (1 / fanout - 1 / len(a))
    return np.exp(optimize.brentq(lambda c: (a**2 / np.minimum(1, np.exp(c) * pi)).sum() - target, -200, 200))


def chances(src, dst, a, fanout, iterations=0):
    """Each edge's chance of being kept."""
    a = a.astype(np.float64)
    pi = a.copy()
    for _ in range(iterations + 1):
        raw = np.zeros(len(a))
        for node in np.unique(dst):
            row = (dst == node) & (a > 0)
            raw[row] = 1 if row.sum() <= fanout else scale(a[row], pi[row], fanout) * pi[row]
        highest = np.zeros(src.max() + 1)
        np.maximum.at(highest, src, raw)
        pi = highest[src]
    return np.minimum(1, raw)


def kept(weights, fanout, step=0, **options):
    graph = stars(np.asarray(weights), COPIES, shared_sources=False)
    return neighbours_picked(LaborSampler(graph, [fanout], **options), COPIES, len(weights), step)


@pytest.mark.parametrize(
    ("weights", "options"),
    [
        ([1] * 9, {}),
        ([1] * 9, {"kappa": 4}),
        ([1, 0, 1, 1, 1, 1, 0], {"mask": "w"}),
        ([1, 2, 0, 7, 0.5, 3], {"prob": "w"}),
        ([100, 1, 2, 40, 1, 1, 3], {"prob": "w", "kappa": 3}),
        ([1e30, 1e29, 2e29, 1, 3e29], {"prob": "w"}),
    ],
    ids=str,
)
def test_inclusion_and_pair_frequencies_are_exact(weights, options):
    table = membership(kept(weights, 3, step=1, **options), len(weights))
    p = chances(np.arange(len(weights)), np.zeros(len(weights)), np.array(weights), 3)
    pairs = np.outer(p, p)
    np.fill_diagonal(pairs, p)
    assert has_frequencies(table.T @ table, COPIES, pairs)
    assert not has_frequencies(table.T @ table, COPIES, 0.93 * pairs)


@pytest.mark.parametrize("iterations", [0, 1, 3])
@pytest.mark.parametrize("names", [{}, {"prob": "w"}, {"mask": "keep"}, {"prob": "w", "mask": "keep"}], ids=str)
def test_edge_weights_are_exact_and_their_estimates_unbiased(iterations, names):
    graph, src, dst, data = random_graph(25, 400)
    a = (data["w"] if "prob" in names else np.ones(400)) * (data["keep"] if "mask" in names else 1)
    p, share = chances(src, dst, a, 3, iterations), a / np.bincount(dst, a)[dst]
    sampler = LaborSampler(graph, [3], importance_iterations=iterations, edge_ids=True, threads=1, **names)
    x, steps = np.random.default_rng(1).normal(1, 1, 25), 1500
    blocks = [sampler.sample(np.arange(25), step).blocks[0] for step in range(steps)]
    ids, weights = (np.concatenate([getattr(b, name) for b in blocks]) for name in ("edge_ids", "edge_weights"))
    assert has_frequencies(np.bincount(ids, minlength=400), steps, p)
    np.testing.assert_allclose(weights, share[ids] / p[ids], rtol=1e-4)

    estimates = np.array([np.bincount(dst[b.edge_ids], b.edge_weights * x[src[b.edge_ids]], 25) for b in blocks])
    error = np.abs(estimates.mean(0) - np.bincount(dst, share * x[src], 25))
    assert (error <= 4.5 * estimates.std(0) / steps**0.5 + 1e-6).all()


@pytest.mark.parametrize("fanout", [-1, 2, 10])
@pytest.mark.parametrize("fixed_fanout", [False, True])
def test_a_node_within_its_fanout_keeps_exactly_its_positive_edges(fanout, fixed_fanout):
    graph = stars(np.array([0.0, 3, 0, 1]), 1)
    block = LaborSampler(graph, [fanout], prob="w", fixed_fanout=fixed_fanout).sample([0]).blocks[0]
    assert block.src_nodes[block.indices].tolist() == [2, 4]
    assert block.edge_weights.tolist() == [0.75, 0.25]


def test_fixed_fanout_keeps_the_lowest_ratios():
    assert follows(kept([1] * 6, 2, fixed_fanout=True), successive_law([1] * 6, 2))
    # With weights 1 and 4, r / 1 < r' / 4 has chance 1 / 8.
    assert follows(kept([1, 0, 4], 1, fixed_fanout=True, prob="w"), {(0,): 1 / 8, (2,): 7 / 8})
    # With weights 1, 2 and 2, the first edge has the highest ratio with chance 1 / 2 + 1 / 6.
    law = {(1, 2): 2 / 3, (0, 1): 1 / 6, (0, 2): 1 / 6}
    assert follows(kept([1, 2, 2], 2, fixed_fanout=True, prob="w"), law)


@pytest.mark.parametrize("options", [{}, {"fixed_fanout": True}, {"prob": "w"}, {"kappa": 8}], ids=str)
def test_targets_with_the_same_sources_keep_the_same_ones(options):
    sampler = LaborSampler(stars(np.arange(1.0, 41), 50), [5], **options)
    assert len(set(neighbours_picked(sampler, 50, 40, step=3))) == 1


def test_labor_reads_fewer_nodes_and_importance_iterations_fewer_still():
    graph, *_ = random_graph(3000, 200_000)

    def nodes(sampler):
        return np.mean([len(sampler.sample(np.arange(0, 3000, 20), step).input_nodes) for step in range(20)])

    neighbor, labor = nodes(NeighborSampler(graph, [10])), nodes(LaborSampler(graph, [10]))
    assert nodes(LaborSampler(graph, [10], importance_iterations=2)) < 0.95 * labor < 0.9 * neighbor


def below_half(step=0, layer=-1, **options):
    """Whether r_t < 1/2, for 40,000 sources."""
    graph = Graph.from_edges(np.arange(1, 40_001), np.zeros(40_000, np.int64))
    block = LaborSampler(graph, [20_000, 20_000], **options).sample([0], step).blocks[layer]
    return np.isin(np.arange(1, 40_001), block.src_nodes[block.indices])


def test_variates_are_independent_across_steps_seeds_layers_and_neighbouring_ids():
    first = below_half()
    for other in (below_half(step=1), below_half(layer=0), below_half(seed=1)):
        assert independent(first, other)
    for distance in (1, 2, 256, 4096):
        assert independent(first[distance:], first[:-distance])


def test_layer_dependency_shares_variates_across_layers():
    assert np.array_equal(below_half(layer_dependency=True), below_half(layer=0, layer_dependency=True))


@pytest.mark.parametrize(("first", "second"), [(0, 1), (2, 5), (7, 8), (0, 8), (3, 19)])
def test_kappa_drifts_with_the_stated_correlation(first, second):
    # Normals at an angle t to each other are both negative with chance 1/2 - t / (2 pi).
    angle = np.pi / 2 * min(1, (second - first) / 8)
    both = below_half(first, kappa=8) & below_half(second, kappa=8)
    assert has_frequencies([both.sum()], len(both), [0.5 - angle / (2 * np.pi)])


@pytest.mark.parametrize("fanout", [20, 2000, 190_000])
def test_drifting_variates_are_uniform_in_the_tails_too(fanout):
    graph = Graph.from_edges(np.arange(200_000), np.zeros(200_000, np.int64))
    sampler = LaborSampler(graph, [fanout], kappa=4)
    count = sum(sampler.sample([0], step).blocks[0].num_edges for step in range(1, 80, 8))
    assert stats.binomtest(count, 2_000_000, fanout / 200_000).pvalue > 1e-5


@pytest.mark.parametrize(
    "options", [{"kappa": 0}, {"importance_iterations": -1}, {"importance_iterations": 1, "fixed_fanout": True}]
)
def test_wrong_options_are_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        LaborSampler(random_graph()[0], [2], **options)
