"""Profile-likelihood confidence intervals, for parameters and for functions of them.

A quadratic penalty draws the quantity away from its estimate, towards a target. The minimum of the penalised
problem is exactly a point of the profile, and the penalty's slope equals the profile's slope there. So
Newton's method on the signed root of the rise in G² finds a limit in a few fits, and no parameter is ever
asked to leave its range.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptkit.arrays import Bools, Floats, Ints, batches
from mptkit.engine.constrained import LocalOptima
from mptkit.engine.multistart import FEWEST_STARTS, MANY_STARTS, SearchOptions, search_from
from mptkit.likelihood.compiled import Component
from mptkit.likelihood.estimates import Estimates
from mptkit.likelihood.objectives import Divergence
from mptkit.likelihood.solution import Solution

_PENALTY_WEIGHT = 100.0  # as a multiple of the profile's curvature
_UNBOUNDED = 1e6  # a limit this many times further than the estimate's size is infinite
_LARGE_COUNT = 5.0  # from this count in a category on, the large-sample cut-off holds (Cochran, 1954)
_MAX_STEPS = 60
_MAX_STALLS = 3
_MAX_SEARCHES = 20
_DISTINCT = 1e-3  # optima that differ by less in a quantity, relative to its size, have no gap between them
_NOTABLE = 0.005  # a change in a coordinate, relative to its size, after which other optima may be better
_PROBES = np.array([4, 2, 6, 1, 3, 5, 7]) / 8  # where to seek a gap, as shares of the way between two optima

# Gives the factor on the cut-off at a point, from the counts and those expected at the estimate and there.
CutoffFactor = Callable[[Floats, Floats, Floats], Floats]


class Split(NamedTuple):
    """A confidence set that falls into several pieces, each around a local optimum."""

    pieces: list[tuple[float, float]]  # the limits of each, in ascending order
    rival: float  # the quantity at the best optimum outside the estimate's piece
    rival_delta: float  # by how much G², or what stands for it, is larger there


@dataclass(frozen=True)
class Quantities:
    """Named estimates, whose confidence intervals are computed on first use."""

    names: list[str]
    estimates: Estimates
    _solution: Solution
    level: float

    @property
    def intervals(self) -> tuple[Floats, Floats]:
        """The outer limits of the confidence intervals, lower and upper, of shape (rows, quantities)."""
        return self._limits.lower, self._limits.upper

    @cached_property
    def splits(self) -> dict[tuple[int, int], Split]:
        """The confidence sets that are not intervals, by row and quantity."""
        estimates = self.estimates
        reach = estimates.critical_value(self.level) / 2 * estimates.inflation * self._largest_factor
        if not (np.isfinite(estimates.value) & (estimates.runner_up < reach)).any():
            return {}  # the usual case, which needs no profile
        gaps: dict[tuple[int, int], list[_Gap]] = {}
        for gap in sorted(self._limits.gaps):
            gaps.setdefault((gap.row, gap.quantity), []).append(gap)
        lower, upper = self.intervals
        splits = {}
        for cell, between in gaps.items():
            starts = [float(lower[cell]), *(gap.end for gap in between)]
            ends = [*(gap.start for gap in between), float(upper[cell])]
            best = min(between, key=lambda gap: gap.rise)
            splits[cell] = Split(list(zip(starts, ends, strict=True)), best.rival, best.rise)
        return splits

    @cached_property
    def flags(self) -> NDArray[Any]:
        """The estimates' flags, with "rival optimum" where the confidence set is split but none ties."""
        flags = self.estimates.flags.copy()
        for cell in self.splits:
            if flags[cell] != "tied":
                flags[cell] = "rival optimum"
        return flags

    @cached_property
    def _limits(self) -> "_Limits":
        critical = self.estimates.critical_value(self.level)
        largest = self._largest_factor
        cutoff_factor = partial(_small_count_factor, largest=largest) if largest > 1 else None
        return _profile_limits(self._solution, self.estimates, critical, cutoff_factor, both_sides=True)

    @cached_property
    def _largest_factor(self) -> float:
        """The factor on the cut-off for an empty category, or 1 where no count is small."""
        solution = self._solution
        objective = solution.compiled.objective
        small = (np.maximum(solution.counts, solution.expected) < _LARGE_COUNT) & (solution.totals > 0)
        if not isinstance(objective, Divergence) or not small.any():
            return 1.0
        # An empty category has the probability α/2 where G² is 2·ln(2/α). It adds 1/(1 + λ) times as much
        # to a divergence with a positive λ.
        tail = (1 - self.level) / 2
        exact = -2 * math.log(tail) / (1 + max(objective.power, 0))
        return max(exact / NormalDist().inv_cdf(tail) ** 2, 1.0)


class _Gap(NamedTuple):
    """A stretch between a quantity's limits that does not belong to its confidence set."""

    row: int
    quantity: int
    start: float
    end: float
    rival: float  # the quantity at the best optimum beyond the gap, as seen from the estimate
    rise: float  # of the statistic, from the estimate to that optimum


class _Limits(NamedTuple):
    """The outer limits of the confidence sets, of shape (rows, quantities), and the gaps between them."""

    lower: Floats
    upper: Floats
    gaps: list[_Gap]


@dataclass(frozen=True)
class _ComponentFit:
    """The fit of one component to some rows of counts."""

    component: Component
    options: SearchOptions
    cutoff_factor: CutoffFactor | None
    data: Floats
    counts: Floats
    totals: Floats  # for each category, the trials in its tree
    expected: Floats  # counts, at the estimate
    minimum: Floats  # the objective's least value

    def factor(self, rows: Ints, x: Floats) -> Floats:
        """Return the factor on the cut-off at one point for each of the rows."""
        if self.cutoff_factor is None:
            return np.ones(len(rows))
        expected_at_x = self.totals[rows] * self.component.probabilities(x)
        return self.cutoff_factor(self.counts[rows], self.expected[rows], expected_at_x)


@dataclass(frozen=True)
class _Endpoints:
    """The confidence limits that are being sought, one in each entry of the arrays.

    Distances are measured outward from `origin`. The methods take the positions `ends` of some entries.
    """

    fit: _ComponentFit
    side: Floats  # −1 or 1
    row: Ints  # among the fit's
    quantity: Ints  # among the component's
    origin: Floats  # the quantity's value at an optimum
    room: Floats  # the distance to the end of the quantity's range
    outside: Floats  # a distance that is known to lie outside the confidence set, or infinity
    rise: Floats  # how far the objective may rise in large samples

    def distance(self, ends: Ints, x: Floats) -> Floats:
        """Return how far outward the quantity is at x."""
        values = self.fit.component.values(x)[np.arange(len(ends)), self.quantity[ends]]
        return np.asarray(self.side[ends] * (values - self.origin[ends]))

    def penalised_data(self, ends: Ints, weight: Floats, target: Floats) -> Floats:
        """Return the data of the penalised problem, with each target given as a distance."""
        penalties = np.zeros((len(ends), 2, len(self.fit.component.quantities)))
        penalties[np.arange(len(ends)), 0, self.quantity[ends]] = weight
        penalties[np.arange(len(ends)), 1, self.quantity[ends]] = self.origin[ends] + self.side[ends] * target
        return np.hstack([self.fit.data[self.row[ends]], penalties.reshape(len(ends), -1)])

    def descend(self, data: Floats, x: Floats) -> LocalOptima:
        """Minimise the penalised problem from x."""
        return self.fit.component.penalised.descend(data, x[:, None], 1e-9, self.fit.options.threads).best()

    def allowed(self, ends: Ints, x: Floats) -> Floats:
        """Return how far the objective may have risen at x."""
        return self.rise[ends] * self.fit.factor(self.row[ends], x)

    def root(self, ends: Ints, value: Floats, allowed: Floats) -> Floats:
        """Return the root of the relative rise to a value of the objective.

        It is 0 at the estimate and 1 at the limit, and nearly linear in the distance.
        """
        return np.sqrt(np.maximum(value - self.fit.minimum[self.row[ends]], 0) / allowed)


class _Optima(NamedTuple):
    """The local optima of some rows, of which the first is the estimate."""

    x: Floats  # (rows, optima, coordinates)
    excess: Floats  # (rows, optima): the objective, less its least value
    values: Floats  # (rows, optima, quantities)
    within: Bools  # (rows, optima, quantities): whether it belongs to the quantity's confidence set
    contested: Bools  # (rows, coordinates): those that differ from the estimate at an optimum in any set


def lower_limits(solution: Solution, estimates: Estimates, critical: Floats | float) -> Floats:
    """Find the least value of each quantity at which the statistic has risen by no more than `critical`."""
    return _profile_limits(solution, estimates, critical, None, both_sides=False).lower


def _profile_limits(
    solution: Solution,
    estimates: Estimates,
    critical: Floats | float,
    cutoff_factor: CutoffFactor | None,
    *,
    both_sides: bool,
) -> _Limits:
    """Find the values of each quantity at which the statistic has risen by no more than a cut-off.

    Args:
        solution: The fit.
        estimates: The quantities, as estimated from that fit.
        critical: The cut-off in large samples: one number, or one for each row and quantity.
        cutoff_factor: Gives a factor of 1 or more on the cut-off.
        both_sides: Whether to find the upper limits and the gaps as well as the lower limits.

    Returns:
        Limits that span every optimum within the cut-off, and the gaps that separate those optima.
    """
    shape = estimates.value.shape
    result = _Limits(np.full(shape, np.nan), np.full(shape, np.nan), [])
    sides = np.array([-1.0, 1.0][: 1 + both_sides])[:, None, None]
    rises = critical / 2 * estimates.inflation
    guesses = np.sqrt(critical) * estimates.se
    for component in estimates.components:
        columns = component.quantities
        ranges = estimates.range[columns]
        for rows in batches(shape[0], MANY_STARTS * (len(component.coordinates) + len(columns))):
            data, x = solution.of_component(component, rows)
            cells = (rows, component.categories)
            totals = solution.totals[cells]
            tables = solution.counts[cells], totals, totals * np.clip(component.probabilities(x), 0, 1)
            minimum = component.problem.values(data, x)
            fit = _ComponentFit(component, solution.options, cutoff_factor, data, *tables, minimum)
            value = estimates.value[rows, columns]
            rise = np.where(np.isfinite(value), rises[rows, columns], np.nan)
            optima = _optima(fit, x, *solution.other_optima(component, rows), rise)
            room = sides * (ranges.T[: len(sides), None] - value)
            distances = _outer_distances(fit, optima, sides, value, room, rise, guesses[rows, columns])
            for limits, found in zip(
                (result.lower, result.upper), np.clip(value + sides * distances, *ranges.T), strict=False
            ):
                limits[rows, columns] = found
            if both_sides:
                result.gaps.extend(
                    gap._replace(row=rows.start + gap.row, quantity=int(columns[gap.quantity]))
                    for gap in _gaps(fit, optima, rise)
                )
    return result


def _optima(fit: _ComponentFit, x: Floats, others: Floats, objective: Floats, rise: Floats) -> _Optima:
    """Join the estimate x and the other local optima, and find which lie within each quantity's cut-off."""
    points = np.concatenate([x[:, None], others], axis=1)
    with np.errstate(invalid="ignore"):
        excess = np.column_stack([fit.minimum, objective]) - fit.minimum[:, None]
    factor = np.ones(excess.shape)
    worse = np.argwhere(np.isfinite(excess) & (excess >= np.fmin.reduce(rise, axis=1)[:, None]))
    for batch in batches(len(worse), fit.expected.shape[1]):
        row, optimum = worse[batch].T
        factor[row, optimum] = fit.factor(row, points[row, optimum])
    within = (excess / factor)[:, :, None] < rise[:, None]
    contested = np.asarray((_differs(points, x[:, None]) & within.any(axis=2, keepdims=True)).any(axis=1))
    return _Optima(points, excess, fit.component.values(points), within, contested)


def _differs(x: Floats, estimate: Floats) -> Bools:
    return np.asarray(np.abs(x - estimate) > _NOTABLE * (1 + np.abs(estimate)))


def _batches(fit: _ComponentFit, ends: int) -> Iterable[slice]:
    size = len(fit.component.coordinates) + len(fit.component.quantities) + fit.data.shape[1]
    return batches(ends, size * (FEWEST_STARTS if fit.component.problem.block_of is None else 2))


def _outer_distances(
    fit: _ComponentFit,
    optima: _Optima,
    sides: Floats,
    value: Floats,
    room: Floats,
    rise: Floats,
    guess: Floats,
) -> Floats:
    """Find the distance from each estimate to its limits, following the profile from the estimate.

    Where another optimum within the cut-off lies further out, the profile is followed from the outermost one
    too. `room` and the result have the shape (sides, rows, quantities). `sides` is −1 or 1 along that axis.
    """
    shifts = np.nan_to_num(optima.values - optima.values[:, :1])
    distinct = optima.within & (np.abs(shifts) > _DISTINCT * np.maximum(np.abs(optima.values[:, :1]), 1))
    last = np.array([np.where(distinct, side * shifts, 0).argmax(axis=1) for side in sides])
    wanted = np.argwhere(np.stack([np.ones(last.shape, bool), last > 0]) & (rise > 0))
    distance = np.full(room.shape, np.nan)
    for batch in _batches(fit, len(wanted)):
        from_last, side, row, quantity = wanted[batch].T
        at, cells, outside = (side, row, quantity), (row, quantity), np.full(len(row), np.inf)
        ends = _Endpoints(fit, sides.ravel()[side], *cells, value[cells], room[at], outside, rise[cells])
        found = _find_limits(ends, optima.x[row, from_last * last[at]], guess[cells], optima)
        np.fmax.at(distance, at, found)
    return distance


def _gaps(fit: _ComponentFit, optima: _Optima, rise: Floats) -> Iterator[_Gap]:
    """Find the gaps in the confidence sets. Each piece holds an optimum, so a gap lies between two."""
    values = np.where(optima.within & np.isfinite(optima.values), optima.values, np.nan)
    estimate = values[:, :1]
    distinct = _DISTINCT * np.maximum(np.abs(estimate), 1)
    several = np.argwhere((np.abs(values - estimate) > distinct).any(axis=1))
    rows, quantities = several.T
    order = np.argsort(values[rows, :, quantities], axis=1)
    steps = np.diff(np.take_along_axis(values[rows, :, quantities], order, axis=1), axis=1)
    neighbours = np.argwhere(steps > distinct[rows, :, quantities])
    for batch in _batches(fit, len(neighbours)):
        case, place = neighbours[batch].T
        row, quantity = rows[case], quantities[case]
        left, right = order[case, place], order[case, place + 1]
        span = steps[case, place]
        origin = values[row, left, quantity]
        upward = _Endpoints(fit, np.ones(len(row)), row, quantity, origin, span, span, rise[row, quantity])
        outside = _point_in_gap(upward, optima.x[row, left])
        split = np.flatnonzero(np.isfinite(outside))
        if not len(split):
            continue
        row, quantity = row[split], quantity[split]
        edges = []
        for side, optimum, reach in ((1.0, left, outside), (-1.0, right, span - outside)):
            origin, room = values[row, optimum[split], quantity], reach[split]
            ends = _Endpoints(
                fit, np.full(len(row), side), row, quantity, origin, room, room, rise[row, quantity]
            )
            distance = _find_limits(ends, optima.x[row, optimum[split]], room / 4, optima)
            edges.append(origin + side * distance)
        for r, k, start, end in zip(row.tolist(), quantity.tolist(), *edges, strict=True):
            if start >= end:  # The two pieces meet, on different branches of the profile.
                continue
            beyond = values[r, :, k] > start if values[r, 0, k] < end else values[r, :, k] < end
            best = np.where(beyond, optima.excess[r], np.inf).argmin()
            excess = 2 * max(optima.excess[r, best], 0) / fit.component.objective.scale
            yield _Gap(r, k, float(start), float(end), float(values[r, best, k]), float(excess))


def _point_in_gap(ends: _Endpoints, x: Floats) -> Floats:
    """For each entry, find a distance within its room that lies outside the confidence set, or infinity.

    The minimum of the penalised problem is a lower bound on the profile at the penalty's target.
    """
    outside = np.full(len(x), np.inf)
    for share in _PROBES:
        live = np.flatnonzero(np.isinf(outside))
        if not len(live):
            break
        target = share * ends.room[live]
        weight = _PENALTY_WEIGHT**2 * 2 * ends.rise[live] / ends.room[live] ** 2
        data = ends.penalised_data(live, weight, target)
        found = ends.descend(
            data, search_from(ends.fit.component.penalised, data, x[live], ends.fit.options)[0]
        )
        too_high = found.value - ends.fit.minimum[ends.row[live]] > ends.allowed(live, found.x)
        outside[live[too_high]] = target[too_high]
    return outside


def _find_limits(ends: _Endpoints, x: Floats, guess: Floats, optima: _Optima) -> Floats:
    """Follow the profile to each limit, search for a better optimum there, and go on while that helps.

    In a joint model of many groups, the search is in the quantity's own group, and in any that is contested
    or has moved notably. If a shared coordinate is, or has, it is in all.
    """
    component = ends.fit.component
    size = 1 + np.abs(ends.origin)
    width = np.where(guess > 0, np.minimum(guess, size), 0.05 * size)
    live = np.arange(len(x))
    distance, arrived, stalled = _follow_profile(ends, live, x, width)
    for _ in range(_MAX_SEARCHES):
        live = live[distance[live] < ends.room[live]]
        if component.problem.trials is not None:  # which has no search from random starts
            live = live[stalled[live]]
        if not len(live):
            break
        width = np.where(distance > 1e-12, distance, width)
        weight = _PENALTY_WEIGHT * 2 * ends.rise[live] / width[live] ** 2
        # The search may stall where the quantity has no slope, as a·b at (0, 0). A distant target frees it.
        target = distance[live] + width[live] / np.where(stalled[live], 1, _PENALTY_WEIGHT)
        data = ends.penalised_data(live, weight, target)
        rows = ends.row[live]
        moved = _differs(x[live], optima.x[rows, 0])
        doubtful = component.supports[ends.quantity[live]] | optima.contested[rows] | moved
        x[live], improved = search_from(component.penalised, data, x[live], ends.fit.options, doubtful)
        again = improved | ~arrived[live]
        if not len(live := live[again]):
            break
        x[live] = ends.descend(data[again], x[live]).x
        further, arrived[live], stalled[live] = _follow_profile(ends, live, x, width)
        gained = (further > distance[live] + 1e-4 * width[live]) & (further < ends.outside[live])
        live = live[gained]
        distance[live] = further[gained]
    return distance


def _follow_profile(ends: _Endpoints, which: Ints, x: Floats, guess: Floats) -> tuple[Floats, Bools, Bools]:
    """Follow the branch of the profile through x to the limit, by a safeguarded Newton's method.

    x is moved along. The limit lies between `inner` and `outer`. A step that moves neither is a stall, and
    raises the penalty's weight: the quantity may be at the end of its range, or just held by a steep slope.

    Returns:
        The distance to each limit, whether the rise there is the one allowed, and whether the search ended
        in a stall.
    """
    start = x[which]
    value = ends.fit.component.problem.values(ends.fit.data[ends.row[which]], start)
    starts_inside = ends.root(which, value, ends.allowed(which, start)) < 1
    inner = np.where(starts_inside, np.maximum(ends.distance(which, start), 0), 0)
    outer = ends.outside[which]
    answer = inner.copy()
    stalls, has_arrived = np.zeros(len(which)), np.zeros(len(which), bool)
    goal = np.maximum(guess[which], 1.02 * inner)
    expected_slope = 2 * ends.rise[which] / goal  # the slope that is expected at the goal
    live = np.flatnonzero(inner < ends.room[which])
    for _ in range(_MAX_STEPS):
        if not len(live):
            break
        rows = which[live]
        width = goal[live]
        rise = ends.rise[rows]
        weight = _PENALTY_WEIGHT * 1000.0 ** stalls[live] * 2 * rise / width**2
        target = width + expected_slope[live] / weight
        found = ends.descend(ends.penalised_data(rows, weight, target), x[rows])
        reached = np.isfinite(found.value)
        at = np.where(reached, ends.distance(rows, found.x), width)
        rise = ends.allowed(rows, found.x)
        slope = weight * (target - at)
        root = ends.root(rows, found.value - slope * (target - at) / 2, rise)  # without the penalty
        inside = root < 1

        moved = np.where(inside, at - inner[live], outer[live] - at) > 1e-9 * width
        stalls[live] += ~moved
        x[rows[inside]] = found.x[inside]
        low = inner[live] = np.where(inside, np.maximum(inner[live], at), inner[live])
        high = outer[live] = np.where(inside, outer[live], np.minimum(outer[live], at))
        with np.errstate(all="ignore"):
            newton = at + (1 - root) * 2 * rise * root / slope
            trusted = moved & (slope > 0) & (low < newton) & (newton < np.minimum(high, 4 * width))
            fallback = np.where(np.isinf(high), np.where(moved, 4 * width, width), (low + high) / 2)
            goal[live] = np.where(trusted, newton, fallback)
            expected_slope[live] = np.where(trusted, slope / root, 2 * rise / goal[live])

        arrived = has_arrived[live] = (np.abs(root - 1) < 1e-3) & (np.abs(newton - at) < 1e-3 * width)
        unbounded = low > _UNBOUNDED * (1 + np.abs(ends.origin[rows]))
        x[rows[arrived]] = found.x[arrived]
        answer[live] = np.where(arrived, newton, np.where(unbounded, np.inf, low))
        exhausted = (low >= ends.room[rows]) | (high - low < 1e-7 * width) | (stalls[live] >= _MAX_STALLS)
        live = live[~(arrived | unbounded | exhausted)]
    return answer, has_arrived, (stalls >= _MAX_STALLS) & np.isinf(outer)


def _small_count_factor(counts: Floats, fitted: Floats, expected: Floats, largest: float) -> Floats:
    """Compute the factor on the cut-off of G² at a point that only a few counts speak against.

    The χ² cut-off rules out too readily that a category which was seldom or never observed is more likely
    than it seems. So each category whose expected count is higher at the point than at the estimate gets its
    share of the deviance between the two. Its count divided by that share is the number of observations that
    the comparison rests on, so that ten like categories with one count each weigh as one with ten.

    Args:
        counts: The observed counts, of shape (points, categories).
        fitted: The expected counts at the estimate. A category's count is the larger of the two.
        expected: The expected counts at each point.
        largest: The factor where that number is 0. It falls to 1 as the number rises to 5.

    Returns:
        For each point, the mean of the categories' factors, weighted by their shares.
    """
    with np.errstate(all="ignore"):
        deviance = expected - fitted - np.where(fitted > 0, fitted * np.log(expected / fitted), 0)
        deviance = np.where((expected > fitted) & (deviance > 0), deviance, 0)
        share = deviance / deviance.sum(axis=1, keepdims=True)
        shortfall = np.maximum(1 - np.maximum(counts, fitted) / share / _LARGE_COUNT, 0)
        total = np.where(share > 0, share * shortfall**2, 0).sum(axis=1)
    return np.asarray(1 + (largest - 1) * total)
