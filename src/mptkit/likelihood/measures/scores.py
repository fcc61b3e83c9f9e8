"""Participants as the sampling unit, where trials have continuous measures.

For counts, `likelihood.clusters` estimates how the pooled counts vary between participants. Here the gradient
of the log likelihood, the score, takes their place: a `Clusters` has the model's coordinates as its
categories, and the observed information stands for the covariance that independent trials would have.
"""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Floats, Ints
from mptkit.likelihood.clusters import Clusters, Stratum, positions_by_label
from mptkit.likelihood.compiled import Component
from mptkit.likelihood.design_effects import RaoScottCorrection, TestedBlock, projector_on, rao_scott
from mptkit.likelihood.estimates import Estimates, curvature
from mptkit.likelihood.measures.compiled import MeasuredComponent
from mptkit.likelihood.measures.data import Members
from mptkit.likelihood.measures.solution import MeasuredSolution

_FLAT = 1e-7  # an eigenvalue of the information below this is 0, once the diagonal is scaled to 1


class Information(NamedTuple):
    """The observed information of a pooled fit, with no regard to bounds, as root·rootᵀ."""

    root: Floats
    whitening: Floats  # whitening·whiteningᵀ is the pseudo-inverse


class _Part(NamedTuple):
    """The scores of one stratum's members for the coordinates of one component."""

    coordinates: Ints
    members: Ints
    scores: Floats
    trials: Floats  # for each member and coordinate, the trials that bear on it
    independent: Floats  # the stratum's share of the information


def information(solution: MeasuredSolution, component: Component) -> Information:
    """Factorise a component's information. At a bound it may curve downwards, and is taken by its size."""
    data, x = solution.of_component(component, slice(0, 1))
    hessian = np.nan_to_num(
        component.problem.lagrangian(data, x, np.zeros((1, len(component.constraints))))[1][0]
    )
    scale = np.sqrt(np.maximum(np.abs(hessian.diagonal()), 1e-6 / component.problem.unit**2))[:, None]
    eigenvalues, directions = np.linalg.eigh(hessian / scale / scale.T)
    sizes = np.sqrt(np.abs(eigenvalues))
    directions = directions * (sizes**2 > _FLAT)
    return Information(scale * directions * sizes, directions / scale / np.maximum(sizes, _FLAT))


def score_clusters(solution: MeasuredSolution) -> Clusters:
    """Estimate how the score of a pooled fit varies between participants, and between any items."""
    components = [component for component in solution.compiled.parts if len(component.coordinates)]
    roots = [information(solution, component).root for component in components]
    strata = []
    for members in solution.compiled.data.members:
        parts = defaultdict(list)
        for component, root in zip(components, roots, strict=True):
            for stratum, part in _parts(solution, component, members, root @ root.T).items():
                parts[stratum].append(part)
        strata += [_stratum(own, members.are_items) for own in parts.values()]
    return Clusters(strata)


def _parts(
    solution: MeasuredSolution, component: MeasuredComponent, members: Members, information: Floats
) -> dict[int, _Part]:
    compiled, data = solution.compiled, solution.compiled.data
    kept, place = data.in_categories(component.categories)
    if not len(kept):
        return {}
    present, member = np.unique(members.of_trial[kept], return_inverse=True)
    sets = component.pack(member, place, data.trials.values[kept], data.weights[kept], len(present))
    scores = component.scores(solution.x[0, component.coordinates], sets, len(present))
    trees, tree = np.unique(compiled.tree_of[component.categories], return_inverse=True)
    bears = [np.isin(component.coordinates, list(compiled.tree_supports[t])) for t in trees]
    by_tree = np.bincount(member * len(trees) + tree[place], minlength=len(present) * len(trees))
    trials = by_tree.reshape(-1, len(trees)) @ np.array(bears, float)
    totals = trials.sum(axis=0)
    parts = {}
    for rows in positions_by_label(members.stratum[present]):
        columns = np.flatnonzero(trials[rows].any(axis=0))
        cells = np.ix_(rows, columns)
        share = np.sqrt(trials[cells].sum(axis=0) / totals[columns])
        independent = information[np.ix_(columns, columns)] * np.outer(share, share)
        part = _Part(component.coordinates[columns], present[rows], scores[cells], trials[cells], independent)
        parts[int(members.stratum[present[rows[0]]])] = part
    return parts


def _stratum(parts: list[_Part], of_items: bool) -> Stratum:
    """Estimate a stratum's covariance, with each residual taken from everyone else, as for counts."""
    members = np.unique(np.concatenate([part.members for part in parts]))
    coordinates = np.concatenate([part.coordinates for part in parts])
    scores, trials = np.zeros((2, len(members), len(coordinates)))
    independent = np.zeros((len(coordinates),) * 2)
    sizes, first = np.zeros(len(members)), 0
    for part in parts:
        rows, columns = np.searchsorted(members, part.members), slice(first, first + len(part.coordinates))
        scores[rows, columns], trials[rows, columns] = part.scores, part.trials
        independent[columns, columns] = part.independent
        sizes[rows] += part.trials.max(axis=1, initial=0)
        first = columns.stop
    leverage = trials / trials.sum(axis=0)
    residuals = (scores - leverage * scores.sum(axis=0)) / np.maximum(1 - leverage, 1e-9)
    alone = (leverage > 1 - 1e-9).any(axis=0)
    covariance = residuals.T @ residuals + independent * np.outer(alone, alone)
    effective_size = sizes.sum() ** 2 / max((sizes**2).sum(), 1e-300)
    df = np.array([max(effective_size - 1, 1)])
    return Stratum(coordinates, covariance[None], independent[None], df, of_items)


def over_participants(solution: MeasuredSolution, estimates: Estimates, clusters: Clusters) -> Estimates:
    """Replace the errors of a pooled fit's estimates by those of the sandwich estimate.

    For a quantity on a boundary, only the design effect has a meaning. It is that without the bounds.
    """
    design_effect, df = estimates.design_effect.copy(), estimates.df.copy()
    for component in estimates.components:
        local = curvature(solution, component, slice(0, 1))
        weights, independent = local.response, (local.root**2).sum(axis=2)
        if (held := estimates.boundary[:, component.quantities]).any():
            whitening = information(solution, component).whitening
            gradients = component.values.jacobian(solution.x[:, component.coordinates])
            root = np.nan_to_num(gradients, posinf=0.0, neginf=0.0) @ whitening
            weights = np.where(held[:, :, None], root @ whitening.T, weights)
            independent = np.where(held, (root**2).sum(axis=2), independent)
        variance = clusters.restricted_to(component.coordinates).variance(weights, independent)
        design_effect[:, component.quantities], df[:, component.quantities] = (
            variance.design_effect,
            variance.df,
        )
    se, inflation = estimates.se * np.sqrt(design_effect), estimates.inflation * design_effect
    return replace(estimates, se=se, inflation=inflation, design_effect=design_effect, df=df)


def correlation(
    solution: MeasuredSolution, estimates: Estimates, plain: Floats, clusters: Clusters
) -> Floats:
    """Return the estimates' correlations over participants, given their `plain` covariance over trials."""
    weights = np.zeros((len(plain), solution.compiled.size))
    for component in estimates.components:
        response = curvature(solution, component, slice(0, 1)).response[0]
        weights[np.ix_(component.quantities, component.coordinates)] = response
    return clusters.correlation(weights, np.nan_to_num(plain), 0)


def correct_by_scores(full: MeasuredSolution, untested: Floats, clusters: Clusters) -> RaoScottCorrection:
    """Compute the Rao–Scott correction of a test within a full model.

    The columns of `untested` span the directions, among that model's coordinates, in which the null model can
    move. All others are tested.
    """
    size = full.compiled.size
    root, whitening = np.zeros((2, size, size))
    for component in full.compiled.components:
        cells = np.ix_(component.coordinates, component.coordinates)
        root[cells], whitening[cells] = information(full, component)
    kept = root.T @ untested
    kept /= np.maximum(np.linalg.norm(kept, axis=0), 1e-300)
    tested = np.diag(root.any(axis=0).astype(float)) - projector_on(kept[None])[0]
    weights = whitening @ tested
    block = TestedBlock(np.arange(size), weights[None], (weights.T @ root @ root.T @ weights)[None])
    return rao_scott([block], np.array([tested.trace()]), clusters)
