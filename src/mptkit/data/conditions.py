"""Data in which a column names the condition of each row, for a model with copies over that factor."""

from collections.abc import Sequence

import numpy as np

from mptkit.arrays import Floats
from mptkit.data.table import Table
from mptkit.errors import InputError, unknown
from mptkit.model.specification import Specification, Tree


def assign_conditions(
    values: Floats, spec: Specification, others: Table, factors: Sequence[str], id_column: str | None
) -> Floats:
    """Give each row's counts to the copies for its condition, and 0 to the other copies.

    A tree that is not copied over a factor takes the counts of all its levels, and may be left empty in some.
    """
    labels = {factor: np.array(others.labels(others.column(factor))) for factor in factors}
    for factor, own in labels.items():
        strange = np.flatnonzero(~np.isin(own, spec.factors[factor]))
        if len(strange):
            row = int(strange[0])
            raise others.fault(row, others.column(factor), unknown("level", own[row], spec.factors[factor]))
    result, first = np.zeros(values.shape), 0
    for tree in spec.trees:
        span, levels = slice(first, first + len(tree.categories)), dict(tree.levels)
        first = span.stop
        rows = np.ones(len(values), bool)
        for factor, own in labels.items():
            rows &= own == levels[factor] if factor in levels else ~np.isnan(values[:, span]).all(axis=1)
        result[rows, span] = values[rows, span]
        refuse_repeats(result[:, span], tree, others, factors, id_column)
    return result


def refuse_repeats(
    counts: Floats, tree: Tree, others: Table, factors: Sequence[str], id_column: str | None
) -> None:
    """`counts` has the tree's, for each row of `others`."""
    for factor in (factor for factor in factors if factor not in dict(tree.levels)):
        if _repeated(counts, others, others.column(factor), id_column):
            raise InputError(
                f"in {others.name}, tree '{tree.name}' has the same counts at each {factor}, so they "
                "would be counted more than once; put them at one level and leave the others empty"
            )


def _repeated(counts: Floats, others: Table, factor: int, id_column: str | None) -> bool:
    """Whether most people, or groups, that have counts at several levels have the same ones at each.

    For a few that can be chance.
    """
    naming = range(len(others.header)) if id_column is None else [others.column(id_column)]
    owners: dict[tuple[str, ...], dict[str, list[bytes]]] = {}
    levels = others.texts(factor)
    for row in np.flatnonzero(counts.any(axis=1)).tolist():
        owner = tuple(str(others.columns[column][row]) for column in naming if column != factor)
        owners.setdefault(owner, {}).setdefault(levels[row], []).append(counts[row].tobytes())
    same = [
        len({tuple(sorted(rows)) for rows in own.values()}) == 1 for own in owners.values() if len(own) > 1
    ]
    return 2 * sum(same) > len(same)
