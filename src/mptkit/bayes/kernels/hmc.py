"""Hamiltonian Monte Carlo (HMC) on all coefficients, covariances and normal random effects at once.

It mixes where the other updates are slow, as for a correlation among many participants with few trials each.
The parametrisation is non-centred: a block's effects are L·z, where L is the Cholesky factor of their
covariance, with the terms in the order `tuning.order`. Below, a and b count terms in that order.

A position holds the coefficients, then each block's L, and then z. Row a of L is given by asinh σ and by the
inverse hyperbolic tangents of the term's partial correlations with the earlier terms. So a small σ is on a
linear scale, and may pass through 0: changing its sign, and those of its z and its correlations, gives the
same state, and mirrors the trajectory.
"""

import math

import numpy as np

from mptkit.arrays import Floats
from mptkit.bayes.kernels import algebra
from mptkit.bayes.kernels.algebra import normals
from mptkit.bayes.kernels.cells import add_gradient, keep_or_undo_all, log_likelihood, propose_state
from mptkit.bayes.kernels.coefficients import beta_prior_factor, normal_prior_gradient
from mptkit.bayes.kernels.covariance import diagonal_prior_slope, log_diagonal_prior
from mptkit.bayes.kernels.state import ChainState, PackedDesign, Rng
from mptkit.engine.jit import helper
from mptkit.engine.simd import WIDTH, exp, load, muladd, spread, sqrt, store, total, where

_TARGET_ACCEPTANCE = 0.82

# The symmetric integrators of Omelyan, Mryglod and Folk (2003), of the second and the fourth order. Each
# column is a stage: a drift of the position, and then a kick of the momentum. The drift that ends one cycle
# of the stages is merged with the one that begins the next.
SECOND_ORDER = 2 * np.array([[0.3864, 0.6136], [0.5, 0.5]])
_RHO, _THETA, _LAMBDA = 0.1786178958448091, -0.06626458266981843, 0.7123418310626056
FOURTH_ORDER = 4 * np.array(
    [[2 * _RHO, _THETA, 1 - 2 * (_RHO + _THETA), _THETA], [_LAMBDA, 0.5 - _LAMBDA, 0.5 - _LAMBDA, _LAMBDA]]
)


@helper
def hmc_transition(problem: PackedDesign, chain: ChainState, max_steps: int, rng: Rng) -> None:
    """Make one HMC transition, with a random step size and a random number of steps, each a gradient.

    The mass matrix is diagonal, and an entry whose inverse mass is 0 is padding. During the warm-up, the
    step size adapts towards the target acceptance rate.
    """
    state, fit, tuning, scratch = chain.state, chain.fit, chain.tuning, chain.scratch
    position, momentum, inverse_mass = scratch.position, scratch.momentum, tuning.inverse_mass
    algebra.copy(state.scales, scratch.end.scales)
    _set_position(problem, chain)
    for i in range(len(position) // WIDTH):
        store(momentum, i, 0.0)
    _drift(problem, chain, 0.0)
    start = log_likelihood(fit) + _log_prior(problem, chain)
    if tuning.rate[0] > 0.0 and math.isfinite(start):
        _accumulate_moments(problem, chain)
    for i in range(len(position) // WIDTH):
        inverse = load(inverse_mass, i)
        store(momentum, i, where(inverse > 0.0, normals(rng) / sqrt(inverse), 0.0))
    start -= _kinetic_energy(momentum, inverse_mass)
    epsilon = tuning.step_size[0] * (0.6 + 0.6 * rng.random())  # the jittered step size
    drifts, kicks = tuning.integrator[0], tuning.integrator[1]
    cycles = 1 + int(max_steps / len(kicks) * (0.4 + 0.6 * rng.random()))
    for step in range(cycles * len(kicks)):
        _drift(problem, chain, epsilon * drifts[step % len(kicks)] * (1.0 if step else 0.5))
        _kick(problem, chain, epsilon * kicks[step % len(kicks)])
        if not math.isfinite(total(load(momentum, 0))):  # The trajectory has diverged, and will be rejected.
            break
    _drift(problem, chain, epsilon * drifts[0] / 2.0)
    end = propose_state(problem, scratch.end, fit) + _log_prior(problem, chain)
    log_ratio = end - _kinetic_energy(momentum, inverse_mass) - start
    if not math.isfinite(log_ratio):
        log_ratio = -math.inf
    acceptance = 1.0 if log_ratio > 0.0 else math.exp(log_ratio)
    tuning.step_size[0] *= math.exp(4.0 * tuning.rate[0] * (acceptance - _TARGET_ACCEPTANCE))
    accepted = log_ratio + algebra.exponential(rng) > 0.0
    keep_or_undo_all(problem.cells, fit, accepted, scratch.levels[0])
    if accepted:
        algebra.copy(scratch.end.coefficients, state.coefficients)
        algebra.copy(scratch.end.effects, state.effects)
        algebra.copy(scratch.end.precision, state.precision)


@helper
def _set_position(problem: PackedDesign, chain: ChainState) -> None:
    """Convert the chain's state to the position at which a trajectory starts."""
    state, position, order = chain.state, chain.scratch.position, chain.tuning.order
    lower, covariance = chain.scratch.matrices[0], chain.scratch.matrices[1]
    algebra.copy(state.coefficients, position)
    for first in problem.blocks:
        head = problem.terms[first]
        size = head.stop - first
        algebra.invert(state.precision[first:], size, covariance, lower)
        for a in range(size):
            for b in range(a + 1):
                lower[a, b] = covariance[order[first + a] - first, order[first + b] - first]
        algebra.cholesky(lower, size, lower)
        for a in range(size):
            entries, length = problem.terms[first + a].entries, lower[a, a]
            for b in range(a - 1, -1, -1):
                position[entries + b] = math.asinh(lower[a, b] / length)
                length = math.sqrt(length * length + lower[a, b] * lower[a, b])
            position[entries + a] = math.asinh(length)
        for i in range(head.rows):
            z = head.position + i * size
            for a in range(size):
                rest = load(state.effects[order[first + a]], i)
                for b in range(a):
                    rest = muladd(-lower[a, b], load(position, z + b), rest)
                store(position, z + a, rest * (1.0 / lower[a, a]))


@helper
def _drift(problem: PackedDesign, chain: ChainState, time: float) -> None:
    """Move the position along the momentum, and set the end state to match it."""
    scratch, order, inverse_mass = chain.scratch, chain.tuning.order, chain.tuning.inverse_mass
    position, momentum, end = scratch.position, scratch.momentum, scratch.end
    sinh, sech = scratch.hyperbolic[0], scratch.hyperbolic[1]
    for i in range(len(sinh) // WIDTH):
        x = muladd(time * load(inverse_mass, i), load(momentum, i), load(position, i))
        power = exp(x)
        store(position, i, x)
        # A slope's SD is tiny if its predictor has large units, and the difference of powers would cancel.
        store(sinh, i, where(abs(x) < 1e-3, x + x * x * x / 6.0, 0.5 * (power - 1.0 / power)))
        store(sech, i, 2.0 / (power + 1.0 / power))
    for j in range(len(end.coefficients)):
        end.coefficients[j] = position[j]
    for first in problem.blocks:
        head, lower = problem.terms[first], scratch.lower[first:]
        size = head.stop - first
        for a in range(size):
            entries = problem.terms[first + a].entries
            length = sinh[entries + a]  # of the rest of the row
            for b in range(a):
                length *= sech[entries + b]
                lower[a, b] = length * sinh[entries + b]
            lower[a, a] = length
        for i in range(head.rows):
            row = head.position + i * size
            for a in range(size):
                velocity = load(inverse_mass, row + a) * load(momentum, row + a)
                z = muladd(time, velocity, load(position, row + a))
                store(position, row + a, z)
                effects = lower[a, a] * z
                for b in range(a):
                    effects = muladd(lower[a, b], load(position, row + b), effects)
                store(end.effects[order[first + a]], i, effects)


@helper
def _kick(problem: PackedDesign, chain: ChainState, time: float) -> None:
    """Add to the momentum a multiple of the gradient of the log posterior density, after a `_drift`."""
    scratch, order = chain.scratch, chain.tuning.order
    position, momentum, sums = scratch.position, scratch.momentum, scratch.population_gradient
    for i in range(len(sums)):
        store(sums, i, 0.0)
    add_gradient(problem, scratch.end, chain.fit, sums, scratch.effect_gradient)
    for j in range(len(problem.coefficients)):
        prior = normal_prior_gradient(problem, scratch.end, j) + beta_prior_factor(problem, j, position[j])[1]
        momentum[j] += time * (prior + total(load(sums, j)))
    for first in problem.blocks:
        head, lower = problem.terms[first], scratch.lower[first:]
        size = head.stop - first
        for i in range(head.rows):
            row = head.position + i * size
            for b in range(size):
                z = load(position, row + b)
                gradient = -z
                for a in range(b, size):
                    by_effect = load(scratch.effect_gradient[order[first + a]], i)
                    gradient = muladd(lower[a, b], by_effect, gradient)
                    entry = problem.terms[first + a].entries + b
                    store(sums, entry, muladd(by_effect, z, load(sums, entry)))
                store(momentum, row + b, muladd(time, gradient, load(momentum, row + b)))
                store(scratch.effect_gradient[order[first + b]], i, 0.0)  # for next time, while it is cached
        _kick_covariance(problem, chain, first, time)


@helper
def _kick_covariance(problem: PackedDesign, chain: ChainState, first: int, time: float) -> None:
    """Do the same for the entries of a block's L, given the log likelihood's gradient with respect to L."""
    head, scratch, order = problem.terms[first], chain.scratch, chain.tuning.order
    size, lower, momentum = head.stop - first, scratch.lower[first:], scratch.momentum
    sinh, sech = scratch.hyperbolic[0], scratch.hyperbolic[1]
    inverse, precision, slopes = scratch.matrices[0], scratch.matrices[1], scratch.vectors[0]
    _set_precision(problem, chain, first)
    for a in range(size):
        slopes[a] = diagonal_prior_slope(problem.terms[order[first + a]], scratch.vectors[1])
    for a in range(size):
        entries = problem.terms[first + a].entries
        length = lower[a, a]  # of the row from entry b + 1 on
        by_log_length = -(head.df + a + 1.0)
        for b in range(a, -1, -1):
            slope = total(load(scratch.population_gradient, entries + b))
            for c in range(b + 1):  # ∂Ω_cc/∂L_ab = −2·Ω_ac·(L⁻¹)_bc
                slope -= 2.0 * slopes[c] * precision[a, c] * inverse[b, c]
            if b < a:
                by_log_length += 1.0
                secant = sech[entries + b]
                momentum[entries + b] += time * secant * (slope * length - by_log_length * sinh[entries + b])
                length /= secant
            by_log_length += slope * lower[a, b]
        tanh = sinh[entries + a] * sech[entries + a]
        momentum[entries + a] += time * (by_log_length / tanh + tanh)


@helper
def _set_precision(problem: PackedDesign, chain: ChainState, first: int) -> None:
    """Put a block's L⁻¹ and Ω in the scratch matrices, and Ω's diagonal in the terms' order in vector 1."""
    scratch, size = chain.scratch, problem.terms[first].stop - first
    inverse, precision, diagonal = scratch.matrices[0], scratch.matrices[1], scratch.vectors[1]
    algebra.invert_lower(scratch.lower[first:], size, inverse)
    algebra.gram(inverse, size, precision)
    for a in range(size):
        diagonal[chain.tuning.order[first + a] - first] = precision[a, a]


@helper
def _log_prior(problem: PackedDesign, chain: ChainState) -> float:
    """Return the log prior density of the position after a `_drift`, and set the end state's precision.

    That of a block's L is log h − Σ (df + a + 1)·log |L_aa|, with h as in `covariance`. The Jacobian of a
    row is cosh(asinh σ) times the lengths of what is left of the row after each entry.
    """
    scratch, order = chain.scratch, chain.tuning.order
    position, sinh, sech = scratch.position, scratch.hyperbolic[0], scratch.hyperbolic[1]
    density, squares = 0.0, spread(0.0)
    for j in range(len(problem.coefficients)):
        deviation = position[j] - problem.coefficients[j].mean
        density += normal_prior_gradient(problem, scratch.end, j) * deviation / 2.0
        density += beta_prior_factor(problem, j, position[j])[0]
    for first in problem.blocks:
        head = problem.terms[first]
        _set_precision(problem, chain, first)
        density += log_diagonal_prior(problem, first, scratch.vectors[1])
        for a in range(head.stop - first):
            entries = problem.terms[first + a].entries
            log_length = math.log(abs(sinh[entries + a]))
            for b in range(a):
                log_length += math.log(sech[entries + b])
                density += log_length
            density -= (head.df + a + 1.0) * log_length + math.log(sech[entries + a])
            for b in range(head.stop - first):
                scratch.end.precision[order[first + a], order[first + b] - first] = scratch.matrices[1, a, b]
    for i in range(len(sinh) // WIDTH, len(position) // WIDTH):
        squares = muladd(load(position, i), load(position, i), squares)
    return float(density - total(squares) / 2.0)


@helper
def _kinetic_energy(momentum: Floats, inverse_mass: Floats) -> float:
    energy = spread(0.0)
    for i in range(len(momentum) // WIDTH):
        energy = muladd(load(momentum, i) * load(inverse_mass, i), load(momentum, i), energy)
    return float(total(energy) / 2.0)


@helper
def _accumulate_moments(problem: PackedDesign, chain: ChainState) -> None:
    """Add to the sums from which the warm-up estimates the mass matrix. The momentum must be 0."""
    moments, position, gradient = chain.tuning.moments, chain.scratch.position, chain.scratch.momentum
    _kick(problem, chain, 1.0)
    for i in range(len(position)):
        moments[0, i] += 1.0
        moments[1, i] += position[i]
        moments[2, i] += position[i] * position[i]
        moments[3, i] += gradient[i] * gradient[i]
