"""Power analysis: the power of a test, the sample size that it needs, or the effect that it detects.

In large samples the test statistic has a noncentral χ² distribution or, with participants as the sampling
unit, a noncentral F distribution. The noncentrality is the statistic on the expected counts. Where neither
distribution holds, the power is the rejection rate in simulated data sets.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtri, chndtr, fdtri, ncfdtr

from mptkit.arrays import BATCH, Bools, Floats
from mptkit.engine.montecarlo import Stream
from mptkit.engine.multistart import SearchOptions
from mptkit.engine.threads import Progress, as_finished
from mptkit.errors import InputError, listing
from mptkit.likelihood.analysis import Analysis, LikelihoodRatioTest, Settings
from mptkit.likelihood.clusters import (
    FEWEST_PARTICIPANTS,
    PERSON,
    TRIAL,
    Clusters,
    SamplingUnit,
    Stratum,
    multinomial_covariance,
)
from mptkit.likelihood.design_effects import RaoScottCorrection, corrections_of_test
from mptkit.likelihood.pvalues import stopping_rule_for_alpha
from mptkit.likelihood.solution import solve
from mptkit.limits import MAX_SIMULATED_IN_ONE, MAX_SIMULATED_IN_TURN, MAX_WHOLE, check_size
from mptkit.model.measures import refuse_measures
from mptkit.model.model import Model
from mptkit.simulation.scenario import GeneratingModel, choose_unit, coordinates_of, pool_participants

_DEFAULT_REPLICATES = 2000
_BLOCK_SIZE = 500  # the data sets that are simulated and tested together
_SEARCH_ROUNDS = 12  # the most sample sizes or effects whose power is simulated
_POPULATION_SIZE = 4000  # the simulated participants who stand for the population of a group
_ENOUGH_FOR_F = 20  # participants in each group for each df, from which on the noncentral F is accurate
_KNOWN_COVARIANCE = 1e6  # a factor on a covariance's df, with which it counts as known and not as estimated
_WITHOUT_SIMULATION = "set `simulate` to 0 for the large-sample approximation"


class PowerTarget(NamedTuple):
    """The sample size and the power that the user gave, if any, and the significance level."""

    n: float | None
    power: float | None
    alpha: float

    @property
    def sought(self) -> Literal["power", "n", "effect"]:
        """What is left to be found."""
        return "power" if self.power is None else "n" if self.n is None else "effect"


class NoncentralF(NamedTuple):
    """The large-sample distribution of a test over participants, for any multiple of one design."""

    design_effect: float
    numerator_df: float
    directions: float  # the number of directions that are tested
    n_per_participant: float  # N over the size of a group; unequal groups count by their share of variance
    df_per_participant: float  # the denominator df that one more participant in each such group adds

    def power(self, noncentrality: float, n: float, alpha: float) -> float:
        """Compute the power with n observations, if ΔG² on their expected counts is the `noncentrality`."""
        participants = max(n / self.n_per_participant, 2)
        denominator_df = self.df_per_participant * (participants - 1)
        shift = noncentrality / self.design_effect * self.numerator_df / self.directions
        jackknife = participants / (participants - 1)  # the factor by which it overestimates the variance
        if shift > 1e6 + 100 * self.numerator_df:
            return 1.0
        if denominator_df > 1e6:
            return float(1 - chndtr(chdtri(self.numerator_df, alpha) * jackknife, self.numerator_df, shift))
        # The upper quantile, as the reciprocal of a lower one, which keeps its digits for a tiny alpha.
        critical = jackknife / max(float(fdtri(denominator_df, self.numerator_df, alpha)), 1e-300)
        # Far out in the lower tail, SciPy gives NaN for a probability of 0.
        return float(1 - np.nan_to_num(ncfdtr(self.numerator_df, denominator_df, shift, critical)))


class PowerSolution(NamedTuple):
    """The answer to a power problem. `api.power.Power` describes the members that it shares with this."""

    target: PowerTarget
    power: float
    n: float
    noncentrality: float
    df: int
    generating_model: GeneratingModel | None = None  # with the sample size and the values that were found
    hypothesis: str = ""
    noncentral_f: NoncentralF | None = None  # if participants are the sampling unit
    reasons_to_simulate: tuple[str, ...] = ()  # why χ² or F does not hold, or else why it was not used
    replicates: int = 0  # the number of simulated data sets
    size: float = math.nan  # the simulated Type I error rate

    @property
    def alpha(self) -> float:
        return self.target.alpha

    @property
    def w(self) -> float:
        return math.sqrt(self.noncentrality / self.n)

    @property
    def se(self) -> float:
        return math.sqrt(self.power * (1 - self.power) / self.replicates) if self.replicates else 0.0

    @property
    def power_chi2(self) -> float:
        return _chi2_power(self.noncentrality, self.df, self.alpha) if self.df > 0 else math.nan

    @property
    def method(self) -> Literal["chi2", "F", "simulation"]:
        return "simulation" if self.replicates else "chi2" if self.noncentral_f is None else "F"

    @property
    def unit(self) -> Literal["person", "trial"]:
        return "trial" if self.noncentral_f is None else "person"

    @property
    def design_effect(self) -> float:
        return math.nan if self.noncentral_f is None else self.noncentral_f.design_effect

    @property
    def people(self) -> list[int]:
        """The number of participants in each group. The list is empty without participants."""
        generator = self.generating_model
        return list(map(int, generator.people)) if generator and generator.has_participants else []

    @property
    def n_people(self) -> int | None:
        return max(self.people, default=None)

    def curve(self) -> tuple[Floats, Floats]:
        """Compute the large-sample power against the same effect, over a range of numbers of observations.

        A simulated power need not lie on this curve. It is empty for a test without degrees of freedom.
        """
        if self.df <= 0 or self.noncentrality <= 0:
            return np.empty(0), np.empty(0)
        f = self.noncentral_f
        first = self.n * FEWEST_PARTICIPANTS / min(self.people) if f else 0.0
        needed = _chi2_noncentrality(max(0.99, (1 + self.alpha) / 2), self.df, self.alpha)
        enough = first + (f.design_effect if f else 1) * needed / self.w**2
        sizes = np.linspace(first, max(min(enough, 10 * self.n), 1.15 * self.n), 200)
        if f:
            return sizes, np.array([f.power(n * self.w**2, n, self.alpha) for n in sizes])
        return sizes, np.array([_chi2_power(n * self.w**2, self.df, self.alpha) for n in sizes])


@dataclass(frozen=True, eq=False)
class PowerProblem:
    """A planned test on pooled data: of some restrictions or, without any, of the model's goodness of fit."""

    generating_model: GeneratingModel
    model: Model  # the model that is fitted
    hypothesis: Sequence[str]
    settings: Settings
    unit: str | None = None  # None stands for the sampling unit that `fit` would take.

    def __post_init__(self) -> None:
        refuse_measures(self.generating_model.base.spec, "power")

    def test(self, counts: Floats, unit: SamplingUnit | None = None) -> LikelihoodRatioTest:
        """Make the test on each row of pooled counts."""
        analysis = Analysis(self.model, counts, self.settings, unit=unit)
        return analysis.test(self.hypothesis) if self.hypothesis else analysis.goodness_of_fit_test

    @cached_property
    def expected_counts(self) -> Floats:
        """The pooled counts that are expected at the true values, as one row."""
        return self.generating_model.expected_counts(self.generating_model.x)

    @cached_property
    def expected_test(self) -> LikelihoodRatioTest:
        """The test on the expected counts, whose statistic is the noncentrality."""
        return self.test(self.expected_counts)

    @property
    def noncentrality(self) -> float:
        return float(self.expected_test.statistic[0])

    @property
    def df(self) -> int:
        return int(self.expected_test.df[0])

    @cached_property
    def null_coordinates(self) -> Floats | None:
        """The point that obeys the hypothesis and fits best, or None unless the true model is restricted."""
        if not self.hypothesis or self.model != self.generating_model.model:
            return None
        solution = self.expected_test.null.solution
        fitted = {name: float(values[0]) for name, values in solution.compiled.named(solution.x).items()}
        return coordinates_of(self.model, self.generating_model.values | fitted)

    @cached_property
    def noncentral_f(self) -> NoncentralF | None:
        """The test's distribution over participants, or None if trials are the sampling unit."""
        if self.unit != PERSON:
            return None
        generator = self.generating_model
        covariances = _count_covariances(generator)
        planned = self._correction(generator.people[:, None, None] * covariances)
        # One more participant in each group adds 1 / n to the variance, which tells n where groups differ.
        larger = self._correction((generator.people[:, None, None] + 1) * covariances)
        added = float(larger.design_effect[0] / planned.design_effect[0] - 1)
        group_size = 1 / float(np.clip(added, 1 / generator.people.max(), 1 / generator.smallest_group))
        return NoncentralF(
            float(planned.design_effect[0]),
            float(planned.numerator_df[0]),
            float(planned.directions[0]),
            generator.n / group_size,
            float(planned.denominator_df[0]) / _KNOWN_COVARIANCE / group_size,
        )

    def _correction(self, covariances: Floats) -> RaoScottCorrection:
        """Compute the Rao–Scott correction on the expected counts, given each group's true covariance."""
        generator = self.generating_model
        width = len(generator.base.categories)
        strata = []
        for g in np.flatnonzero(generator.trials.any(axis=1)).tolist():
            categories = g * width + np.arange(width)
            tree_of = generator.compiled.tree_of[categories]
            multinomial = multinomial_covariance(self.expected_counts[:, categories], tree_of)
            df = np.full(1, _KNOWN_COVARIANCE * generator.people[g])
            strata.append(Stratum(categories, covariances[g][None], multinomial, df, of_items=False))
        test = self.test(self.expected_counts, SamplingUnit(Clusters(strata)))
        null = test.null.solution
        full = None if test.full is None else test.full.solution
        return corrections_of_test(null, full, test.null.unit.clusters or Clusters([]), test.df)(null.x)

    def reasons_to_simulate(self) -> tuple[str, ...]:
        """List the reasons, if any, why the noncentral χ² or F distribution does not hold."""
        reasons = [reason for reason, holds in self.expected_test.irregularities.items() if holds[0]]
        if self.generating_model.participants_differ:
            return "participants differ", *reasons
        if self.unit == PERSON and self.generating_model.smallest_group < _ENOUGH_FOR_F * self.df:
            return "the groups are small", *reasons
        return tuple(reasons)


class _Experiment(NamedTuple):
    """A planned experiment that has a given noncentrality."""

    generating_model: GeneratingModel  # rounded up to whole participants or trials
    noncentrality: float
    n: float  # before that rounding


def solve_for_effect_size(w: float | None, df: int, target: PowerTarget) -> PowerSolution:
    """Find the third of Cohen's w, the sample size and the power, from the noncentral χ² distribution."""
    n, power, alpha = target
    if w is not None and n is not None and power is None:
        return PowerSolution(target, _chi2_power(n * w**2, df, alpha), n, n * w**2, df)
    if power is None or (w is None) == (n is None):
        raise InputError("give two of w, n and power, and the third is found")
    noncentrality = _chi2_noncentrality(power, df, alpha)
    return PowerSolution(target, power, n or noncentrality / (w or 1) ** 2, noncentrality, df)


def solve_power_problem(
    problem: PowerProblem, target: PowerTarget, replicates: int | None, progress: Progress
) -> PowerSolution:
    """Find the power, the sample size or the effect, whichever the target leaves open.

    With `replicates` None, the power is simulated only where χ² or F does not hold, and with 0 never.
    """
    problem, target = _settle_unit(problem, target)
    _check_effect(problem)
    if problem.df <= 0 and replicates == 0:
        raise InputError("the test has no degrees of freedom, so its power can only be simulated")
    plan = _planner(problem, target)
    needed = 1.0 if target.power is None else _needed_noncentrality(problem, target, target.power)
    approximation = _large_sample_solution(problem, target, plan(needed))
    if replicates == 0 or not (approximation.reasons_to_simulate or replicates):
        return approximation

    stopping_rule = stopping_rule_for_alpha(target.alpha, f"use a larger alpha, or {_WITHOUT_SIMULATION}")
    problem = replace(problem, settings=problem.settings._replace(stopping_rule=stopping_rule))
    template = approximation._replace(
        reasons_to_simulate=approximation.reasons_to_simulate or ("it was asked for",),
        replicates=replicates or _DEFAULT_REPLICATES,
    )
    rejection_rate = partial(_rejection_rate, problem, target.alpha, template.replicates, progress)
    powers: dict[bytes, float] = {}  # Different noncentralities may round to the same experiment.

    def simulate(noncentrality: float) -> PowerSolution:
        generator, reached, unrounded_n = plan(noncentrality)
        key = generator.totals.tobytes() + generator.x.tobytes()
        if key not in powers:
            powers[key] = rejection_rate(generator)
        reached = reached * generator.n / unrounded_n
        return template._replace(
            power=powers[key], n=generator.n, noncentrality=reached, generating_model=generator
        )

    solution = simulate(needed) if target.power is None else _search(simulate, needed, target.power)
    if problem.null_coordinates is None or solution.generating_model is None:
        return solution
    under_null = replace(solution.generating_model, x=problem.null_coordinates)
    return solution._replace(size=rejection_rate(under_null))


def _chi2_power(noncentrality: float, df: int, alpha: float) -> float:
    return 1.0 if noncentrality > 1e6 + 100 * df else float(1 - chndtr(chdtri(df, alpha), df, noncentrality))


def _chi2_noncentrality(power: float, df: int, alpha: float) -> float:
    """Find the noncentrality at which a χ² test has this power."""
    return float(brentq(lambda x: _chi2_power(x, df, alpha) - power, 0, 1e4 + 100 * df, xtol=1e-12))


def _count_covariances(generator: GeneratingModel) -> Floats:
    """Compute the covariance of one participant's counts in each group, by the law of total covariance."""
    size = _POPULATION_SIZE if generator.participants_differ else 1
    tree_of = np.array(generator.base.spec.tree_of_category)
    group = np.repeat(np.arange(len(generator.groups)), size)
    x = generator.draw_coordinates(len(group), np.random.default_rng(0))
    by_group = np.split(generator.probabilities_in_groups(x, group), len(generator.groups))
    covariances = []
    for trials, probabilities in zip(generator.trials, by_group, strict=True):
        expected = probabilities * trials[tree_of]
        mean = expected.mean(axis=0)
        within = np.diag(mean) - expected.T @ probabilities / size * (tree_of[:, None] == tree_of)
        covariances.append(within + (expected - mean).T @ (expected - mean) / size)
    return np.array(covariances)


def _settle_unit(problem: PowerProblem, target: PowerTarget) -> tuple[PowerProblem, PowerTarget]:
    """Settle the sampling unit by the size of the planned experiment, which then has whole participants."""
    generator = problem.generating_model
    too_few = generator.smallest_group < FEWEST_PARTICIPANTS
    if target.n is not None:
        generator = generator.scaled(target.n / generator.n)
    elif target.sought == "n" and generator.has_participants and too_few:
        generator = generator.scaled(FEWEST_PARTICIPANTS)  # Only the groups' proportions matter.
    if choose_unit(generator.smallest_group, problem.unit) == TRIAL:
        return replace(problem, unit=TRIAL), target
    n = None if target.n is None else generator.n
    return replace(problem, generating_model=generator, unit=PERSON), target._replace(n=n)


def _check_effect(problem: PowerProblem) -> None:
    """Refuse an effect that is infinite or zero, against which power has no meaning."""
    tested = "the model, with no hypothesis to test,"
    if problem.hypothesis:
        tested = f"'{problem.expected_test.hypothesis}'"
    if not math.isfinite(problem.noncentrality):
        raise InputError(
            f"{tested} rules out responses that these values give, so one such response refutes it"
        )
    if problem.noncentrality < 1e-12 * problem.generating_model.n + 1e-8:
        raise InputError(
            f"the effect is 0: {tested} holds for these values; give values that violate it, or use "
            "`recover` to find the Type I error rate"
        )


def _needed_noncentrality(problem: PowerProblem, target: PowerTarget, power: float) -> float:
    """Find the noncentrality that gives this power in large samples, by varying N or else the effect."""
    f = problem.noncentral_f
    with_trials = _chi2_noncentrality(power, max(problem.df, 1), target.alpha)
    if f is None:
        return with_trials
    squared_w = problem.noncentrality / problem.generating_model.n

    def excess_power(noncentrality: float) -> float:
        return f.power(noncentrality, target.n or noncentrality / squared_w, target.alpha) - power

    enough = with_trials * f.design_effect
    while excess_power(enough) < 0:
        enough *= 2
    return 0.0 if excess_power(0) >= 0 else float(brentq(excess_power, 0, enough))


def _planner(problem: PowerProblem, target: PowerTarget) -> Callable[[float], _Experiment]:
    """Make a function that plans an experiment with a given noncentrality, by varying what is sought."""
    generator = problem.generating_model
    squared_w = problem.noncentrality / generator.n
    n = target.n or generator.n
    if target.sought == "effect":
        return _effect_planner(problem, n)
    if target.sought == "power":  # Nothing is left to vary.
        return lambda _: _Experiment(generator.scaled(n / generator.n), squared_w * n, n)
    least_factor = FEWEST_PARTICIPANTS / generator.smallest_group if problem.unit == PERSON else 0

    def plan(noncentrality: float) -> _Experiment:
        n = noncentrality / squared_w
        return _Experiment(generator.scaled(max(n / generator.n, least_factor)), noncentrality, n)

    return plan


def _effect_planner(problem: PowerProblem, n: float) -> Callable[[float], _Experiment]:
    """Make a planner that moves the true values along the line from the null's best fit through them."""
    generator, null = problem.generating_model, problem.null_coordinates
    if null is None:
        raise InputError(
            "the detectable effect can be given as parameter values only for a hypothesis about the "
            "scenario's own model; to find the effect size w, give `df` in place of the scenario"
        )
    compiled_models = [
        Analysis(model, problem.expected_counts, problem.settings).solution.compiled
        for model in (problem.model.restrict(problem.hypothesis), problem.model)
    ]
    lower, upper = np.array([(axis.coordinate.lower, axis.coordinate.upper) for axis in generator.axes]).T
    direction = generator.x - null
    with np.errstate(all="ignore"):
        steps_to_bounds = (np.where(direction > 0, upper, lower) - null) / direction
    longest_step = np.min(steps_to_bounds, where=np.abs(direction) > 1e-9, initial=1e3)
    longest_step *= float(generator.compiled.reach(null[None], (null + longest_step * direction)[None])[0])

    def point(step: float) -> Floats:
        return np.asarray(np.clip(null + step * direction, lower, upper))

    def noncentrality_at(step: float) -> float:
        counts = generator.expected_counts(point(step)) * n / generator.n
        restricted, full = (solve(model, counts, problem.settings.options) for model in compiled_models)
        return float(restricted.excess_over(full)[0])

    def plan(noncentrality: float) -> _Experiment:
        if not noncentrality_at(longest_step) >= noncentrality:
            moving = listing(generator.axes[i].name for i in np.flatnonzero(np.abs(direction) > 1e-6))
            raise InputError(
                f"with N = {n:,.0f}, no values of {moving} in this direction reach that power; "
                "give a larger `n` or a lower `power`"
            )
        step = brentq(lambda step: noncentrality_at(step) - noncentrality, 0, longest_step, xtol=1e-9)
        return _Experiment(replace(generator.scaled(n / generator.n), x=point(step)), noncentrality, n)

    return plan


def _large_sample_solution(problem: PowerProblem, target: PowerTarget, planned: _Experiment) -> PowerSolution:
    """Describe the planned experiment by the noncentral χ² or F distribution."""
    generator, noncentrality, n = planned
    df, hypothesis = problem.df, problem.expected_test.hypothesis
    if target.sought != "power" or problem.unit == TRIAL:  # Otherwise it has the planned size already.
        problem = replace(problem, generating_model=generator)
    power = target.power or _chi2_power(noncentrality, max(df, 1), target.alpha)
    f = problem.noncentral_f
    if f is not None and target.sought != "effect":  # Whole participants may give more than the target.
        noncentrality, n = problem.noncentrality, generator.n
        power = f.power(noncentrality, n, target.alpha)
    reasons = problem.reasons_to_simulate()
    return PowerSolution(target, power, n, noncentrality, df, generator, hypothesis, f, reasons)


def _search(simulate: Callable[[float], PowerSolution], noncentrality: float, power: float) -> PowerSolution:
    """Find the smallest noncentrality tried whose simulated power is at most one standard error too low.

    Each step rescales the noncentrality as χ² suggests, or bisects if that would leave the bracket.
    """
    too_small, large_enough = 0.0, math.inf
    best = None
    for _ in range(_SEARCH_ROUNDS):
        found = simulate(noncentrality)
        if found.power < power - found.se:
            too_small = noncentrality
        else:
            large_enough = noncentrality
            best = found
            if found.power <= power + found.se:
                break
        rate = float(np.clip(found.power, found.alpha + 0.5 / found.replicates, 1 - 0.5 / found.replicates))
        needed, reached = (_chi2_noncentrality(p, max(found.df, 1), found.alpha) for p in (power, rate))
        noncentrality *= float(np.clip(needed / reached, 0.25, 4))
        if not too_small < noncentrality < large_enough:
            noncentrality = (too_small + large_enough) / 2
    if best is None:
        raise InputError(f"the simulated power stays at {found.power:.3f} even for N = {found.n:,.0f}")
    return best


def _rejection_rate(
    problem: PowerProblem, alpha: float, replicates: int, progress: Progress, generator: GeneratingModel
) -> float:
    """Simulate data sets from the generator, and find how often the test that `fit` makes rejects."""
    generator.check_observations(_WITHOUT_SIMULATION)
    if generator.participants_differ or problem.unit == PERSON:
        largest = generator.people.max()
        check_size("the participants in a group", largest, MAX_WHOLE["people"], _WITHOUT_SIMULATION)
        remedy = f"simulate fewer, or {_WITHOUT_SIMULATION}"
        generator.check_values_drawn(replicates, MAX_SIMULATED_IN_TURN, remedy)
    block_size = _BLOCK_SIZE
    if problem.unit == PERSON:  # Each data set then has a covariance matrix of each group's categories.
        generator.check_values_drawn(1, MAX_SIMULATED_IN_ONE, _WITHOUT_SIMULATION)
        covariances = len(generator.groups) * len(generator.base.categories) ** 2
        block_size = max(1, min(_BLOCK_SIZE, BATCH // covariances))
    rng = np.random.default_rng([problem.settings.options.seed, Stream.POWER])
    firsts = range(0, replicates, block_size)
    jobs = problem.settings.options.threads

    def rejections(options: SearchOptions, counts: Floats, unit: SamplingUnit | None = None) -> Bools:
        block = replace(problem, settings=problem.settings._replace(options=options))
        return block.test(counts, unit).rows.p <= alpha

    def blocks() -> Iterator[Callable[[], Bools]]:
        for first in firsts:
            report()
            options = SearchOptions(int(rng.integers(2**62)), -(-jobs // len(firsts)))
            datasets = min(block_size, replicates - first)
            if problem.unit == PERSON:
                drawn = pool_participants(generator.model, generator.draw_batches(datasets, rng))
                yield partial(rejections, options, *drawn)
            else:
                yield partial(rejections, options, generator.draw_pooled(datasets, rng))

    def report() -> None:
        progress(f"Simulating N = {generator.n:,.0f}", done, replicates)

    rejected = done = 0
    with closing(as_finished(blocks(), jobs, report)) as results:
        for block in results:
            rejected, done = rejected + int(block.sum()), done + len(block)
    return rejected / replicates
