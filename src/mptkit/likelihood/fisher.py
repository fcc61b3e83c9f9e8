"""The Fisher information I of a component, and the penalty of FIA, which is log ∫ √det(I/2π).

FIA is the Fisher information approximation to the minimum description length. I is that of all of a row's
trials, and comes from the Jacobian, so it does not matter how the equations are written. Each coordinate is
mapped to the unit cube as lower + range·(3u² − 2u³). Like the arcsine transformation, that cancels the poles
which the information has at the ends of a probability's range.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Floats, Ints, batches
from mptkit.engine import graph as op
from mptkit.engine.autodiff import Derivatives
from mptkit.engine.graph import ONE, ZERO, Graph, Lowering
from mptkit.engine.montecarlo import map_through_grid
from mptkit.engine.multistart import SearchOptions
from mptkit.engine.tape import Tape, evaluate, record
from mptkit.engine.threads import run_slices
from mptkit.likelihood.compiled import Component

PRECISION = 0.002  # the default standard error of the penalty

_SHIFTS = 12  # random digital shifts of the quasi-random points, whose scatter gives the standard error
_BITS = 30  # of each Sobol' coordinate
_MAX_WORK = 2**26  # draws times dimensions, at the default precision
_BINS = 12  # of the importance density, along each coordinate
_UNIFORM_SHARE = 0.05  # the share of each coordinate's draws that is uniform, which bounds the weights
_PILOT_DRAWS = 2048
_ROUNDING = 1e-14  # a probability below this may be all rounding, as a difference of two pnorm is


Entries = dict[tuple[int, int], int]  # the nodes of a lower triangular matrix, by row and column


class PenaltyEstimate(NamedTuple):
    """A Monte Carlo estimate of one component's FIA or NML penalty."""

    penalty: float
    se: float  # 0 if it is exact
    draws: int
    reliable: bool  # whether it met the precision, and its importance weights can be trusted


class WeightedPoints(NamedTuple):
    """An importance sample for the integral of √det I."""

    u: Floats  # the points, on the unit cube
    spacing: Floats  # the log of 1 over their density
    roots: Floats  # log √det(I + ridge), and −∞ outside the inequalities

    @property
    def logs(self) -> Floats:
        """The logs of the importance weights, whose mean estimates ∫ √det I."""
        return self.spacing + self.roots


class FiaIntegrator:
    """Estimates a component's FIA penalty by randomised quasi-Monte Carlo, given its trees' totals."""

    def __init__(self, component: Component, tree_of: list[int], options: SearchOptions) -> None:
        self._fisher = FisherInformation(component, tree_of, options.threads)
        self._threads = options.threads

    def __call__(self, totals: Floats, precision: float, rng: np.random.Generator) -> PenaltyEstimate:
        from scipy.stats import qmc  # half a second to import

        size = self._fisher.size
        most_work = _MAX_WORK * np.clip(PRECISION / precision, 1, 16)
        self._fisher.adapt(totals, 0.0, rng)
        sobol = qmc.Sobol(size, bits=_BITS, seed=int(rng.integers(2**63)))
        shifts = rng.integers(2**_BITS, size=(_SHIFTS, 1, size))
        sums = np.full(_SHIFTS, -np.inf)
        done = 0
        while True:
            points = (sobol.random(done or 1024) * 2**_BITS).astype(np.int64)
            sums = np.logaddexp(sums, self._log_sums(points, shifts, totals))
            done += len(points)
            shares = np.exp(sums - sums.max()) if np.isfinite(sums.max()) else np.full(_SHIFTS, np.nan)
            se = float(shares.std(ddof=1) / shares.mean() / math.sqrt(_SHIFTS))
            if se <= precision or 2 * done * _SHIFTS * size > most_work:
                penalty = sums.max() + np.log(shares.mean() / done) - size / 2 * math.log(2 * math.pi)
                return PenaltyEstimate(float(penalty), se, done * _SHIFTS, se <= precision)

    def _log_sums(self, points: Ints, shifts: Ints, totals: Floats) -> Floats:
        """Return the log of the sum of the importance weights, for each shifted copy of the points."""
        sums = np.full(len(shifts), -np.inf)

        def work(first: int, stop: int) -> None:
            for copy, batch in product(range(first, stop), batches(len(points), 16 * points.shape[1])):
                logs = self._fisher.weigh((points[batch] ^ shifts[copy]) * 2.0**-_BITS, totals, 0.0).logs
                if np.isfinite(top := logs.max()):
                    sums[copy] = np.logaddexp(sums[copy], top + np.log(np.exp(logs - top).sum()))

        run_slices(work, len(shifts), len(points) * self._fisher.cost, 1, self._threads)
        return sums


class FisherInformation:
    """A component's Fisher information on the unit cube, with an importance density that follows √det I.

    `tree_of` gives each of the component's categories its tree, numbered within the component. A `ridge` on
    the diagonal lets a parameter of which the data say nothing count as one point.
    """

    def __init__(self, component: Component, tree_of: Sequence[int], threads: int) -> None:
        self.size = len(component.coordinates)
        self._threads = threads
        lowering = component.empty_graph()
        graph = self._graph = lowering.graph
        u, totals, (self._ridge,) = graph.inputs(self.size), graph.inputs(max(tree_of) + 1), graph.inputs(1)
        self._inputs = [*u, *totals, self._ridge]
        probabilities, outside = lower_on_cube(component, lowering, u)
        derivatives = Derivatives(graph, u, max(probabilities))
        self._information: Entries = {(i, i): self._ridge for i in range(self.size)}
        for p, tree in zip(probabilities, tree_of, strict=True):
            weight = graph.div(totals[tree], graph.add(p, graph.constant(_ROUNDING)))
            slopes = sorted(derivatives.gradient(p).items())
            for k, (i, one) in enumerate(slopes):
                scaled = graph.mul(weight, one)
                for j, other in slopes[: k + 1]:
                    self._information[i, j] = graph.muladd(scaled, other, self._information.get((i, j), ZERO))
        self._widths = np.full((self.size, _BINS), 1 / _BINS)
        pivots, _ = _decompose(graph, self._information, self.size)
        self._log_determinant = record(graph, self._inputs, [graph.add(log_product(graph, pivots), outside)])
        self.cost = len(self._log_determinant.code) + 50 * self.size  # of a point, in instructions

    def weigh(self, uniforms: Floats, totals: Floats, ridge: float) -> WeightedPoints:
        """Turn uniform points into draws from the importance density, and evaluate √det I at them."""
        inputs, spacing = map_through_grid(uniforms, self._widths, len(totals) + 1)
        inputs[:, self.size :] = [*totals, ridge]
        values = evaluate(self._log_determinant, inputs)[:, 0]
        return WeightedPoints(inputs[:, : self.size], spacing, np.where(values < np.inf, values / 2, -np.inf))

    def adapt(self, totals: Floats, ridge: float, rng: np.random.Generator) -> None:
        """Fit the importance density: move its bins until they hold equal shares, as in Lepage's VEGAS."""
        self._widths = np.full((self.size, _BINS), 1 / _BINS)
        for turn in range(8 + self.size // 8):
            uniforms = rng.random((_PILOT_DRAWS * (1 + self.size // 16), self.size))
            logs = self.weigh(uniforms, totals, ridge).logs
            if not np.isfinite(logs).any():
                continue
            weights = np.exp(logs - logs.max())
            effective = weights.sum() ** 2 / (weights @ weights) / len(weights)
            if effective > (0.7 if turn < 2 + self.size // 8 else 0.5 ** min(self.size, 7)):
                break
            while weights.sum() ** 2 < min(300, np.count_nonzero(weights) / 2) * (weights @ weights):
                weights = weights**0.7  # too few points count, so learn only part of the way
            for side, bins in enumerate((uniforms.T * _BINS).astype(np.int64)):
                widths = self._widths[side]
                shares = (1 - _UNIFORM_SHARE) * np.bincount(bins, weights, _BINS) / weights.sum()
                cumulative = np.cumsum([0, *(shares + _UNIFORM_SHARE * widths)])
                edges = np.interp(np.linspace(0, 1, _BINS + 1), cumulative, np.cumsum([0, *widths]))
                self._widths[side] = np.diff(edges)

    def factors(self, u: Floats, totals: Floats, ridge: float, least: Floats) -> Floats:
        """Return D and the entries of L, where L·D·Lᵀ is I + ridge with its diagonal raised to `least`."""
        fixed = np.broadcast_to([*totals, ridge], (len(u), len(totals) + 1))
        return evaluate(self._factorisation[0], np.hstack([u, fixed, least]), self._threads)

    @property
    def pattern(self) -> list[tuple[int, int]]:
        """The row and column of each entry of L that `factors` returns."""
        return self._factorisation[1]

    @cached_property
    def _factorisation(self) -> tuple[Tape, list[tuple[int, int]]]:
        graph = self._graph
        matrix = dict(self._information)
        least = graph.inputs(self.size)
        for i, node in enumerate(least):
            matrix[i, i] = graph.add(matrix[i, i], graph.apply(op.RAMP, graph.sub(node, matrix[i, i])))
        pivots, lower = _decompose(graph, matrix, self.size)
        return record(graph, [*self._inputs, *least], [*pivots, *lower.values()]), list(lower)


def lower_on_cube(component: Component, lowering: Lowering, u: Sequence[int]) -> tuple[list[int], int]:
    """Add a component to a graph, with the nodes u on the unit cube in place of its coordinates.

    Returns:
        The nodes of the categories' probabilities, and one that is 0 within the inequalities and NaN outside.
    """
    graph = lowering.graph
    x = []
    for node, lower, upper in zip(u, component.box.lower.tolist(), component.box.upper.tolist(), strict=True):
        rest = graph.muladd(graph.constant(2 * (lower - upper)), node, graph.constant(3 * (upper - lower)))
        x.append(graph.muladd(graph.mul(node, node), rest, graph.constant(lower)))
    probabilities, gaps = component.lower_at(lowering, x)
    return probabilities, graph.total(graph.sub(graph.guard(ONE, graph.apply(op.STEP, g)), ONE) for g in gaps)


def log_product(graph: Graph, factors: Sequence[int]) -> int:
    """Add the log of a product to a graph. Four factors at a time neither overflow nor need many logs."""
    firsts = range(0, len(factors), 4)
    return graph.total(graph.apply(op.LOG, graph.product(factors[first : first + 4])) for first in firsts)


def _decompose(graph: Graph, matrix: Entries, size: int) -> tuple[list[int], Entries]:
    """Add the decomposition L·D·Lᵀ to a graph, and return D and L. A structural zero costs nothing."""
    rest, pivots, lower = dict(matrix), [], Entries()
    for k in range(size):
        pivots.append(rest[k, k])
        inverse = graph.div(ONE, rest[k, k])
        below = [i for i in range(k + 1, size) if (i, k) in rest]
        for n, i in enumerate(below):
            lower[i, k] = graph.mul(rest[i, k], inverse)
            minus = graph.negative(lower[i, k])
            for j in below[: n + 1]:
                rest[i, j] = graph.muladd(minus, rest[j, k], rest.get((i, j), ZERO))
    return pivots, lower
