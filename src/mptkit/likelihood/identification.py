"""What a model's equations can determine, whatever the counts: the rank of its Jacobian at generic points."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Bools, Floats, Ints
from mptkit.likelihood.part import Part
from mptkit.likelihood.plan import Plan

_POINTS = 8


class Dimensions(NamedTuple):
    """For each row, over the trees that have data in it."""

    rank: Ints
    df: Ints
    df_nominal: Ints  # free categories less free parameters, all counted
    possible: Bools  # (rows, categories): in a tree with data, and not ruled out by the model


def dimensions(plan: Plan, present: Bools) -> Dimensions:
    """`present` tells, for each row, which categories are in a tree with data."""
    rank, possible = np.zeros(len(present), np.int64), present.copy()
    for part in plan.parts:
        points = generic_points(part)
        possible[:, part.categories] &= (part.probabilities(points) != 0).any(axis=0)
        for rows, pattern in _patterns(present[:, part.categories]):
            rank[rows] += _fullest(part, points, pattern)[0]
    free = np.maximum(plan.totals(possible.astype(float)) - 1, 0).sum(axis=1).astype(np.int64)
    nominal = len(plan.tree_of) - len(plan.trees) - plan.size
    return Dimensions(rank, free - rank, np.full(len(present), nominal), possible)


def unidentified(parts: Sequence[Part], present: Bools, quantities: int) -> Bools:
    """For each row, the quantities that can change while no category's probability does."""
    result = np.zeros((len(present), quantities), bool)
    for part in parts:
        points = generic_points(part)
        for rows, pattern in _patterns(present[:, part.categories]):
            rank, point, jacobian = _fullest(part, points, pattern)
            if rank < len(point):
                seen = np.linalg.svd(jacobian, full_matrices=False).Vh[:rank]
                gradients = np.nan_to_num(part.values.jacobian(point[None])[0])
                unseen = gradients - gradients @ seen.T @ seen
                lost = np.linalg.norm(unseen, axis=1) > 1e-6 * np.linalg.norm(gradients, axis=1)
                result[np.ix_(rows, part.quantities)] = lost
    return result


def generic_points(part: Part) -> Floats:
    """Interior points, the same whatever the seed."""
    return part.starts.draw(_POINTS, 0, 0)


def _patterns(present: Bools) -> Iterator[tuple[Ints, Bools]]:
    """The rows that have each pattern of categories."""
    groups: dict[bytes, list[int]] = {}
    complete = present.all(axis=1)
    for row in np.flatnonzero(~complete).tolist():
        groups.setdefault(present[row].tobytes(), []).append(row)
    for rows in [np.flatnonzero(complete), *map(np.array, groups.values())]:
        if len(rows):
            yield rows, present[rows[0]]


def _fullest(part: Part, points: Floats, pattern: Bools) -> tuple[int, Floats, Floats]:
    """The largest rank among the points, with a point that has it and the Jacobian of log p there."""
    best = (0, points[0], np.zeros((1, points.shape[1])))
    repeats = 0
    for point in points:
        p = part.probabilities(point[None])[0, pattern]
        with np.errstate(all="ignore"):
            jacobian = (part.probabilities.jacobian(point[None])[0, pattern] / p[:, None])[p != 0]
        if not jacobian.size or not np.isfinite(jacobian).all():
            continue
        sizes = np.linalg.svdvals(jacobian)
        rank = int((sizes > 1e-10 * max(1.0, sizes[0])).sum())
        repeats = repeats + 1 if rank <= best[0] else 0
        if rank > best[0]:
            best = (rank, point, jacobian)
        if rank == len(point) or repeats == 3:
            break
    return best
