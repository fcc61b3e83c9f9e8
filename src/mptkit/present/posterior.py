"""The display of a Bayesian fit, and of what is asked of it."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from mptkit.bayes.checks import Checks
from mptkit.bayes.design import Design
from mptkit.bayes.evidence import Evidence
from mptkit.bayes.inference import Inference
from mptkit.errors import listing
from mptkit.present import numbers
from mptkit.present.document import Block, Grid, Heading, Lines, warned
from mptkit.present.hierarchy import description, title

_HEADERS = {"sd": "SD", "upper": "to", "ess": "ESS", "rhat": "R-hat", "p_positive": "P(> 0)", "se": "SE"}
_MOST_CORRELATIONS = 45


def posterior_display(inference: Inference, warnings: Sequence[str]) -> list[Block]:
    """Warnings come before anything else."""
    design = inference.design
    return [
        warned(warnings),
        Heading(title(inference)),
        Lines([*description(design), *_run(inference)]),
        *_estimates(inference),
        *([] if inference.is_prior else _checks(design, inference.checks)),
    ]


def table_display(caption: str, columns: Mapping[str, Any], level: float) -> list[Block]:
    """For columns as the tables of a `Posterior` have them."""
    shown = {name: values for name, values in columns.items() if name not in ("ess_tail", "median")}
    header = [f"{numbers.percent(level)} from" if n == "lower" else _HEADERS.get(n, _label(n)) for n in shown]
    digits = list(map(_digits, columns["sd"])) if "sd" in columns else itertools.repeat(3)
    cells = [list(map(partial(_cell, name), values, digits)) for name, values in shown.items()]
    align = "".join("<" if len(own) and not isinstance(own[0], float) else ">" for own in shown.values())
    return [Lines([caption] * bool(caption)), Grid(header, list(zip(*cells, strict=True)), align)]


def evidence_display(hypothesis: str, null: str, evidence: Evidence) -> list[Block]:
    favoured, other = (hypothesis, null) if evidence.log >= 0 else (null, hypothesis)
    doubt = "Warning: A fit behind this Bayes factor has not converged, so do not rely on it."
    verdict = f"The data are {_ratio(abs(evidence.log))} times as likely under {favoured} as under {other}."
    figure = f"BF10 = {_ratio(evidence.log)} (Monte Carlo error {100 * evidence.se:.2g}%)."
    return [Lines([doubt] * (not evidence.converged)), Lines([f"{figure} {verdict}"])]


def _ratio(log: float) -> str:
    power = math.floor(log / math.log(10))
    if -3 <= power < 5:
        return f"{round(math.exp(log), 2 - power):,.{max(2 - power, 0)}f}"
    return f"{math.exp(log - power * math.log(10)):.1f}e{power}"


def _label(name: str) -> str:
    return name.capitalize() if name in ("mean", "parameter", "quantity", "contrast", "criterion") else name


def _digits(sd: float) -> int:
    """Three decimals, or for a slope per millisecond as many as give its SD two digits."""
    return 1 - math.floor(math.log10(sd)) if 1e-12 < sd < 0.001 else 3


def _cell(column: str, value: Any, digits: int) -> str:
    if not isinstance(value, float):
        return str(value)
    if column == "p_positive":
        return "> .999" if value > 0.999 else numbers.p_value(value)
    return numbers.decimal(
        value, {"ess": 0, "deviance": 1, "se": 1, "penalty": 1, "rhat": 3}.get(column, digits)
    )


def _run(inference: Inference) -> Iterable[str]:
    draws, own = numbers.count(len(inference.draws), "draw"), inference.diagnostics
    if inference.is_prior:
        yield f"{draws} from the prior alone."
    elif not inference.unconverged[0]:
        figures = f"R-hat at most {np.nanmax(own.rhat):.3f}, bulk ESS at least {np.nanmin(own.ess):,.0f}"
        yield f"Converged: {draws} from {inference.draws.chains} chains, {figures}."


def _estimates(inference: Inference) -> list[Block]:
    quantities, summary = inference.quantities, inference.summary
    rhos = [k for k, quantity in enumerate(quantities) if quantity.kind == "rho"]
    clearest = sorted(rhos, key=lambda k: -abs(summary.mean[k]) / summary.sd[k])
    hidden = set(clearest[_MOST_CORRELATIONS:])
    shown = [k for k, quantity in enumerate(quantities) if k not in hidden and quantity.kind != "mu"]
    columns = {"quantity": [quantities[k].names[0] for k in shown]} | {
        name: values[shown] for name, values in summary._asdict().items()
    }
    if not inference.is_prior:
        columns |= {"ess": inference.diagnostics.ess[shown], "rhat": inference.diagnostics.rhat[shown]}
    notes = []
    if len(rhos) > _MOST_CORRELATIONS:
        notes.append(
            f"Of {len(rhos):,} correlations, the {_MOST_CORRELATIONS} furthest from 0 in SDs are shown."
        )
    if any(quantity.kind == "sigma" for quantity in quantities):
        notes.append(
            "median and mean are the population's, on the parameter's own scale"
            + (" and with other predictors at their centre" if inference.design.formulas else "")
            + "; the rest is on the link's."
        )
    if np.isnan(summary.mean[shown]).any():
        notes.append("A mean is left out where a few huge draws would decide it; `estimates` has medians.")
    return [*table_display("", columns, inference.level), Lines(notes)]


def _checks(design: Design, checks: Checks) -> list[Block]:
    rows = [
        [name, f"{people:,}", *(cell for t in (checks.t1, checks.t2) for cell in _discrepancy(t, k))]
        for k, (name, people) in enumerate(zip(checks.subsets, checks.people, strict=True))
    ]
    header = [
        "Predictive check",
        "People",
        "T1 (means)",
        "predicted",
        "p",
        "T2 (covariances)",
        "predicted",
        "p",
    ]
    p, ids = checks.personal.p, design.frame.units.ids
    poor = [k for k in np.argsort(p, kind="stable") if p[k] < 0.05]
    named = listing((f"{ids[k]} ({numbers.p_clause(p[k])})" for k in poor), 8)
    line = f"T1 by person: p < .05 for {len(poor):,} of {len(p):,}" + (f": {named}." if poor else ".")
    return [Grid(header, rows, "<>>>>>>>"), Lines([line] * (len(p) > 1))]


def _discrepancy(values: Any, row: int) -> list[str]:
    observed, predicted, p = (column[row] for column in values)
    return [numbers.decimal(observed, 3), numbers.decimal(predicted, 3), numbers.p_value(p)]
