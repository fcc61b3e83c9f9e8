"""Multistart optimisation: the search for the global optimum among several local ones.

`search` adds random starts to each row of data until the best value has been reached often enough, and
`polish` then converges fully. In a joint model of many groups, a random start would have to be right in
every group at once, so there the search goes block by block. Bootstrap replicates resemble one another, so
`search_replicates` lets them share their random starts.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Bools, Floats, Ints, batches
from mptkit.engine.constrained import (
    FINE_TOLERANCE,
    ROUGH_TOLERANCE,
    SAME_OPTIMUM,
    LocalOptima,
    Problem,
)
from mptkit.engine.newton import ROUNDING

FEWEST_STARTS = 16  # for a row on which all starts agree
MANY_STARTS = 64  # the starts for a row on which they do not
MOST_STARTS = 2048
ENOUGH_HITS = 5  # how often the best value must be reached

# For replicates:
_SHARED_STARTS = 2048  # the fewest random starts that they get in all
_EXAMINED_ROWS = 64  # how many get a full search because a random start ended at a worse optimum

# For the search by blocks:
MANY_BLOCKS = 8  # With more, one block hardly moves the shared variables.
_BLOCK_STARTS = 32
_SHARED_VALUES = 4  # how many values of the shared variables are tried
_DISTINCT = 1e-3  # Optima that tie count as two if a variable differs by this much.
_IDLE_ROUNDS = 2  # It stops after this many rounds in a row without improvement.


class SearchOptions(NamedTuple):
    """The seed of the random starts, and the number of threads to use."""

    seed: int
    threads: int


class SearchResult(NamedTuple):
    """The result of a multistart search, for each row of data.

    Attributes:
        best: The best optimum that was found.
        starts: The number of starts that were used.
        confirmed: Whether the best value was reached often enough to be taken as the global optimum.
    """

    best: LocalOptima
    starts: Ints
    confirmed: Bools


def first_starts(rows: int) -> int:
    """Return how many starts to begin with. Few rows leave lanes idle, so more starts are cheap."""
    return min(max(2048 // rows, FEWEST_STARTS), 2 * MANY_STARTS)


def search(
    problem: Problem, data: Floats, first: int, options: SearchOptions, warm: Floats | None = None
) -> SearchResult:
    """Find the best optimum of each row, from at least `first` starts and from its `warm` start.

    A sum over trials follows a warm start alone. Its likelihood may be unbounded, so that a random start
    could end at a better optimum that has no meaning.
    """
    extra = None if warm is None else _descend(problem, data, warm, options)
    if extra is not None and problem.trials is not None:
        return SearchResult(extra, np.ones(len(data), np.int64), extra.converged)
    return _search(problem, data, first, options, extra)


def _search(
    problem: Problem, data: Floats, first: int, options: SearchOptions, extra: LocalOptima | None
) -> SearchResult:
    """Search from random starts, where an `extra` optimum of each row may be known already."""
    rows = np.arange(len(data))
    best, hits = _best_and_hits(problem, data, problem.starts(first, options.seed, 0), options)
    starts = np.full(len(data), first)
    used = first
    if extra is not None:
        _merge(best, hits, rows, extra, np.zeros_like(hits))
    rows = rows[hits < first]
    if problem.block_of is not None:  # random starts would need to be right in every block at once
        if len(rows):
            refined = _BlockSearch(problem, *options).refine(data[rows], best.x[rows])
            best.improve(rows, refined)
        return SearchResult(best, starts, np.isfinite(best.value))
    while used < MOST_STARTS:
        rows = rows[(hits[rows] < ENOUGH_HITS) | (used < MANY_STARTS)]
        if not len(rows):
            break
        count = max(MANY_STARTS - used, 2 * FEWEST_STARTS) if used < MANY_STARTS else used
        for batch in batches(len(rows), count * best.x.shape[1]):
            more = _best_and_hits(
                problem, data[rows[batch]], problem.starts(count, options.seed, used), options
            )
            _merge(best, hits, rows[batch], *more)
        used += count
        starts[rows] = used
    return SearchResult(best, starts, hits >= ENOUGH_HITS)


def search_replicates(problem: Problem, data: Floats, warm: Floats, options: SearchOptions) -> SearchResult:
    """Find the best optimum of each row, where the rows were simulated from their `warm` starts.

    The rows share a few thousand random starts. Some rows in which one of them ends elsewhere than the warm
    start does then get a full search. If all that never finds anything better, the warm starts are trusted,
    and otherwise every row gets a full search. Among optima that tie, a row keeps that of its warm start.
    """
    best = _descend(problem, data, warm, options)
    result = SearchResult(best, np.ones(len(data), np.int64), np.ones(len(data), bool))
    margin = SAME_OPTIMUM + rounding_error(best.value)
    usable = best.converged & np.isfinite(best.value)
    searched = np.zeros(len(data), bool)

    def search_fully(wanted: Bools) -> bool:
        """Search the rows that are still to be searched, and tell whether that beat a usable warm start."""
        rows = np.flatnonzero(wanted & ~searched)
        if not len(rows):
            return False
        searched[rows] = True
        found, result.starts[rows], result.confirmed[rows] = search(
            problem, data[rows], FEWEST_STARTS, options
        )
        least = np.minimum(found.value, best.value[rows])
        beaten = found.value + margin[rows] < best.value[rows]
        best.improve(rows, found._replace(value=np.where(beaten, found.value, np.inf)))
        best.value[rows] = least
        return bool((beaten & usable[rows]).any())

    if problem.trials is not None:
        return result._replace(confirmed=best.converged)
    blocks = 1 if problem.block_of is None else int(problem.block_of.max()) + 1  # A start tries each block.
    each = -(-_SHARED_STARTS // max(len(data) * blocks, 1))
    if each < FEWEST_STARTS:
        pool = problem.starts(first_starts(1), options.seed, 0)
        starts = pool[np.arange(len(data) * each).reshape(len(data), each) % len(pool)]
        values = problem.descend(data, starts, ROUGH_TOLERANCE, options.threads).value
        if not (usable & (values.min(axis=1) + margin < best.value)).any():
            elsewhere = values.max(axis=1) > best.value + margin
            if problem.block_of is None:  # With blocks, a better optimum in one is hidden by the others.
                elsewhere &= elsewhere.cumsum() <= _EXAMINED_ROWS
            if not search_fully(elsewhere | ~usable):
                return result
    search_fully(np.ones(len(data), bool))
    return result


def search_from(
    problem: Problem, data: Floats, x: Floats, options: SearchOptions, doubtful: Bools | None = None
) -> tuple[Floats, Bools]:
    """Look for a better optimum of each row by a short search, where x is probably near the best already.

    `doubtful` marks, for each row, the variables that may be at a worse optimum. Among many blocks, only
    those that have such a variable are searched, or all if it is a shared one.

    Returns:
        The best point found, and whether it is better than the optimum to which x leads.
    """
    if problem.block_of is not None:
        return _BlockSearch(problem, *options).recombine(data, x, FEWEST_STARTS, 0, doubtful)
    near = _descend(problem, data, x, options)
    if problem.trials is not None:
        return near.x, np.zeros(len(x), bool)
    best = _search(problem, data, FEWEST_STARTS, options, near).best
    return best.x, best.value + SAME_OPTIMUM < near.value


def polish(problem: Problem, data: Floats, rough: LocalOptima, options: SearchOptions) -> LocalOptima:
    """Converge fully from a rough optimum. A variable next to a bound is put on it, if that is no worse."""
    fine = problem.descend(data, rough.x[:, None], FINE_TOLERANCE, options.threads).best()
    lost = np.isinf(fine.value)
    for polished, unpolished in zip(fine, rough, strict=True):
        polished[lost] = unpolished[lost]
    lower, upper, _ = problem.box
    snapped = np.where(fine.x - lower < 1e-6, lower, np.where(upper - fine.x < 1e-6, upper, fine.x))
    rows = np.flatnonzero((snapped != fine.x).any(axis=1))
    if len(rows):
        limit = fine.value[rows] + 1e-9 + rounding_error(fine.value[rows])
        rows = rows[problem.values(data[rows], snapped[rows]) <= limit]
        fine.x[rows] = snapped[rows]
    return fine


def other_optima(problem: Problem, data: Floats, x: Floats, options: SearchOptions) -> LocalOptima:
    """Find further local optima of each row, fully converged, among which to look for ties."""
    starts = problem.starts(MANY_STARTS, options.seed, 0)[None]
    if problem.block_of is not None:
        swaps = _BlockSearch(problem, *options).variations(data, x, 0)
        starts = np.concatenate([np.repeat(starts, len(x), axis=0), swaps], axis=1)
    return problem.descend(data, starts, 1e-11, options.threads)


def rounding_error(value: Floats) -> Floats:
    """Return how far rounding errors alone may set two computations of a value apart."""
    return 8 * ROUNDING * np.abs(np.nan_to_num(value, posinf=0.0))


def _descend(problem: Problem, data: Floats, x: Floats, options: SearchOptions) -> LocalOptima:
    return problem.descend(data, x[:, None], ROUGH_TOLERANCE, options.threads).best()


def _best_and_hits(
    problem: Problem, data: Floats, starts: Floats, options: SearchOptions
) -> tuple[LocalOptima, Ints]:
    """Return each row's best optimum from these starts, and how many of the starts reached it."""
    found = problem.descend(data, starts[None], ROUGH_TOLERANCE, options.threads)
    best = found.best()
    level = best.value + SAME_OPTIMUM + rounding_error(best.value)
    return best, ((found.value <= level[:, None]) & (found.value < np.inf)).sum(axis=1)


def _merge(best: LocalOptima, hits: Ints, rows: Ints, other: LocalOptima, other_hits: Ints) -> None:
    """Update `best` and `hits` in place with the results of further starts for `rows`."""
    old = best.value[rows]
    level = np.minimum(old, other.value) + SAME_OPTIMUM + rounding_error(other.value)
    hits[rows] = hits[rows] * (old <= level) + other_hits * (other.value <= level)
    best.improve(rows, other)


@dataclass(frozen=True)
class _BlockSearch:
    """The search for problems whose blocks of variables interact only through a few shared ones.

    With the shared variables fixed, the blocks are separate problems, each of which keeps its best optimum.
    """

    problem: Problem
    seed: int
    threads: int

    def refine(self, data: Floats, x: Floats) -> LocalOptima:
        """Improve on x: try several values of the shared variables, then vary blocks until none improves."""
        problem = self.problem
        shared = self._block_of < 0
        values = problem.starts(_SHARED_VALUES, self.seed, 1)
        tries = [self.recombine(data, np.where(shared, value, x), _BLOCK_STARTS, 2)[0] for value in values]
        best = problem.descend(data, np.stack([x, *tries], axis=1), ROUGH_TOLERANCE, self.threads).best()
        idle = np.zeros(len(x), int)
        batch = 3  # Batches 0 to 2 of the starts have been used.
        while len(rows := np.flatnonzero(idle < _IDLE_ROUNDS)):
            starts = self.variations(data[rows], best.x[rows], batch)
            found = problem.descend(data[rows], starts, ROUGH_TOLERANCE, self.threads).best()
            idle[rows] = np.where(found.value < best.value[rows] - SAME_OPTIMUM, 0, idle[rows] + 1)
            best.improve(rows, found)
            batch += 1
        return best

    def recombine(
        self, data: Floats, x: Floats, count: int, batch: int, doubtful: Bools | None = None
    ) -> tuple[Floats, Bools]:
        """Move each block of x to the best optimum that it has or reaches from `count` starts.

        `search_from` describes `doubtful` and the results.
        """
        best, improved = x.copy(), np.zeros(len(x), bool)
        for rows, variables, found in self._optima(data, x, count, batch, doubtful):
            best[rows[:, None], variables] = found.best().x
            improved[rows[found.value.min(axis=1) + SAME_OPTIMUM < found.value[:, 0]]] = True
        return best, improved

    def variations(self, data: Floats, x: Floats, batch: int) -> Floats:
        """Return the best recombination, and copies of it with one block at another of its optima.

        Each block gives up to three: its furthest tie, and its second and third best. One of these may be
        better once the shared variables are free to adjust. A row with fewer copies repeats its best.
        """
        best = x.copy()
        swaps: list[list[tuple[Ints, Floats]]] = [[] for _ in x]
        for rows, variables, (points, values, _, _) in self._optima(data, x, _BLOCK_STARTS, batch, None):
            cases = np.arange(len(rows))
            own = best[rows[:, None], variables] = points[cases, values.argmin(axis=1)]
            level = values.min(axis=1, keepdims=True)
            distance = np.where(values <= level + SAME_OPTIMUM, np.abs(points - own[:, None]).max(axis=2), 0)
            choices = [(distance.argmax(axis=1), distance.max(axis=1) > _DISTINCT)]
            for _ in range(2):
                worse = np.where(values > level + SAME_OPTIMUM, values, np.inf)
                level = worse.min(axis=1, keepdims=True)
                choices.append((worse.argmin(axis=1), np.isfinite(level[:, 0])))
            for choice, exists in choices:
                for case in cases[exists]:
                    swaps[rows[case]].append((variables[case], points[case, choice[case]]))
        result = np.repeat(best[:, None], 1 + max(map(len, swaps), default=0), axis=1)
        for row, changes in enumerate(swaps):
            for copy, (variables, point) in enumerate(changes, 1):
                result[row, copy, variables] = point
        return result

    @property
    def _block_of(self) -> Ints:
        assert self.problem.block_of is not None
        return self.problem.block_of

    def _optima(
        self, data: Floats, x: Floats, count: int, batch: int, doubtful: Bools | None
    ) -> Iterator[tuple[Ints, Ints, LocalOptima]]:
        """Find optima of the blocks, with the shared variables fixed as in x. The first start is x itself.

        Yields:
            For several blocks at a time: the row of each, the positions of its variables, and its optima.
        """
        if doubtful is None or self._block_of.max() < MANY_BLOCKS:
            doubtful = np.ones(x.shape, bool)
        everywhere = doubtful[:, self._block_of < 0].any(axis=1, keepdims=True)
        points = self.problem.starts(count, self.seed, batch)
        for part in self.problem.block_problems:
            wanted = np.argwhere(doubtful[:, part.variables].any(axis=2) | everywhere)
            for some in batches(len(wanted), count * part.variables.shape[1]):
                rows, blocks = wanted[some].T
                starts = points[:, part.variables].swapaxes(0, 1)[blocks]
                starts[:, 0] = x[rows[:, None], part.variables[blocks]]
                own = part.data(data, x, rows, blocks)
                yield (
                    rows,
                    part.variables[blocks],
                    part.problem.descend(own, starts, ROUGH_TOLERANCE, self.threads),
                )
