"""A Bayesian fit: its draws, and what is computed from them on first use."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from mptkit.arrays import BATCH, Floats, batches
from mptkit.bayes.checks import Checks, check
from mptkit.bayes.contrasts import contrast
from mptkit.bayes.criteria import Pointwise, pointwise
from mptkit.bayes.derived import derived_quantities
from mptkit.bayes.design import Design, Draws
from mptkit.bayes.diagnostics import Diagnostics, diagnose
from mptkit.bayes.evidence import Evidence, marginal_likelihood
from mptkit.bayes.forward import Forward
from mptkit.bayes.prior_model import draw_prior
from mptkit.bayes.quantities import (
    Quantity,
    location_quantities,
    population_quantities,
    watched,
    watched_names,
)
from mptkit.bayes.sampling import Budget, draws_to_keep, sample
from mptkit.bayes.team import CHAINS
from mptkit.engine.threads import Progress
from mptkit.errors import InputError, excerpt

_KINDS = ("value", "median", "mean", "sd", "mu", "sigma", "slope", "group", "rho")
_PURPOSES = ("prior", "checks", "evidence", "scores", "simulate")


class Summary(NamedTuple):
    """A value for each quantity. The interval has equal tails."""

    mean: Floats
    sd: Floats
    lower: Floats
    upper: Floats
    median: Floats


def summarise(draws: Floats, level: float) -> Summary:
    """For draws of shape (draws, quantities).

    The mean and SD are NaN where a few huge draws decide them, as for a log-normal mean from few people.
    """
    if draws.size > BATCH and draws.shape[1] > 1:
        parts = [summarise(draws[:, own], level) for own in batches(draws.shape[1], len(draws))]
        return Summary(*np.hstack(parts))
    ordered = np.sort(draws.T, axis=1)
    shares = ((1 - level) / 2, (1 + level) / 2, 0.5, 0.025, 0.975)
    *quantiles, low, high = (ordered[:, round(share * (len(draws) - 1))] for share in shares)
    with np.errstate(all="ignore"):
        mean, sd = ordered.mean(axis=1), ordered.std(axis=1, ddof=1)
        tame = sd <= np.maximum(5 * (high - low), 1)
    return Summary(np.where(tame, mean, np.nan), np.where(tame, sd, np.nan), *quantiles)


class Contrast(NamedTuple):
    text: str
    summary: Summary
    positive: float  # the posterior probability
    diagnostics: Diagnostics


@dataclass(frozen=True, eq=False)
class Inference:
    design: Design
    draws: Draws
    effort: Budget
    level: float
    warm_up: int  # sweeps of each chain
    sweeps: int  # 0 for independent draws from the prior
    _known: Diagnostics | None = None  # of what the sampler watched
    _pointwise: dict[str, Pointwise] = field(default_factory=dict)

    @property
    def is_prior(self) -> bool:
        return self.sweeps == 0

    def rng(self, purpose: str) -> np.random.Generator:
        return _rng(self.effort.seed, purpose)

    @cached_property
    def forward(self) -> Forward:
        return Forward(self.design)

    @cached_property
    def quantities(self) -> list[Quantity]:
        return [self._unsorted[k] for k in self._order]

    @cached_property
    def named(self) -> dict[str, Floats]:
        return {name: quantity.draws for quantity in self.quantities for name in quantity.names}

    @cached_property
    def summary(self) -> Summary:
        return summarise(np.array([quantity.draws for quantity in self.quantities]).T, self.level)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        derived = np.array([q.draws for q in self._unsorted[len(self._core) :]]).reshape(-1, len(self.draws))
        known = np.array(self._watched)[:, : len(self._core)]
        return Diagnostics(*np.hstack([known, diagnose(derived.T, self.draws.chains)])[:, self._order])

    @cached_property
    def unconverged(self) -> tuple[list[str], Diagnostics]:
        """The names and diagnostics of what has not converged, the worst first."""
        own = self._watched
        failing = np.flatnonzero(own.failing & (not self.is_prior))
        failing = failing[np.argsort(-own.shortfall[failing], kind="stable")]
        names = watched_names(self.design, self._core) if len(failing) else []
        return [names[k] for k in failing], Diagnostics(*np.array(own)[:, failing])

    @cached_property
    def checks(self) -> Checks:
        return check(self.forward, self.draws, self.rng("checks"))

    @cached_property
    def marginal_likelihood(self) -> Evidence:
        evidence = marginal_likelihood(self.forward, self.draws, self.rng("evidence"))
        return evidence._replace(converged=not self.unconverged[0])

    def pointwise(self, unit: str) -> Pointwise:
        if unit not in self._pointwise:
            self._pointwise[unit] = pointwise(self.forward, self.draws, unit)
        return self._pointwise[unit]

    def contrasts(self, texts: Sequence[str]) -> list[Contrast]:
        columns = {text.strip(): contrast(text, self.named)[:, None] for text in texts}
        for text, own in columns.items():
            if np.isnan(own).any() and not self.is_prior:
                raise InputError(
                    f"{excerpt(text)} is undefined in {np.isnan(own).sum():,} of {len(own):,} draws"
                )
        return [
            Contrast(
                text, summarise(own, self.level), float((own > 0).mean()), diagnose(own, self.draws.chains)
            )
            for text, own in columns.items()
        ]

    @cached_property
    def _core(self) -> list[Quantity]:
        return population_quantities(self.design, self.draws)

    @cached_property
    def _unsorted(self) -> list[Quantity]:
        return [
            *self._core,
            *derived_quantities(self.design, self.draws),
            *location_quantities(self.design, self.draws),
        ]

    @cached_property
    def _order(self) -> list[int]:
        return sorted(range(len(self._unsorted)), key=lambda k: _KINDS.index(self._unsorted[k].kind))

    @cached_property
    def _watched(self) -> Diagnostics:
        return self._known or diagnose(watched(self.design, self.draws), self.draws.chains)


def infer(design: Design, effort: Budget, level: float, progress: Progress) -> Inference:
    run = sample(design, effort, partial(watched, design), progress)
    return Inference(design, run.draws, effort, level, run.warm_up, run.sweeps, run.diagnostics)


def from_prior(design: Design, effort: Budget, level: float) -> Inference:
    draws = draw_prior(design, CHAINS * draws_to_keep(design, effort), CHAINS, _rng(effort.seed, "prior"))
    return Inference(design, draws, effort, level, 0, 0)


def _rng(seed: int, purpose: str) -> np.random.Generator:
    """A stream of its own for each purpose, so that no result depends on what was asked for before."""
    return np.random.default_rng([seed, 0, 1 + _PURPOSES.index(purpose)])
