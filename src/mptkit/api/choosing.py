"""Which rows of a table are read, and which covariates they get."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mptkit.data.counts import row_labels
from mptkit.data.joining import join_by_id, join_by_position
from mptkit.data.selection import exclude_people, keep_rows
from mptkit.data.table import Table


class Choice(NamedTuple):
    ids: list[str]  # the columns as they were given
    keep: Mapping[str, Any]
    excluded: list[str]
    covariates: Table | None = None
    join: str = "id"

    def applied(self, table: Table, id_column: str | None, counts: list[int]) -> tuple[Table, list[str]]:
        """The table and notes on it. Positions are those of all people, but ids need exist only if kept."""
        covariates, notes = self.covariates, list[str]()
        if covariates is not None and self.join == "position":
            table, notes = join_by_position(table, covariates, id_column)
        later = {
            k: v for k, v in self.keep.items() if covariates and covariates.find(k) and not table.find(k)
        }
        if self.excluded:
            labels = row_labels(table.without(counts), id_column, len(table))
            table, said = exclude_people(table, labels, self.excluded)
            notes += said
        table, said = keep_rows(table, {k: v for k, v in self.keep.items() if k not in later})
        if covariates is not None and self.join == "id":
            table = join_by_id(table, covariates, id_column, self.ids)
        table, more = keep_rows(table, later)
        return table, notes + said + more
