"""`Counts` as the columns of a table again, in each of the three layouts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mptkit.arrays import Columns, Floats, Ints
from mptkit.data.counts import Counts, Tally, label_column
from mptkit.data.table import Coded, combined
from mptkit.errors import InputError

LAYOUTS = ("wide", "long", "trials")
MAX_TRIALS = 10_000_000


def by_row(data: Counts, by: Sequence[str]) -> tuple[Columns, Floats]:
    """The counts of each person in each cell of `by`, and the other columns that have one value there."""
    table = data.others
    if not data.stacked and not (data.id_column and (data.conditions or by)):
        return _others(data, np.arange(len(data))), data.values
    keys = [table.coded(table.column(name)).codes for name in [*filter(None, [data.id_column]), *by]]
    row, first = combined(keys or [np.zeros(len(data), np.int64)])
    return _others(data, first, row), data.sums(row)


def wide(data: Counts, by: Sequence[str], categories: Sequence[str], order: Sequence[int]) -> Columns:
    others, values = by_row(data, by)
    return _joined(others, {categories[k]: values[:, k].tolist() for k in order})


def stacked(
    data: Counts, by: Sequence[str], trees: Sequence[str], categories: Sequence[str], layout: str
) -> Columns:
    """Trials that were read as such keep their order and all their columns."""
    if isinstance(data.cells, Tally) and layout == "trials":
        others, row, (category, weight) = (
            _others(data, np.arange(len(data))),
            np.arange(len(data)),
            data.cells,
        )
    else:
        others, values = by_row(data, by)
        row, category = np.indices(values.shape).reshape(2, -1)
        weight = values.ravel()
        others = (
            others
            if data.id_column or data.stacked or "id" in others
            else {"id": list(range(1, len(values) + 1))} | others
        )
    if layout == "trials":
        if (weight % 1).any() or weight.sum() > MAX_TRIALS:
            raise InputError(f"a row for each trial needs whole counts, and at most {MAX_TRIALS:,} in all")
        row, category = (np.repeat(own, weight.astype(np.int64)) for own in (row, category))
    tree_of = np.repeat(np.arange(len(trees)), [len(tree.categories) for tree in data.spec.trees])
    named: Columns = {"tree": Coded(tree_of[category], list(trees)).expand()}
    named["response"] = Coded(category, list(categories)).expand()
    kept = {name: list(np.array(own, object)[row]) for name, own in others.items()}
    return _joined(kept, named | ({"count": weight.tolist()} if layout == "long" else {}))


def _others(data: Counts, rows: Ints, owner: Ints | None = None) -> Columns:
    """With `owner`, each row's place among the `rows`, a column that varies within one is left out."""
    table, result = data.others, dict[str, list[Any]]()
    for column, name in enumerate(table.header):
        codes, labels = table.coded(column, filled=False)
        naming = name in (*(data.tree_columns or ()), *data.conditions)
        if any(labels) and not naming and (owner is None or (codes == codes[rows][owner]).all()):
            key = name or ("id" if not column and data.id_column is None else f"column {column + 1}")
            is_id = column == label_column(table, data.id_column) and not all(map(str.isdigit, labels))
            typed = labels if is_id else _typed(labels, table.delimiter)
            result[key + "_" * (key in result)] = Coded(codes[rows], typed).expand()
    if table.index is not None and data.id_column is None and not data.stacked and data.ids is table.index:
        result = {"id": list(map(str, np.asarray(table.index, object)[rows]))} | result
    return result


def _typed(labels: list[str], delimiter: str) -> list[Any]:
    """Numbers as such, unless a label such as 007 would be changed."""
    texts = labels if delimiter == "," else [label.replace(",", ".") for label in labels]
    try:
        numbers = [float(text) if text else None for text in texts]
    except ValueError:
        return labels
    exact = (
        n is None or (np.isfinite(n) and ("." in t or t == f"{n:.0f}") and len(t) < 25)
        for n, t in zip(numbers, texts, strict=True)
    )
    return numbers if all(exact) and len(set(numbers)) == len(labels) else labels


def _joined(others: Columns, counts: Columns) -> Columns:
    taken = {name.casefold() for name in counts}
    return {name + "_" * (name.casefold() in taken): own for name, own in others.items()} | counts
