"""Figures of many draws: bootstrap replicates, priors and posteriors, and chains."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mptkit.arrays import Floats
from mptkit.present import numbers
from mptkit.present.figures.style import COLOURS, DASHES, GREY, INK, PALE, legend, panels, styled, unit_range

_BINS = 36
_TRACED = 250  # draws of each chain


@styled
def replicates(draws: pd.DataFrame, table: pd.DataFrame, level: float) -> Figure:
    """`draws` has a column for each row of `table`, which has estimate, lower and upper."""
    figure, axes = panels(list(table.index), 1.35)
    for own, (name, row) in zip(axes, table.iterrows(), strict=True):
        values = draws[name].dropna().to_numpy()
        _bare(own).stairs(*_density(values, _edges(values)), fill=True, color=PALE)
        handles = [own.axvline(row["estimate"], color=INK)]
        handles += [
            own.axvline(row[end], color=GREY, linestyle="--", linewidth=0.8) for end in ("lower", "upper")
        ]
    figure.supxlabel("Value in a bootstrap replicate")
    legend(figure, handles[:2], ["Estimate", f"{numbers.percent(level)} interval"])
    return figure


@styled
def prior_and_posterior(prior: pd.DataFrame, posterior: pd.DataFrame) -> Figure:
    """Densities, over the range of a probability or else well beyond the posterior's."""
    figure, axes = panels(list(posterior.columns), 1.35)
    for own, name in zip(axes, posterior.columns, strict=True):
        before, after = prior[name].dropna().to_numpy(), posterior[name].dropna().to_numpy()
        low, high = np.quantile(after, [0.002, 0.998])
        bounded = len(before) and before.min() >= -1 and before.max() <= 1
        lowest = (
            float(np.floor(before.min()))
            if bounded or (len(before) and before.min() >= 0)
            else 2 * low - high
        )
        edges = np.linspace(
            lowest if bounded else max(2 * low - high, min(lowest, low)), 1 if bounded else 2 * high - low, 21
        )
        handles = [
            _bare(own).stairs(
                *_density(before, edges), color=COLOURS[4], linestyle="--", baseline=None, zorder=3
            )
        ]
        handles.append(own.stairs(*_density(after, _edges(after)), fill=True, color=INK, alpha=0.75))
        own.set_xlim(edges[0], edges[-1])
        if bounded and not lowest:
            unit_range(own, [0])
    figure.supylabel("Density")
    legend(figure, handles, ["Prior", "Posterior"])
    return figure


@styled
def traces(draws: pd.DataFrame) -> Figure:
    """`draws` is indexed by chain and draw. Chains that agree cannot be told apart."""
    figure, axes = panels(list(draws.columns), 1.2, across=3)
    for own, name in zip(axes, draws.columns, strict=True):
        handles = []
        for k, (_, chain) in enumerate(draws[name].groupby(level=0)):
            shown = chain.droplevel(0).iloc[:: max(1, len(chain) // _TRACED)]
            handles += own.plot(shown, color=COLOURS[k], linestyle=DASHES[k], linewidth=0.5)
    figure.supxlabel("Draw")
    legend(figure, handles, [f"Chain {k + 1}" for k in range(len(handles))])
    return figure


def _bare(axes: Axes) -> Axes:
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    return axes


def _edges(values: Floats) -> Floats:
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [0.001, 0.999]) if len(finite) else (0.0, 1.0)
    margin = 0.01 * (high - low < 1e-9)
    return np.linspace(low - margin, high + margin, min(_BINS, max(len(np.unique(finite)), 5)) + 1)


def _density(values: Floats, edges: Floats) -> tuple[Floats, Floats]:
    """Of all the values, though some may lie outside."""
    return np.histogram(values, edges)[0] / max(len(values), 1) / np.diff(edges), edges
