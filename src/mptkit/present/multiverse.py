"""The display of a multiverse."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mptkit.arrays import Columns
from mptkit.data.counts import Counts
from mptkit.errors import listing
from mptkit.model.model import Model
from mptkit.present import numbers
from mptkit.present.columns import grid
from mptkit.present.document import Block, Grid, Heading, Lines, warned
from mptkit.present.statements import restrictions

_FAR = 0.1  # between two methods' estimates


def disagreements(estimates: Columns, fits: Columns, contrasts: Sequence[str], level: float) -> list[str]:
    lines, columns = [], {name: np.array(own) for name, own in estimates.items()}
    for name in dict.fromkeys(estimates["quantity"]):
        rows = (columns["quantity"] == name) & np.isfinite(columns["estimate"])
        method, value, lower, upper = (columns[key][rows] for key in ("method", "estimate", "lower", "upper"))
        signs = (lower > 0) * 1 - (upper < 0)
        if name in contrasts and len(set(signs)) > 1:
            words = {1: "above 0", -1: "below 0", 0: "not clearly different from 0"}
            sides = (
                f"{word} under {_methods(method[signs == k])}" for k, word in words.items() if k in signs
            )
            lines.append(f"{name} is {'; '.join(sides)}.")
        elif name not in contrasts and len(value) and (np.ptp(value) > _FAR or lower.max() > upper.min()):
            ends = (f"{numbers.decimal(value[k])} ({method[k]})" for k in (value.argmin(), value.argmax()))
            lines.append(f"{name} ranges from {' to '.join(ends)}.")
    rejected = np.array(fits["p"]) < 1 - level
    if 0 < rejected.sum() < len(rejected):
        lines.append(f"The model is rejected only under {_methods(np.array(fits['method'])[rejected])}.")
    return lines


def multiverse_display(
    model: Model,
    data: Counts,
    estimates: Columns,
    fits: Columns,
    differing: Sequence[str],
    warnings: Sequence[str],
    level: float,
) -> list[Block]:
    table, names = grid(estimates, level), estimates["quantity"]
    rows = [["" if k and names[k] == names[k - 1] else row[0], *row[1:]] for k, row in enumerate(table.rows)]
    verdict = ["What depends on the method:", *(f"- {line}" for line in differing)]
    return [
        Heading(f"Multiverse of {numbers.count(len(fits['method']), 'method')}"),
        Lines([*restrictions(model), *data.notes]),
        warned(warnings),
        Lines(verdict if differing else ["No conclusion depends on the method."]),
        Grid(table.header, rows, table.align),
        grid(fits),
    ]


def _methods(names: Sequence[str] | Any) -> str:
    """Such as "complete pooling (likelihood, Bayesian) and partial pooling (beta)"."""
    kinds: dict[str, list[str]] = {}
    for pooling, _, method in (str(name).partition(", ") for name in names):
        kinds.setdefault(pooling, []).append(method)
    return listing(f"{pooling} ({', '.join(own)})" for pooling, own in kinds.items())
