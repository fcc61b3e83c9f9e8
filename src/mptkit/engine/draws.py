"""Drawing counts from a product of multinomials."""

from collections.abc import Sequence

import numpy as np

from mptkit.arrays import Floats


def draw_counts(
    probabilities: Floats, totals: Floats, trees: Sequence[slice], rng: np.random.Generator
) -> Floats:
    """One data set for each row of (rows, categories) probabilities and (rows, trees) totals.

    A fractional total is rounded, but not down to 0.
    """
    trials = np.where(totals > 0, np.maximum(np.rint(totals), 1), 0).astype(np.int64)
    counts = np.zeros(probabilities.shape)
    for t, tree in enumerate(trees):
        rows = trials[:, t] > 0
        shares = probabilities[rows, tree]
        counts[rows, tree] = rng.multinomial(trials[rows, t], shares / shares.sum(axis=1, keepdims=True))
    return counts
