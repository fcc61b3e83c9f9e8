"""Drawing people with replacement."""

from typing import NamedTuple

import numpy as np

from mptkit.arrays import Floats, Ints, batches
from mptkit.likelihood.plan import Plan


class People(NamedTuple):
    counts: Floats  # (people, categories)
    strata: list[Ints]  # the people who share their groups and conditions, two or more in each

    def resample(self, size: int, rng: np.random.Generator) -> Floats:
        """Pooled counts."""
        return np.asarray(sum(_resample(self.counts[people], size, rng) for people in self.strata))

    def around(self, plan: Plan, probabilities: Floats, rng: np.random.Generator) -> Floats:
        """Counts that scatter around a null's probabilities as resampled people do around the data.

        A stratum's scatter is itself an estimate, so it is spread out as Student's t is.
        """
        pooled, size = self.counts.sum(axis=0), len(probabilities)
        totals, away = plan.totals(pooled)[plan.tree_of], np.zeros(probabilities.shape)
        for people in self.strata:
            counts, df = self.counts[people], len(people) - 1
            away += (_resample(counts, size, rng) - counts.sum(axis=0)) * np.sqrt(
                df / rng.chisquare(df, (size, 1))
            )
        away -= plan.totals(away)[:, plan.tree_of] * pooled / np.where(totals > 0, totals, 1)
        return np.asarray(np.maximum(probabilities * totals + away, 0))

    def widened(self, tail: float) -> float:
        """The tail of the replicates that lies as far out as this tail of the smallest stratum's t."""
        from scipy.special import ndtr, stdtrit

        return float(ndtr(stdtrit(min(map(len, self.strata)) - 1, tail)))


def _resample(counts: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Drawing one person fewer and scaling up makes the variance unbiased."""
    n, result = len(counts), np.empty((size, counts.shape[1]))
    for batch in batches(size, n):
        rows = len(result[batch])
        drawn = rng.integers(n, size=(rows, n - 1)) + n * np.arange(rows)[:, None]
        result[batch] = (
            np.bincount(drawn.ravel(), minlength=rows * n).reshape(rows, n) @ counts * (n / (n - 1))
        )
    return result
