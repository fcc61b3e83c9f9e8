"""The posterior of a hierarchical model: its draws, and what is computed from them on first use.

`infer` and `from_prior` make an `Inference`. The functions after it find the parameters
whose posterior rests on the prior alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from mptkit.arrays import BATCH, Floats, batches
from mptkit.bayes.assessment import Assessment
from mptkit.bayes.chains import CHAINS
from mptkit.bayes.diagnostics import Diagnostics, diagnose
from mptkit.bayes.individuals import derived_quantities
from mptkit.bayes.measure_checks import MeasureChecks, check_measures
from mptkit.bayes.predictive import Checks, check
from mptkit.bayes.quantities import (
    Quantity,
    contrast,
    location_quantities,
    monitored,
    monitored_names,
    population_quantities,
    split_definition,
)
from mptkit.bayes.sampler import SamplerSettings, draws_to_keep, sample
from mptkit.engine.montecarlo import Stream
from mptkit.engine.threads import Progress
from mptkit.errors import InputError, excerpt
from mptkit.hierarchy.design import Draws, FixedEffect, HierarchicalDesign
from mptkit.hierarchy.distributions import ObservationModel, draw_prior
from mptkit.hierarchy.predictors import Interaction
from mptkit.hierarchy.scales import Start, starting_values
from mptkit.hierarchy.trial_model import TrialModel, observation_model

# The kinds of quantity, in the order in which tables list them.
_KINDS = ("value", "median", "mean", "sd", "mu", "sigma", "slope", "group", "rho")
_STREAMS = {
    "checks": Stream.POSTERIOR_PREDICTIVE,
    "scores": Stream.SCORES,
    "simulate": Stream.SIMULATED_DATA,
}
_STEP = 1e-5  # of central differences


class Summary(NamedTuple):
    """Posterior summaries of each quantity. `lower` and `upper` bound an equal-tailed credible interval."""

    mean: Floats
    sd: Floats
    lower: Floats
    upper: Floats
    median: Floats


def summarise(draws: Floats, level: float) -> Summary:
    """Summarise draws of shape (draws, quantities), with credible intervals of this level.

    The mean and SD are NaN where a few huge draws decide them, as for the mean of a log-normal
    population that is estimated from few participants.
    """
    if draws.size > BATCH and draws.shape[1] > 1:
        parts = [summarise(draws[:, columns], level) for columns in batches(draws.shape[1], len(draws))]
        return Summary(*np.hstack(parts))
    ordered = np.sort(draws.T, axis=1)
    probabilities = ((1 - level) / 2, (1 + level) / 2, 0.5, 0.025, 0.975)
    *quantiles, low, high = (ordered[:, round(p * (len(draws) - 1))] for p in probabilities)
    with np.errstate(all="ignore"):
        mean, sd = ordered.mean(axis=1), ordered.std(axis=1, ddof=1)
        stable = sd <= np.maximum(5 * (high - low), 1)
    return Summary(np.where(stable, mean, np.nan), np.where(stable, sd, np.nan), *quantiles)


class Contrast(NamedTuple):
    """The posterior of an expression in the population's quantities."""

    text: str  # its name, if it was given one
    summary: Summary
    positive: float  # the posterior probability that it is above 0
    diagnostics: Diagnostics
    definition: str  # the expression, with each bare parameter written as the summary that it stands for


@dataclass(frozen=True, eq=False)
class Inference:
    """A hierarchical model with draws from its posterior or its prior."""

    design: HierarchicalDesign
    draws: Draws
    settings: SamplerSettings
    level: float  # of the credible intervals
    warm_up: int  # sweeps of each chain
    sweeps: int  # of each chain after its warm-up, or 0 for independent draws from the prior
    _known: Diagnostics | None = None  # if the sampler has already computed them

    @property
    def is_prior(self) -> bool:
        return self.sweeps == 0

    def rng(self, purpose: str) -> np.random.Generator:
        """Return a fresh generator for one purpose, so that no result depends on what was computed before."""
        return np.random.default_rng([self.settings.seed, 0, _STREAMS[purpose]])

    @cached_property
    def observation_model(self) -> ObservationModel:
        return observation_model(self.design)

    @property
    def trial_model(self) -> TrialModel:
        """The observation model of a fit with continuous measures."""
        assert isinstance(self.observation_model, TrialModel)
        return self.observation_model

    @cached_property
    def quantities(self) -> list[Quantity]:
        """Everything that the table of estimates lists, in its order."""
        return [self._unsorted[k] for k in self._order]

    @cached_property
    def named(self) -> dict[str, Floats]:
        """The draws of each quantity, under each of its names."""
        return {name: quantity.draws for quantity in self.quantities for name in quantity.names}

    @cached_property
    def summary(self) -> Summary:
        return summarise(np.array([quantity.draws for quantity in self.quantities]).T, self.level)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """The convergence diagnostics of each of `quantities`."""
        known = np.array(self._of_monitored)[:, : len(self._population)]
        others = np.array([q.draws for q in self._unsorted[known.shape[1] :]]).reshape(-1, len(self.draws))
        return Diagnostics(*np.hstack([known, diagnose(others.T, self.draws.chains)])[:, self._order])

    @cached_property
    def unconverged(self) -> tuple[list[str], Diagnostics]:
        """The names and diagnostics of what has not converged, the worst first."""
        diagnostics = self._of_monitored
        failing = np.flatnonzero(diagnostics.failing & (not self.is_prior))
        failing = failing[np.argsort(-diagnostics.shortfall[failing], kind="stable")]
        names = monitored_names(self.design, self._population) if len(failing) else []
        return [names[k] for k in failing], Diagnostics(*np.array(diagnostics)[:, failing])

    @cached_property
    def checks(self) -> Checks:
        return check(self.observation_model, self.draws, self.rng("checks"))

    @cached_property
    def measure_checks(self) -> MeasureChecks:
        return check_measures(self.trial_model, self.draws, self.rng("checks"))

    @cached_property
    def assessment(self) -> Assessment:
        return Assessment(self.observation_model, self.draws, self.settings)

    def contrasts(
        self, texts: Sequence[str], quantities: Mapping[str, Floats] | None = None
    ) -> list[Contrast]:
        """Evaluate each distinct expression, and refuse one that is undefined in some draws.

        An expression may use the names of earlier ones, and the `quantities`, which by default are `named`.
        """
        result = []
        known = dict(self.named if quantities is None else quantities)
        bases = {parameter.base for parameter in self.design.frame.model.spec.parameters.values()}
        for text in dict.fromkeys(text.strip() for text in texts):
            name, expression = split_definition(text, bases | known.keys())
            values, definition = contrast(expression, known)
            known |= {name: values} if name else {}
            draws = values[:, None]
            undefined = np.isnan(draws).sum()
            if undefined and not self.is_prior:
                raise InputError(f"{excerpt(text)} is undefined in {undefined:,} of {len(draws):,} draws")
            diagnosis = diagnose(draws, self.draws.chains)
            summary, positive = summarise(draws, self.level), np.mean(draws > 0).item()
            result.append(Contrast(name or text, summary, positive, diagnosis, definition))
        return result

    @cached_property
    def _population(self) -> list[Quantity]:
        return population_quantities(self.design, self.draws)

    @cached_property
    def _unsorted(self) -> list[Quantity]:
        derived = derived_quantities(self.design, self.draws)
        return [*self._population, *derived, *location_quantities(self.design, self.draws)]

    @cached_property
    def _order(self) -> list[int]:
        return sorted(range(len(self._unsorted)), key=lambda k: _KINDS.index(self._unsorted[k].kind))

    @cached_property
    def _of_monitored(self) -> Diagnostics:
        return self._known or diagnose(monitored(self.design, self.draws), self.draws.chains)


def infer(
    design: HierarchicalDesign, settings: SamplerSettings, level: float, progress: Progress
) -> Inference:
    """Sample from the posterior by MCMC."""
    run = sample(design, settings, partial(monitored, design), progress)
    return Inference(design, run.draws, settings, level, run.warm_up, run.sweeps, run.diagnostics)


def from_prior(design: HierarchicalDesign, settings: SamplerSettings, level: float) -> Inference:
    """Take as many independent draws from the prior as a fit would keep."""
    rng = np.random.default_rng([settings.seed, 0, Stream.PRIOR])
    draws = draw_prior(design, CHAINS * draws_to_keep(design, settings), CHAINS, rng)
    return Inference(design, draws, settings, level, 0, 0)


class Identification(NamedTuple):
    """What the data cannot identify, so that its posterior rests on the prior."""

    unidentified: tuple[str, ...]
    by_covariates: tuple[str, ...]  # identified only where a covariate's slope is not 0
    incomplete: list[int]  # without pooling, the participants who lack a tree that others in their group have
    variances_unidentified: (
        bool  # no participant has two trials in a tree, so the variances are not identified
    )


def identify(design: HierarchicalDesign, pooled: Sequence[str]) -> Identification:
    """Check identifiability, given the parameters that the `pooled` counts do not identify.

    A predictor can identify more, as a manipulation of guessing does, or less, if a condition lacks a tree.
    So can continuous measures, for which `pooled` is ignored.
    """
    frame, cells = design.frame, design.frame.cells
    runs = cells.runs()
    totals = np.add.reduceat(frame.totals, runs)
    incomplete = []
    if design.population.is_unpooled:
        in_group = np.zeros((len(frame.in_group), totals.shape[1]))
        np.add.at(in_group, cells.group[runs], totals)
        lacking = ((totals == 0) & (in_group[cells.group[runs]] > 0)).any(axis=1)
        incomplete = np.unique(cells.person[runs][lacking]).tolist()
    has_variances = design.population.is_estimated and any(
        factor.is_participants for factor in design.factors
    )
    variances_unidentified = bool(has_variances and totals.max() <= 1)
    if not frame.model.measures and not any(fixed.interaction.predictors for fixed in design.fixed):
        return Identification(tuple(pooled), (), incomplete, variances_unidentified)
    if not design.population.is_normal:  # It has no predictors, so an intercept can stand for each axis.
        prior = design.priors[0].prior
        intercepts = [
            FixedEffect(k, Interaction(()), slice(k, k + 1), prior, 0) for k in range(len(frame.axes))
        ]
        design = replace(design, fixed=intercepts, factors=[])
    point = np.random.default_rng(0).uniform(-0.5, 0.5, design.n_coefficients)
    unidentified = _undetermined(design, point)
    for fixed in design.fixed:
        if not all(predictor.levels for predictor in fixed.interaction.predictors):
            point[fixed.span] = 0
    without_covariates = () if point.all() else _undetermined(design, point)
    by_covariates = tuple(name for name in without_covariates if name not in unidentified)
    return Identification(unidentified, by_covariates, incomplete, variances_unidentified)


def _undetermined(design: HierarchicalDesign, point: Floats) -> tuple[str, ...]:
    """Return the parameters whose coefficients are not locally identified at these standardised values.

    They are found from the null space of the Jacobian of the cells' probabilities, and of any trials' log
    densities. That matrix can be large, so it is reduced to a triangle by QR decomposition, in batches.
    """
    frame, model, size = design.frame, observation_model(design), len(point)
    starts, origin, unit = starting_values(frame), np.zeros(size), np.empty(size)
    for axis, interaction, span, _, _ in design.fixed:
        centre, spread = starts.get(axis, Start(0.0, 1.0))
        origin[span], unit[span] = 0.0 if interaction.predictors else centre, spread / interaction.sd
    steps = _STEP * np.vstack([np.eye(size), -np.eye(size)])
    draws = Draws(origin + (point + steps) * unit, np.broadcast_to(0.0, (2 * size, design.n_effects)), 1)
    has_trials = frame.category_totals > 0
    triangle = np.zeros((size, size))
    for cells in batches(len(has_trials), 2 * size * model.width):
        p = model.probabilities(draws, np.arange(cells.start, cells.stop))[:, has_trials[cells]]
        triangle[...] = np.linalg.qr(np.vstack([triangle, np.nan_to_num(p[:size] - p[size:]).T]), mode="r")
    for _, logs in model.log_densities(draws) if isinstance(model, TrialModel) else ():
        possible = logs[np.isfinite(logs).all(axis=1)]
        triangle[...] = np.linalg.qr(np.vstack([triangle, possible[:, :size] - possible[:, size:]]), mode="r")
    _, singular_values, directions = np.linalg.svd(triangle)
    in_null_space = np.linalg.norm(directions[singular_values <= 1e-7 * singular_values[0]], axis=0) > 1e-4
    axes = {fixed.axis for fixed in design.fixed if in_null_space[fixed.span].any()}
    return tuple(name for name in frame.model.parameters if frame.supports.of(name) & axes)
