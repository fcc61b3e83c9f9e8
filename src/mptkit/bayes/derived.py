"""The population of a parameter that is computed from others, as one under an order is from its ratios."""

import numpy as np
from scipy.special import betaincinv, ndtri

from mptkit.arrays import Floats, batches
from mptkit.bayes.design import APART, BETA, Design, Draws
from mptkit.bayes.levels import derived_parameters, member_values, members_of, with_derived
from mptkit.bayes.quantities import (
    Quantity,
    Setting,
    beta_moments,
    group_means,
    normal_moments,
    sample_summaries,
    settings,
    summaries,
)

_POINTS = 1024  # quasi-random members of the population, for each draw
_STRATA = 32  # of a beta distribution, whose quantiles are slow to compute


def derived_quantities(design: Design, draws: Draws) -> list[Quantity]:
    varying = {term.axis for _, term, _ in design.placed}
    bundles: dict[frozenset[int], list[str]] = {}
    parameters = derived_parameters(design)
    supports = {name: frozenset(design.frame.supports.of(name)) for name in parameters}
    for name in sorted(parameters, key=lambda name: -len(supports[name])):
        bundles.setdefault(
            next((axes for axes in bundles if supports[name] <= axes), supports[name]), []
        ).append(name)
    found: dict[str, list[Quantity]] = {}
    kinds = ("mean", "sd") if design.request.population == BETA else ("median", "mean")
    for axes, names in bundles.items():
        for name, own in _summarise(design, draws, sorted(axes), names, {}).items():
            if not supports[name] & varying:
                found[name] = summaries(parameters[name], value=own["median"])
            elif design.request.population != APART:
                found[name] = summaries(parameters[name], **{kind: own[kind] for kind in kinds})
    for name, axes in supports.items():
        levels = {label: setting for axis in sorted(axes) for label, _, setting in settings(design, axis)}
        for label, setting in levels.items():
            own, shown = (
                _summarise(design, draws, sorted(axes), [name], setting)[name],
                1 + bool(axes & varying),
            )
            found[name] += group_means(parameters[name], label, **{kind: own[kind] for kind in kinds[:shown]})
    if design.request.population == APART and len(found) < len(parameters):
        everyone = [v for members in members_of(design, None) for v in member_values(design, draws, members)]
        for name in parameters.keys() - found.keys():
            if own_values := [v.draws for v in everyone if v.names == parameters[name]]:
                found[name] = sample_summaries(parameters[name], np.hstack(own_values))
    return [quantity for name in parameters for quantity in found.get(name, ())]


def _summarise(
    design: Design, draws: Draws, axes: list[int], names: list[str], setting: Setting
) -> dict[str, dict[str, Floats]]:
    spread = design.request.population != APART and any(term.axis in axes for _, term, _ in design.placed)
    points = _sobol(len(axes)) if spread else np.full((1, len(axes)), 0.5)
    parts: dict[str, list[Floats]] = {name: [] for name in names}
    for rows in batches(len(draws), len(points) * len(axes)):
        known = with_derived(design, _members(design, draws[rows], axes, points, setting))
        for name, own in parts.items():
            with np.errstate(all="ignore"):
                own.append(np.array([f(known[name], axis=1) for f in (np.median, np.mean, np.std)]))
    return {
        name: dict(zip(("median", "mean", "sd"), np.hstack(own), strict=True)) for name, own in parts.items()
    }


def _sobol(dimensions: int) -> Floats:
    from scipy.stats import qmc  # half a second to import, which only models with orders pay

    return np.asarray(qmc.Sobol(dimensions, scramble=False).random(_POINTS) + 0.5 / _POINTS)


def _members(
    design: Design, draws: Draws, axes: list[int], points: Floats, setting: Setting
) -> dict[str, Floats]:
    """Each coordinate's values, of shape (draws, points)."""
    population, result = design.request.population, {}
    normal = [axis for axis in axes if population not in (BETA, APART) or axis in design.common]
    mean, covariance = normal_moments(design, draws, normal, setting)
    jitter = np.eye(len(normal)) * (1e-12 * covariance + 1e-300)
    eta = mean[:, :, None] + np.linalg.cholesky(covariance + jitter) @ ndtri(points[:, : len(normal)]).T
    for i, axis in enumerate(normal):
        result[axis] = design.axes[axis].link.value(eta[:, i])
    for i, axis in enumerate((axis for axis in axes if axis not in normal), len(normal)):
        if population == APART:
            result[axis] = np.full((len(draws), 1), np.nan)
            continue
        alpha, beta, centre, sd = (x[:, None] for x in beta_moments(design, draws, axis))
        nodes = betaincinv(alpha, beta, (np.arange(_STRATA) + 0.5) / _STRATA)
        nodes = (nodes - nodes.mean(axis=1, keepdims=True)) / (nodes.std(axis=1, keepdims=True) + 1e-300)
        result[axis] = (centre + sd * nodes)[:, (points[:, i] * _STRATA).astype(int)]
    return {design.axes[axis].coordinate.name: values for axis, values in result.items()}
