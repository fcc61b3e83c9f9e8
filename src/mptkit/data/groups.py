"""Pooling rows, altogether or by the values of some columns."""

from collections.abc import Sequence
from typing import NamedTuple

from mptkit.arrays import Floats
from mptkit.data.counts import Counts, sum_by
from mptkit.errors import InputError
from mptkit.model.copies import make_copies
from mptkit.model.model import Model

MAX_GROUPS = 1000


class Group(NamedTuple):
    labels: tuple[str, ...]
    trees: range  # of the joint model


class Pooled(NamedTuple):
    model: Model  # with a copy for each group
    counts: Floats  # one row
    factors: tuple[str, ...]
    groups: list[Group]


def pool(model: Model, data: Counts, by: Sequence[str], shared: Sequence[str]) -> Pooled:
    """Groups are the combinations of values that occur, in order of appearance."""
    if not by:
        if shared:
            raise InputError("`shared` names the parameters that groups have in common, so it needs `by`")
        return Pooled(model, data.values.sum(axis=0, keepdims=True), (), [])
    for factor in by:
        if factor in model.spec.factors or by.count(factor) > 1:
            raise InputError(f"the model would be copied over '{factor}' twice")
    keys = list(zip(*(data.others.labels(data.others.column(factor)) for factor in by), strict=True))
    sums, first = sum_by(data.values, keys)
    if len(first) > MAX_GROUPS:
        raise InputError(
            f"there are {len(first)} groups, and the limit is {MAX_GROUPS}; fit each row instead"
        )
    cells = [tuple(zip(by, keys[row], strict=True)) for row in first]
    size = len(model.trees)
    groups = [Group(keys[row], range(g * size, (g + 1) * size)) for g, row in enumerate(first)]
    return Pooled(Model(make_copies(model.spec, cells, None, shared)), sums.reshape(1, -1), tuple(by), groups)
