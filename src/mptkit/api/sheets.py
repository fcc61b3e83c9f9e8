"""What a result gives as JSON, as flat tables with all their digits."""

from collections.abc import Mapping
from typing import Any

from mptkit.arrays import Columns

_KEYS = ("id", "heading")  # which name a record, and go with the tables inside it


def tables_of(record: Mapping[str, Any]) -> dict[str, Columns]:
    """Single values make the table "summary". Every list, and every dict of records, makes one of its own."""
    rows: dict[str, list[dict[str, Any]]] = {"summary": []}
    if "sections" in record:
        record = {key: value for key, value in record.items() if key != "sections"} | _sections(record)
    _gather(record, "summary", {}, rows)
    names = {name: list(dict.fromkeys(key for row in own for key in row)) for name, own in rows.items()}
    return {
        name: {key: [row.get(key) for row in rows[name]] for key in keys}
        for name, keys in names.items()
        if keys
    }


def _sections(report: Mapping[str, Any]) -> dict[str, Any]:
    parts = ((own["heading"] or "opening", [*own["tables"], *own["results"]]) for own in report["sections"])
    return {
        f"{heading} {k}" if k > 1 else heading: part
        for heading, own in parts
        for k, part in enumerate(own, 1)
    }


def _gather(record: Mapping[str, Any], table: str, keys: dict[str, Any], rows: dict[str, list[Any]]) -> None:
    row = dict(keys)
    rows.setdefault(table, []).append(row)
    keys = keys | {key: record[key] for key in _KEYS if key in record and not isinstance(record[key], dict)}
    for key, value in record.items():
        inner = key if table in ("summary", "rows") else f"{table} {key}"
        if isinstance(value, list):
            for item in value:
                _gather(item if isinstance(item, dict) else {key: _cell(item)}, inner, keys, rows)
        elif isinstance(value, dict) and value and all(isinstance(own, dict) for own in value.values()):
            for name, item in value.items():
                _gather(item, inner, keys | {"name": name}, rows)
        elif isinstance(value, dict) and table in ("summary", "rows"):
            _gather(value, inner, keys, rows)
        elif isinstance(value, dict):
            row |= {
                name if name not in record else f"{key} {name}": _cell(own) for name, own in value.items()
            }
        else:
            row[key] = value


def _cell(value: Any) -> Any:
    return str(value) if isinstance(value, list | dict) else value
