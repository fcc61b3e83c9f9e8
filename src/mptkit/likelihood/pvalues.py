"""The p-values of likelihood-ratio tests and goodness-of-fit tests.

A p-value comes from the χ² distribution where the regularity conditions hold, and from a parametric bootstrap
where they do not. Where participants are the sampling unit, the F distribution of `design_effects` takes the
place of χ². An exceedance is a simulated statistic that is at least as large as the observed one.

The likelihood-ratio statistic itself is in `analysis`.
"""

import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Bools, Floats, Ints, batches
from mptkit.engine.montecarlo import Stream, draw_counts
from mptkit.engine.threads import WATCHER
from mptkit.likelihood.compiled import CompiledModel
from mptkit.likelihood.design_effects import RaoScottCorrection
from mptkit.likelihood.estimates import any_on_boundary
from mptkit.likelihood.least_favourable import least_favourable, point_for_sum
from mptkit.likelihood.objectives import LIKELIHOOD, LeastSquares
from mptkit.likelihood.solution import Solution, refit, solve
from mptkit.limits import MAX_WHOLE, check_size

# The reasons why the χ² distribution may not hold, as results show them.
BOUNDARY = "an estimate is on a boundary"
INEQUALITY = "an inequality or a bound is active or nearly so"
NO_DF = "there are no degrees of freedom"
SPARSE = "expected counts are small"
LEAST_SQUARES = "the fit is by least squares"
SUMMED = "the statistic is summed over rows"
ON_BOUNDARY = "the hypothesis lies on a boundary of the model"
SEVERAL_MEASURES = "there are several measures"
REQUESTED = "a bootstrap was asked for"

_TIE = 2e-5  # in the objective: a replicate that comes this close to the data counts as an exceedance
_DRAWS_FOR_REACH = 30  # the fewest draws from which a statistic is judged to be out of their reach
_REACH_IN_SDS = 8.0  # their reach is their mean plus this many SDs, plus the margin
_REACH_MARGIN = 25.0  # in the objective
_MAX_AT_ONCE = 2**23  # rows × draws in one round, so that memory does not grow with the draws
_MANY_ESTIMATES = 20  # from this many estimates and df on, the bias of the replicates is corrected
_SLOWEST_DECAY = 0.6  # the largest ratio of successive biases, which bounds what noise can do

_log = logging.getLogger("mptkit")


class StoppingRule(NamedTuple):
    """When to stop drawing data sets for a simulated p-value."""

    most: int  # the largest number of draws
    enough: int  # the number of exceedances that ends them early


def choose_stopping_rule(draws: int | None, rows: int, parameters: int) -> StoppingRule:
    """Use the draws that were asked for, or else fewer where there are many rows or parameters."""
    if draws is not None:
        return StoppingRule(draws, draws + 1)
    if rows <= 10 and parameters <= 30:
        return StoppingRule(9999, 1000)
    return StoppingRule(1000, 50) if rows <= 5000 else StoppingRule(199, 10)


def stopping_rule_for_alpha(alpha: float, remedy: str) -> StoppingRule:
    """Return the cheapest rule that tells whether p ≤ α. `remedy` ends the refusal of too small an α."""
    check_size("the draws behind each p-value, 10 / α,", 10 / alpha - 1, MAX_WHOLE["draws"], remedy)
    return StoppingRule(math.ceil(10 / alpha - 1e-9) - 1, 10)


class SequentialPValues:
    """The Monte Carlo p-values of several statistics, by the sequential rule of Besag and Clifford (1991).

    A statistic's draws end once enough of them have exceeded it, and p is then exceedances / draws. Until
    then p is (exceedances + 1) / (draws + 1), which is never 0.
    """

    def __init__(self, rule: StoppingRule, statistics: int) -> None:
        self._enough = rule.enough
        self.exceedances, self.draws = np.zeros((2, statistics), np.int64)
        self.p = np.ones(statistics)

    def add(self, which: Ints, exceeded: Bools) -> Bools:
        """Count a row of further draws for each statistic in `which`, and return whose draws have ended."""
        running = self.exceedances[which, None] + exceeded.cumsum(axis=1)
        reached = running >= self._enough
        ended: Bools = reached[:, -1]
        self.exceedances[which] = running[:, -1]
        self.draws[which] += np.where(ended, reached.argmax(axis=1) + 1, exceeded.shape[1])
        draws = self.draws[which]
        self.p[which] = np.where(ended, self._enough / draws, (running[:, -1] + 1) / (draws + 1))
        return ended


class NullDistribution(NamedTuple):
    """What is needed to simulate a test statistic under the null hypothesis."""

    null: Solution
    point: Floats  # the null model's coordinates from which each row is simulated
    full: Solution | None  # None for the saturated model
    # Where the data are not counts: from `point` and some rows, half the statistic of a replicate of each.
    simulate: Callable[[Floats, Ints, np.random.Generator], Floats] | None = None


class Significance(NamedTuple):
    """The p-values of a test and how they were found: one for each row, or one for a sum over rows."""

    p: Floats
    p_chi2: Floats  # NaN without degrees of freedom
    draws: Ints
    factor: Floats  # the Bartlett factor, by which each replicate of the statistic was multiplied
    irregularities: Mapping[str, Bools]  # for each reason why χ² may not hold, where it applies
    correction: RaoScottCorrection | None = None  # for participants as the sampling unit

    @property
    def simulated(self) -> Bools:
        """Whether each p-value comes from the parametric bootstrap."""
        return np.asarray(np.any(list(self.irregularities.values()), axis=0))

    @property
    def methods(self) -> list[str]:
        """The source of each p-value: "chi2", "F", "bootstrap" or "exact".

        A simulated p-value is never 0. An exact one is 0, because the null model rules out the counts.
        """
        simulated = np.where(self.p == 0, "exact", "bootstrap")
        return list(map(str, np.where(self.simulated, simulated, "chi2" if self.correction is None else "F")))


class TestSpecification(NamedTuple):
    """A test's statistic and df in each row, with all else that its p-values need."""

    distribution: NullDistribution
    statistic: Floats
    df: Ints
    irregularities: Mapping[str, Bools]
    correction: RaoScottCorrection | None


def specify_test(
    null: Solution,
    full: Solution | None,
    statistic: Floats,
    df: Ints,
    possible: Bools,
    null_in_full: Floats | None,
    correct: Callable[[Floats], RaoScottCorrection] | None,
) -> TestSpecification:
    """Check a test's regularity conditions, and choose its null distribution.

    Args:
        null: The fit of the null model.
        full: The fit of the full model, or None for the saturated model.
        statistic: The test statistic of each row.
        df: The degrees of freedom of each row.
        possible: For each row, the categories that can occur.
        null_in_full: The null model's estimates as coordinates of the full model, or None if its parameters
            mean the same there.
        correct: Gives the correction for participants at a point of the null model. It is None if trials are
            the sampling unit.
    """
    rows = len(statistic)
    point, binding = least_favourable(null)
    correction = None
    if correct is not None:
        correction = correct(point)
        # What is clearly slack by the trials may not be so by the participants.
        nearer, binding = least_favourable(null, correction.design_effect)
        if not np.array_equal(nearer, point):
            point = nearer
            correction = correct(point)
    named = null.compiled.named(null.x)
    irregularities = {
        INEQUALITY: binding,
        BOUNDARY: any_on_boundary(null.compiled.model, named, rows) & ~binding,
        NO_DF: df <= 0,
        SPARSE: has_small_counts(null.expected, possible),
        LEAST_SQUARES: np.full(rows, isinstance(null.compiled.objective, LeastSquares)),
    }
    if full is not None:
        model = full.compiled.model
        irregularities[BOUNDARY] |= any_on_boundary(model, full.compiled.named(full.x), rows) & ~binding
        if null_in_full is not None:
            named = full.compiled.named(null_in_full)
        explained = irregularities[BOUNDARY] | binding
        irregularities[ON_BOUNDARY] = any_on_boundary(model, named, rows) & ~explained
    return TestSpecification(NullDistribution(null, point, full), statistic, df, irregularities, correction)


def p_values_of_rows(test: TestSpecification, rule: StoppingRule) -> Significance:
    """Compute the p-value of each row's statistic."""
    return _significance(test, np.arange(len(test.statistic))[:, None], rule)


def p_value_of_sum(test: TestSpecification, rule: StoppingRule) -> Significance:
    """Compute the p-value of the statistic summed over several rows.

    Small errors of the χ² approximation add up over rows, so it is always simulated.
    """
    distribution = test.distribution._replace(point=point_for_sum(test.distribution.null))
    statistic, df = test.statistic.sum(keepdims=True), test.df.sum(keepdims=True)
    summed = TestSpecification(distribution, statistic, df, {SUMMED: np.ones(1, bool)}, None)
    return _significance(summed, np.arange(len(test.statistic))[None], rule)


def _significance(test: TestSpecification, row_sets: Ints, rule: StoppingRule) -> Significance:
    """Take each p-value from χ² or F where that holds, and from the parametric bootstrap elsewhere."""
    from scipy.special import chdtrc

    distribution, statistic, df, irregularities, correction = test
    least_squares = isinstance(distribution.null.compiled.objective, LeastSquares)
    comparable = (df > 0) & (not least_squares)
    p_chi2 = np.where(comparable, chdtrc(np.maximum(df, 1), statistic), np.nan)
    p = p_chi2.copy() if correction is None else correction.p(statistic)
    if correction is not None:
        statistic = correction.with_independent_trials(statistic, like_chi2=not least_squares)
    draws = np.zeros(len(df), np.int64)
    result = Significance(p, p_chi2, draws, np.ones(len(df)), irregularities, correction)
    irregular = result.simulated
    if not distribution.simulate and row_sets.shape[1] * distribution.null.compiled.size >= _MANY_ESTIMATES:
        biased = irregular & (df >= _MANY_ESTIMATES) & np.isfinite(statistic)
        result.factor[biased] = _bartlett_factor(distribution, row_sets[biased])
    reduced = (statistic / result.factor)[irregular]
    p[irregular], draws[irregular] = _bootstrap_p_values(distribution, row_sets[irregular], reduced, rule)
    return result


def has_small_counts(expected: Floats, possible: Bools) -> Bools:
    """Apply Cochran's (1954) rule: an expected count is below 1, or over a fifth of them are below 5."""
    small = ((expected < 5) & possible).sum(axis=1)
    return np.asarray(((expected < 1) & possible).any(axis=1) | (5 * small > possible.sum(axis=1)))


def _bootstrap_p_values(
    distribution: NullDistribution, row_sets: Ints, observed: Floats, rule: StoppingRule
) -> tuple[Floats, Ints]:
    """Simulate the p-value of each observed statistic, and return it with the number of draws that it took.

    Each statistic is a sum over the rows that one line of `row_sets` lists. One that is far beyond all its
    draws gets the smallest possible p-value without waiting for the rest.
    """
    null = distribution.null
    most, enough = rule
    threshold = observed * null.compiled.objective.scale / 2 - _TIE
    tally = SequentialPValues(rule, len(observed))
    tally.p[np.isinf(observed)] = 0  # The null model rules out these counts.
    live = np.flatnonzero((threshold > 0) & np.isfinite(observed))
    probabilities = np.clip(null.compiled.probabilities(distribution.point), 0, 1)
    rng = np.random.default_rng([null.options.seed, row_sets.shape[1], Stream.P_VALUES])
    smallest_round = min(max(enough, _DRAWS_FOR_REACH) if row_sets.shape[1] > 1 else enough, 1000)
    done = 0
    last_logged = time.monotonic()
    while len(live) and done < most:
        nearest = int(tally.exceedances[live].max())
        surely_needed = int((enough - nearest) * done / (nearest + 2 * np.sqrt(nearest) + 3))
        affordable = max(_MAX_AT_ONCE // len(live), _DRAWS_FOR_REACH)
        size = min(max(smallest_round, done // 2, surely_needed), most - done, affordable)
        jobs = np.repeat(live, size)
        drawn = np.empty((len(live), size))
        for batch in batches(len(jobs), row_sets.shape[1] * 4 * probabilities.shape[1]):
            drawn.flat[batch] = _simulate_statistics(
                distribution, probabilities, row_sets[jobs[batch]], threshold[jobs[batch]], rng
            )
            so_far = done + size * batch.start // len(jobs)
            WATCHER.get()("Simulating p-values", so_far, most)
            if time.monotonic() - last_logged > 5:
                last_logged = time.monotonic()
                _log.warning("Simulating p-values: %d of at most %d draws.", so_far, most)
        ended = tally.add(live, ~(drawn < threshold[live, None]))
        if enough <= most and null.compiled.objective == LIKELIHOOD:
            settled = (tally.exceedances[live] == 0) & _out_of_reach(drawn, threshold[live])
            tally.p[live[settled]] = 1 / (most + 1)
            ended |= settled
        live = live[~ended]
        done += size
    return tally.p, tally.draws


def _out_of_reach(drawn: Floats, threshold: Floats) -> Bools:
    """Tell which thresholds lie so far beyond their draws that no further draw would reach them.

    This holds because the tail of a log likelihood ratio is at worst exponential.
    """
    with np.errstate(invalid="ignore"):
        reach = drawn.mean(axis=1) + _REACH_IN_SDS * drawn.std(axis=1) + _REACH_MARGIN
    return np.asarray((reach < threshold) & (drawn.shape[1] >= _DRAWS_FOR_REACH))


def _simulate_statistics(
    distribution: NullDistribution, p: Floats, row_sets: Ints, threshold: Floats, rng: np.random.Generator
) -> Floats:
    """Simulate half the statistic once for each set of rows, exactly enough to compare it with a threshold.

    `p` has each row's probabilities at the point of the null distribution.

    A single descent can only overstate a model's misfit. So a draw that does not exceed the threshold needs
    the search for the best optimum only under the full model, and one that exceeds it only under the null
    model. The comparison comes out as if every draw had had both searches.
    """
    null, point, full, simulate = distribution
    compiled, options = null.compiled, null.options
    rows = row_sets.ravel()
    if simulate is not None:
        return np.asarray(simulate(point, rows, rng).reshape(row_sets.shape).sum(axis=1))
    counts = draw_counts(p[rows], compiled.totals(null.counts[rows]), compiled.trees, rng)
    # The saturated model's value, until the full model has been fitted.
    reference = -compiled.objective.offset(counts, compiled.totals(counts)[:, compiled.tree_of])
    value, x = refit(compiled, counts, point[rows], options, thorough=False)

    def half() -> Floats:
        with np.errstate(invalid="ignore"):
            return np.asarray((value - reference).reshape(row_sets.shape).sum(axis=1))

    def exceeding() -> Bools:
        return np.asarray(~(half() < threshold))

    def improve(values: Floats, model: CompiledModel, x: Floats, draws: Bools, thorough: bool = True) -> None:
        chosen = np.repeat(draws, row_sets.shape[1])
        values[chosen], x[chosen] = refit(model, counts[chosen], x[chosen], options, thorough=thorough)

    possible = exceeding()
    if full is None:
        improve(value, compiled, x, possible)
        return half()
    x_full = full.x[rows]
    improve(reference, full.compiled, x_full, possible, thorough=False)
    likely = exceeding()
    improve(value, compiled, x, likely)
    improve(reference, full.compiled, x_full, possible & ~exceeding())
    improve(value, compiled, x, exceeding() & ~likely)
    return half()


def _bartlett_factor(distribution: NullDistribution, row_sets: Ints) -> Floats:
    """Estimate the Bartlett factor that gives the replicates of each summed statistic the right mean.

    A participant who made no error is estimated never to make one, and their replicates fit too well. For one
    participant that hardly matters, but in a sum over n the bias grows with n and the spread only with √n.

    The factor comes from an iterated bootstrap: simulate, refit, and simulate from the refits, for three
    generations with means m₁, m₂ and m₃. Each falls short of the one before much as m₁ does of the truth,
    which is therefore m₁ plus the differences (m₁ − m₂) + (m₁ − 2m₂ + m₃) + …. These shrink about
    geometrically, and are summed as such. The factor is never below 1, because an error the other way only
    makes the test conservative.
    """
    null, point, full, _ = distribution
    if not len(row_sets):
        return np.ones(len(row_sets))
    compiled, options = null.compiled, null.options
    repeats = 20 if compiled.size > 40 else min(max(25_000 // row_sets.shape[1], 2), 50)
    rows = np.tile(row_sets.ravel(), repeats)
    totals = compiled.totals(null.counts[rows])
    point = point[rows]
    rng = np.random.default_rng([options.seed, row_sets.shape[1], Stream.BARTLETT_FACTOR])
    means = []
    for generation in range(3):
        counts = draw_counts(np.clip(compiled.probabilities(point), 0, 1), totals, compiled.trees, rng)
        fit = solve(compiled, counts, options, point)
        value = fit.statistic
        if full is not None:
            value = fit.excess_over(solve(full.compiled, counts, options, full.x[rows]))
        sums = np.nan_to_num(value, posinf=0.0).reshape(repeats, *row_sets.shape).sum(axis=2)
        means.append(sums.mean(axis=0))
        if generation < 2:
            point = point_for_sum(fit) if row_sets.shape[1] > 1 else least_favourable(fit)[0]
    first, second, third = means
    step = np.maximum(first - second, 1e-12)
    ratio = np.clip((first - 2 * second + third) / step, 0, _SLOWEST_DECAY)
    return np.where(first > second, 1 + step / (1 - ratio) / np.maximum(first, step), 1.0)
