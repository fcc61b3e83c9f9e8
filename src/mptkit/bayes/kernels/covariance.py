"""Updates of the precision matrix Ω (the inverse covariance) of a block of K correlated normal terms.

The prior is the scaled inverse Wishart of Klauer (2010): Ω ~ Wishart(diag(1/ξ²), df). With each ξ
integrated out, its density is |Ω|^((df − K − 1)/2) · h(Ω's diagonal), where `log_diagonal_prior` is log h.
"""

import math

from mptkit.arrays import Floats
from mptkit.bayes.kernels import algebra
from mptkit.bayes.kernels.algebra import exponential, random_index, random_step
from mptkit.bayes.kernels.cells import add_to_eta, metropolis_accepts
from mptkit.bayes.kernels.effects import adapt_term_step, noncentring, residual
from mptkit.bayes.kernels.state import (
    FULL_SCALE,
    NONCENTRED_MOVES,
    SHEAR,
    ChainState,
    PackedDesign,
    Record,
    Rng,
)
from mptkit.engine.jit import helper
from mptkit.engine.simd import exp, load, muladd, spread, store, total


@helper
def log_diagonal_prior(problem: PackedDesign, first: int, diagonal: Floats) -> float:
    """Return log h, the part of the log prior that depends only on the diagonal of Ω.

    Up to a constant it is Σ log ∫ ξ^(kin·df) · exp(−ξ²·trace/2) · p(ξ) dξ over the block's ξ, where the
    trace is over the terms that share the ξ.
    """
    result = _log_all_below_bounds(problem, first, diagonal)
    for k in range(first, problem.terms[first].stop):
        term = problem.terms[k]
        if k == term.first_kin:
            result -= _xi_shape(term) * math.log(_xi_rate(term, _trace(term, diagonal)))
    return result


@helper
def diagonal_prior_slope(term: Record, diagonal: Floats) -> float:
    """Return the derivative of log h with respect to a term's entry of the diagonal, to some three digits."""
    trace, a = _trace(term, diagonal), _xi_shape(term)
    x, slope = term.xi_bound**2 * trace / 2.0, -a / _xi_rate(term, trace)
    if term.xi_bound == 0.0 or x > a + 4.0 * math.sqrt(a) + 6.0:
        return float(slope)
    return float(slope + a / (trace * _gamma_series(a, x, 1e-4)))


@helper
def draw_precision(problem: PackedDesign, chain: ChainState, first: int, rng: Rng) -> None:
    """Update Ω given the effects, in the centred parametrisation.

    Each ξ and then Ω are drawn as in a Gibbs step, as if ξ had no upper bound. A Metropolis test corrects
    for the bound.
    """
    head, state, scratch = problem.terms[first], chain.state, chain.scratch
    size, precision = head.stop - first, state.precision[first:]
    scatter, roots, diagonal = scratch.matrices[0], scratch.matrices[1], scratch.vectors[0]
    algebra.diagonal(precision, size, diagonal)
    log_ratio = exponential(rng) - _log_all_below_bounds(problem, first, diagonal)
    xi_squared = 0.0
    for a in range(size):
        for b in range(a + 1):
            products = spread(0.0)
            for i in range(head.rows):
                one, other = load(state.effects[first + a], i), load(state.effects[first + b], i)
                products = muladd(one, other, products)
            scatter[a, b] = total(products)
        term = problem.terms[first + a]
        if first + a == term.first_kin:
            xi_squared = 2.0 * algebra.gamma(rng, _xi_shape(term)) / _xi_rate(term, _trace(term, diagonal))
        scatter[a, a] += xi_squared
    algebra.cholesky(scatter, size, scatter)
    for c in range(size):  # the columns of Bartlett's factor
        for a in range(size):
            roots[c, a] = algebra.normal(rng) if a > c else 0.0
        roots[c, c] = math.sqrt(2.0 * algebra.gamma(rng, (head.df + head.levels - c) / 2.0))
        algebra.solve_transposed(scatter, size, roots[c])
    for a in range(size):
        for b in range(a + 1):
            scatter[a, b] = 0.0
            for c in range(size):
                scatter[a, b] += roots[c, a] * roots[c, b]
    algebra.diagonal(scatter, size, diagonal)
    log_ratio += _log_all_below_bounds(problem, first, diagonal)
    if log_ratio > 0.0:
        for a in range(size):
            for b in range(a + 1):
                precision[a, b] = precision[b, a] = scatter[a, b]


@helper
def noncentred_update(problem: PackedDesign, chain: ChainState, k: int, kind: int, rng: Rng) -> None:
    """Make a partly non-centred update of row k of Ω, in which the effects of term k move too.

    The covariance of the other terms does not change. Densities are over the effects, the coefficients of
    the regression of term k on the others, and the log of its residual precision.
    """
    term = problem.terms[k]
    state, fit, tuning, scratch = chain.state, chain.fit, chain.tuning, chain.scratch
    step = random_step(rng) * tuning.term_steps[k, kind]
    if NONCENTRED_MOVES[kind] == SHEAR:
        log_jacobian = _regression_move(problem, chain, k, step, rng)
    else:
        log_jacobian = _scale_move(problem, chain, k, step, NONCENTRED_MOVES[kind] == FULL_SCALE)
    new, change, old = scratch.vectors[0], scratch.levels[0], state.precision[k]
    size, index = term.stop - term.first, k - term.first
    squares = spread(0.0)
    for i in range(term.rows):
        before, product = residual(term, state, k, i), new[index] * load(change, i)
        for a in range(size):
            product = muladd(new[a], load(state.effects[term.first + a], i), product)
        squares = squares + product * product * (1.0 / new[index]) - before * before * old[index]
    power = (term.df + size - 1.0 + term.levels) / 2.0
    log_ratio = log_jacobian + power * math.log(new[index] / old[index]) - total(squares) / 2.0
    diagonal = scratch.vectors[1]
    algebra.diagonal(state.precision[term.first :], size, diagonal)
    log_ratio -= log_diagonal_prior(problem, term.first, diagonal)
    for a in range(size):
        diagonal[a] += _precision_change(new, old, index, a, a)
    log_ratio += log_diagonal_prior(problem, term.first, diagonal)
    add_to_eta(problem.cells, fit, term, term.grouping, change)
    accepted = metropolis_accepts(problem.cells, fit, term.coordinate, log_ratio, scratch.levels[1], rng)
    adapt_term_step(tuning, k, kind, accepted)
    if accepted:
        for i in range(term.rows):
            store(state.effects[k], i, load(state.effects[k], i) + load(change, i))
        for a in range(size):
            if a != index:
                for b in range(size):
                    state.precision[term.first + a, b] += _precision_change(new, old, index, a, b)
        for a in range(size):
            old[a] = state.precision[term.first + a, index] = new[a]


@helper
def _scale_move(problem: PackedDesign, chain: ChainState, k: int, log_c: float, fully: bool) -> float:
    """Propose a scale move: multiply the SD of term k by c, and each effect by a power of c.

    The power is the effect's degree of non-centring, or 1 with `fully`. The latter suits an SD so large that
    every participant is at the floor or the ceiling.

    Returns:
        The log Jacobian. The new row of Ω and the change in the effects are left in the scratch arrays.
    """
    term = problem.terms[k]
    state, tuning, scratch = chain.state, chain.tuning, chain.scratch
    row, change = scratch.vectors[0], scratch.levels[0]
    size, index = term.stop - term.first, k - term.first
    c = math.exp(log_c)
    for a in range(size):
        row[a] = state.precision[k, a] / (c * c if a == index else c)
    midway, shares = state.precision[k, index] / c, spread(0.0)  # The reverse move has the same midpoint.
    for i in range(term.rows):
        share = load(problem.real[term.factor], i)
        share = share if fully else share * noncentring(tuning, k, i, midway)
        store(change, i, load(state.effects[k], i) * (exp(share * log_c) - 1.0))
        shares = shares + share
    return float((size - 1 + total(shares)) * log_c)


@helper
def _regression_move(problem: PackedDesign, chain: ChainState, k: int, step: float, rng: Rng) -> float:
    """Propose a change in the regression of term k on the residual of a randomly chosen other term.

    Returns:
        The log Jacobian. The new row of Ω and the change in the effects are left in the scratch arrays.
    """
    term = problem.terms[k]
    state, tuning, scratch = chain.state, chain.tuning, chain.scratch
    row, direction, change = scratch.vectors[0], scratch.vectors[1], scratch.levels[0]
    size, index = term.stop - term.first, k - term.first
    t = random_index(rng, term.first, term.stop, k)
    precision, squares = state.precision[k, index], spread(0.0)
    for a in range(size):  # a row of the precision of the other terms alone, which the move keeps
        direction[a] = state.precision[t, a] - state.precision[t, index] * state.precision[k, a] / precision
    direction[index] = 0.0
    for i in range(term.rows):
        predictor, share = spread(0.0), noncentring(tuning, k, i, precision)
        for a in range(size):
            predictor = muladd(direction[a], load(state.effects[term.first + a], i), predictor)
        store(change, i, share * predictor)
        squares = squares + (1.0 - share) * predictor * predictor
    curvature = precision * (total(squares) + (term.df + 1.0) * direction[t - term.first])
    step /= math.sqrt(curvature)
    for a in range(size):
        row[a] = state.precision[k, a] - precision * step * direction[a]
    for i in range(term.rows):
        store(change, i, step * load(change, i))
    return 0.0


@helper
def _precision_change(new: Floats, old: Floats, row: int, a: int, b: int) -> float:
    """Return the change in entry (a, b) of Ω when one row changes and the others' covariance stays."""
    return float(new[a] * new[b] / new[row] - old[a] * old[b] / old[row])


@helper
def _trace(term: Record, diagonal: Floats) -> float:
    """Add up the diagonal of Ω over the terms that share this term's ξ."""
    result = 0.0
    for a in range(term.first_kin - term.first, term.first_kin - term.first + term.kin):
        result += diagonal[a]
    return result


@helper
def _xi_shape(term: Record) -> float:
    """Return the shape of the gamma distribution of ξ² given Ω."""
    return float((term.kin * term.df + 1.0) / 2.0)


@helper
def _xi_rate(term: Record, trace: float) -> float:
    """Return the r for which r·ξ² given Ω is χ²(kin·df + 1), if the upper bound of ξ is ignored."""
    return trace if term.xi_bound > 0.0 else float(trace + 1.0 / term.xi_sd**2)


@helper
def _log_all_below_bounds(problem: PackedDesign, first: int, diagonal: Floats) -> float:
    result = 0.0
    for k in range(first, problem.terms[first].stop):
        if k == problem.terms[k].first_kin:
            result += _log_below_bound(problem.terms[k], _trace(problem.terms[k], diagonal))
    return result


@helper
def _log_below_bound(term: Record, trace: float) -> float:
    """Return the log probability that ξ given Ω is below its bound."""
    a, x = _xi_shape(term), term.xi_bound**2 * trace / 2.0
    if term.xi_bound == 0.0 or x > a + 9.0 * math.sqrt(a) + 30.0:
        return 0.0
    return float(a * math.log(x) - x - math.lgamma(a + 1.0) + math.log(_gamma_series(a, x, 1e-16)))


@helper
def _gamma_series(a: float, x: float, tolerance: float) -> float:
    """Add up 1 + x/(a + 1) + x²/((a + 1)(a + 2)) + …, the series of the incomplete gamma function."""
    series, addend, n = 1.0, 1.0, a
    while addend > tolerance * series and x > 0.0:
        n += 1.0
        addend *= x / n
        series += addend
    return series
