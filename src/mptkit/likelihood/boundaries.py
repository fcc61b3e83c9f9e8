"""Which estimates lie on the edge of what the model allows."""

from collections.abc import Mapping

import numpy as np

from mptkit.arrays import Bools, Floats
from mptkit.model.expressions import evaluate, names
from mptkit.model.model import Model
from mptkit.model.specification import DOMAINS

TOUCHING = 1e-9


def on_edge(model: Model, values: Mapping[str, Floats]) -> dict[str, Bools]:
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


def any_on_edge(model: Model, values: Mapping[str, Floats], rows: int) -> Bools:
    return np.asarray(np.any([np.zeros(rows, bool), *on_edge(model, values).values()], axis=0))
