"""Updates of the coefficients (fixed effects): the population's means and slopes, and their priors."""

import math

from mptkit.arrays import Floats
from mptkit.bayes.kernels import algebra
from mptkit.bayes.kernels.algebra import adapted_step_size, exponential, random_step
from mptkit.bayes.kernels.cells import (
    add_to_eta,
    keep_or_undo_all,
    log_likelihood,
    metropolis_accepts,
    propose_state,
)
from mptkit.bayes.kernels.effects import log_prior_ratio, noncentring, prior_precision, residual
from mptkit.bayes.kernels.state import EVERYONE, ChainState, PackedDesign, Rng, State
from mptkit.engine.jit import helper
from mptkit.engine.simd import load, muladd, spread, store, total
from mptkit.hierarchy.links import LOGIT

_SIGN_FLIPS = 0.1  # the share of steps that try −x, for models that cannot tell a probability from 1 minus it


@helper
def centred_update(problem: PackedDesign, chain: ChainState, f: int, rng: Rng) -> None:
    """Draw coefficients by a Gibbs step in the centred parametrisation.

    It concerns the coefficients that the effects of factor f can offset, so η and the likelihood do not
    change. A Metropolis test corrects for the part of an intercept's prior that is not normal.
    """
    factor, state, scratch = problem.factors[f], chain.state, chain.scratch
    first, size = factor.first_stand_in, factor.stop_stand_in - factor.first_stand_in
    precision, change = scratch.matrices[0], scratch.vectors[0]
    for a in range(size):
        j, k = problem.stand_ins[first + a].coefficient, problem.stand_ins[first + a].term
        term, products = problem.terms[k], spread(0.0)
        for i in range(term.rows):
            products = muladd(load(problem.weights[first + a], i), residual(term, state, k, i), products)
        change[a] = total(products) * prior_precision(term, state, k) + normal_prior_gradient(
            problem, state, j
        )
        for b in range(a + 1):
            other = problem.stand_ins[first + b]
            precision[a, b] = _precision(problem, state, j) if a == b else 0.0
            if term.first <= other.term < term.stop:
                overlap = problem.overlap[first + a, first + b]
                precision[a, b] += state.precision[k, other.term - term.first] * overlap
    algebra.cholesky(precision, size, precision)
    algebra.solve(precision, size, change)
    for a in range(size):
        change[a] += algebra.normal(rng)
    algebra.solve_transposed(precision, size, change)
    log_ratio = exponential(rng)
    for a in range(size):
        j = problem.stand_ins[first + a].coefficient
        log_ratio += _beta_prior_ratio(problem, j, state.coefficients[j], change[a])
    if log_ratio > 0.0:
        for a in range(size):
            j, k = problem.stand_ins[first + a].coefficient, problem.stand_ins[first + a].term
            state.coefficients[j] += change[a]
            _add_multiple(state.effects[k], -change[a], problem.weights[first + a], problem.terms[k].rows)


@helper
def shift(problem: PackedDesign, chain: ChainState, j: int, rng: Rng) -> None:
    """Make a partly non-centred Metropolis step for coefficient j.

    A level with little information moves with the coefficient. The effect of a level whose data determine
    its value offsets the step. If no term can offset it, this is a plain random-walk Metropolis step.
    """
    coefficient = problem.coefficients[j]
    state, fit, tuning, scratch = chain.state, chain.fit, chain.tuning, chain.scratch
    moved, offset = scratch.levels[0], scratch.levels[2]
    prior, stand_in = _precision(problem, state, j), coefficient.stand_in
    step = random_step(rng) * tuning.coefficient_steps[j]
    log_ratio = 0.0
    rate = tuning.rate[0]
    if stand_in < 0:
        step /= math.sqrt(prior + coefficient.precision)
        if rng.random() < _SIGN_FLIPS:
            step, rate = -2.0 * state.coefficients[j], 0.0
        moved[0] = step
        add_to_eta(problem.cells, fit, coefficient, EVERYONE, moved)
    else:
        k, weights = problem.stand_ins[stand_in].term, problem.weights[stand_in]
        term = problem.terms[k]
        precision, weight_sum, ratios = prior_precision(term, state, k), spread(0.0), spread(0.0)
        for i in range(term.rows):
            store(offset, i, load(weights, i) * (1.0 - noncentring(tuning, k, i, precision)))
            weight_sum = muladd(load(offset, i), load(weights, i), weight_sum)
        step /= math.sqrt(prior + precision * total(weight_sum))
        for i in range(term.rows):
            store(moved, i, step * (load(weights, i) - load(offset, i)))
            ratios = ratios + log_prior_ratio(term, state, k, i, -step * load(offset, i))
        log_ratio = total(ratios)
        add_to_eta(problem.cells, fit, term, term.grouping, moved)
    log_ratio += step * (normal_prior_gradient(problem, state, j) - 0.5 * prior * step)
    log_ratio += _beta_prior_ratio(problem, j, state.coefficients[j], step)
    accepted = metropolis_accepts(
        problem.cells, fit, coefficient.coordinate, log_ratio, scratch.levels[1], rng
    )
    tuning.coefficient_steps[j] = adapted_step_size(tuning.coefficient_steps[j], accepted, rate)
    if accepted:
        state.coefficients[j] += step
        if stand_in >= 0:
            k = problem.stand_ins[stand_in].term
            _add_multiple(state.effects[k], -step, offset, problem.terms[k].rows)


@helper
def move_along_ridges(problem: PackedDesign, chain: ChainState, ridges: Floats | None, rng: Rng) -> None:
    """Make a Metropolis step for all coefficients together along each row of `ridges`, keeping the effects.

    A short process time trades against the motor time, for example: the data fix only their sum, so neither
    can move far alone. The rows' lengths adapt during the warm-up.
    """
    if ridges is None:  # A fit of counts does not compile the rest.
        return
    state, fit, tuning, scratch = chain.state, chain.fit, chain.tuning, chain.scratch
    before = scratch.end.coefficients
    for ridge in range(len(ridges)):
        algebra.copy(state.coefficients, before)
        size, log_ratio = random_step(rng), exponential(rng)
        for j in range(len(before)):
            step = size * ridges[ridge, j]
            slope = normal_prior_gradient(problem, state, j) - 0.5 * _precision(problem, state, j) * step
            log_ratio += step * slope + _beta_prior_ratio(problem, j, before[j], step)
            state.coefficients[j] += step
        accepted = log_ratio - log_likelihood(fit) + propose_state(problem, state, fit) > 0.0
        keep_or_undo_all(problem.cells, fit, accepted, scratch.levels[0])
        if not accepted:
            algebra.copy(before, state.coefficients)
        factor = adapted_step_size(1.0, accepted, tuning.rate[0])
        for j in range(len(before)):
            ridges[ridge, j] *= factor


@helper
def draw_scales(problem: PackedDesign, chain: ChainState, rng: Rng) -> None:
    """Draw by Gibbs steps the precisions that make normal priors on slopes into Cauchy or t priors."""
    state, squares = chain.state, chain.scratch.vectors[0]
    for h in range(len(problem.scales)):
        squares[h] = 0.0
    for j in range(len(problem.coefficients)):
        h = problem.coefficients[j].scale
        squares[h] -= state.coefficients[j] * normal_prior_gradient(problem, state, j) / state.scales[h]
    for h in range(len(problem.scales)):
        scale = problem.scales[h]
        if scale.shape > 0.0:
            state.scales[h] = algebra.gamma(rng, scale.shape + scale.size / 2) / (scale.rate + squares[h] / 2)


@helper
def normal_prior_gradient(problem: PackedDesign, state: State, j: int) -> float:
    """Return the derivative of the normal part of the log prior of coefficient j."""
    return float(_precision(problem, state, j) * (problem.coefficients[j].mean - state.coefficients[j]))


@helper
def beta_prior_factor(problem: PackedDesign, j: int, x: float) -> tuple[float, float]:
    """Return the log of the factor that gives the inverse link of x a beta prior, and its derivative."""
    coefficient = problem.coefficients[j]
    up, down = coefficient.lean_up, coefficient.lean_down
    if coefficient.on_probability and problem.cells.links[coefficient.coordinate] == LOGIT:
        log_p = min(x, 0.0) - math.log1p(math.exp(-abs(x)))
        shapes = up + down + 2.0
        return shapes * log_p - (down + 1.0) * x + 0.5 * x * x, up + 1.0 - shapes * math.exp(log_p) + x
    if up == 0.0 and down == 0.0:
        return 0.0, 0.0
    if abs(x) > 37.0:  # where Φ underflows
        return -math.inf, 0.0
    below, above = 0.5 * math.erfc(-x / math.sqrt(2.0)), 0.5 * math.erfc(x / math.sqrt(2.0))
    density = math.exp(-0.5 * x * x) / math.sqrt(2.0 * math.pi)
    return up * math.log(below) + down * math.log(above), density * (up / below - down / above)


@helper
def _beta_prior_ratio(problem: PackedDesign, j: int, x: float, step: float) -> float:
    return beta_prior_factor(problem, j, x + step)[0] - beta_prior_factor(problem, j, x)[0]


@helper
def _precision(problem: PackedDesign, state: State, j: int) -> float:
    return float(problem.coefficients[j].precision * state.scales[problem.coefficients[j].scale])


@helper
def _add_multiple(effects: Floats, multiple: float, weights: Floats, rows: int) -> None:
    for i in range(rows):
        store(effects, i, muladd(multiple, load(weights, i), load(effects, i)))
