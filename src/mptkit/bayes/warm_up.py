"""The warm-up of the MCMC chains: annealing, and tuning the step sizes, HMC and the schedule of a sweep."""

import math
from collections.abc import Sequence

import numpy as np

from mptkit.arrays import Bools, Floats, Ints
from mptkit.bayes.chains import CHAINS, Chain, Chains, even_jump_chances
from mptkit.bayes.diagnostics import diagnose
from mptkit.bayes.kernels import state as tables
from mptkit.bayes.packing import aligned

_LIKELIHOOD_POWERS = np.geomspace(0.003, 1, 9)  # the steps of annealing
_MOST_EXTRA_VISITS = 16  # to one random effect in a sweep
_FAR_RATE = 0.3  # levels that one proposal carries far, from which on a term counts as having several modes,
_FAR_SHARE = 0.003  # provided that they are also this share of its levels
_LEAST_EFFORT = 0.15  # the share of full visits to a term that HMC and the centred updates mix well
_TOLERABLE = 12.0  # sweeps for each effective draw of a variance, up to which that is so
_MOST_RIDGES = 3
_SLOW = 2.5  # the variance along a ridge, over half the mean squared change in a sweep


def anneal(chains: Chains, starting: Sequence[Chain], sweeps: int) -> None:
    """Start some chains, and raise their likelihood to ever higher powers while the variances are held.

    Otherwise some participants fall into distant modes, and the population adapts to keep them there.
    """
    problem = chains.problem
    variance_moves = tables.CENTRED_SPREAD | tables.PARTIAL_SCALE | tables.FULL_SCALE | tables.SHEAR
    for chain in starting:
        chain.start()
        chain.memory.tuning.rate[0] = 0.2
        chain.schedule = chain.schedule._replace(leapfrog_steps=0, moves=tables.ALL_MOVES & ~variance_moves)
    # With continuous measures, a chunk's first row of counts is its weights, and any others are measures.
    weights = problem.cells.chunks["counts"] if chains.design.frame.model.measures else slice(None)
    for power in _LIKELIHOOD_POWERS:
        tempered = problem.cells._replace(counts=aligned(problem.cells.counts))
        tempered.counts[weights] *= power
        for chain in starting:
            chain.problem = problem._replace(cells=tempered)
        chains.advance(0, math.ceil(sweeps / len(_LIKELIHOOD_POWERS)))
    for chain in starting:
        chain.problem = problem
        chain.schedule = chain.schedule._replace(moves=tables.ALL_MOVES)


def tune(chains: Chains, sweeps: int, n_steps: int) -> None:
    """Adapt the step sizes, the mass matrix and the schedule, in windows of ever slower adaptation."""

    def window(proportion: float, rate: float, steps: int, thin: int = 0) -> None:
        length = max(int(proportion * sweeps), 4)
        chains.make_room(length * thin)
        for chain in chains.members:
            chain.memory.tuning.rate[0] = rate
            chain.schedule = chain.schedule._replace(leapfrog_steps=steps)
        chains.advance(0, length, thin)

    def spend_effort_on(terms: Bools) -> None:
        for tuning in tunings:
            tuning.effort[:] = np.where(terms, 1.0, _LEAST_EFFORT if n_steps else 1.0)

    tunings = [chain.memory.tuning for chain in chains.members]
    for tuning in tunings:
        tuning.effort[:], tuning.jump_counts[:] = 1.0, 0.0
    window(0.1, 0.2, 0)
    _order_terms(chains)
    window(0.15, 0.1, min(n_steps, 1))
    _adapt_mass(tunings, first_step=0.1)
    spend_effort_on(_plan_jumps(chains))
    window(0.45, 0.05, n_steps, thin=1)
    _adapt_mass(tunings)
    visits, is_slow = _plan_visits(chains, with_hmc=n_steps > 0)
    spend_effort_on(is_slow | _plan_jumps(chains))
    ridges = _find_ridges(chains)
    for chain in chains.members:
        own = None if ridges is None else ridges.repeat(2, axis=0)  # Each is tried twice in a sweep.
        chain.schedule = chain.schedule._replace(visits=visits, ridges=own)
    window(0.3, 0.02, n_steps)
    spend_effort_on(is_slow | _plan_jumps(chains))
    median_step = np.median([tuning.step_size for tuning in tunings])
    for tuning in tunings:
        tuning.rate[0] = 0.0
        tuning.step_size[0] = median_step


def stuck_chains(chains: Chains) -> list[Chain]:
    """Run a little further, and return the chains whose log likelihood is far below that of the best one."""
    logs = []
    for _ in range(20):
        chains.advance(0, 5)
        logs.append([chain.log_likelihood() for chain in chains.members])
    means = np.mean(logs, axis=0)
    threshold = means.max() - max(10.0, 2 * np.median(np.std(logs, axis=0)))
    return [chain for chain, mean in zip(chains.members, means, strict=True) if mean < threshold]


def _order_terms(chains: Chains) -> None:
    """Order each block's terms for HMC, beginning with those whose effects the data determine best.

    A term's effects are regressed on those of the earlier terms. If the data said little about those, they
    would act as latent factors of the later terms, and their correlations would mix slowly.
    """
    terms, real = chains.problem.terms, chains.problem.real
    shares = np.zeros(len(terms))
    for chain in chains.members:
        precision = chain.memory.state.precision[
            np.arange(len(terms)), np.arange(len(terms)) - terms["first"]
        ]
        information = np.maximum(chain.memory.tuning.information, 0) * real[terms["factor"]]
        shares += (information / (information + precision[:, None])).sum(axis=1)
    for chain in chains.members:
        chain.memory.tuning.order[:] = np.lexsort((-shares, terms["first"]))


def _adapt_mass(tunings: list[tables.Tuning], first_step: float | None = None) -> None:
    """Set HMC's diagonal inverse mass from the moments of all chains, and optionally reset the step size.

    It is the geometric mean of the variance of the position and of 1 over the variance of the gradient.
    """
    count, sums, squares, gradient_squares = np.sum([tuning.moments for tuning in tunings], axis=0)
    if count.any():
        known = gradient_squares > 0
        variance = np.maximum(squares / count - (sums / count) ** 2, 1e-30)
        for tuning in tunings:
            tuning.inverse_mass[known] = np.sqrt(variance * count)[known] / np.sqrt(gradient_squares[known])
            tuning.moments[:] = 0.0
            tuning.step_size[0] = first_step or tuning.step_size[0]


def _plan_jumps(chains: Chains) -> Bools:
    """Favour the mode-jumping proposals that have carried effects far, and return the terms with such."""
    tunings, levels = [chain.memory.tuning for chain in chains.members], chains.problem.terms["levels"]
    made, far = np.sum([tuning.jump_counts for tuning in tunings], axis=0)
    rates = far / (made + 5)  # A few lucky proposals count for little.
    even = even_jump_chances(chains.problem)
    weights = rates**2 + even * _FAR_RATE**2
    for tuning in tunings:
        tuning.jump_chances[:] = 0.2 * even + 0.8 * weights / weights.sum(axis=(1, 2), keepdims=True)
    return np.asarray(rates.max(axis=(1, 2), initial=0) >= np.maximum(_FAR_SHARE * levels, _FAR_RATE))


def _plan_visits(chains: Chains, *, with_hmc: bool) -> tuple[Ints, Bools]:
    """Return the terms to visit in a sweep, and whether each one's variance mixes slowly and gets more."""
    terms, draws = chains.problem.terms, chains.draws.population
    each_once = np.arange(len(terms))
    if not len(terms) or chains.design.population.is_unpooled:
        return each_once, np.ones(len(terms), bool)
    if chains.design.population.is_normal:
        spread = draws[:, terms["entries"] + each_once - terms["first"]]  # the variance
    else:
        spread = draws[:, terms["entries"]] + draws[:, terms["entries"] + 1]  # α + β
    sweeps_per_draw = np.nan_to_num(len(draws) / diagnose(spread, CHAINS).ess, nan=1.0)  # per effective draw
    tolerable, usual = _TOLERABLE if with_hmc else 0.0, max(np.median(sweeps_per_draw), 1.0)
    extra = np.clip((sweeps_per_draw - max(usual, tolerable)) / usual, 0, _MOST_EXTRA_VISITS)
    extra *= min(1.0, (len(terms) + _MOST_EXTRA_VISITS) / max(extra.sum(), 1.0))
    repeats = np.repeat(each_once, extra.astype(int))
    turns = np.arange(len(repeats)) - np.searchsorted(repeats, repeats)
    visits = np.concatenate([each_once, repeats[np.argsort(turns, kind="stable")]])
    return visits, sweeps_per_draw > tolerable


def _find_ridges(chains: Chains) -> Floats | None:
    """Return a step along each direction in which the coefficients of a fit to many trials mix slowly.

    These maximise the variance of the draws, relative to that of their changes from one sweep to the next.
    Directions that are in use already are kept, as they no longer look slow.
    """
    known, size = chains.members[0].schedule.ridges, chains.design.n_coefficients
    if known is None or size < 2:
        return known
    draws = chains.draws.population[:, :size]
    sd = np.maximum(draws.std(axis=0), 1e-100)
    standard = (draws - draws.mean(axis=0)) / sd
    changes = np.diff(standard.reshape(CHAINS, -1, size), axis=1).reshape(-1, size)
    root = np.linalg.cholesky(changes.T @ changes / (2 * len(changes)) + 1e-4 * np.eye(size))
    ratios, directions = np.linalg.eigh(np.cov(np.linalg.solve(root, standard.T)))
    slow = np.flatnonzero(ratios > _SLOW)[-_MOST_RIDGES:]
    steps = (root @ directions[:, slow] * np.sqrt(ratios[slow])).T * sd / 2
    return np.ascontiguousarray(np.vstack([known[::2], steps]))
