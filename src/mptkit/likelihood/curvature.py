"""The shape of the objective at an optimum: the directions in which it is flat, and sampling variances."""

from typing import NamedTuple

import numpy as np

from mptkit.arrays import Bools, Floats
from mptkit.likelihood.boundaries import TOUCHING
from mptkit.likelihood.objectives import LeastSquares
from mptkit.likelihood.part import Part
from mptkit.likelihood.solution import Solution

_FLAT = 1e-7  # an eigenvalue of the Hessian, once its diagonal is scaled down to at most 1
_PRESSING = 1e-6  # a slope against a bound that is more than rounding


class Shape(NamedTuple):
    """Of a part, for some rows."""

    ridge: Bools  # (rows,): whether the optimum is one of a continuum
    adrift: Bools  # (rows, quantities): those that change along it
    root: Floats  # (rows, quantities, any): root·rootᵀ is the covariance of the quantities
    inflation: Floats  # (rows, quantities): variance over inverse curvature; 1 but for least squares


def shape(solution: Solution, part: Part, rows: slice) -> Shape:
    """Variances hold every active bound fixed. A ridge may leave one that the objective does not press on."""
    data, x = solution.of_part(part, rows)
    multipliers = solution.multipliers[rows][:, part.constraints]
    slope, hessian = part.problem.lagrangian(data, x, multipliers)
    gradients = np.nan_to_num(part.values.jacobian(x), posinf=0.0, neginf=0.0)
    scale = 1 / np.sqrt(np.maximum(np.abs(np.einsum("rii->ri", hessian)), 1 / (1 + np.abs(x)) ** 2))
    hessian = np.nan_to_num(hessian * scale[:, :, None] * scale[:, None, :])
    gradients = gradients * scale[:, None, :]
    normals = np.nan_to_num(part.gaps.jacobian(x)) * scale[:, None, :]
    at_bound = (x <= part.box.lower + TOUCHING) | (x >= part.box.upper - TOUCHING)
    pressed = at_bound & (np.abs(slope) > _PRESSING)

    # With the other bounds released, downward curvature is no ridge: it leads out of the box.
    sizes, directions = _spectrum(hessian, pressed, normals * (multipliers > _PRESSING)[:, :, None])
    released = directions * (np.abs(sizes) < _FLAT)[:, None, :]
    idle = (
        ~pressed & (np.abs(np.einsum("rii->ri", hessian)) < _FLAT) & ~multipliers.any(axis=1, keepdims=True)
    )
    sizes, directions = _spectrum(hessian, at_bound, normals * (part.gaps(x) <= TOUCHING)[:, :, None])
    held = directions * (sizes < _FLAT)[:, None, :]
    flat = np.concatenate([released, held, np.eye(x.shape[1]) * idle[:, None, :]], axis=2)
    adrift = np.linalg.norm(gradients @ flat, axis=2) > 1e-3 * np.linalg.norm(gradients, axis=2)

    half = directions / np.sqrt(np.where(sizes < _FLAT, np.inf, sizes))[:, None, :]  # of the inverse Hessian
    root, inflation = gradients @ half, np.ones(adrift.shape)
    if isinstance(part.objective, LeastSquares):
        plain = (root**2).sum(axis=2)
        root = root @ half.mT @ (_score_root(solution, part, rows) * scale[:, :, None])
        inflation = (root**2).sum(axis=2) / np.where(plain > 0, plain, np.nan)
    return Shape(np.asarray(flat.any(axis=(1, 2))), adrift, root, inflation)


def _spectrum(hessian: Floats, held: Bools, normals: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and vectors among the moves that keep the held coordinates and lie across the normals.

    The other moves appear with eigenvalue 1 and a zero vector.
    """
    identity = np.eye(held.shape[1])
    allowed = identity * ~held[:, None, :]
    if normals.any():
        normals = normals @ allowed
        normals /= np.maximum(np.linalg.norm(normals, axis=2, keepdims=True), 1e-300)
        allowed = allowed - np.linalg.pinv(normals, rtol=1e-8) @ normals
    sizes, directions = np.linalg.eigh(allowed @ hessian @ allowed + identity - allowed)
    return sizes, allowed @ directions


def _score_root(solution: Solution, part: Part, rows: slice) -> Floats:
    """A root of the multinomial covariance of the least-squares gradient: the filling of the sandwich."""
    jacobian = part.probabilities.jacobian(solution.x[rows][:, part.coordinates]).mT
    p, totals = solution.probabilities[rows][:, part.categories], solution.totals[rows][:, part.categories]
    tree = solution.plan.tree_of[part.categories]
    centred = jacobian - (jacobian * p[:, None, :]) @ (tree[:, None] == tree)
    return np.asarray(
        LeastSquares.scale * centred * np.sqrt(p / np.where(totals > 0, totals, np.inf))[:, None, :]
    )
