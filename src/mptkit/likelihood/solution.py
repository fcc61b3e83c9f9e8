"""The best-fitting point for each row of counts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mptkit.arrays import Bools, Floats, Ints, batches
from mptkit.engine.problem import ROUGH, SAME
from mptkit.engine.search import FEWEST_STARTS, Options, first_starts, noise, polish, search
from mptkit.likelihood.objectives import Objective
from mptkit.likelihood.part import Part
from mptkit.likelihood.plan import Plan


@dataclass(frozen=True)
class Solution:
    """Every array has a row for each row of counts."""

    plan: Plan
    options: Options
    counts: Floats
    totals: Floats  # for each category, the trials in its tree
    x: Floats  # in the plan's coordinates
    multipliers: Floats  # of the general constraints
    value: Floats  # of the objective; infinite where the model cannot produce the counts
    starts: Ints  # the most that any part took
    confirmed: Bools  # converged, to a value that was met often enough

    @cached_property
    def statistic(self) -> Floats:
        """G², or what stands for it under another objective."""
        objective = self.plan.objective
        return to_statistic(objective, self.value, objective.offset(self.counts, self.totals))

    @cached_property
    def probabilities(self) -> Floats:
        return np.clip(self.plan.probabilities(self.x), 0, 1)

    @cached_property
    def expected(self) -> Floats:
        return np.where(self.totals > 0, self.totals * self.probabilities, 0.0)

    def excess_over(self, wider: "Solution") -> Floats:
        """ΔG², or what stands for it, against a wider model on the same counts."""
        return to_statistic(self.plan.objective, self.value, -wider.value)

    def of_part(self, part: Part, rows: slice | Ints) -> tuple[Floats, Floats]:
        """The part's data and its best point, for some rows."""
        return part.data(self.counts[rows], self.totals[rows]), self.x[rows][:, part.coordinates]


def solve(plan: Plan, counts: Floats, options: Options, near: Floats | None = None) -> Solution:
    """Where optima tie, a row takes the one that a descent from its point in `near` reaches."""
    rows = len(counts)
    totals = plan.totals(counts)[:, plan.tree_of]
    x, multipliers = np.empty((rows, plan.size)), np.empty((rows, len(plan.parametrisation.constraints)))
    value, starts, confirmed = np.zeros(rows), np.zeros(rows, np.int64), np.ones(rows, bool)
    first = first_starts(rows)
    for part in plan.parts:
        for batch in batches(rows, first * len(part.coordinates) + len(part.categories)):
            data = part.data(counts[batch], totals[batch])
            outcome = search(part.problem, data, first, options)
            if near is not None:
                found = part.problem.descend(
                    data, near[batch][:, None, part.coordinates], ROUGH, options.threads
                )
                outcome.best.value[:] += SAME
                outcome.best.improve(np.arange(len(data)), found.best())
            best = polish(part.problem, data, outcome.best, options)
            x[batch, part.coordinates], multipliers[batch, part.constraints] = best.x, best.multipliers
            value[batch] += best.value
            starts[batch] = np.maximum(starts[batch], outcome.starts)
            confirmed[batch] &= outcome.confirmed & best.converged
    return Solution(plan, options, counts, totals, x, multipliers, value, starts, confirmed)


def refit(plan: Plan, counts: Floats, warm: Floats, options: Options, *, thorough: bool) -> Floats:
    """The least value for each row of simulated counts. Unless `thorough`, just the one nearest to `warm`."""
    totals = plan.totals(counts)[:, plan.tree_of]
    value = np.zeros(len(counts))
    for part in plan.parts:
        for batch in batches(len(counts), FEWEST_STARTS * len(part.coordinates) + len(part.categories)):
            data, x = part.data(counts[batch], totals[batch]), warm[batch, part.coordinates]
            if thorough:
                value[batch] += search(part.problem, data, FEWEST_STARTS, options, x).best.value
            else:
                value[batch] += part.problem.descend(data, x[:, None], ROUGH, options.threads).value[:, 0]
    return value


def to_statistic(objective: Objective, value: Floats, offset: Floats) -> Floats:
    """The statistic for a value of the objective. What is 0 but for rounding becomes 0."""
    half = value + offset
    return np.where(half > 1e-11 + noise(value), 2 * half / objective.scale, 0.0)
