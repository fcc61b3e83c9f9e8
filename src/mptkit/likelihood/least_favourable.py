"""The least favourable null distribution: where to simulate from when an estimate is near a constraint."""

import numpy as np

from mptkit.arrays import Bools, Floats, batches
from mptkit.engine.constrained import Problem
from mptkit.engine.multistart import FEWEST_STARTS, MANY_BLOCKS, rounding_error, search
from mptkit.likelihood.compiled import TOUCHING, at_bounds
from mptkit.likelihood.estimates import estimate
from mptkit.likelihood.intervals import lower_limits
from mptkit.likelihood.objectives import LeastSquares
from mptkit.likelihood.solution import Solution
from mptkit.model.parametrisation import Limit

_NEAR_BOUND = 2.0  # in G²: a bound that costs less is one that AIC would impose
_SCREEN = 25.0  # how many times the Wald statistic may overstate that cost
_NO_COST = 1e-7  # a rise in the objective that is only rounding


def least_favourable(null: Solution, design_effect: Floats | float = 1.0) -> tuple[Floats, Bools]:
    """Choose the point to simulate each row's test from, and tell where it makes a constraint bind.

    Simulating from the estimate rejects a true order too often, and so does χ² where a parameter is truly at
    the end of its range. So whatever is not clearly slack is made to bind (moment selection; Andrews &
    Soares, 2010): a stated inequality unless that costs more than ln N in G², and a bound of a parameter's
    range unless it costs more than 2. Every model has bounds, and few parameters are truly on them, so the
    larger threshold would make many ordinary tests conservative.

    Args:
        null: The fit of the null hypothesis.
        design_effect: Of each row, where trials are not independent. G² and N are first divided by it.

    Returns:
        The point, in the null's coordinates, and the rows that have a stated inequality that is not
        clearly slack, or an estimate that was moved onto a bound.
    """
    constraints = null.compiled.parametrisation.constraints
    every = null.compiled.parametrisation.limits
    limits = [limit for limit in every if limit.stated or (limit.reasons and limit.gap in constraints)]
    point, near = _bind_limits(null, limits, design_effect)
    binding = np.asarray(near.any(axis=1))
    if isinstance(null.compiled.objective, LeastSquares):  # its rises are not on the scale of G²
        return point, binding
    held = np.zeros(point.shape, bool)
    for limit, rows in zip(limits, near.T, strict=True):
        held[:, list(null.compiled.support(limit.gap))] |= rows[:, None]
    allowed = np.broadcast_to(_NEAR_BOUND / 2 * design_effect, len(point))
    fitted = np.flatnonzero(np.isfinite(null.value))
    for component in null.compiled.components:
        if not len(component.coordinates):
            continue
        problem, size = component.problem, len(component.coordinates)
        by_blocks = problem.block_of is not None and problem.block_of.max() >= MANY_BLOCKS
        bind = _bind_bounds_by_blocks if by_blocks else _bind_bounds
        for batch in batches(len(fitted), size * (16 if by_blocks else size) + len(component.categories)):
            rows = fitted[batch]
            cells = np.ix_(rows, component.coordinates)
            data, _ = null.of_component(component, rows)
            x, moved = bind(problem, data, point[cells], held[cells], allowed[rows], null.options.threads)
            point[cells] = x
            binding[rows] |= moved
    return point, binding


def point_for_sum(null: Solution) -> Floats:
    """Choose the point to simulate from for a statistic that is summed over rows.

    Only stated inequalities are made to bind. With few trials a row, most rows are near some bound without
    being on it, and moving them all there would leave the sum with little power.
    """
    stated = [limit for limit in null.compiled.parametrisation.limits if limit.stated]
    return _bind_limits(null, stated, 1.0)[0]


def _bind_limits(null: Solution, limits: list[Limit], design_effect: Floats | float) -> tuple[Floats, Bools]:
    """Find the best point at which the inequalities that are not clearly slack hold with equality.

    Returns:
        That point for each row, and for each row and inequality whether it was made to bind.
    """
    point = null.x.copy()
    fitted = np.isfinite(null.value)
    if not limits or not fitted.any():
        return point, np.zeros((len(point), len(limits)), bool)
    n = null.counts.sum(axis=1)
    cost = np.log(np.maximum(n / design_effect, 50)) * design_effect
    slack = estimate(null, [limit.gap for limit in limits])
    near = ~(lower_limits(null, slack, cost[:, None]) > 1e-6) & fitted[:, None]
    # Where not all can bind at once, as in .2 < a < .3, the active ones go first.
    weights = near * np.where(slack.value <= TOUCHING, 1e5, 1e3) * (n[:, None] + 100)
    for component in slack.components:
        pending = np.flatnonzero(near[:, component.quantities].any(axis=1))
        for batch in batches(len(pending), FEWEST_STARTS * len(component.coordinates)):
            rows = pending[batch]
            data, x = null.of_component(component, rows)
            chosen = weights[np.ix_(rows, component.quantities)]
            data = np.hstack([data, chosen, np.zeros_like(chosen)])  # Each penalty's target is no slack.
            outcome = search(component.penalised, data, FEWEST_STARTS, null.options, x)
            point[np.ix_(rows, component.coordinates)] = outcome.best.x
    return point, near


def _bind_bounds(
    problem: Problem, data: Floats, x: Floats, held: Bools, allowed: Floats, threads: int
) -> tuple[Floats, Bools]:
    """Put coordinates on their bounds, the nearest first, while each raises the objective by under `allowed`.

    Those that are `held`, or on a bound already, stay in place. Returns the points, and which have moved.
    """
    held = held | at_bounds(x, problem.box.lower, problem.box.upper)
    costs = _approximate_costs(problem, data, x, held)
    costs[~(costs < _SCREEN * allowed[:, None])] = np.inf
    return x, _try_bounds(problem, data, x, held, allowed, threads, costs)


def _bind_bounds_by_blocks(
    problem: Problem, data: Floats, x: Floats, held: Bools, allowed: Floats, threads: int
) -> tuple[Floats, Bools]:
    """Do as `_bind_bounds` for a joint model of many groups: the shared coordinates, and then all groups.

    One group among many hardly moves the shared coordinates, so these stay fixed for the groups.
    """
    assert problem.block_of is not None
    held = held | at_bounds(x, problem.box.lower, problem.box.upper)
    distances = _distances(problem, x)
    order = np.where(np.tile(held | (problem.block_of >= 0), 2), np.inf, distances)
    moved = _try_bounds(problem, data, x, held, allowed, threads, order)
    for part in problem.block_problems:
        rows, blocks = np.indices((len(x), len(part.variables))).reshape(2, -1)
        cells = rows[:, None], part.variables[blocks]
        own = part.data(data, x, rows, blocks)
        x[cells], changed = _bind_bounds(part.problem, own, x[cells], held[cells], allowed[rows], threads)
        moved[rows[changed]] = True
    return x, moved


def _try_bounds(
    problem: Problem, data: Floats, x: Floats, held: Bools, allowed: Floats, threads: int, costs: Floats
) -> Bools:
    """Try each bound of finite cost, the cheapest first. Change x and `held`, and tell which rows moved."""
    bounds = np.concatenate([problem.box.lower, problem.box.upper])
    size = x.shape[1]
    moved = np.zeros(len(x), bool)
    if np.isinf(costs).all():
        return moved
    value = problem.values(data, x)
    while len(live := np.flatnonzero(np.isfinite(costs).any(axis=1))):
        nearest = costs[live].argmin(axis=1)
        costs[live, nearest] = np.inf
        start = x[live]
        pinned = held[live]
        start[np.arange(len(live)), nearest % size] = bounds[nearest]
        pinned[np.arange(len(live)), nearest % size] = True
        # Most bounds rule out a category that was observed, and need no fit.
        possible = np.flatnonzero(np.isfinite(problem.values(data[live], start)))
        if not len(possible):
            continue
        tried, pinned = live[possible], pinned[possible]
        found = problem.descend(data[tried], start[possible, None], 1e-10, threads, pinned).best()
        # A bound that costs nothing is the end of a ridge, along which the probabilities do not change.
        rise = found.value - value[tried]
        binds = (rise > _NO_COST + rounding_error(found.value)) & (rise < allowed[tried])
        bound = tried[binds]
        x[bound] = found.x[binds]
        value[bound] = found.value[binds]
        held[bound] = pinned[binds]
        moved[bound] = True
        costs[bound] = np.where(np.tile(held[bound], 2), np.inf, costs[bound])
    return moved


def _distances(problem: Problem, x: Floats) -> Floats:
    """Return how far each coordinate is from its lower bound, and then from its upper bound."""
    return np.hstack([x - problem.box.lower, problem.box.upper - x])


def _approximate_costs(problem: Problem, data: Floats, x: Floats, held: Bools) -> Floats:
    """Approximate the cost of each coordinate's lower bound, and then of each upper bound.

    The cost is half the Wald statistic, and is infinite for a coordinate that is `held`.
    """
    _, hessian = problem.lagrangian(data, x, np.zeros((len(x), problem.n_constraints)))
    hessian = np.where(held[:, :, None] | held[:, None, :] | ~np.isfinite(hessian), 0, hessian)
    diagonal = np.einsum("rii->ri", hessian)
    diagonal += 1e-9 * (1 + np.abs(diagonal))  # so that a ridge has a large variance, and not none
    variance = np.abs(np.einsum("rii->ri", np.linalg.inv(hessian)))
    with np.errstate(all="ignore"):
        return np.where(np.tile(held, 2), np.inf, _distances(problem, x) ** 2 / np.tile(2 * variance, 2))
