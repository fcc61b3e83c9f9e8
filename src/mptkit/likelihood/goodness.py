"""How well a solution fits: G², X², the likelihood and the information criteria."""

from typing import NamedTuple

import numpy as np

from mptkit.arrays import Floats, Ints
from mptkit.likelihood.objectives import LIKELIHOOD
from mptkit.likelihood.solution import Solution, to_statistic


class Goodness(NamedTuple):
    """One value for each row."""

    n: Floats
    x2: Floats
    log_likelihood: Floats  # Σ n·log p, without the multinomial coefficient
    aic: Floats
    bic: Floats
    aic_g2: Floats  # as in MPTinR, with G² in place of −2·log likelihood
    bic_g2: Floats


def g_squared(solution: Solution) -> Floats:
    if solution.plan.objective == LIKELIHOOD:
        return solution.statistic
    with np.errstate(divide="ignore"):
        value = -(solution.counts * np.log(np.where(solution.counts > 0, solution.probabilities, 1))).sum(
            axis=1
        )
    return to_statistic(LIKELIHOOD, value, LIKELIHOOD.offset(solution.counts, solution.totals))


def residuals(solution: Solution) -> Floats:
    """Pearson's: (observed − expected) / √expected, and 0 where both are 0."""
    difference = solution.counts - solution.expected
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(difference == 0, 0.0, difference / np.sqrt(solution.expected))


def goodness(solution: Solution, rank: Ints) -> Goodness:
    """The criteria count `rank` parameters. They need the maximum likelihood, and are NaN without it."""
    n, g2 = solution.counts.sum(axis=1), g_squared(solution)
    log_likelihood = LIKELIHOOD.offset(solution.counts, solution.totals) - g2 / 2
    size = rank * (1.0 if solution.plan.objective == LIKELIHOOD else np.nan)
    akaike, schwarz = 2 * size, size * np.log(np.where(n > 0, n, 1))
    x2, deviance = (residuals(solution) ** 2).sum(axis=1), -2 * log_likelihood
    return Goodness(n, x2, log_likelihood, deviance + akaike, deviance + schwarz, g2 + akaike, g2 + schwarz)
