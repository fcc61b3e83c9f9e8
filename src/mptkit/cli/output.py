"""Where a command's results go."""

import json as json_module
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cyclopts import Parameter

from mptkit.cli.options import Repeated

COMMAND: ContextVar[str] = ContextVar("command")  # as it was typed, for a report


@Parameter(name="*", group="Output")
@dataclass(frozen=True)
class Output:
    """What to print and write.

    Args:
        json: Print JSON.
        report: Also write a report with diagrams and figures, as one .html file.
        table: Also write the results' tables: all to .xlsx or .tex, or the main one to .csv or .tsv. May be
            repeated.
        figure: Also write the result's usual figure, as .svg, .pdf or .png. May be repeated.
        overwrite: Replace files that exist, unless they are inputs.
    """

    json: bool = False
    report: str | None = None
    table: Repeated = ()
    figure: Repeated = ()
    overwrite: bool = False

    def __post_init__(self) -> None:
        self._targets()  # a file that cannot be written is refused before the work

    def show(self, result: Any, more: dict[str, Any] | None = None, **requests: Any) -> None:
        """A result, and further ones that go under their own keys in JSON."""
        from mptkit.api.showing import Showing
        from mptkit.present.document import to_text

        own = Showing(result, more or {}, requests, COMMAND.get(None))
        print(json_module.dumps(own.record, indent=2, allow_nan=False) if self.json else to_text(own.blocks))
        for path in self._targets():
            from mptkit.api.writing import write_result

            write_result(path, own)

    def _targets(self) -> list[Path]:
        if not (self.report or self.table or self.figure):
            return []
        from mptkit.api.writing import FIGURES, REPORTS, TABLES, destination

        reports = [self.report] if self.report else []
        kinds = (
            (self.table, TABLES, "tables"),
            (self.figure, FIGURES, "a figure"),
            (reports, REPORTS, "a report"),
        )
        return [
            destination(name, suffixes, kind, self.overwrite)
            for names, suffixes, kind in kinds
            for name in names
        ]


PRINTED = Output()
