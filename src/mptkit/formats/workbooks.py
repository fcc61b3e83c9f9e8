"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from mptkit.data.packed import Packed
from mptkit.data.table import Table
from mptkit.errors import InputError, excerpt, listing, unknown
from mptkit.formats.files import MAX_DATA_BYTES, MEGABYTE
from mptkit.formats.header import WITHIN, Header, Row, Wanted, likely_header, named_header
from mptkit.model.names import label_of

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_CELLS = 20_000_000  # in the rectangle that a sheet uses

T = TypeVar("T")


def read_workbook(
    raw: bytes, source: str, wanted: Wanted, sheet: str | int | None, besides: str
) -> tuple[Table, Header]:
    """The sheet that is named or numbered, or else the only one whose header has the wanted names."""
    from python_calamine import CalamineWorkbook

    if raw.startswith(b"PK"):
        _guarded(source, lambda: _refuse_large(raw, source))
    book = _guarded(source, lambda: CalamineWorkbook.from_filelike(io.BytesIO(raw)))
    names = [own.name for own in book.sheets_metadata if "WorkSheet" in str(own.typ)]
    if sheet is not None:
        numbered = {str(k): name for k, name in enumerate(names, 1)} | {name: name for name in names}
        if str(sheet) not in numbered:
            raise InputError(f"in {source}, {unknown('sheet', str(sheet), names)}")
        names = [numbered[str(sheet)]]
    names = [name for name in names if f"{source}, sheet {name}" != besides]
    found: dict[str, tuple[Header, list[list[Any]]]] = {}
    for name in names:
        cells = _guarded(source, lambda own=name: _cells(book, own))  # type: ignore[misc]
        if sample := list(islice(_rows(cells), WITHIN)):
            found[name] = named_header(sample, wanted) or likely_header(sample), cells
    if not found:
        raise InputError(f"{source} is empty")
    best = min(max(header.score for header, _ in found.values()), wanted.enough)
    first, *rivals = (name for name, (header, _) in found.items() if header.score >= best)
    if rivals and (best or not wanted.words):
        raise InputError(f"the sheets {listing([first, *rivals])} of {source} all suit; choose with `sheet`")
    header, cells = found[first]
    body = [(line, row) for line, row in _rows(cells) if line > header.line]
    columns = [Packed() for _ in header.cells]
    for column, own in zip(columns, zip(*(row for _, row in body), strict=True), strict=False):
        column.extend(own)
    place = f"{source}, sheet {first}" if len(book.sheet_names) > 1 else source
    return Table(header.cells, columns, place, np.array([line for line, _ in body], int)), header


def _cells(book: Any, name: str) -> list[list[Any]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    above = sheet.start[0] if sheet.start else 0
    return [[]] * above + list(sheet.to_python(preserve_errors=True))


def _rows(cells: list[list[Any]]) -> Iterator[Row]:
    for line, row in enumerate(cells, 1):
        texts = [cell.replace("\0", "") if isinstance(cell, str) else _text(cell) for cell in row]
        if any(map(str.strip, texts)):
            yield line, texts


def _text(cell: Any) -> str:
    """An error such as #DIV/0! stays that text."""
    return label_of(getattr(cell, "value", cell))


def _refuse_large(raw: bytes, source: str) -> None:
    """The reader would make room for every cell up to the furthest one."""
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_DATA_BYTES:
            raise InputError(f"unpacked, {source} is over the limit of {MAX_DATA_BYTES // MEGABYTE:,} MB")
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                with archive.open(name) as part:
                    corner = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', part.read(4096))
                width = sum((c - 64) * 26**k for k, c in enumerate(corner[1][::-1])) if corner else 0
                if corner and width * int(corner[2]) > MAX_CELLS:
                    raise InputError(
                        f"a sheet of {source} reaches to cell {corner[1].decode()}{corner[2].decode()}, past "
                        f"the limit of {MAX_CELLS:,} cells; delete any stray ones, or save it as CSV"
                    )


def _guarded(source: str, read: Callable[[], T]) -> T:
    try:
        return read()
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in the reader's Rust is no Exception
        raise InputError(
            f"{source} is not a workbook, or is damaged or locked: {excerpt(str(error))}"
        ) from None
