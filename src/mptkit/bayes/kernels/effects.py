"""Updates of the random effects, such as each participant's deviation from the population.

Given the population, the levels of a factor are independent. So all are proposed at once, one in each lane,
and each is accepted or rejected separately. Throughout, k and t index terms, and i indexes a row of levels.
"""

import math

from mptkit.arrays import Floats
from mptkit.bayes.kernels.algebra import MEAN_SQUARE, adapted_step_size, normals, random_steps, uniforms
from mptkit.bayes.kernels.cells import add_likelihood_ratios, add_to_eta, keep_or_undo
from mptkit.bayes.kernels.state import (
    BETA,
    MIRROR,
    REDRAW,
    ChainState,
    PackedDesign,
    Record,
    Rng,
    State,
    Tuning,
)
from mptkit.engine.jit import helper
from mptkit.engine.simd import Lanes, exp, larger, load, log, muladd, spread, sqrt, store, total, where

_LOWEST_LOG_RATIO = -10.0  # A lower log likelihood ratio says no more about the right step size.
_LONGEST_TERM_STEP = 2.0
_FAR = 8.0  # A jump of so many conditional posterior SDs is likely to have crossed to another mode.

# The steps in terms k and t, and the log Metropolis–Hastings ratio without the likelihood.
_Proposal = tuple[Lanes, Lanes, Lanes]


@helper
def random_walk_metropolis(problem: PackedDesign, chain: ChainState, k: int, rng: Rng) -> None:
    """Make a random-walk Metropolis step for each effect of term k.

    The step size comes from the prior's precision and the information in the level's data, which is
    estimated during the warm-up.
    """
    term = problem.terms[k]
    state, fit, tuning, scratch = chain.state, chain.fit, chain.tuning, chain.scratch
    effects, information, real = state.effects[k], tuning.information[k], problem.real[term.factor]
    change, ratios = scratch.levels[0], scratch.levels[1]
    precision, rate = prior_precision(term, state, k), tuning.rate[0]
    for i in range(term.rows):
        curvature = precision + larger(load(information, i), 0.0)
        store(change, i, load(real, i) * random_steps(rng) / sqrt(curvature))
        store(ratios, i, 0.0)
    add_to_eta(problem.cells, fit, term, term.grouping, change)
    add_likelihood_ratios(problem.cells, fit, term.coordinate, term.coordinate, term.grouping, ratios)
    for i in range(term.rows):
        old, step, log_ratio = load(effects, i), load(change, i), load(ratios, i)
        if rate > 0.0:  # the mean loss from a symmetric step is half its square times the curvature
            estimate = load(information, i)
            curvature = precision + larger(estimate, 0.0)
            observed = -2.0 / MEAN_SQUARE * larger(log_ratio, _LOWEST_LOG_RATIO) * curvature
            store(information, i, estimate + rate * (observed - estimate))
        log_ratio = log_ratio + log_prior_ratio(term, state, k, i, step) - log(uniforms(rng))
        store(ratios, i, log_ratio)
        store(effects, i, where(log_ratio > 0.0, old + step, old))
    keep_or_undo(problem.cells, fit, term.coordinate, term.grouping, ratios)


@helper
def random_mode_jump(problem: PackedDesign, chain: ChainState, k: int, moves: int, rng: Rng) -> None:
    """Choose a second term and a kind of mode-jumping proposal for term k, or none, and make it."""
    factor, tuning = problem.factors[problem.terms[k].factor], chain.tuning
    rest = rng.random()
    for partner in range(factor.stop - factor.first):
        for mirror in range(2):
            rest -= tuning.jump_chances[k, partner, mirror]
            if rest < 0.0:
                if moves & (MIRROR if mirror else REDRAW):
                    far = _mode_jump(problem, chain, k, factor.first + partner, mirror == 1, rng)
                    tuning.jump_counts[0, k, partner, mirror] += 1.0
                    tuning.jump_counts[1, k, partner, mirror] += far
                return


@helper
def _mode_jump(problem: PackedDesign, chain: ChainState, k: int, t: int, mirror: bool, rng: Rng) -> float:
    """Make a mode-jumping proposal for the effects of terms k and t, which may be the same term.

    In many tree models one participant's likelihood has several modes: someone who never responds to a
    target either did not monitor or did not remember. To cross between them, the effects are redrawn from
    their prior given the others or, with `mirror`, reflected in its mean to a random multiple of their
    distance.

    Returns:
        The number of levels whose effect of term k has moved further than other updates could take it.
    """
    one, two = problem.terms[k], problem.terms[t]
    state, fit, scratch = chain.state, chain.fit, chain.scratch
    first, second, ratios = scratch.levels[0], scratch.levels[2], scratch.levels[1]
    for i in range(one.rows):
        if mirror and one.family != BETA and two.family != BETA:
            step, other_step, log_ratio = _mirrored(problem, chain, k, t, i, rng)
        else:
            step, other_step, log_ratio = _redrawn(problem, chain, k, t, i, rng)
        real = load(problem.real[one.factor], i)
        store(first, i, real * step)
        store(second, i, real * other_step)
        store(ratios, i, log_ratio - log(uniforms(rng)))
    add_to_eta(problem.cells, fit, one, one.grouping, first)
    add_to_eta(problem.cells, fit, two, one.grouping, second)
    add_likelihood_ratios(problem.cells, fit, one.coordinate, two.coordinate, one.grouping, ratios)
    precision, far = prior_precision(one, state, k), spread(0.0)
    for i in range(one.rows):
        keep = load(ratios, i) > 0.0
        step = where(keep, load(first, i), 0.0)
        curvature = precision + larger(load(chain.tuning.information[k], i), 0.0)
        far = far + where(curvature * step * step > _FAR * _FAR, 1.0, 0.0)
        store(state.effects[k], i, load(state.effects[k], i) + step)
        store(state.effects[t], i, load(state.effects[t], i) + where(keep, load(second, i), 0.0))
    keep_or_undo(problem.cells, fit, one.coordinate, one.grouping, ratios)
    keep_or_undo(problem.cells, fit, two.coordinate, one.grouping, ratios)
    return float(total(far))


@helper
def _conditional_prior(
    problem: PackedDesign, state: State, k: int, t: int, i: int
) -> tuple[Lanes, Lanes, float, float, float]:
    """Factorise the prior of two normal effects given the others, as p(t) · p(k | t).

    Returns:
        The residuals of k and of t in that form, their two precisions, and the slope of k on t.
    """
    one, two = problem.terms[k], problem.terms[t]
    precision, other = prior_precision(one, state, k), prior_precision(two, state, t)
    residual_k = residual(one, state, k, i)
    if t == k:
        return residual_k, spread(0.0), precision, math.inf, 0.0
    shared = state.precision[k, t - one.first] if one.first == two.first else 0.0
    precision_t = other - shared * shared / precision
    residual_t = (residual(two, state, t, i) * other - residual_k * shared) * (1.0 / precision_t)
    return residual_k, residual_t, precision, precision_t, -shared / precision


@helper
def _redrawn(problem: PackedDesign, chain: ChainState, k: int, t: int, i: int, rng: Rng) -> _Proposal:
    """Propose effects from their conditional prior, as an independence sampler."""
    state = chain.state
    residual_k, residual_t, precision, precision_t, slope = _conditional_prior(problem, state, k, t, i)
    log_ratio = log_ratio_t = spread(0.0)
    if t == k:
        step_t = spread(0.0)
    elif problem.terms[t].family == BETA:
        step_t, log_ratio_t = _logistic_proposal(state.shapes, t, load(state.effects[t], i), rng)
    else:
        step_t = normals(rng) * (1.0 / math.sqrt(precision_t)) - residual_t
    if problem.terms[k].family == BETA:
        step, log_ratio = _logistic_proposal(state.shapes, k, load(state.effects[k], i), rng)
    else:
        step = normals(rng) * (1.0 / math.sqrt(precision)) - residual_k + slope * step_t
    return step, step_t, log_ratio + log_ratio_t


@helper
def _mirrored(problem: PackedDesign, chain: ChainState, k: int, t: int, i: int, rng: Rng) -> _Proposal:
    """Propose normal effects reflected in their conditional prior mean, and scaled by a random c."""
    residual_k, residual_t, precision, precision_t, slope = _conditional_prior(problem, chain.state, k, t, i)
    log_c = 2.0 * uniforms(rng) - 1.0
    c = exp(log_c)
    squares = precision * residual_k * residual_k
    if t != k:
        squares = squares + precision_t * residual_t * residual_t
    log_jacobian = log_c if t == k else 2.0 * log_c
    step_t = -(1.0 + c) * residual_t
    return slope * step_t - (1.0 + c) * residual_k, step_t, log_jacobian + 0.5 * (1.0 - c * c) * squares


@helper
def prior_precision(term: Record, state: State, k: int) -> float:
    """Return the prior precision of an effect of term k, given the level's other effects.

    For a beta population it is the curvature at the mode, on the logit scale.
    """
    if term.family == BETA:
        alpha, beta = shapes_of(state.shapes, k)
        return 1.0 / (1.0 / alpha + 1.0 / beta)
    return float(state.precision[k, k - term.first])


@helper
def residual(term: Record, state: State, k: int, i: int) -> Lanes:
    """Return the deviation of normal effects from their prior mean, given the levels' other effects."""
    result, precision = load(state.effects[k], i) - term.centre, state.precision[k, k - term.first]
    for t in range(term.first, term.stop):
        if t != k:
            result = muladd(state.precision[k, t - term.first] / precision, load(state.effects[t], i), result)
    return result


@helper
def log_prior_ratio(term: Record, state: State, k: int, i: int, step: Lanes) -> Lanes:
    """Return the change in the log prior of the effects in row i if they move by `step`."""
    if term.family == BETA:
        return _beta_log_ratio(state.shapes, k, load(state.effects[k], i), step)
    return -state.precision[k, k - term.first] * step * (residual(term, state, k, i) + 0.5 * step)


@helper
def shapes_of(shapes: Floats | None, k: int) -> tuple[float, float]:
    if shapes is None:
        return math.nan, math.nan
    return shapes[k, 0], shapes[k, 1]


@helper
def _beta_log_ratio(shapes: Floats | None, k: int, old: Lanes, step: Lanes) -> Lanes:
    if shapes is None:
        return spread(math.nan)
    alpha, beta = shapes_of(shapes, k)
    return alpha * step - (alpha + beta) * (softplus(old + step) - softplus(old))


@helper
def noncentring(tuning: Tuning, k: int, i: int, precision: float) -> Lanes:
    """Return the degree of non-centring: the share of a change in the population that effects follow.

    It is 1 where a level's data carry no information, and near 0 where they determine its effect. This is
    the partially non-centred parametrisation of Papaspiliopoulos, Roberts and Sköld (2007).
    """
    return precision / (precision + larger(load(tuning.information[k], i), 0.0))


@helper
def adapt_term_step(tuning: Tuning, k: int, kind: int, accepted: bool) -> None:
    """Adapt the step size of one of the `NONCENTRED_MOVES` of term k."""
    size = adapted_step_size(tuning.term_steps[k, kind], accepted, tuning.rate[0])
    tuning.term_steps[k, kind] = size if size < _LONGEST_TERM_STEP else _LONGEST_TERM_STEP


@helper
def softplus(x: Lanes) -> Lanes:
    """Return log(1 + exp(x)) without overflow."""
    return larger(x, 0.0) + log(1.0 + exp(-abs(x)))


@helper
def _logistic_proposal(shapes: Floats | None, k: int, logits: Lanes, rng: Rng) -> tuple[Lanes, Lanes]:
    """Propose logits from a logistic distribution, which resembles the beta prior and is far cheaper.

    Returns:
        The steps, and the log Metropolis–Hastings ratio without the likelihood.
    """
    if shapes is None:
        return spread(math.nan), spread(math.nan)
    alpha, beta = shapes_of(shapes, k)
    variance = 1.0 / alpha + 1.0 / beta + 0.65 / alpha**2 + 0.65 / beta**2
    scale = math.sqrt(3.0 * variance) / math.pi
    old = (logits - (math.log(alpha / beta) + 0.5 / beta - 0.5 / alpha)) * (1.0 / scale)
    u = uniforms(rng)
    step = scale * (log(u / (1.0 - u)) - old)
    return step, _beta_log_ratio(shapes, k, logits, step) + old - 2.0 * softplus(old) - log(u * (1.0 - u))
