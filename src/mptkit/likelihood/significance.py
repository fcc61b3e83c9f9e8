"""p-values: from the χ² distribution where it holds, and from a parametric bootstrap where it does not."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Bools, Floats, Ints
from mptkit.engine.search import FEWEST_STARTS, chunks, search
from mptkit.likelihood import profile
from mptkit.likelihood.bootstrap import Experiment, simulated_p
from mptkit.likelihood.boundaries import TOUCHING, any_on_edge
from mptkit.likelihood.estimates import estimate
from mptkit.likelihood.objectives import LeastSquares
from mptkit.likelihood.solution import Solution

BOUNDARY = "an estimate is on a boundary"
INEQUALITY = "an inequality is active or nearly so"
NO_DF = "there are no degrees of freedom"
SPARSE = "expected counts are small"
SQUARES = "the fit is by least squares"
SUMMED = "the statistic is summed over rows"
ON_BOUNDARY = "the hypothesis lies on a boundary of the model"


class Significance(NamedTuple):
    """One entry for each row, or one in all for a sum over rows."""

    p: Floats
    p_chi2: Floats  # NaN without degrees of freedom
    draws: Ints
    doubts: Mapping[str, Bools]  # why χ² does not hold

    @property
    def simulated(self) -> Bools:
        return np.asarray(np.any(list(self.doubts.values()), axis=0))

    @property
    def methods(self) -> list[str]:
        """A simulated p is never 0. An exact one is: the null rules out counts that were observed."""
        return list(map(str, np.where(self.simulated, np.where(self.p == 0, "exact", "bootstrap"), "chi2")))


class Question(NamedTuple):
    """Whether the null's statistic, less that of the wider model if there is one, is too large."""

    experiment: Experiment
    statistic: Floats
    df: Ints
    doubts: Mapping[str, Bools]


def pose(null: Solution, wider: Solution | None, statistic: Floats, df: Ints, possible: Bools) -> Question:
    rows = len(statistic)
    point, binding = _least_favourable(null)
    named = null.plan.named(null.x)
    doubts = {
        INEQUALITY: binding,
        BOUNDARY: any_on_edge(null.plan.model, named, rows) & ~binding,
        NO_DF: df <= 0,
        SPARSE: _sparse(null.expected, possible),
        SQUARES: np.full(rows, isinstance(null.plan.objective, LeastSquares)),
    }
    if wider is not None:
        model = wider.plan.model
        doubts[BOUNDARY] |= any_on_edge(model, wider.plan.named(wider.x), rows) & ~binding
        doubts[ON_BOUNDARY] = any_on_edge(model, named, rows) & ~doubts[BOUNDARY] & ~binding
    return Question(Experiment(null, point, wider), statistic, df, doubts)


def for_each_row(question: Question, draws: int | None) -> Significance:
    experiment, statistic, df, doubts = question
    rows = np.arange(len(statistic))[:, None]
    return _significance(experiment, rows, statistic, df, doubts, draws)


def for_the_sum(question: Question, draws: int | None) -> Significance:
    """Small errors of the χ² approximation add up over rows, so a sum is always simulated."""
    experiment, statistic, df, _ = question
    if len(statistic) == 1:
        return for_each_row(question, draws)
    rows, doubts = np.arange(len(statistic))[None], {SUMMED: np.ones(1, bool)}
    return _significance(experiment, rows, statistic.sum(keepdims=True), df.sum(keepdims=True), doubts, draws)


def _significance(
    experiment: Experiment,
    rows: Ints,
    statistic: Floats,
    df: Ints,
    doubts: Mapping[str, Bools],
    draws: int | None,
) -> Significance:
    from scipy.special import chdtrc

    comparable = (df > 0) & (not isinstance(experiment.null.plan.objective, LeastSquares))
    p_chi2 = np.where(comparable, chdtrc(np.maximum(df, 1), statistic), np.nan)
    result = Significance(p_chi2.copy(), p_chi2, np.zeros(len(df), np.int64), doubts)
    doubtful = result.simulated
    result.p[doubtful], result.draws[doubtful] = simulated_p(
        experiment, rows[doubtful], statistic[doubtful], draws
    )
    return result


def _sparse(expected: Floats, possible: Bools) -> Bools:
    """Cochran's (1954) rule: no expected count below 1, and at most a fifth of them below 5."""
    small = ((expected < 5) & possible).sum(axis=1)
    return np.asarray(((expected < 1) & possible).any(axis=1) | (5 * small > possible.sum(axis=1)))


def _least_favourable(null: Solution) -> tuple[Floats, Bools]:
    """The point to simulate from, and the rows in which it makes an inequality bind.

    Simulating from the estimate rejects a true order too often. So every stated inequality is made an
    equality unless that costs more than ln N in G² (moment selection; Andrews & Soares, 2010).
    """
    gaps = [limit.gap for limit in null.plan.parametrisation.limits if limit.stated]
    fitted = np.isfinite(null.value)
    if not gaps or not fitted.any():
        return null.x, np.zeros(len(null.x), bool)
    n = null.counts.sum(axis=1)
    slack = estimate(null, gaps)
    near = ~(profile.limits(null, slack, np.log(np.maximum(n, 50)), -1) > 1e-6) & fitted[:, None]
    # Where not all can bind at once, as in .2 < a < .3, the active ones go first.
    stiffness = near * np.where(slack.value <= TOUCHING, 1e5, 1e3) * (n[:, None] + 100)
    point = null.x.copy()
    for part in slack.parts:
        pending = np.flatnonzero(near[:, part.quantities].any(axis=1))
        for chunk in chunks(len(pending), FEWEST_STARTS * len(part.coordinates)):
            rows = pending[chunk]
            data, x = null.of_part(part, rows)
            springs = stiffness[np.ix_(rows, part.quantities)]
            bound = search(
                part.pulled, np.hstack([data, springs, 0 * springs]), FEWEST_STARTS, null.options, x
            )
            point[np.ix_(rows, part.coordinates)] = bound.best.x
    return point, np.asarray(near.any(axis=1))
