"""Estimates of parameters, and of functions of them, with their standard errors.

Standard errors come from the observed information and the delta method, or from a sandwich estimate under
least squares and where participants are the sampling unit. The Hessian at the optimum also shows which
quantities are not estimable, and the bounds and inequalities show which lie on a boundary.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptkit.arrays import Bools, Floats, Ints, batches
from mptkit.engine.multistart import MANY_STARTS, rounding_error
from mptkit.likelihood.clusters import Clusters, Variance, multinomial_covariance
from mptkit.likelihood.compiled import TOUCHING, Component, at_bounds
from mptkit.likelihood.design_effects import influence_at_boundary
from mptkit.likelihood.identifiability import generic_points, unidentified
from mptkit.likelihood.objectives import LeastSquares
from mptkit.likelihood.solution import Solution
from mptkit.model.expressions import Expression, enclose, evaluate, names, substitute
from mptkit.model.model import Model
from mptkit.model.specification import DOMAINS

_FLAT = 1e-7  # an eigenvalue of the Hessian below this is 0, once the diagonal is scaled to at most 1
_PRESSING = 1e-6  # a slope against a bound that is more than rounding
_TIE = 1e-8  # optima whose objectives differ by less fit equally well
_NO_VARIANCE = 1e-20
_DISTINCT = 1e-3  # values of a quantity that differ by more, relative to their size, are distinct
_CONTINUUM = 8  # this many distinct values among tied optima are taken for a continuum
_RUNAWAY = 1e4  # a quantity on a ridge that is this many times its usual size is on its way to infinity


@dataclass(frozen=True)
class Estimates:
    """The estimates of some quantities, in arrays of shape (rows, quantities) unless noted."""

    quantities: Sequence[Expression]
    components: list[Component]
    range: Floats  # (quantities, 2): no value lies outside
    value: Floats  # NaN where the data do not determine it
    se: Floats
    inflation: Floats  # the sampling variance over the inverse curvature, by which a profile is scaled
    design_effect: Floats  # 1 with independent trials
    df: Floats  # of the variance's estimate; infinite with independent trials
    fixed: Bools  # (quantities,)
    unidentified: Bools
    undetermined: Bools  # identified, but not by these counts
    boundary: Bools
    alternative: Floats  # the value at another optimum that fits just as well, or NaN
    runner_up: Floats  # how much higher the objective is at the best optimum with another value, or infinity

    def critical_value(self, level: float) -> Floats:
        """Return the rise in G², before `inflation`, that bounds each estimate's confidence interval."""
        from scipy.special import stdtrit

        return np.asarray(stdtrit(self.df, (1 + level) / 2) ** 2)

    @cached_property
    def flags(self) -> NDArray[Any]:
        """A word or two for each estimate that is not an ordinary one, and "" for the rest."""
        tied = np.isfinite(self.alternative)
        cases = [self.fixed, self.unidentified, self.undetermined, tied, self.boundary]
        words = np.array(["", "fixed", "not identified", "not determined", "tied", "boundary"], object)
        return np.asarray(words[np.select(np.broadcast_arrays(*cases), range(1, 6), 0)])


class Curvature(NamedTuple):
    """What the Hessian at the optimum says about a component's quantities, in some rows."""

    ridge: Bools  # (rows,): whether the optimum is one of a continuum
    not_estimable: Bools  # (rows, quantities): those that change along it
    root: Floats  # (rows, quantities, any): root·rootᵀ is the covariance of the quantities
    inflation: Floats  # (rows, quantities): variance over inverse curvature; 1 but for least squares
    response: Floats  # (rows, quantities, coordinates): the quantities' gradients times the inverse Hessian


class _ScaledHessian(NamedTuple):
    """The Hessian of a component's Lagrangian at the optimum, with the bounds that are active there."""

    x: Floats
    multipliers: Floats
    scale: Floats  # of each coordinate
    hessian: Floats  # in the scaled coordinates
    at_bound: Bools
    pressed: Bools  # at a bound, beyond which the objective would fall further


def estimate(
    solution: Solution, quantities: Sequence[Expression], clusters: Clusters | None = None
) -> Estimates:
    """Estimate functions of the parameters. With `clusters`, their errors allow for participants."""
    compiled = solution.compiled
    rows = len(solution.x)
    size = (rows, len(quantities))
    named = compiled.named(solution.x)
    ranges = {name: DOMAINS[p.domain] for name, p in compiled.model.spec.parameters.items()}
    ranges |= compiled.parametrisation.bounds
    value, limits = np.empty(size), np.empty((len(quantities), 2))
    for k, quantity in enumerate(quantities):
        limits[k] = enclose(quantity, ranges)
        value[:, k] = np.clip(evaluate(quantity, named), *limits[k])
    value[np.isinf(value)] = np.nan

    components = compiled.components_of(quantities)
    se, inflation, alternative = (np.full(size, np.nan) for _ in range(3))
    runner_up = np.full(size, np.inf)
    not_estimable = ~np.isfinite(value)
    fixed = np.ones(len(quantities), bool)
    design_effect, df = np.ones(size), np.full(size, np.inf)
    at_boundary = quantities_on_boundary(compiled.model, named, quantities, rows) if clusters else None
    for component in components:
        fixed[component.quantities] = False
        usual = 1 + np.abs(np.nan_to_num(component.values(generic_points(component)))).max(axis=0)
        width = len(component.coordinates)
        for batch in batches(rows, (MANY_STARTS + width) * (width + len(component.quantities))):
            cells = (batch, component.quantities)
            local = curvature(solution, component, batch)
            other, many, runner_up[cells] = _compare_optima(solution, component, batch, value[cells])
            strayed = np.isfinite(other) | (np.abs(value[cells]) > _RUNAWAY * usual)
            not_estimable[cells] |= local.not_estimable | many | (strayed & local.ridge[:, None])
            se[cells] = np.linalg.norm(local.root, axis=2)
            inflation[cells] = local.inflation
            alternative[cells] = other
            if clusters is not None and at_boundary is not None:
                variance = _sandwich_variance(solution, component, batch, local, at_boundary[cells], clusters)
                design_effect[cells], df[cells] = variance.design_effect, variance.df

    structural = unidentified(components, solution.totals > 0, len(quantities))
    unknown = structural | not_estimable
    value[unknown] = alternative[unknown] = np.nan
    # A parameter without an estimate may rest on a neighbour by chance, which makes no inequality active.
    named |= {quantity: value[:, k] for k, quantity in enumerate(quantities) if isinstance(quantity, str)}
    boundary = quantities_on_boundary(compiled.model, named, quantities, rows)
    for end in limits.T:  # a bound with an infinite slope, as that of sqrt(a), is approached but not met
        value = np.where(boundary & np.isclose(value, end, 0, TOUCHING), end, value)
    se[unknown | boundary] = np.nan
    flags = (fixed, structural, unknown & ~structural & ~fixed, boundary & ~unknown)
    se *= np.sqrt(design_effect)
    inflation *= design_effect
    errors = (se, inflation, design_effect, df)
    return Estimates(quantities, components, limits, value, *errors, *flags, alternative, runner_up)


def covariance(solution: Solution, estimates: Estimates, row: int, clusters: Clusters | None) -> Floats:
    """Compute the covariance matrix of the quantities in one row. It is NaN wherever a standard error is."""
    result = np.zeros((len(estimates.quantities),) * 2)
    weights = np.zeros((len(result), len(solution.compiled.tree_of)))
    rows = slice(row, row + 1)
    for component in estimates.components:
        local = curvature(solution, component, rows)
        result[np.ix_(component.quantities, component.quantities)] = local.root[0] @ local.root[0].T
        if clusters is not None:
            influence = _influence(solution, component, rows, local.response)
            weights[np.ix_(component.quantities, component.categories)] = influence[0]
    if clusters is not None:
        result = clusters.correlation(weights, result, row) * np.outer(estimates.se[row], estimates.se[row])
    missing = np.isnan(estimates.se[row])
    result[missing] = result[:, missing] = np.nan
    return result


def any_on_boundary(model: Model, values: Mapping[str, Floats], rows: int) -> Bools:
    """Find the rows in which any parameter is at the end of its range or in an active inequality."""
    on_boundary = _parameters_on_boundary(model, values)
    return np.asarray(np.any([np.zeros(rows, bool), *on_boundary.values()], axis=0))


def _parameters_on_boundary(model: Model, values: Mapping[str, Floats]) -> dict[str, Bools]:
    """Find the rows in which each free parameter is at the end of its range or in an active inequality."""
    on_boundary = {}
    for name in model.free_parameters:
        on_boundary[name] = at_bounds(values[name], *DOMAINS[model.spec.parameters[name].domain])
    for limit in model.parametrisation.limits:
        active = evaluate(limit.gap, values) <= TOUCHING
        for name in set(names(limit.gap)):
            on_boundary[name] = on_boundary[name] | active
    return on_boundary


def quantities_on_boundary(
    model: Model, values: Mapping[str, Floats], quantities: Sequence[Expression], rows: int
) -> Bools:
    """Find, for each row, the quantities that are computed from a parameter on a boundary."""
    on_boundary = _parameters_on_boundary(model, values)
    result = np.zeros((rows, len(quantities)), bool)
    for k, quantity in enumerate(quantities):
        for name in set(names(substitute(quantity, model.parametrisation.solved))):
            result[:, k] |= on_boundary[name]
    return result


def is_strict_minimum(solution: Solution, component: Component, rows: Ints) -> Bools:
    """Tell in which rows the Hessian is positive definite, so that every quantity is estimable.

    This takes one Cholesky decomposition, and is far cheaper than `curvature`.
    """
    from scipy.linalg.lapack import dpotrf

    local = _scaled_hessian(solution, component, rows)
    hessian = local.hessian * ~(local.pressed[:, :, None] | local.pressed[:, None, :])
    np.einsum("rii->ri", hessian)[:] += local.pressed - 2 * _FLAT
    return np.array([dpotrf(matrix.T, clean=False, overwrite_a=True)[1] == 0 for matrix in hessian])


def curvature(solution: Solution, component: Component, rows: slice | Ints) -> Curvature:
    """Find the quantities' covariance, and the directions in which the objective is flat.

    The variances hold every active bound fixed. A ridge may leave a bound that the objective does not press
    against.
    """
    x, multipliers, scale, hessian, at_bound, pressed = _scaled_hessian(solution, component, rows)
    gradients = np.nan_to_num(component.values.jacobian(x), posinf=0.0, neginf=0.0) * scale[:, None, :]
    normals = np.nan_to_num(component.gaps.jacobian(x)) * scale[:, None, :]

    # With the other bounds released, downward curvature is no ridge: it leads out of the box.
    pressing = multipliers > _PRESSING
    eigenvalues, directions = spectrum(hessian, pressed, normals * pressing[:, :, None])
    released = directions * (np.abs(eigenvalues) < _FLAT)[:, None, :]
    unconstrained = ~multipliers.any(axis=1, keepdims=True)
    idle = ~pressed & (np.abs(np.einsum("rii->ri", hessian)) < _FLAT) & unconstrained
    active = component.gaps(x) <= TOUCHING
    if (more := (at_bound != pressed).any(axis=1) | (active != pressing).any(axis=1)).any():
        held_too = hessian[more], at_bound[more], normals[more] * active[more, :, None]
        eigenvalues[more], directions[more] = spectrum(*held_too)
    held = directions * (eigenvalues < _FLAT)[:, None, :]
    flat = np.concatenate([released, held, np.eye(x.shape[1]) * idle[:, None, :]], axis=2)
    flat = flat[:, :, flat.any(axis=(0, 1))]
    not_estimable = np.linalg.norm(gradients @ flat, axis=2) > 1e-3 * np.linalg.norm(gradients, axis=2)

    # half·halfᵀ is the inverse Hessian.
    half = directions / np.sqrt(np.where(eigenvalues < _FLAT, np.inf, eigenvalues))[:, None, :]
    root = gradients @ half
    inflation = np.ones(not_estimable.shape)
    response = root @ half.mT * scale[:, None, :]
    if isinstance(component.objective, LeastSquares):
        plain = (root**2).sum(axis=2)
        root = response @ _score_root(solution, component, rows)
        inflation = (root**2).sum(axis=2) / np.where(plain > 0, plain, np.nan)
    return Curvature(np.asarray(flat.any(axis=(1, 2))), not_estimable, root, inflation, response)


def _influence(solution: Solution, component: Component, rows: slice, response: Floats) -> Floats:
    """Compute how one more count in each category moves each quantity: (rows, quantities, categories)."""
    jacobian = np.nan_to_num(component.probabilities.jacobian(solution.x[rows][:, component.coordinates]))
    if isinstance(component.objective, LeastSquares):
        divisor = solution.totals[rows][:, component.categories] / LeastSquares.scale
    else:
        divisor = solution.probabilities[rows][:, component.categories]
    return np.asarray(response @ jacobian.mT / np.where(divisor > 0, divisor, np.inf)[:, None, :])


def _scaled_hessian(solution: Solution, component: Component, rows: slice | Ints) -> _ScaledHessian:
    data, x = solution.of_component(component, rows)
    multipliers = solution.multipliers[rows][:, component.constraints]
    slope, hessian = component.problem.lagrangian(data, x, multipliers)
    scale = 1 / np.sqrt(np.maximum(np.abs(np.einsum("rii->ri", hessian)), 1 / (1 + np.abs(x)) ** 2))
    hessian *= scale[:, :, None]
    hessian *= scale[:, None, :]
    if not np.isfinite(hessian).all():
        hessian = np.nan_to_num(hessian)
    at_bound = at_bounds(x, component.box.lower, component.box.upper)
    return _ScaledHessian(x, multipliers, scale, hessian, at_bound, at_bound & (np.abs(slope) > _PRESSING))


def spectrum(hessian: Floats, held: Bools, normals: Floats) -> tuple[Floats, Floats]:
    """Decompose the Hessian among the moves that keep the `held` coordinates and are orthogonal to `normals`.

    The other moves appear with eigenvalue 1 and a zero vector.
    """
    identity = np.eye(held.shape[1])
    if not normals.any():
        eigenvalues, directions = np.linalg.eigh(
            np.where(held[:, :, None] | held[:, None], identity, hessian)
        )
        return eigenvalues, directions * ~held[:, :, None]
    allowed = identity * ~held[:, None, :]
    normals = normals @ allowed
    normals /= np.maximum(np.linalg.norm(normals, axis=2, keepdims=True), 1e-300)
    allowed = allowed - np.linalg.pinv(normals, rtol=1e-8) @ normals
    eigenvalues, directions = np.linalg.eigh(allowed @ hessian @ allowed + identity - allowed)
    return eigenvalues, allowed @ directions


def _score_root(solution: Solution, component: Component, rows: slice | Ints) -> Floats:
    """Return a root of the multinomial covariance of the least-squares gradient, for its sandwich."""
    jacobian = component.probabilities.jacobian(solution.x[rows][:, component.coordinates]).mT
    p = solution.probabilities[rows][:, component.categories]
    totals = solution.totals[rows][:, component.categories]
    tree = solution.compiled.tree_of[component.categories]
    centred = jacobian - (jacobian * p[:, None, :]) @ (tree[:, None] == tree)
    deviations = np.sqrt(p / np.where(totals > 0, totals, np.inf))
    return np.asarray(LeastSquares.scale * centred * deviations[:, None, :])


def _sandwich_variance(
    solution: Solution, component: Component, rows: slice, local: Curvature, held: Bools, clusters: Clusters
) -> Variance:
    """Compute the variance of a component's quantities over participants, by the sandwich estimate.

    For a quantity that is `held` on a boundary, only the design effect has a meaning.
    """
    weights = _influence(solution, component, rows, local.response)
    independent = (local.root**2).sum(axis=2)
    if held.any():
        released = influence_at_boundary(solution, component, rows)
        counts = solution.counts[rows][:, component.categories]
        tree_of = solution.compiled.tree_of[component.categories]
        multinomial = ((released @ multinomial_covariance(counts, tree_of)) * released).sum(axis=2)
        weights = np.where(held[:, :, None], released, weights)
        independent = np.where(held, multinomial * (multinomial > _NO_VARIANCE), independent)
    return clusters.restricted_to(component.categories, rows).variance(weights, independent)


def _compare_optima(
    solution: Solution, component: Component, rows: slice, value: Floats
) -> tuple[Floats, Bools, Floats]:
    """Compare each quantity's estimate with its values at the other local optima.

    Returns:
        Its most different value among the optima that fit as well, or NaN if none differs; whether it takes
        so many values there that they must be a continuum; and how much higher the objective is at the
        best optimum where it differs.
    """
    data, x = solution.of_component(component, rows)
    best = component.problem.values(data, x)
    points, objective = solution.other_optima(component, rows)
    tied = objective <= (best + _TIE + rounding_error(best))[:, None]
    values = component.values(points)
    apart = _DISTINCT * np.maximum(np.abs(value), 1)
    with np.errstate(invalid="ignore"):
        difference = np.abs(values - value[:, None])
        excess = objective - best[:, None]
    runner_up = np.where(difference > apart[:, None], excess[:, :, None], np.inf).min(axis=1)
    distance = np.where(tied[:, :, None], np.nan_to_num(difference), 0)
    furthest = np.take_along_axis(values, distance.argmax(axis=1)[:, None], axis=1)[:, 0]
    steps = (np.diff(np.sort(distance, axis=1), axis=1) > apart[:, None]).sum(axis=1)
    return np.where(distance.max(axis=1) > apart, furthest, np.nan), steps >= _CONTINUUM, runner_up
