"""What can be known of a model before there are data."""

from typing import NamedTuple

import numpy as np

from mptkit.likelihood.admissibility import require_feasible
from mptkit.likelihood.identification import dimensions, unidentified
from mptkit.likelihood.objectives import LIKELIHOOD
from mptkit.likelihood.plan import Plan
from mptkit.model.model import Model


class Identifiability(NamedTuple):
    rank: int
    df: int
    df_nominal: int
    unidentified: tuple[str, ...]


def examine(model: Model) -> Identifiability:
    plan, names = Plan(model, LIKELIHOOD), model.parameters
    require_feasible(plan)
    every_tree = np.ones((1, len(model.categories)), bool)
    rank, df, df_nominal, _ = dimensions(plan, every_tree)
    lost = unidentified(plan.parts_of(names), every_tree, len(names))[0]
    return Identifiability(
        int(rank[0]), int(df[0]), int(df_nominal[0]), tuple(names[k] for k in np.flatnonzero(lost))
    )
