"""Rows of totals or means, which would be counted as further participants."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from mptkit.arrays import Bools, Floats
from mptkit.data.counts import Counts, label_column
from mptkit.data.table import Table, combined
from mptkit.data.variables import is_number
from mptkit.errors import InputError

_WORD = re.compile(
    r"(?<![a-z])((sub)?totals?|sums?|summe|gesamt\w*|ergebnis|all|overall|pooled|means?|average|mittelwert|sd)"
    r"(?![a-z])",
    re.I,
)
_SHORT = re.compile(r"m|mw|mdn|median|se|sem|std|n|σ|∑", re.I)  # only as an id: M may also be a sex
_MOST_CHECKED = 100


def refuse_summary_rows(values: Floats, others: Table, id_column: str | None) -> None:
    """A label alone is seldom enough, for a condition may be called "total": the numbers must agree too."""
    values = np.nan_to_num(values)
    marks = list(_marks(others, id_column))
    marked, odd = (np.any([np.zeros(len(values), bool), *(own[k] for own in marks)], axis=0) for k in (0, 1))
    ordinary = values[~marked]
    for row in np.flatnonzero(marked).tolist()[:_MOST_CHECKED] if len(ordinary) else ():
        own, before = values[row], np.flatnonzero(~marked[:row])
        start = np.flatnonzero(marked[: before[-1]]).max(initial=-1) + 1 if len(before) else row
        block = values[start:row][~marked[start:row]]
        if (
            any(_summarises(own, rows, roughly=odd[row]) for rows in (ordinary, block) if len(rows) > 1)
            or ((own % 1).any() and not (ordinary % 1).any())
            or (len(ordinary) > 1 and own.sum() >= 1.9 * ordinary.sum(axis=1).max())  # an outdated total
            or _is_no_person(others, id_column, row, marked)
        ):
            raise _refusal(others, row)
    for row in (len(values) - 1, 0) if np.count_nonzero(values.any(axis=1)) > 2 and len(values) > 3 else ():
        excess = 2 * values[row] - values.sum(axis=0)
        if (excess == 0 if others.numbers is None else excess >= 0).all() and values[row].sum() >= 50:
            raise _refusal(others, row)  # too many to agree by chance


def refuse_summary_people(data: Counts) -> None:
    """Where a row is one category's count, the totals have several rows under a label of their own."""
    table, named = data.others, data.tree_columns or ()
    coded = {k: table.coded(k, filled=False) for k, n in enumerate(table.header) if n not in named}
    keys = [
        own.codes
        for k, own in coded.items()
        if table.header[k] == data.id_column or any(map(_WORD.search, own.labels))
    ]
    if keys:
        person, first = combined(keys)
        trees = [k for k in range(len(table.header)) if k not in coded]
        refuse_summary_rows(data.sums(person), table.take(first).without(trees), data.id_column)


def _marks(others: Table, id_column: str | None) -> Iterator[tuple[Bools, Bools]]:
    """For each column, the rows that may be summaries, and those of them that are unlike any condition."""
    naming = label_column(others, id_column)
    index: Any = [np.asarray(others.index)] * (others.index is not None and others.numbers is None)
    for column, cells in enumerate([*others.columns, *index]):
        is_id, kind = column in (naming, len(others.columns)), getattr(cells, "dtype", np.dtype("O")).kind
        if kind in "iub" or (kind == "f" and not is_id):
            continue
        codes, labels = Table([""], [cells]).coded(0, filled=False)
        blank = np.array([not label for label in labels])[codes]
        worded = np.array([bool(_WORD.search(x) or (is_id and _SHORT.fullmatch(x))) for x in labels])[codes]
        blank &= is_id or (column == 0 and others.has_first_column and blank.mean() <= 0.4)
        trailing = np.logical_and.accumulate((blank | worded)[::-1])[::-1]
        if (blank | worded).mean() <= (0.75 if is_id else 0.5):
            yield (
                blank | worded,
                (blank | worded) & (is_id | trailing & blank | (np.bincount(codes)[codes] == 1)),
            )


def _summarises(own: Floats, rows: Floats, *, roughly: bool) -> bool:
    rounded = roughly and np.ptp(rows, axis=0).any() and np.abs(own - rows.mean(axis=0)).max() <= 0.5
    return bool(rounded or (own.any() and (own == rows.sum(axis=0)).all()))


def _is_no_person(others: Table, id_column: str | None, row: int, marked: Bools) -> bool:
    """Such a word among ids that are numbers, or after a selection, when the numbers need not agree."""
    if id_column is None:
        return False
    ids = np.array(others.texts(others.column(id_column)))
    if others.numbers is not None and len(ids[row]) > 3 and _WORD.fullmatch(ids[row]):
        return True
    return bool(_WORD.search(ids[row]) or _SHORT.fullmatch(ids[row])) and all(map(is_number, ids[~marked]))


def _refusal(others: Table, row: int) -> InputError:
    return InputError(f"{others.place(row)} is the sum or mean of other rows; remove or `exclude` it")
