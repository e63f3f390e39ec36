import numpy as np
import pytest

from distgnn.sampling import NeighborSampler
from tests.sampling.laws import (
    follows,
    has_frequencies,
    independent,
    membership,
    neighbours_picked,
    successive_law,
)
from tests.sampling.modes import stars

COPIES = 30_000
PICKS = ["index", "rejection", "quickselect"]
every_pick = pytest.mark.parametrize("pick", PICKS)


def picks(weights, fanout, copies=COPIES, keep=None, **options):
    graph = stars(np.asarray(weights), copies, keep=np.ones(len(weights), bool) if keep is None else np.array(keep))
    return neighbours_picked(NeighborSampler(graph, [fanout], **options), copies, len(weights))


@every_pick
def test_weights_1_2_7_have_the_known_inclusion_frequencies(pick):
    frequencies = membership(picks([1, 2, 7], 2, prob="w", pick=pick), 3).mean(0)
    assert frequencies == pytest.approx([0.358, 0.689, 0.953], abs=0.01)


def test_all_ten_pairs_of_five_neighbours_are_equally_likely():
    law = successive_law([1] * 5, 2)
    assert len(law) == 10
    assert follows(picks([1] * 5, 2), law)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("zeros", [40, 100], ids=["trials run out", "no trials"])
def test_rejection_keeps_the_law_in_a_row_of_nearly_all_zeros(zeros, replace):
    weights = [5, 1, *[0] * zeros, 2, 3]
    assert follows(
        picks(weights, 2, 8000, prob="w", pick="rejection", replace=replace), successive_law(weights, 2, replace)
    )


def test_rejection_makes_no_trials_for_a_fanout_near_a_long_rows_size():
    scanned = picks(np.ones(1100), 1000, 3, prob="w", pick="quickselect")
    assert picks(np.ones(1100), 1000, 3, prob="w", pick="rejection") == scanned


def test_the_check_rejects_rejection_under_a_bound_that_is_too_low():
    sampler = NeighborSampler(stars(np.array([1.0, 2, 7]), COPIES), [2], prob="w", pick="rejection")
    sampler._picker.history.stored.bounds.view(np.float32)[:, 2] *= 0.8
    assert not follows(neighbours_picked(sampler, COPIES, 3), successive_law([1, 2, 7], 2))


def test_the_check_rejects_biased_samplers():
    assert not follows(picks([1, 1, 1, 1, 0.9], 2, prob="w"), successive_law([1] * 5, 2))
    # Keys of weight * uniform, a common mistake for weight / exponential.
    keys = np.array([1, 2, 7]) * np.random.default_rng(0).random((COPIES, 3))
    assert not follows([tuple(sorted(row)) for row in np.argsort(-keys)[:, :2].tolist()], successive_law([1, 2, 7], 2))
    assert not has_frequencies([COPIES * 0.48], COPIES, [0.5])
    assert not independent([0, 1] * 500, [0, 1] * 300 + [1, 0] * 200)


@every_pick
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("names", [{}, {"prob": "w"}, {"mask": "keep"}, {"prob": "w", "mask": "keep"}], ids=str)
def test_every_mode_follows_the_exact_law(pick, replace, names):
    w, keep = np.array([3, 0, 1, 0.5, 8, 2, 2], np.float32), np.array([1, 1, 1, 1, 0, 1, 1], bool)
    weights = (w if "prob" in names else np.ones(7)) * (keep if "mask" in names else 1)
    assert follows(picks(w, 3, keep=keep, pick=pick, replace=replace, **names), successive_law(weights, 3, replace))


@every_pick
@pytest.mark.parametrize(
    "weights",
    [
        [1e30, 1, 2, 7, 0],
        [1, 2, 1e9, 7, 1e4],
        [30, 1, 1, 2, 0.5],  # the index and rejection find some picks and hand the rest over
        [3e38, 2e38, 1e38, 3e38, 1e-30],
        np.array([1, 2, 7, 3, 5]) * 2.0**-149,
        [1e-39, 2e-39, 3e-38, 1.2e-38, 5e-39],
    ],
    ids=str,
)
def test_extreme_weights_keep_the_law_among_the_small_ones(pick, weights):
    weights = np.array(weights, np.float32)
    assert follows(picks(weights, 3, prob="w", pick=pick), successive_law(weights, 3))


@every_pick
@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8, np.int64, bool])
def test_edge_data_of_any_type_serves_as_weights_and_masks(pick, dtype):
    weights = np.array([2, 0, 1, 5]).astype(dtype)
    assert follows(picks(weights, 2, 5000, prob="w", pick=pick), successive_law(weights, 2))
    assert follows(picks(weights, 2, 5000, mask="w", pick=pick), successive_law(weights > 0, 2))


@every_pick
@pytest.mark.parametrize("fanout", [2, 16, 17, 40])
def test_long_rows_match_the_law_of_two_kinds_of_edge(pick, fanout):
    heavy = np.arange(100) % 4 == 0
    chance = np.zeros(fanout + 1)  # of having picked this many heavy edges
    chance[0] = 1
    for drawn in range(fanout):
        count = np.arange(fanout + 1)
        heavy_left, light_left = 5.0 * np.maximum(25 - count, 0), 75 - (drawn - count)
        moved = chance * heavy_left / (heavy_left + light_left)
        chance = chance - moved + np.roll(moved, 1)
    table = membership(picks(np.where(heavy, 5.0, 1.0), fanout, 8000, prob="w", pick=pick), 100)
    assert follows(table[:, heavy].sum(1).tolist(), dict(enumerate(chance)))
    mean = chance @ np.arange(fanout + 1)
    assert has_frequencies(table.sum(0), 8000, np.where(heavy, mean / 25, (fanout - mean) / 75))


@every_pick
@pytest.mark.parametrize("prob", [None, "w"])
def test_a_hub_is_sampled_by_weight_along_its_whole_row(pick, prob):
    weights = np.repeat([1.0, 3.0, 0.0, 4.0], 25_000)
    sampler = NeighborSampler(stars(weights, 1), [50], prob=prob, pick=pick)
    rows = [neighbours_picked(sampler, 1, 100_000, step)[0] for step in range(100)]
    assert all(len(set(row)) == 50 for row in rows)
    law = {0: 1 / 8, 1: 3 / 8, 3: 1 / 2} if prob else dict.fromkeys(range(4), 1 / 4)
    assert follows((np.ravel(rows) // 25_000).tolist(), law)


@every_pick
@pytest.mark.parametrize("fanout", [-1, 2, 10])
def test_zero_weight_edges_are_never_picked(pick, fanout):
    assert set(picks([0, 3, 0, 1], fanout, 200, prob="w", pick=pick)) == {(1, 3)}


@every_pick
def test_a_weight_too_small_for_float32_stays_eligible(pick):
    assert set(picks([0, 1e-200, 1], 2, 20, prob="w", pick=pick)) == {(1, 2)}


@every_pick
def test_a_sparse_mask_still_fills_the_fanout(pick):
    kept = {3, 77, 500, 501, 998, 999}
    rows = picks(np.ones(1000), 5, 300, keep=[i in kept for i in range(1000)], mask="keep", pick=pick)
    assert all(len(set(row)) == 5 and set(row) <= kept for row in rows)


@pytest.mark.parametrize("options", [{}, *({"prob": "w", "pick": pick} for pick in PICKS)], ids=str)
def test_draws_are_independent_across_steps_seeds_layers_and_neighbouring_ids(options):
    graph = stars(np.array([1.0, 2, 3, 2, 1, 1]), COPIES)

    def draws(step=0, layer=-1, seed=0):
        block = NeighborSampler(graph, [1, 1], seed=seed, **options).sample(np.arange(COPIES), step).blocks[layer]
        return block.src_nodes[block.indices[:COPIES]]

    first = draws()
    assert independent(first, draws(step=1))
    assert independent(first, draws(seed=1))
    assert independent(first, draws(layer=0))
    assert independent(draws(step=1), draws(layer=0))
    assert independent(draws(step=1), draws(seed=1))
    assert independent(first[1::2], first[::2])
    assert independent(first[1:], draws(step=1)[:-1])
