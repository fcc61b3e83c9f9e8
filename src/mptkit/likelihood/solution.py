"""The maximum-likelihood fit of each row of counts, and its goodness of fit: G², X², AIC and BIC."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Bools, Floats, Ints, batches
from mptkit.engine.constrained import ROUGH_TOLERANCE
from mptkit.engine.multistart import (
    FEWEST_STARTS,
    SearchOptions,
    first_starts,
    other_optima,
    polish,
    rounding_error,
    search,
    search_replicates,
)
from mptkit.likelihood.compiled import CompiledModel, Component
from mptkit.likelihood.objectives import LIKELIHOOD, Objective


@dataclass(frozen=True)
class Solution:
    """The best-fitting point for each row of counts. Every array has one row for each of them."""

    compiled: CompiledModel
    options: SearchOptions
    counts: Floats
    totals: Floats  # for each category, the trials in its tree
    x: Floats  # the estimates, as coordinates of the compiled model
    multipliers: Floats  # of the general constraints
    value: Floats  # of the objective; infinite where the model cannot produce the counts
    starts: Ints  # the largest number of starting points that a component needed
    confirmed: Bools  # whether it converged, to a value that enough starts reached

    @cached_property
    def statistic(self) -> Floats:
        """The goodness-of-fit statistic: G², or its counterpart under another objective."""
        objective = self.compiled.objective
        return _to_statistic(objective, self.value, objective.offset(self.counts, self.totals))

    @cached_property
    def probabilities(self) -> Floats:
        """The fitted probability of each category."""
        return np.clip(self.compiled.probabilities(self.x), 0, 1)

    @cached_property
    def expected(self) -> Floats:
        """The expected count of each category."""
        return np.where(self.totals > 0, self.totals * self.probabilities, 0.0)

    def take(self, rows: slice) -> "Solution":
        """Return the fit of some of the rows."""
        arrays = ("counts", "totals", "x", "multipliers", "value", "starts", "confirmed")
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})

    def excess_over(self, full: "Solution") -> Floats:
        """Return ΔG², or its counterpart under another objective, against a full model's fit."""
        return _to_statistic(self.compiled.objective, self.value, -full.value)

    def of_component(self, component: Component, rows: slice | Ints) -> tuple[Floats, Floats]:
        """Return a component's data and its best-fitting point, for some rows."""
        return component.data(self.counts[rows], self.totals[rows]), self.x[rows][:, component.coordinates]

    def other_optima(self, component: Component, rows: slice) -> tuple[Floats, Floats]:
        """Return further local optima of a component in some rows, and the objective's value at each."""
        found = other_optima(component.problem, *self.of_component(component, rows), self.options)
        return found.x, found.value


class FitStatistics(NamedTuple):
    """The sample size, Pearson's X², the log likelihood and the information criteria of each row."""

    n: Floats
    x2: Floats
    log_likelihood: Floats  # Σ n·log p, without the multinomial coefficient
    aic: Floats
    bic: Floats
    aic_g2: Floats  # as in MPTinR, with G² in place of −2·log likelihood
    bic_g2: Floats


def solve(
    compiled: CompiledModel, counts: Floats, options: SearchOptions, near: Floats | None = None
) -> Solution:
    """Fit the model to each row of counts, searching for the best optimum from many starts.

    For replicates, `near` has the point that each was drawn from. Where optima tie, a row takes the one that
    a descent from there reaches.
    """
    rows = len(counts)
    totals = compiled.totals(counts)[:, compiled.tree_of]
    x = np.empty((rows, compiled.size))
    multipliers = np.empty((rows, len(compiled.parametrisation.constraints)))
    value = np.zeros(rows)
    starts = np.zeros(rows, np.int64)
    confirmed = np.ones(rows, bool)
    first = first_starts(rows)
    for component in compiled.components:
        for batch in batches(rows, first * len(component.coordinates) + len(component.categories)):
            data = component.data(counts[batch], totals[batch])
            if near is None:
                outcome = search(component.problem, data, first, options)
            else:
                outcome = search_replicates(
                    component.problem, data, near[batch, component.coordinates], options
                )
            best = polish(component.problem, data, outcome.best, options)
            x[batch, component.coordinates] = best.x
            multipliers[batch, component.constraints] = best.multipliers
            value[batch] += best.value
            starts[batch] = np.maximum(starts[batch], outcome.starts)
            confirmed[batch] &= outcome.confirmed & best.converged
    return Solution(compiled, options, counts, totals, x, multipliers, value, starts, confirmed)


def refit(
    compiled: CompiledModel, counts: Floats, start: Floats, options: SearchOptions, *, thorough: bool
) -> tuple[Floats, Floats]:
    """Return the minimum of the objective for each row of simulated counts, and where it is.

    Unless `thorough`, that is only the local minimum which a descent from `start` reaches.
    """
    totals = compiled.totals(counts)[:, compiled.tree_of]
    value, x = np.zeros(len(counts)), np.empty(start.shape)
    for component in compiled.components:
        width = FEWEST_STARTS * len(component.coordinates) + len(component.categories)
        for batch in batches(len(counts), width):
            data = component.data(counts[batch], totals[batch])
            warm = start[batch, component.coordinates]
            if thorough:
                found = search_replicates(component.problem, data, warm, options).best
            else:
                found = component.problem.descend(
                    data, warm[:, None], ROUGH_TOLERANCE, options.threads
                ).best()
            value[batch] += found.value
            x[batch, component.coordinates] = found.x
    return value, x


def g_squared(solution: Solution) -> Floats:
    """Return the G² of each row at its estimate, whichever objective was minimised."""
    if solution.compiled.objective == LIKELIHOOD:
        return solution.statistic
    with np.errstate(divide="ignore"):
        logs = np.log(np.where(solution.counts > 0, solution.probabilities, 1))
    value = -(solution.counts * logs).sum(axis=1)
    return _to_statistic(LIKELIHOOD, value, LIKELIHOOD.offset(solution.counts, solution.totals))


def residuals(solution: Solution) -> Floats:
    """Return the Pearson residuals, (observed − expected) / √expected, with 0 where both are 0."""
    difference = solution.counts - solution.expected
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(difference == 0, 0.0, difference / np.sqrt(solution.expected))


def fit_statistics(solution: Solution, rank: Ints) -> FitStatistics:
    """Compute the fit statistics, with `rank` as the number of parameters.

    The information criteria need the maximum likelihood, and are NaN under any other objective.
    """
    n = solution.counts.sum(axis=1)
    g2 = g_squared(solution)
    log_likelihood = LIKELIHOOD.offset(solution.counts, solution.totals) - g2 / 2
    size = rank * (1.0 if solution.compiled.objective == LIKELIHOOD else np.nan)
    akaike, schwarz = 2 * size, size * np.log(np.where(n > 0, n, 1))
    x2 = (residuals(solution) ** 2).sum(axis=1)
    aic, bic = -2 * log_likelihood + akaike, -2 * log_likelihood + schwarz
    return FitStatistics(n, x2, log_likelihood, aic, bic, g2 + akaike, g2 + schwarz)


def _to_statistic(objective: Objective, value: Floats, offset: Floats) -> Floats:
    """Turn a value of the objective into the fit statistic, which is 0 if only rounding is left."""
    half = value + offset
    return np.where(half > 1e-11 + rounding_error(value), 2 * half / objective.scale, 0.0)
