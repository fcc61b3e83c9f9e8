"""CSV files, and their kin with semicolons or tabs."""

import csv
import io
from collections.abc import Iterator, Set
from itertools import islice

from mptkit.data.table import Table
from mptkit.errors import InputError

_DELIMITERS = ",;\t"
_HEADER_WITHIN = 50  # rows


def read_delimited(text: str, source: str, header_words: Set[str]) -> Table:
    """The header, and with it the delimiter, is where most of the model's category names are found."""
    heads = [
        (delimiter, line, [cell.strip() for cell in row])
        for delimiter in _DELIMITERS
        for line, row in islice(_rows(text[:1_000_000], delimiter, source), _HEADER_WITHIN)
    ]
    if not heads:
        raise InputError(f"{source} is empty")
    delimiter, start, header = max(
        heads,
        key=lambda head: (len(header_words & {cell.casefold() for cell in head[2]}), -head[1], len(head[2])),
    )
    lines, rows, width = [], [], len(header)
    for line, row in _rows(text, delimiter, source):
        if line > start:
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise InputError(
                        f"{source}, line {line}: there are {len(row)} cells, but the header has {width}"
                    )
                row = (row + [""] * width)[:width]
            lines.append(line)
            rows.append(row)
    return Table(header, list(zip(*rows, strict=True)) or [()] * width, source, lines, None, delimiter)


def _rows(text: str, delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the number of its line."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((reader.line_num, row) for row in reader if "".join(row).strip())
    except csv.Error as error:
        raise InputError(
            f"{source}, line {reader.line_num}: {error}; is a quotation mark unclosed?"
        ) from None
