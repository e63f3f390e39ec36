from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from distgnn.errors import ConfigError
from distgnn.sampling.link_config import NEGATIVE_KINDS, LinkConfig
from distgnn.sampling.negatives import permute
from distgnn.training.tasks.links import Links
from tests.link_support import distinct_edges, link_schedule, outline

pytestmark = pytest.mark.heavy
EDGES = distinct_edges(30, 103)


def schedule(batch_size=20, seed=0, edges=EDGES, **options):
    return link_schedule(outline(edges, 30), batch_size, seed, **options)


def examples(schedule, step, *share):
    return schedule.seeds(step, *share).nodes


@pytest.mark.parametrize("size", [1, 2, 3, 5, 16, 17, 1000, 4097])
def test_the_permutation_has_each_item_once(size):
    assert sorted(permute(size, np.arange(size), size)) == list(range(size))


def test_the_permutation_puts_any_two_items_first_with_equal_chance():
    counts = Counter(tuple(permute(key * 0x1234567, np.arange(2), 7)) for key in range(1500))
    assert len(counts) == 42
    assert chisquare(list(counts.values())).pvalue > 1e-3


def test_a_batch_of_a_trillion_edges_needs_no_table():
    items = permute(1, np.arange(10**12 - 5000, 10**12), 10**12)
    assert len(set(items.tolist())) == 5000
    assert chisquare(np.bincount(items // 10**11, minlength=10)).pvalue > 1e-3


def test_each_epoch_has_each_edge_once_in_an_order_of_its_own():
    steps = schedule()
    assert (steps.steps_per_epoch, steps.epoch_of(6), steps.epoch_of(7)) == (6, 1, 2)
    first, second = (np.concatenate([examples(steps, s)[:, :2] for s in range(a, a + 6)]).tolist() for a in (1, 7))
    assert sorted(first) == sorted(second) == sorted(EDGES.tolist())
    assert first != second
    assert examples(schedule(seed=1), 1)[:, :2].tolist() != first[:20]


@pytest.mark.parametrize("kind", NEGATIVE_KINDS)
@pytest.mark.parametrize("locality", [None, lambda nodes: nodes % 3])
def test_the_shares_together_hold_the_same_examples_on_any_shape(kind, locality):
    options = {"negatives": 3, "negative_kind": kind, "corrupt": "either"}
    whole, shared = schedule(**options), schedule(locality=locality, **options)
    for step in (1, 6):  # step 6 has 3 edges for the 4 trainers
        together = np.concatenate([examples(shared, step, rank, 4) for rank in range(4)])
        expected = examples(whole, step)
        order = np.argsort(locality(expected[:, 0]), kind="stable") if locality else slice(None)
        assert together.tolist() == expected[order].tolist()


@pytest.mark.parametrize("kind", ["uniform", "degree"])
def test_negatives_follow_their_law_and_not_the_other(kind):
    steps = schedule(negatives=50, negative_kind=kind)
    counts = np.bincount(np.concatenate([examples(steps, s)[:, 2:].ravel() for s in range(1, 13)]), minlength=30)
    degrees = np.bincount(EDGES[:, 1], minlength=30)
    assert counts[degrees == 0].any() == (kind == "uniform")
    counts, degrees = counts[degrees > 0], degrees[degrees > 0]
    fits = {"uniform": chisquare(counts), "degree": chisquare(counts, degrees * counts.sum() / degrees.sum())}
    assert [name for name, fit in fits.items() if fit.pvalue > 1e-3] == [kind]


def test_in_batch_negatives_are_the_targets_of_the_other_edges():
    edges = np.stack([np.zeros(21), np.arange(21)], axis=1)
    steps = schedule(5, edges=edges, negatives=60, negative_kind="in-batch")
    batch = examples(steps, 1)
    for example in batch:
        assert set(example[2:]) == set(batch[:, 1]) - {example[1]}
    assert len(set(examples(steps, 5)[0, 2:])) > 10  # the last batch has one edge, and so uniform negatives


def test_corrupting_either_end_turns_about_half_of_the_edges():
    plain, either = (examples(schedule(103, corrupt=corrupt), 1)[:, :2] for corrupt in ("dst", "either"))
    assert np.array_equal(np.sort(either), plain)
    assert 35 < (either[:, 0] > either[:, 1]).sum() < 68


def test_a_batch_that_removes_most_edges_gets_a_warning():
    def warnings(store, config, batch_size):
        return Links(metric="auroc", link=config).warnings(store, batch_size)

    store = outline(EDGES, 30, undirected=True)
    (warning,) = warnings(store, LinkConfig(), 80)
    assert "train.batch_size=80 leaves 78%" in warning
    assert warnings(store, LinkConfig(), 40) == warnings(store, LinkConfig(exclude=False), 80) == []
    store.num_edges *= 3  # each edge three times
    assert warnings(store, LinkConfig(), 80) == [warning]


@pytest.mark.parametrize(
    "option",
    [
        {"negatives": 0},
        {"negative_kind": "hard"},
        {"corrupt": "src"},
        {"dim": 0},
        {"decoder": "bilinear"},
        {"decoder_layers": 3},
        {"loss": "mse"},
        {"margin": 2.0},
        {"margin": float("nan"), "loss": "margin"},
        {"eval_negatives": 10**9},
    ],
)
def test_a_bad_key_is_named(option):
    with pytest.raises(ConfigError, match=f"link.{next(iter(option))} is"):
        LinkConfig(**option).check()
