"""Writing tables as CSV and as Excel workbooks. A text never becomes a formula."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

from mptkit.arrays import Columns
from mptkit.data.table import FORMULA_SIGNS
from mptkit.data.variables import is_number
from mptkit.errors import InputError

_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_LETTERS = 2**20, 2**14, 2**15 - 1


def write_csv(file: BinaryIO, columns: Columns, delimiter: str = ",") -> None:
    """In UTF-8. Only text beyond ASCII gets the byte-order mark, which Excel needs and old R misreads."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_MINIMAL)
    writer.writerow(map(_csv_cell, columns))
    writer.writerows(zip(*(map(_csv_cell, own) for own in columns.values()), strict=True))
    whole = text.getvalue()
    file.write(whole.encode("utf-8" if whole.isascii() else "utf-8-sig", errors="replace"))


def write_workbook(file: BinaryIO, tables: Mapping[str, Columns]) -> None:
    import xlsxwriter

    options = {"in_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    book = xlsxwriter.Workbook(file, options)
    bold = book.add_format({"bold": True})
    for name, columns in zip(_sheet_names(tables), tables.values(), strict=True):
        if len(columns) > _EXCEL_COLUMNS or any(len(own) >= _EXCEL_ROWS for own in columns.values()):
            raise InputError(
                f"the table '{name}' has more rows or columns than Excel holds; write a CSV file"
            )
        sheet = book.add_worksheet(name)
        sheet.freeze_panes(1, 0)
        for column, (header, cells) in enumerate(columns.items()):
            sheet.set_column(column, column, min(max(len(str(own)) for own in [header, *cells[:50]]) + 2, 40))
            for row, cell in enumerate([header, *cells]):
                if isinstance(cell, bool):
                    sheet.write_boolean(row, column, cell)
                elif isinstance(cell, int | float) and math.isfinite(cell):
                    sheet.write_number(row, column, cell)
                elif len(text := _text(cell)) > _EXCEL_LETTERS:
                    raise InputError(f"a cell of '{header}' has more text than Excel holds; write a CSV file")
                elif text:
                    sheet.write_string(row, column, text, None if row else bold)
    book.close()


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return "" if math.isnan(cell) else repr(float(cell)).removesuffix(".0")
    return "" if cell is None else str(cell)


def _csv_cell(cell: Any) -> str:
    """A spreadsheet computes even a quoted cell that begins with =, unless an apostrophe comes first."""
    text = _text(cell).replace("\r", "\n")
    risky = isinstance(cell, str) and text.lstrip().startswith(FORMULA_SIGNS) and not is_number(text)
    return "'" + text.lstrip() if risky else text


def _sheet_names(names: Iterable[str]) -> list[str]:
    result: list[str] = []
    for number, name in enumerate(names, 1):
        short = re.sub(r"[\[\]:*?/\\'\x00-\x1f]", " ", name).strip()[:31] or "table"
        taken = short.casefold() in [*map(str.casefold, result), "history"]
        result.append(f"{short[:25]} {number}" if taken else short)
    return result
