"""`Counts`, and their making from a table with a column for each category."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mptkit.arrays import Floats
from mptkit.data.conditions import assign_conditions
from mptkit.data.matching import match_columns
from mptkit.data.table import Table
from mptkit.errors import InputError
from mptkit.model.specification import Specification

ID_NAMES = ("id", "subject", "participant")

_SUMMARY = re.compile(
    r"|(grand )?totals?|sums?|summe|gesamt|all|overall|pooled|mean|average|mittelwert", re.I
)


@dataclass(frozen=True, repr=False, eq=False)
class Counts:
    """Response counts: a row for each participant or group, and a column for each category of a model."""

    values: Floats
    categories: tuple[str, ...]
    ids: Sequence[Any]
    id_name: str
    others: Table  # the columns that are not counts, row for row

    def __post_init__(self) -> None:
        self.values.flags.writeable = False

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return f"<Counts: {len(self)} rows, {len(self.categories)} categories>"


def tabulate(table: Table, spec: Specification, id_column: str | None) -> Counts:
    columns, conditions = match_columns(spec, table)
    if not len(table):
        raise InputError(f"{table.name} has no rows of counts")
    read = {column: table.counts(column) for column in dict.fromkeys(columns)}
    values = np.column_stack([read[column] for column in columns])
    rest = [column for column in range(len(table.header)) if column not in read]
    others = replace(table, header=[table.header[i] for i in rest], columns=[table.columns[i] for i in rest])
    named = [id_column] if id_column is not None else [name for name in ID_NAMES if others.find(name)]
    identifier = others.column(named[0]) if named else None
    _refuse_summary_row(values, others)

    if conditions:
        persons = None if identifier is None else others.labels(identifier)
        values = assign_conditions(values, spec, table, conditions, persons)
    if np.isnan(values).any():
        row, category = np.argwhere(np.isnan(values))[0]
        raise table.fault(int(row), columns[category], "the cell is empty; write 0 for no observations")
    if conditions and identifier is not None:
        values, others = _one_row_a_person(values, others, identifier)
        identifier = others.column(named[0])
    return Counts(values, spec.categories, *_ids(others, identifier, len(values)), others)


def sum_by(values: Floats, keys: Sequence[object]) -> tuple[Floats, list[int]]:
    """The sum of the rows for each key, in order of appearance, and the first row that has each."""
    first: dict[object, int] = {}
    leader = np.array([first.setdefault(key, row) for row, key in enumerate(keys)])
    sums = np.zeros((len(first), values.shape[1]))
    np.add.at(sums, np.searchsorted(list(first.values()), leader), values)
    return sums, list(first.values())


def _one_row_a_person(values: Floats, others: Table, identifier: int) -> tuple[Floats, Table]:
    """Join each person's conditions. Of the other columns, those that are constant within persons stay."""
    persons = others.labels(identifier)
    sums, first = sum_by(values, persons)
    kept = [
        i
        for i, cells in enumerate(others.columns)
        if len({*zip(persons, map(str, cells), strict=True)}) == len(first)
    ]
    columns = [[others.columns[i][row] for row in first] for i in kept]
    lines = None if others.lines is None else [others.lines[row] for row in first]
    return sums, Table([others.header[i] for i in kept], columns, others.source, lines)


def _ids(others: Table, identifier: int | None, rows: int) -> tuple[Sequence[Any], str]:
    """The id column, else a dataframe's index, else a first column that tells rows apart, else 1, 2, ..."""
    if identifier is None and others.index is None and others.columns:
        identifier = 0 if len(set(map(str, others.columns[0]))) == rows else None
    if identifier is None:
        return range(1, rows + 1) if others.index is None else others.index, "id"
    cells = others.columns[identifier]
    return [cell.strip() for cell in cells] if others.lines else cells, others.header[identifier] or "id"


def _refuse_summary_row(values: Floats, others: Table) -> None:
    """A first or last row of totals or means would be counted as one more participant."""
    rows = len(values)
    for row in (rows - 1, 0) if rows > 2 else ():
        own = np.nan_to_num(values[row])
        rest = np.nansum(values, axis=0) - own
        is_sum = (own == rest).all() and np.count_nonzero(values.any(axis=1)) > 2
        if not is_sum and np.abs(own - rest / (rows - 1)).max() > 0.05:
            continue
        labels = [str(cells[row]).strip() for cells in others.columns]
        says_so = any(
            _SUMMARY.fullmatch(label.rstrip(":"))
            for label in (labels[:1] if is_sum else filter(None, labels))
        )
        if says_so or (is_sum and rows > 3):
            raise InputError(
                f"{others.place(row)} is the {'sum' if is_sum else 'mean'} of the other rows; remove it"
            )
