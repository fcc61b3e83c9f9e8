"""A point of a model, from values that a user gives by name."""

import math
from collections.abc import Mapping
from numbers import Real

from mptkit.errors import InputError, listing, unknown
from mptkit.model.coordinates import Parametrisation
from mptkit.model.expressions import evaluate
from mptkit.model.specification import DOMAINS, Specification

_ROUNDING = 1e-8


def complete_point(
    spec: Specification, box: Parametrisation, values: Mapping[str, float]
) -> dict[str, float]:
    """Every parameter's value. Each free one must be given, under any of its names."""
    if not hasattr(values, "items"):
        raise InputError("give the values by name, as in {'d': 0.6, 'g': 0.5}")
    point: dict[str, float] = {}
    for name, value in values.items():
        if name not in spec.parameters:
            raise InputError(unknown("parameter", str(name), spec.parameters))
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"the value of {name}, {value!r}, is not a number")
        lower, upper = DOMAINS[spec.parameters[name].domain]
        if not lower <= value <= upper:
            raise InputError(f"{value} is outside the range of {name}, [{lower:g}, {upper:g}]")
        same = box.solved.get(name)
        point[same if isinstance(same, str) else name] = value
    if missing := [name for name in box.free if name not in point]:
        raise InputError(f"no value was given for {listing(missing)}")
    point |= {name: evaluate(expression, point) for name, expression in box.solved.items()}
    broken = [f"the restriction on {name}" for name, v in values.items() if abs(point[name] - v) > _ROUNDING]
    broken += [limit.meaning for limit in box.limits if evaluate(limit.gap, point) < -_ROUNDING]
    if broken:
        raise InputError(f"these values do not keep {listing(broken)}")
    return point
