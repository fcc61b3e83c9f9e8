"""The goodness-of-fit statistic Z² of Dzhaparidze and Nikulin (1974), for a model with continuous measures.

Each category is cut into bins at its fitted quantiles. Pearson's residuals in those bins are regressed on the
derivatives of the expected counts, with the cuts held fixed, and Z² is the residual sum of squares. Unlike
Pearson's X², it has a χ² distribution although the parameters were estimated from the trials themselves. With
several measures it is the sum of the statistic of each, whose distribution has to be simulated.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Floats, Ints
from mptkit.likelihood.clusters import (
    StratumCounts,
    estimate_clusters,
    positions_by_label,
)
from mptkit.likelihood.compiled import CompiledModel
from mptkit.likelihood.design_effects import RaoScottCorrection, block_of_counts, orthonormal, rao_scott
from mptkit.likelihood.identifiability import Identifiability
from mptkit.likelihood.measures.data import Members
from mptkit.likelihood.measures.solution import MeasuredSolution
from mptkit.model.copies import components

_BINS = 4  # in each category, unless more are needed to leave a degree of freedom
_STEP = 1e-5  # of the central differences, in a coordinate's unit
_NEGLIGIBLE = 1e-6  # a singular value among derivatives of length 1


class BinnedFit(NamedTuple):
    """The counts of one measure in bins. The cells of a category are adjacent, and so are those of a tree."""

    bins: int
    cell: Ints  # of each trial
    observed: Floats  # (rows, cells)
    expected: Floats
    bases: list[tuple[Ints, Floats]]  # each component's cells, and an orthonormal basis of its derivatives
    statistic: Floats  # (rows,)
    df: Ints


def binned_fits(solution: MeasuredSolution) -> list[BinnedFit]:
    """Compute Z² for each measure."""
    bins = _count_bins(solution.compiled)
    return [_binned_fit(solution, measure, bins) for measure in range(len(solution.compiled.model.measures))]


def _count_bins(compiled: CompiledModel) -> int:
    return max(_BINS, math.ceil((len(compiled.trees) + compiled.size + 1) / len(compiled.tree_of)))


def with_df_of_bins(counted: Identifiability, compiled: CompiledModel) -> Identifiability:
    """Turn degrees of freedom among the categories into those among their bins, of all measures together.

    With several measures that is a lower bound, as it takes every parameter to bear on each of them.
    """
    bins, measures = _count_bins(compiled), len(compiled.model.measures)
    possible = counted.df + counted.rank + len(compiled.trees)
    df = counted.df + (bins - 1) * possible
    nominal = counted.df_nominal + (bins - 1) * len(compiled.tree_of)
    return counted._replace(df=measures * df, df_nominal=measures * nominal)


def _binned_fit(solution: MeasuredSolution, measure: int, bins: int) -> BinnedFit:
    compiled, data = solution.compiled, solution.compiled.data
    rows, n_categories = solution.counts.shape
    row, category, y = data.trials.row, data.trials.category, data.trials.values[:, measure]
    fitted = compiled.predictions(solution.x)
    mean = np.bincount(row, y, rows) / np.maximum(np.bincount(row, minlength=rows), 1)
    shares = (np.arange(1, bins) / bins).tolist()
    cuts = np.stack(
        [fitted.quantiles(k, measure, shares, mean, data.sd[:, measure]) for k in range(n_categories)], 1
    )
    cell = category * bins + sum(y > cuts[row, category, k] for k in range(bins - 1))
    sums = np.bincount(row * n_categories * bins + cell, data.weights, rows * n_categories * bins)
    observed = sums.reshape(rows, -1).astype(float)
    totals = np.repeat(solution.totals, bins, axis=1)
    expected = totals * np.repeat(np.nan_to_num(fitted.probabilities), bins, axis=1) / bins
    whitening = _whitening(expected)
    residuals = (observed - expected) * whitening
    slopes = _slopes(solution, measure, np.nan_to_num(cuts)) * (totals * whitening)[:, :, None]
    df = (expected > 0).sum(axis=1) - (compiled.totals(solution.counts) > 0).sum(axis=1)
    bases = []
    for component in compiled.components:
        cells = (component.categories[:, None] * bins + np.arange(bins)).ravel()
        basis = _orthonormal(slopes[:, cells, : len(component.coordinates)])
        residuals[:, cells] -= (basis @ (basis.mT @ residuals[:, cells, None]))[:, :, 0]
        df -= basis.any(axis=1).sum(axis=1)
        bases.append((cells, basis))
    return BinnedFit(bins, cell, observed, expected, bases, (residuals**2).sum(axis=1), df)


def _whitening(expected: Floats) -> Floats:
    return np.asarray(1 / np.sqrt(np.where(expected > 0, expected, np.inf)))


def _slopes(solution: MeasuredSolution, measure: int, cuts: Floats) -> Floats:
    """Return the derivatives of the cells' probabilities by their component's coordinates, in their units.

    The shape is (rows, cells, coordinates). Components share nothing, so all are varied at once.
    """
    compiled = solution.compiled
    width = max(len(component.coordinates) for component in compiled.components)
    rows, n_categories, n_cuts = cuts.shape
    if not width:
        return np.zeros((rows, n_categories * (n_cuts + 1), 0))
    steps = np.zeros((width, compiled.size))
    for component in compiled.components:
        steps[np.arange(len(component.coordinates)), component.coordinates] = _STEP
    points = solution.x[:, None] + np.vstack([steps, -steps]) * compiled.unit
    varied = compiled.predictions(points.reshape(-1, compiled.size))
    below = np.zeros((varied.rows, n_categories, n_cuts + 2))
    below[:, :, -1] = varied.probabilities
    for k in range(n_categories):
        below[:, k, 1:-1] = varied.distribution(k, measure, np.repeat(cuts[:, k], 2 * width, axis=0))
    cells = np.diff(below, axis=2).reshape(rows, 2, width, -1)
    return np.asarray(np.nan_to_num((cells[:, 0] - cells[:, 1]).mT / (2 * _STEP)))


def _orthonormal(columns: Floats) -> Floats:
    """Return orthonormal columns with the same span, and columns of zeros where the rank is lower."""
    lengths = np.linalg.norm(columns, axis=1, keepdims=True)
    return orthonormal(columns / np.where(lengths > _NEGLIGIBLE, lengths, np.inf))


def correct_goodness_of_fit(solution: MeasuredSolution, fits: list[BinnedFit]) -> RaoScottCorrection:
    """Compute the Rao–Scott correction of a pooled fit's Z², from each participant's counts in the bins."""
    compiled = solution.compiled
    size = fits[0].observed.shape[1]
    tree_of = np.repeat(compiled.tree_of, fits[0].bins)
    samples: list[list[StratumCounts]] = [[], []]
    for members in compiled.data.members:
        for k, fit in enumerate(fits):
            samples[members.are_items] += _samples(members, fit.cell, tree_of, k * size)
    every_tree = np.concatenate([tree_of + k * len(compiled.trees) for k in range(len(fits))])
    clusters = estimate_clusters(every_tree, *samples)
    links = [sample.categories.tolist() for kind in samples for sample in kind]
    links += [(cells + k * size).tolist() for k, fit in enumerate(fits) for cells, _ in fit.bases]
    blocks = []
    for joint in positions_by_label(np.array(list(components(range(len(every_tree)), links).values()))):
        fit, cells = fits[joint[0] // size], joint % size
        whitening = _whitening(fit.expected[0, cells])
        root = whitening[:, None] * _residual_projector(fit, cells, tree_of[cells])
        blocks.append(block_of_counts(joint, root[None], fit.observed[:, cells], tree_of[cells]))
    return rao_scott(blocks, np.sum([fit.df for fit in fits], axis=0, dtype=float), clusters)


def _samples(members: Members, cell: Ints, tree_of: Ints, offset: int) -> Iterator[StratumCounts]:
    """Yield each stratum's counts in the cells of the trees in which it has trials."""
    for trials in positions_by_label(members.stratum[members.of_trial]):
        present, member = np.unique(members.of_trial[trials], return_inverse=True)
        cells = np.flatnonzero(np.isin(tree_of, np.unique(tree_of[cell[trials]])))
        place = member * len(cells) + np.searchsorted(cells, cell[trials])
        counts = np.bincount(place, minlength=len(present) * len(cells)).astype(float)
        yield StratumCounts(cells + offset, counts.reshape(1, len(present), len(cells)))


def _residual_projector(fit: BinnedFit, cells: Ints, tree_of: Ints) -> Floats:
    """Return the projector on the changes of the whitened counts that no total or parameter explains."""
    expected = fit.expected[0, cells]
    same_tree = tree_of[:, None] == tree_of
    roots = np.sqrt(expected / np.maximum(same_tree @ expected, 1e-300))
    projector = np.diag((expected > 0).astype(float)) - np.outer(roots, roots) * same_tree
    for own, basis in fit.bases:
        if len(own) and own[0] in cells:
            places = np.searchsorted(cells, own)
            projector[np.ix_(places, places)] -= basis[0] @ basis[0].T
    return np.asarray(projector)
