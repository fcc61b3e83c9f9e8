"""Which estimates lie on the edge of what the model allows."""

from collections.abc import Mapping, Sequence

import numpy as np

from mptkit.arrays import Bools, Floats
from mptkit.model.expressions import Expression, evaluate, names, substitute
from mptkit.model.model import Model
from mptkit.model.specification import DOMAINS

TOUCHING = 1e-9


def _on_edge(model: Model, values: Mapping[str, Floats]) -> dict[str, Bools]:
    """For each free parameter, the rows in which it is at the end of its range or in an active inequality."""
    edge = {}
    for name in model.free_parameters:
        lower, upper = DOMAINS[model.spec.parameters[name].domain]
        edge[name] = (values[name] <= lower + TOUCHING) | (values[name] >= upper - TOUCHING)
    for limit in model.parametrisation.limits:
        active = evaluate(limit.gap, values) <= TOUCHING
        for name in set(names(limit.gap)):
            edge[name] = edge[name] | active
    return edge


def touching(
    model: Model, values: Mapping[str, Floats], quantities: Sequence[Expression], rows: int
) -> Bools:
    """For each row, the quantities that are computed from a parameter on the edge."""
    edge, result = _on_edge(model, values), np.zeros((rows, len(quantities)), bool)
    for k, quantity in enumerate(quantities):
        for name in set(names(substitute(quantity, model.parametrisation.solved))):
            result[:, k] |= edge[name]
    return result


def any_on_edge(model: Model, values: Mapping[str, Floats], rows: int) -> Bools:
    return np.asarray(np.any([np.zeros(rows, bool), *_on_edge(model, values).values()], axis=0))
