"""Starting points that cover a box evenly."""

from typing import NamedTuple

import numpy as np

from mptkit.arrays import Floats


class Box(NamedTuple):
    lower: Floats
    upper: Floats
    lean: Floats  # 1 for an even spread; k spreads a variable as the largest of k even draws


def scatter(box: Box, count: int, rng: np.random.Generator) -> Floats:
    """A Latin hypercube (McKay, Beckman & Conover, 1979): each variable visits each of `count` strata."""
    shape = (count, len(box.lower))
    strata = rng.random(shape).argsort(axis=0)
    unit = (0.01 + 0.98 * (strata + rng.random(shape)) / count) ** (1 / box.lean)
    has_lower, has_upper = np.isfinite(box.lower), np.isfinite(box.upper)
    lower, upper = np.where(has_lower, box.lower, 0.0), np.where(has_upper, box.upper, 0.0)
    between: Floats = lower + (upper - lower) * unit
    if has_lower.all() and has_upper.all():
        return between
    # Without a bound, take the scale of z-scores and of their standard deviations.
    logit = 0.6 * np.log(unit / (1 - unit))
    beyond = np.where(has_lower, lower + np.exp(logit), np.where(has_upper, upper - np.exp(logit), logit))
    return np.where(has_lower & has_upper, between, beyond)
