"""Rows of totals or means, which would be counted as further participants."""

import re
from typing import Any, NamedTuple

import numpy as np

from mptkit.arrays import Bools, Floats
from mptkit.data.counts import Counts
from mptkit.data.table import Table, combined
from mptkit.data.variables import is_number
from mptkit.errors import InputError

# Such a word may have a few others beside it, as in "young Total" or "Mean (N = 40)".
_WORD = r"(sub)?totals?|sums?|summe|gesamt|(gesamt)?ergebnis|overall|pooled|means?|average|mittelwert"
_SUMMARY = re.compile(rf"(.{{0,25}}\s)?({_WORD})([\s:(].{{0,25}})?|(all|sd):?", re.I)
_INITIALS = re.compile(r"(m|mw|mdn|median|se|sem|std|n|σ|∑):?", re.I)  # only as an id: M may also be a sex
_MOST_CHECKED = 100


class _Marks(NamedTuple):
    marked: Bools  # the rows that may be summaries
    nameless: Bools  # those of them that nothing names as a person or a condition


def refuse_summary_rows(values: Floats, others: Table, id_column: str | None) -> None:
    """A label alone is seldom enough, for a condition may be called "total": the numbers must agree too."""
    values, (marked, nameless) = np.nan_to_num(values), _marks(others, id_column, len(values))
    ordinary, last = values[~marked], np.flatnonzero(~marked).max(initial=-1)
    for row in np.flatnonzero(marked).tolist()[:_MOST_CHECKED] if len(ordinary) else ():
        own, before = values[row], np.flatnonzero(~marked[:row])
        start = np.flatnonzero(marked[: before[-1]]).max(initial=-1) + 1 if len(before) else row
        block, rounding = values[start:row][~marked[start:row]], 0.5 if nameless[row] and row > last else 0
        if any(_summarises(own, rows, rounding) for rows in (ordinary, block) if len(rows) > 1) or (
            nameless[row] and (_is_unlike(own, ordinary) or _is_no_id(others, id_column, row, marked))
        ):
            raise _refusal(others, row)
    if np.count_nonzero(values.any(axis=1)) > 2 and len(values) > 3:
        row = int(values.sum(axis=1).argmax())  # a total is the largest, whatever its label and place
        excess = 2 * values[row] - values.sum(axis=0)
        partial = others.numbers is not None and id_column is None  # it may include rows that were left out
        if (excess >= 0 if partial else excess == 0).all() and values[row].sum() >= 50:
            raise _refusal(others, row)  # too many to agree by chance


def refuse_summary_people(data: Counts) -> None:
    """Where a row is one category's count, the totals have several rows under a label of their own."""
    table, named = data.others, data.tree_columns or ()
    coded = {k: table.coded(k, filled=False) for k, n in enumerate(table.header) if n not in named}
    keys = [
        own.codes
        for k, own in coded.items()
        if table.header[k] == data.id_column or any(map(_SUMMARY.fullmatch, own.labels))
    ]
    if keys:
        person, first = combined(keys)
        trees = [k for k in range(len(table.header)) if k not in coded]
        refuse_summary_rows(data.sums(person), table.take(first).without(trees), data.id_column)


def _marks(others: Table, id_column: str | None, rows: int) -> _Marks:
    """By a word in any column or in a dataframe's index, or by an empty id or first cell."""
    marks = _Marks(*np.zeros((2, rows), bool))
    index: Any = [np.asarray(others.index)] * (others.index is not None and others.numbers is None)
    ids = [len(others.columns), None if id_column is None else others.column(id_column)]
    for column, cells in enumerate([*others.columns, *index]):
        first, kind = column == 0 and others.has_first_column, getattr(cells, "dtype", np.dtype("O")).kind
        if kind in "iub" or (kind == "f" and column not in ids) or (kind == "O" and _all_digits(cells)):
            continue
        codes, labels = Table([""], [cells]).coded(0, filled=False)
        rare = np.bincount(codes)[codes] == 1
        blank, worded, initials = (
            np.array([bool(test(label)) for label in labels])[codes]
            for test in ("".__eq__, _SUMMARY.fullmatch, _INITIALS.fullmatch)
        )
        own = worded | (blank | initials if column in ids else first & (blank | initials & rare))
        if own.mean() <= (0.75 if column in ids else 0.5):
            marks.marked[own] = True
            marks.nameless[own & (column in ids or (id_column is None and (rare | blank)))] = True
    return marks


def _all_digits(cells: Any) -> bool:
    return all(isinstance(cell, str) and cell.isdigit() for cell in cells)


def _summarises(own: Floats, rows: Floats, rounding: float) -> bool:
    """A mean that was rounded to whole numbers may also be a person's counts."""
    gap = np.abs(own - rows.mean(axis=0)).max() if np.ptp(rows, axis=0).any() else np.inf
    is_mean = gap <= 0.051 if (own % 1).any() else rounding and gap <= rounding
    return bool(is_mean or (own.any() and (own == rows.sum(axis=0)).all()))


def _is_unlike(own: Floats, ordinary: Floats) -> bool:
    """As is a total that is out of date, or an SD."""
    large = len(ordinary) > 1 and own.sum() >= 1.9 * ordinary.sum(axis=1).max()
    return bool(large or ((own % 1).any() and not (ordinary % 1).any()))


def _is_no_id(others: Table, id_column: str | None, row: int, marked: Bools) -> bool:
    """A word among ids that are numbers, or after a selection, when the counts need not agree."""
    if id_column is None:
        return False
    ids = np.array(others.texts(others.column(id_column)))
    selected = others.numbers is not None and len(ids[row]) > 3
    return bool(ids[row]) and not is_number(ids[row]) and (selected or all(map(is_number, ids[~marked])))


def _refusal(others: Table, row: int) -> InputError:
    return InputError(
        f"{others.place(row)} is the sum or mean of other rows; remove or `exclude` it. If it is a person, "
        "give them an id like the others'"
    )
