"""The outcomes of free-then-cued recall, as the twelve categories of the lag model."""

import math
from dataclasses import replace
from typing import Any

import pandas as pd

from mptkit.api.reading import read_data, read_design
from mptkit.api.sources import open_with
from mptkit.catalog import encoding_maintenance_retrieval
from mptkit.data.counts import Counts
from mptkit.data.table import Table
from mptkit.errors import InputError, MismatchError, excerpt

_CORRECT = {"1": 0, "true": 0, "yes": 0, "correct": 0, "0": 1, "false": 1, "no": 1, "incorrect": 1}
_WORDS = {"2": 0, "both": 0, "1": 1, "one": 1, "0": 2, "neither": 2, "none": 2}
_OUTCOMES, _CODES = ("practice", "cued", "free"), (_CORRECT, _CORRECT, _WORDS)
_EXPECTED = (
    "a row for each word pair has practice and cued (1 for correct cued recall in practice and in the final "
    "test, else 0), and free (2, 1 or 0 words in final free recall)"
)


def code_recall(
    data: Any, *, practice: str = "practice", cued: str = "cued", free: str = "free"
) -> pd.DataFrame:
    """The data with a column `event`, E1 to E12, in place of the three outcomes.

    Args:
        data: A file or dataframe with a row for each word pair of each person.
        practice: The column of cued recall at the end of practice: 1 or 0, true or false, or yes or no.
        cued: That of final cued recall.
        free: That of the words of the pair in final free recall: 2, 1 or 0, or both, one or neither.
    """
    table = open_with(data, [practice, cued, free], _EXPECTED).table
    columns = [table.column(name) for name in (practice, cued, free)]
    if len(set(columns)) < 3:
        raise InputError("practice, cued and free must be three different columns")
    for column, codes in zip(columns, _CODES, strict=True):
        for row, label in enumerate(table.labels(column)):
            if label.lower() not in codes:
                raise table.fault(row, column, f"{excerpt(label)} is none of {', '.join(codes)}")
    return pd.DataFrame(table.without(columns).as_columns() | {"event": _events(table, columns)})


def read_recall(data: Any, **layout: Any) -> Counts:
    """Counts of E1 to E12, from such counts or from outcomes as `code_recall` takes them."""
    model = encoding_maintenance_retrieval()
    try:
        opened = open_with(data, _OUTCOMES, _EXPECTED, layout.get("sheet"))
    except MismatchError:
        return read_design(data, [model], f"Or else {_EXPECTED}.", **layout)[1]
    columns, name = list(map(opened.table.column, _OUTCOMES)), "/".join(_OUTCOMES)
    table = opened.table.without(columns).with_column(name, _events(opened.table, columns))
    layout["response"] = name
    return read_data(replace(opened, table=table), model, **layout)


def _events(table: Table, columns: list[int]) -> list[str]:
    """Outcomes that make no event stay as they were written."""
    outcomes = list(zip(*map(table.texts, columns), strict=True))
    events = {}
    for own in set(outcomes):
        first, second, words = (codes.get(x.lower(), math.nan) for codes, x in zip(_CODES, own, strict=True))
        number = 1 + 6 * first + 3 * second + words
        events[own] = "/".join(own) if math.isnan(number) else f"E{number}"
    return [events[own] for own in outcomes]
