"""Exact laws, computed the slow way, and the tests that hold a sampler to them."""

import itertools
from collections import Counter
from fractions import Fraction

import numpy as np
from scipy import stats

# The chance that one check fails on a correct sampler. Seeds are fixed, so a check that passes keeps passing.
ALPHA = 1e-5


def neighbours_picked(sampler, copies, degree, step=0):
    """Per target of `stars`, the sorted numbers of the neighbours that it picked."""
    block = sampler.sample(np.arange(copies), step).blocks[-1]
    picked = ((block.src_nodes[block.indices] - copies) % degree).tolist()
    return [tuple(sorted(picked[a:b])) for a, b in itertools.pairwise(block.indptr.tolist())]


def successive_law(weights, fanout, replace=False):
    """The chance of each sorted set of picks, when each draw goes by weight among the edges left."""
    w = [Fraction(float(x)) for x in weights]
    eligible = [i for i, x in enumerate(w) if x > 0]
    count = fanout if replace else min(fanout, len(eligible))
    law = Counter()
    for order in itertools.product(eligible, repeat=count) if replace else itertools.permutations(eligible, count):
        chance, left = Fraction(1), sum(w)
        for i in order:
            chance *= w[i] / left
            left -= 0 if replace else w[i]
        law[tuple(sorted(order))] += float(chance)
    return law


def follows(outcomes, law):
    """A chi-squared test of whole outcomes, which covers inclusion and pair frequencies alike."""
    seen, total = Counter(outcomes), len(outcomes)
    if set(seen) - set(law):
        return False
    common = [outcome for outcome in law if law[outcome] * total >= 10]
    observed, expected = np.array([seen[o] for o in common]), np.array([law[o] * total for o in common])
    rare_ok = has_frequencies([total - observed.sum()], total, [max(0.0, 1 - expected.sum() / total)])
    return rare_ok and stats.chi2.sf(((observed - expected) ** 2 / expected).sum(), max(1, len(common) - 1)) > ALPHA


def has_frequencies(counts, trials, chances):
    """Each count is binomial with its chance."""
    counts, chances = np.ravel(counts), np.clip(np.ravel(chances), 0, 1)
    tails = np.minimum(stats.binom.cdf(counts, trials, chances), stats.binom.sf(counts - 1, trials, chances))
    return tails.min() > ALPHA / (2 * len(counts))


def independent(first, second):
    return stats.chi2_contingency(stats.contingency.crosstab(first, second).count).pvalue > ALPHA


def membership(outcomes, degree):
    """`[targets, degree]`: whether each neighbour was picked."""
    table = np.zeros((len(outcomes), degree), np.int64)
    table[np.repeat(np.arange(len(outcomes)), list(map(len, outcomes))), list(itertools.chain(*outcomes))] = 1
    return table
