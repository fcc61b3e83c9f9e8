"""Multinomial counts that are drawn on all lanes, against SciPy's probabilities."""

import numpy as np
import pytest
from scipy import stats
from support import two_ht

import mptkit as mk
from mptkit.engine.montecarlo import draw_counts

ROWS = 100_003  # enough for the lanes, and no multiple of their number


def fit_of(observed, probabilities):
    """The p-value of Pearson's test, with the rare outcomes pooled."""
    common = probabilities * ROWS >= 5
    observed, expected = observed[common], ROWS * probabilities[common]
    rare = (ROWS - observed.sum() - (left := max(ROWS - expected.sum(), 1e-9))) ** 2 / max(left, 5)
    return stats.chi2.sf(((observed - expected) ** 2 / expected).sum() + rare, common.sum())


@pytest.mark.parametrize("trials", [1, 7, 150, 600, 601])
def test_each_count_is_binomial_and_each_tree_keeps_its_total(trials):
    shares = np.array([0.2, 0, 0.7, 0.1, 0.001, 0.999, 0, 0, 1, 0.5, 0.5, 0.3, 0.7])
    trees = [slice(0, 4), slice(4, 7), slice(7, 9), slice(9, 11), slice(11, 13)]
    totals = np.array([trials] * 4 + [0], float)
    counts = draw_counts(
        np.tile(shares, (ROWS, 1)), np.tile(totals, (ROWS, 1)), trees, np.random.default_rng(0)
    )
    assert (np.add.reduceat(counts, [tree.start for tree in trees], axis=1) == totals).all()
    assert not counts[:, shares == 0].any()
    for column, share in zip(counts.T[:11].astype(int), shares, strict=False):
        probabilities = stats.binom.pmf(np.arange(trials + 1), trials, share)
        assert fit_of(np.bincount(column, minlength=trials + 1), probabilities) > 1e-4


def test_the_counts_of_a_tree_are_jointly_multinomial_with_each_rows_own_shares():
    shares = np.tile([[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]], (ROWS, 1))
    totals = np.tile([[4.0], [6.0]], (ROWS, 1))
    counts = draw_counts(shares, totals, [slice(0, 3)], np.random.default_rng(0))
    for k, trials in enumerate((4, 6)):
        outcomes, observed = np.unique(counts[k::2], axis=0, return_counts=True)
        assert fit_of(observed, stats.multinomial.pmf(outcomes, trials, shares[k])) > 1e-4


def test_a_seed_gives_a_large_scenario_the_counts_that_it_always_did():
    """A saved study is recognised by them."""
    scenario = mk.Scenario(two_ht(), {"d": 0.6, "g": 0.4}, trials=20, people=20_000)
    assert scenario.simulate(seed=1)[list(scenario.model.categories)].sum().tolist() == [
        304162,
        95838,
        63459,
        336541,
    ]
