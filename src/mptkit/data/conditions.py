"""Data in which a column names the condition of each row, for a model with copies over that factor."""

from collections.abc import Mapping, Sequence

import numpy as np

from mptkit.arrays import Floats
from mptkit.data.table import Table
from mptkit.errors import InputError, listing, unknown
from mptkit.model.specification import Specification, Tree


def assign_conditions(
    values: Floats,
    spec: Specification,
    table: Table,
    conditions: Mapping[str, int],
    persons: Sequence[str] | None,
) -> Floats:
    """Give each row's counts to the copies for its condition, and 0 to the other copies.

    A tree that is not copied over a factor takes the counts of all its levels, and may be left empty in some.
    """
    labels = {factor: np.array(table.labels(column)) for factor, column in conditions.items()}
    for factor, own in labels.items():
        strange = np.flatnonzero(~np.isin(own, spec.factors[factor]))
        if len(strange):
            row = int(strange[0])
            raise table.fault(row, conditions[factor], unknown("level", str(own[row]), spec.factors[factor]))
    result, first = np.zeros(values.shape), 0
    for tree in spec.trees:
        span, levels = slice(first, first + len(tree.categories)), dict(tree.levels)
        first = span.stop
        rows = np.all(
            [np.ones(len(values), bool), *(labels[f] == levels[f] for f in labels if f in levels)], axis=0
        )
        across = [factor for factor in labels if factor not in levels]
        if across:
            rows &= ~np.isnan(values[:, span]).all(axis=1)
        result[rows, span] = values[rows, span]
        for factor in across:
            _refuse_repeats(result[:, span], tree, factor, labels[factor].tolist(), persons, table)
    return result


def _refuse_repeats(
    counts: Floats,
    tree: Tree,
    factor: str,
    labels: Sequence[str],
    persons: Sequence[str] | None,
    table: Table,
) -> None:
    """The same counts under every level were collected once and typed twice."""
    by_level: dict[str, list[tuple[str, bytes]]] = {}
    for row in np.flatnonzero(counts.any(axis=1)).tolist():
        by_level.setdefault(labels[row], []).append((persons[row] if persons else "", counts[row].tobytes()))
    if len(by_level) > 1 and len({tuple(sorted(rows)) for rows in by_level.values()}) == 1:
        raise InputError(
            f"in {table.name}, tree '{tree.name}' has the same counts at {factor} {listing(by_level)}, "
            "so they would be counted more than once; keep them at one level and leave the others empty"
        )
