"""Who each row belongs to, where a person may have several."""

from itertools import groupby, islice

import numpy as np

from mptkit.arrays import Ints
from mptkit.data.counts import Counts
from mptkit.data.table import Coded, Table, combined
from mptkit.data.variables import MISSING
from mptkit.errors import InputError

_MOST_GROUPS = 12


def join_ids(table: Table, columns: list[str]) -> tuple[Table, str | None]:
    """The table and its id column. Several, such as a group and a number in it, join in a new one."""
    if len(columns) < 2:
        return table, columns[0] if columns else None
    positions = list(map(table.column, columns))
    name = ":".join(table.header[k] for k in positions)
    if name in table.header or not len(table):
        return table, name
    coded = [table.coded(position, filled=False) for position in positions]
    codes, first = combined([own.codes for own in coded])
    parts = zip(*(Coded(own.codes[first], own.labels).expand() for own in coded), strict=True)
    return table.with_column(name, Coded(codes, [":".join(own) * all(own) for own in parts]).expand()), name


def persons(data: Counts) -> list[str]:
    """Each row's label in the id column, which must exist."""
    return coded_persons(data).expand()


def coded_persons(data: Counts) -> Coded:
    table = data.others
    if data.id_column is None:
        raise InputError(
            f"{table.name} has no column id, subject or participant; name the one that identifies a person "
            "with `id`"
        )
    column = table.column(data.id_column)
    codes, labels = table.coded(column)
    if data.stacked and (missing := MISSING.intersection(labels)):
        raise table.fault(int((codes == labels.index(min(missing))).argmax()), column, "the id is missing")
    return Coded(codes, labels)


def refuse_row_counter(data: Counts, people: int) -> None:
    if data.stacked and people == len(data) > 1:
        raise InputError(
            f"in {data.others.name}, each value of '{data.id_name}' has a single row, so it numbers the "
            "rows; name the column that identifies a person with `id`"
        )


def restarting_column(data: Counts, person: Ints) -> str | None:
    """A column that splits the rows into blocks in which the same people appear afresh, if there is one.

    Conditions that were pasted together look so, but so do groups whose ids each begin at 1.
    """
    runs = np.count_nonzero(np.diff(person)) + 1
    if runs == person.max() + 1:
        return None
    for column, name in enumerate(data.others.header):
        changes = islice(groupby(map(str, data.others.columns[column])), _MOST_GROUPS, None)
        if name not in data.conditions and next(changes, None) is None:
            block = data.others.coded(column, filled=False).codes
            pairs = person * _MOST_GROUPS + block
            in_blocks = block[-1] > 0 and (np.diff(block) >= 0).all()
            if in_blocks and np.count_nonzero(np.diff(pairs)) + 1 == len(np.unique(pairs)):
                return name
    return None


def restarting_ids(id_name: str, column: str | None) -> list[str]:
    return [
        f"The same values of {id_name} appear afresh for each {column}, and are taken as the same people. If "
        f"they are different people, give both '{column}' and '{id_name}' as `id`."
    ] * bool(column)
