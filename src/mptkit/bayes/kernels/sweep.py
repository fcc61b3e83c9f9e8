"""One sweep (iteration) of the sampler through all its updates, and the recording of draws."""

import math

import numpy as np
from numpy.typing import NDArray

from mptkit.arrays import Floats
from mptkit.bayes.kernels import algebra, beta, coefficients, covariance, effects
from mptkit.bayes.kernels import state as tables
from mptkit.bayes.kernels.cells import keep_or_undo_all, propose_state
from mptkit.bayes.kernels.hmc import hmc_transition
from mptkit.bayes.kernels.state import BETA, NONCENTRED_MOVES, ChainState, PackedDesign, Rng, Schedule
from mptkit.engine.jit import helper, large_kernel
from mptkit.engine.passes import by_reference

_REFRESH = 64  # η is recomputed after so many sweeps, so that rounding errors do not accumulate.

_Singles = NDArray[np.float32]


@large_kernel
def advance(
    problem: PackedDesign,
    chain: ChainState,
    schedule: Schedule,
    rng: Rng,
    first: int,
    stop: int,
    thin: int,
    population: Floats,
    levels: _Singles,
) -> float:
    """Run the sweeps from `first` to `stop`, and record every `thin`th draw, or none if `thin` is 0.

    The draws go to the rows of `population` (the population's parameters) and `levels` (the random effects).

    Returns:
        NaN, unless there are no sweeps to run. Then it recomputes the log likelihood and returns that.
    """
    problem, chain = by_reference(problem), by_reference(chain)
    if first == stop:
        return _recompute_likelihood(problem, chain)
    for count in range(first, stop):
        if count % _REFRESH == 0:
            _recompute_likelihood(problem, chain)
        moves = schedule.moves
        for turn in range(len(schedule.visits)):
            if turn == len(problem.terms) and schedule.leapfrog_steps:  # HMC does the work of repeated walks.
                moves &= ~tables.RANDOM_WALK
            _update_term(problem, chain, schedule.visits[turn], moves, turn >= len(problem.terms), rng)
        for j in range(len(problem.coefficients)):
            if schedule.moves & tables.SHIFT and problem.coefficients[j].stand_in < 0:
                coefficients.shift(problem, chain, j, rng)
        if schedule.moves & tables.RECENTRE:
            coefficients.draw_scales(problem, chain, rng)
        coefficients.move_along_ridges(problem, chain, schedule.ridges, rng)
        if schedule.leapfrog_steps:
            hmc_transition(problem, chain, schedule.leapfrog_steps, rng)
        if thin and (count + 1) % thin == 0:
            _save_draw(problem, chain, population[count // thin], levels[count // thin])
    return math.nan


@helper
def _update_term(problem: PackedDesign, chain: ChainState, k: int, moves: int, again: bool, rng: Rng) -> None:
    """Update the effects of term k, then its population given them, and then both together.

    Updates that concern several terms are made with the first of them, or `again` on a repeated visit.
    """
    term, factor = problem.terms[k], problem.factors[problem.terms[k].factor]
    if rng.random() >= chain.tuning.effort[k]:
        moves &= tables.CENTRED_MOVES
    if moves & tables.RANDOM_WALK:
        effects.random_walk_metropolis(problem, chain, k, rng)
    effects.random_mode_jump(problem, chain, k, moves, rng)
    if not term.learnt:
        return
    if moves & tables.RECENTRE and (again or k == factor.first):
        coefficients.centred_update(problem, chain, term.factor, rng)
    if moves & tables.CENTRED_SPREAD and term.family == BETA:
        beta.draw_shapes(problem, chain, chain.state.shapes, k, rng)
    elif moves & tables.CENTRED_SPREAD and (again or k == term.first):
        covariance.draw_precision(problem, chain, term.first, rng)
    kind = int(rng.random() * len(NONCENTRED_MOVES))
    if NONCENTRED_MOVES[kind] == tables.SHEAR and term.stop == term.first + 1:
        kind = 0  # An uncorrelated term has no regression to change.
    move = NONCENTRED_MOVES[kind] & moves
    if move and term.family == BETA:
        beta.noncentred_update(problem, chain, chain.state.shapes, k, kind, rng)
    elif move == tables.SHIFT:
        for j in range(len(problem.coefficients)):
            stand_in = problem.coefficients[j].stand_in
            if stand_in >= 0 and problem.stand_ins[stand_in].term == k:
                coefficients.shift(problem, chain, j, rng)
    elif move:
        covariance.noncentred_update(problem, chain, k, kind, rng)


@helper
def _recompute_likelihood(problem: PackedDesign, chain: ChainState) -> float:
    """Compute η and the likelihood afresh from the state, and return the log likelihood."""
    log_likelihood = propose_state(problem, chain.state, chain.fit)
    keep_or_undo_all(problem.cells, chain.fit, math.isfinite(log_likelihood), chain.scratch.levels[0])
    return log_likelihood


@helper
def _save_draw(problem: PackedDesign, chain: ChainState, population: Floats, levels: _Singles) -> None:
    """Write the current state as one draw, with covariances in place of precision matrices."""
    state, covariances = chain.state, chain.scratch.matrices[0]
    done = 0
    algebra.copy(state.coefficients, population)
    for k in range(len(problem.terms)):
        term = problem.terms[k]
        for level in range(term.levels):
            levels[done + level] = state.effects[k, level]
        done += term.levels
        if term.learnt and term.family == BETA:
            population[term.entries], population[term.entries + 1] = effects.shapes_of(state.shapes, k)
        elif term.learnt:
            if k == term.first:
                algebra.invert(state.precision[k:], term.stop - k, covariances, chain.scratch.matrices[1])
            algebra.copy(covariances[k - term.first, : k - term.first + 1], population[term.entries :])
