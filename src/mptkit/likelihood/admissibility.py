"""Says why a model cannot be fitted to some counts at all."""

from collections.abc import Callable

import numpy as np

from mptkit.engine.problem import ROUGH
from mptkit.errors import InputError, listing
from mptkit.likelihood.identification import generic_points
from mptkit.likelihood.plan import Plan
from mptkit.likelihood.solution import Solution
from mptkit.model.equalities import conflict


def require_feasible(plan: Plan) -> None:
    """Refuse inequalities that no point satisfies. The model itself can tell only for bounds and orders."""
    for part in plan.parts:
        if len(part.constraints):
            nothing = np.zeros((1, len(plan.tree_of)))
            found = part.problem.descend(part.data(nothing, nothing), generic_points(part)[None], ROUGH, 1)
            if np.isinf(found.value).all():
                texts = [text for limit in plan.parametrisation.limits for text in limit.reasons]
                consequence = "no values were found that keep every inequality and probability in range"
                raise conflict(texts, consequence) if texts else InputError(consequence)


def require_finite(solution: Solution, place: Callable[[int], str]) -> None:
    """Refuse counts that the model rules out. `place` begins a message about a row."""
    failed = np.flatnonzero(np.isinf(solution.statistic))
    if not len(failed):
        return
    plan, row = solution.plan, int(failed[0])
    counts, names = solution.counts[row], np.array(plan.model.categories)
    if np.isfinite(solution.value[row]):
        empty = names[(counts == 0) & (solution.totals[row] > 0)]
        raise InputError(f"{place(row)}a lambda of -1 or less cannot fit the count of 0 in {listing(empty)}")
    require_feasible(plan)
    for part in plan.parts:
        never = ~(part.probabilities(generic_points(part)) > 0).any(axis=0) & (counts[part.categories] > 0)
        if never.any() and np.isfinite(part.box.upper - part.box.lower).all():
            raise InputError(
                f"{place(row)}the model rules out {listing(names[part.categories[never]])}, "
                "where there are observations; check the restrictions and the columns"
            )
    raise InputError(
        f"{place(row)}no starting point gave every observed category a probability above 0; "
        "check the equations, and give bounds to positive and real parameters, as in '200 < c < 900'"
    )
