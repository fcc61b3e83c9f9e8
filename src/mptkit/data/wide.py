"""Data with a column for each category."""

import numpy as np

from mptkit.data.conditions import assign_conditions
from mptkit.data.counts import Counts, Origin
from mptkit.data.summaries import refuse_summary_rows
from mptkit.data.table import Table
from mptkit.errors import InputError, listing
from mptkit.model.specification import Specification


def tabulate(
    table: Table, spec: Specification, id_column: str | None, columns: list[int], conditions: tuple[str, ...]
) -> Counts:
    """`columns` has that of each category, and `conditions` the factors whose levels stand in the rows."""
    if not len(table):
        raise InputError(f"{table.name} has no rows of counts")
    read = {column: table.counts(column) for column in dict.fromkeys(columns)}
    values = np.column_stack([read[column] for column in columns])
    empty, notes = np.isnan(values).all(axis=1), []
    if empty.any() and not empty.all():  # such as a footnote, or someone who did not take part
        notes.append(
            f"Skipped, as without counts: {listing(map(table.place, np.flatnonzero(empty).tolist()), 5)}."
        )
        table, values = table.take(np.flatnonzero(~empty)), values[~empty]
    others = table.without(read)
    refuse_summary_rows(values, others, id_column)
    if conditions:
        values = assign_conditions(values, spec, others, conditions, id_column)
    if np.isnan(values).any():
        row, category = np.argwhere(np.isnan(values))[0]
        raise table.fault(
            int(row),
            columns[category],
            "the cell is empty or NaN; write 0 if there were no such responses, or `exclude` the person",
        )
    return Counts(values, spec, others, id_column, conditions, origin=Origin(notes=tuple(notes)))
