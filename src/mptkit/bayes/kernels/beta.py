"""Updates of the shapes α and β of a beta population, whose effects are the participants' logits.

They work on the location log(α/β) and the log of the width √(1/α + 1/β), which are about the mean and SD of
the logits. The Jacobian between those and log α, log β is constant.

A fit without a beta population passes None for `all_shapes`, and so does not wait for these to compile.
"""

import math

from mptkit.arrays import Floats
from mptkit.bayes.kernels.algebra import exponential, random_step
from mptkit.bayes.kernels.cells import add_to_eta, metropolis_accepts
from mptkit.bayes.kernels.effects import adapt_term_step, noncentring, softplus
from mptkit.bayes.kernels.state import (
    FULL_SCALE,
    NONCENTRED_MOVES,
    SHIFT,
    ChainState,
    PackedDesign,
    Record,
    Rng,
)
from mptkit.engine.jit import helper
from mptkit.engine.simd import exp, load, muladd, spread, store, total


@helper
def draw_shapes(
    problem: PackedDesign, chain: ChainState, all_shapes: Floats | None, k: int, rng: Rng
) -> None:
    """Update α and β given the effects, by Metropolis steps in the width and the location in turn."""
    if all_shapes is None:
        return
    term, shapes = problem.terms[k], all_shapes[k]
    sums = _sums_of_logs(problem, chain, k, 0.0)
    density = _log_density(term, shapes[0], shapes[1], sums)
    for turn in range(6):
        step = random_step(rng) / math.sqrt(term.levels + 1.0)
        width = math.sqrt(1.0 / shapes[0] + 1.0 / shapes[1])
        alpha, beta = _moved_shapes(
            shapes[0], shapes[1], step * width * (turn % 2), 0.7 * step * (1 - turn % 2)
        )
        proposed = _log_density(term, alpha, beta, sums)
        if proposed - density + exponential(rng) > 0.0:
            shapes[0], shapes[1], density = alpha, beta, proposed


@helper
def noncentred_update(
    problem: PackedDesign, chain: ChainState, all_shapes: Floats | None, k: int, kind: int, rng: Rng
) -> None:
    """Make a partly non-centred update of the location, or a scale move of the width.

    Each effect follows by its degree of non-centring, or entirely in the fully non-centred scale move.
    """
    if all_shapes is None:
        return
    term = problem.terms[k]
    state, fit, tuning, scratch = chain.state, chain.fit, chain.tuning, chain.scratch
    shapes, effects, change = all_shapes[k], state.effects[k], scratch.levels[0]
    step = random_step(rng) * tuning.term_steps[k, kind]
    shift, log_c = (step, 0.0) if NONCENTRED_MOVES[kind] == SHIFT else (0.0, step)
    alpha, beta = _moved_shapes(shapes[0], shapes[1], shift, log_c)
    location, shares = math.log(shapes[0] / shapes[1]), spread(0.0)
    midway = math.exp(-log_c) / (1.0 / shapes[0] + 1.0 / shapes[1])  # The reverse move has the same.
    for i in range(term.rows):
        share = load(problem.real[term.factor], i)
        share = share if NONCENTRED_MOVES[kind] == FULL_SCALE else share * noncentring(tuning, k, i, midway)
        store(change, i, share * shift + (load(effects, i) - location) * (exp(share * log_c) - 1.0))
        shares = shares + share
    sums = _sums_of_logs(problem, chain, k, 1.0)
    log_ratio = _log_density(term, alpha, beta, sums) + total(shares) * log_c
    log_ratio -= _log_density(term, shapes[0], shapes[1], _sums_of_logs(problem, chain, k, 0.0))
    add_to_eta(problem.cells, fit, term, term.grouping, change)
    accepted = metropolis_accepts(problem.cells, fit, term.coordinate, log_ratio, scratch.levels[1], rng)
    adapt_term_step(tuning, k, kind, accepted)
    if accepted:
        shapes[0], shapes[1] = alpha, beta
        for i in range(term.rows):
            store(effects, i, load(effects, i) + load(change, i))


@helper
def _moved_shapes(alpha: float, beta: float, shift: float, log_c: float) -> tuple[float, float]:
    """Return α and β after adding `shift` to the location and `log_c` to the log width."""
    odds, variance = alpha / beta * math.exp(shift), (1.0 / alpha + 1.0 / beta) * math.exp(2.0 * log_c)
    return (1.0 + odds) / variance, (1.0 + 1.0 / odds) / variance


@helper
def _sums_of_logs(problem: PackedDesign, chain: ChainState, k: int, proposed: float) -> tuple[float, float]:
    """Return Σ log θ and Σ log(1 − θ), at the proposal if `proposed` is 1 and at the state if it is 0."""
    term, logs, complements = problem.terms[k], spread(0.0), spread(0.0)
    for i in range(term.rows):
        logit, real = load(chain.state.effects[k], i), load(problem.real[term.factor], i)
        logit = logit + load(chain.scratch.levels[0], i) if proposed else logit
        complement = -softplus(logit)
        logs, complements = muladd(real, logit + complement, logs), muladd(real, complement, complements)
    return total(logs), total(complements)


@helper
def _log_density(term: Record, alpha: float, beta: float, sums: tuple[float, float]) -> float:
    """Return the joint log density of log α, log β and the effects, up to a constant."""
    normaliser = math.lgamma(alpha + beta) - math.lgamma(alpha) - math.lgamma(beta)
    prior = term.alpha_shape * math.log(alpha) - term.alpha_rate * alpha
    prior += term.beta_shape * math.log(beta) - term.beta_rate * beta
    return float(prior + term.levels * normaliser + alpha * sums[0] + beta * sums[1])
