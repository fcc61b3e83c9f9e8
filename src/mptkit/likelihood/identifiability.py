"""Local identifiability and degrees of freedom, from the rank of the Jacobian at generic points.

These depend on which trees have data, but not on the counts. The module also explains why a model cannot be
fitted at all: its inequalities cannot hold together, or it rules out an observed category.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Bools, Floats, Ints
from mptkit.engine.constrained import ROUGH_TOLERANCE
from mptkit.errors import InputError, listing
from mptkit.likelihood.compiled import CompiledModel, Component
from mptkit.likelihood.objectives import LIKELIHOOD
from mptkit.likelihood.solution import Solution
from mptkit.model.parametrisation import conflict_error

_POINTS = 8  # at which the rank is sought


class Dimensions(NamedTuple):
    """A model's rank and degrees of freedom in each row, over the trees that have data in that row."""

    rank: Ints
    df: Ints
    df_nominal: Ints  # free categories less free parameters, all counted
    possible: Bools  # (rows, categories): in a tree with data, and not ruled out by the model


class Identifiability(NamedTuple):
    """A model's rank, degrees of freedom and unidentified parameters if every tree has data."""

    rank: int
    df: int
    df_nominal: int
    unidentified: tuple[str, ...]


def check_identifiability(compiled: CompiledModel) -> Identifiability:
    """Find what a model's equations can determine, before there are any data."""
    model = compiled.model
    names = model.parameters
    require_feasible(CompiledModel(model, LIKELIHOOD) if model.measures else compiled)
    every_tree = np.ones((1, len(model.categories)), bool)
    rank, df, df_nominal, _ = dimensions(compiled, every_tree)
    undetermined = unidentified(compiled.components_of(names), every_tree, len(names))[0]
    not_identified = tuple(names[k] for k in np.flatnonzero(undetermined))
    return Identifiability(int(rank[0]), int(df[0]), int(df_nominal[0]), not_identified)


def dimensions(compiled: CompiledModel, present: Bools) -> Dimensions:
    """Compute the rank and the df. `present` marks, for each row, the categories of the trees with data."""
    rank = np.zeros(len(present), np.int64)
    possible = present.copy()
    for component in compiled.components:
        points = generic_points(component)
        possible[:, component.categories] &= (component.probabilities(points) != 0).any(axis=0)
        for rows, pattern in _patterns(present[:, component.categories]):
            rank[rows] += _largest_rank(component, pattern)[0]
    free = np.maximum(compiled.totals(possible.astype(float)) - 1, 0).sum(axis=1).astype(np.int64)
    nominal = len(compiled.tree_of) - len(compiled.trees) - compiled.size
    return Dimensions(rank, free - rank, np.full(len(present), nominal), possible)


def unidentified(components: Sequence[Component], present: Bools, quantities: int) -> Bools:
    """Find, for each row, the quantities that can change while no category's probability does."""
    result = np.zeros((len(present), quantities), bool)
    for component in components:
        for rows, pattern in _patterns(present[:, component.categories]):
            rank, point = _largest_rank(component, pattern)
            if rank < len(point):
                jacobian = component.log_jacobian(point, pattern) if rank else np.zeros((1, len(point)))
                row_space = np.linalg.svd(jacobian, full_matrices=False).Vh[:rank]
                gradients = np.nan_to_num(component.values.jacobian(point[None])[0])
                outside_row_space = gradients - gradients @ row_space.T @ row_space
                changes = np.linalg.norm(outside_row_space, axis=1) > 1e-6 * np.linalg.norm(gradients, axis=1)
                result[np.ix_(rows, component.quantities)] = changes
    return result


def generic_points(component: Component) -> Floats:
    """Return some random interior points, which are the same whatever the seed."""
    return component.starts.draw(_POINTS, 0, 0)


def _patterns(present: Bools) -> Iterator[tuple[Ints, Bools]]:
    """Yield each distinct row of `present`, after the positions of the rows that equal it."""
    groups: dict[bytes, list[int]] = {}
    complete = present.all(axis=1)
    for row in np.flatnonzero(~complete).tolist():
        groups.setdefault(present[row].tobytes(), []).append(row)
    for rows in [np.flatnonzero(complete), *map(np.array, groups.values())]:
        if len(rows):
            yield rows, present[rows[0]]


def _largest_rank(component: Component, pattern: Bools) -> tuple[int, Floats]:
    """Return the largest rank of the Jacobian of log p among the generic points, and a point that has it."""
    return component.once(("rank", pattern.tobytes()), partial(_find_largest_rank, component, pattern))


def _find_largest_rank(component: Component, pattern: Bools) -> tuple[int, Floats]:
    points = generic_points(component)
    best = (0, points[0])
    repeats = 0
    for point in points:
        jacobian = component.log_jacobian(point, pattern)
        if not jacobian.size or not np.isfinite(jacobian).all():
            continue
        singular_values = np.linalg.svdvals(jacobian)
        rank = int((singular_values > 1e-10 * max(1.0, singular_values[0])).sum())
        repeats = repeats + 1 if rank <= best[0] else 0
        if rank > best[0]:
            best = (rank, point)
        if rank == len(point) or repeats == 3:
            break
    return best


def require_feasible(compiled: CompiledModel) -> None:
    """Refuse inequalities that no point satisfies. The model itself can tell only for bounds and orders."""
    for component in compiled.components:
        if len(component.constraints):
            nothing = np.zeros((1, len(compiled.tree_of)))
            data = component.data(nothing, nothing)
            found = component.problem.descend(data, generic_points(component)[None], ROUGH_TOLERANCE, 1)
            if np.isinf(found.value).all():
                texts = [text for limit in compiled.parametrisation.limits for text in limit.reasons]
                consequence = "no values were found that keep every inequality and probability in range"
                raise conflict_error(texts, consequence) if texts else InputError(consequence)


def require_finite(solution: Solution, place: Callable[[int], str]) -> None:
    """Refuse counts that the model rules out. `place` begins a message about a row."""
    failed = np.flatnonzero(np.isinf(solution.statistic))
    if not len(failed):
        return
    compiled = solution.compiled
    row = int(failed[0])
    counts = solution.counts[row]
    names = np.array(compiled.model.categories)
    if np.isfinite(solution.value[row]):
        empty = names[(counts == 0) & (solution.totals[row] > 0)]
        raise InputError(
            f"{place(row)}a lambda of -1 or less cannot fit the count of 0 in {listing(empty)}; "
            "choose a larger lambda, or maximum likelihood"
        )
    require_feasible(compiled)
    for component in compiled.components:
        possible = (component.probabilities(generic_points(component)) > 0).any(axis=0)
        never = ~possible & (counts[component.categories] > 0)
        if never.any() and np.isfinite(component.box.upper - component.box.lower).all():
            raise InputError(
                f"{place(row)}the model rules out {listing(names[component.categories[never]])}, "
                "where there are observations; check the restrictions and the columns"
            )
    raise InputError(
        f"{place(row)}no starting point gave every observed category a probability above 0; "
        "check the equations, and give bounds to positive and real parameters, as in '200 < c < 900'"
    )
