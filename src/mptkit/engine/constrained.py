"""Constrained minimisation: a problem with bounds and inequalities, its starts, and its local solution.

Newton's method handles the bounds. The inequalities go through an augmented Lagrangian (Rockafellar, 1974):
each adds a one-sided quadratic penalty, whose target is moved until the inequality just holds. The
penalties' weights and targets are inputs of the tape, so changing them needs no new derivatives.
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Bools, Floats, Ints
from mptkit.engine import graph as op
from mptkit.engine.graph import Graph
from mptkit.engine.newton import NewtonJobs, differentiate, minimise
from mptkit.engine.tape import Tape, evaluate, record
from mptkit.engine.trials import TrialSets, TrialSum

ROUGH_TOLERANCE, FINE_TOLERANCE = (
    1e-6,
    1e-13,
)  # convergence tolerances: enough to tell optima apart, and to report one
SAME_OPTIMUM = 1e-4  # Optima whose values are this close count as the same in a search.
_MAX_ROUNDS = 60  # of the augmented Lagrangian method


class Box(NamedTuple):
    """The lower and the upper bound of each variable."""

    lower: Floats
    upper: Floats
    start_shape: Floats  # Starting values follow Beta(start_shape, 1) between the bounds, so 1 is uniform.


class Starts:
    """Draws starting points at which all `constraints` are positive and all `arguments` are small.

    The arguments are those of functions such as pnorm, which are flat where the argument is large, so that
    the optimiser would not move. Keeping them small finds each parameter's scale, be it 0.0001 or 500.
    """

    def __init__(
        self,
        box: Box,
        graph: Graph,
        variables: Sequence[int],
        constraints: Sequence[int],
        arguments: Sequence[int],
    ) -> None:
        self.box = box
        self._drawn: dict[tuple[int, int, int], Floats] = {}
        self._has_arguments = bool(arguments)
        self._constraints = record(graph, variables, constraints) if constraints else None
        if constraints or arguments:
            margin_weight, margin, size_weight, max_size = data = graph.inputs(4)
            signed = [*arguments, *map(graph.negative, arguments)]
            penalties = [_one_sided_penalty(graph, margin_weight, margin, c) for c in constraints]
            penalties += [_one_sided_penalty(graph, size_weight, z, max_size) for z in signed]
            self._penalty = differentiate(graph, graph.total(penalties), variables, data)

    def draw(self, count: int, seed: int, batch: int) -> Floats:
        """Return `count` starting points, one in each row. Each `batch` number gives different ones."""
        if (count, seed, batch) not in self._drawn:
            rng = np.random.default_rng([seed, batch])
            points = latin_hypercube(self.box, count, rng)
            if self._has_arguments:
                points = self._move_inside(points, 0.02, 1.0, rng.uniform(1, 4, count))
            if self._constraints:
                outside = ~(evaluate(self._constraints, points) > 0).all(axis=1)
                first = points.copy()
                for margin in (0.02, 1e-3, 1e-5, 1e-8):  # On the boundary itself, a likelihood may be 0.
                    points[outside] = self._move_inside(first[outside], margin, 0.0, np.zeros(outside.sum()))
                    outside &= ~(evaluate(self._constraints, points) > 0.9 * margin).all(axis=1)
            self._drawn[count, seed, batch] = points
        return self._drawn[count, seed, batch]

    def _move_inside(self, points: Floats, margin: float, size_weight: float, max_size: Floats) -> Floats:
        """Move points until the constraints exceed `margin` and the arguments are within `max_size`."""
        data = np.column_stack([np.tile([margin**-2, margin, size_weight], (len(points), 1)), max_size])
        free = np.zeros(points.shape[1], bool)
        jobs = NewtonJobs(data, points[:, None], self.box.lower, self.box.upper, free, 1e-4, 300)
        return minimise(self._penalty, jobs, 1).x[:, 0]


def _one_sided_penalty(graph: Graph, weight: int, smaller: int, larger: int) -> int:
    """Return a quadratic penalty that is 0 where `smaller` ≤ `larger`."""
    return graph.quadratic_penalty(weight, graph.apply(op.RAMP, graph.sub(smaller, larger)))


def latin_hypercube(box: Box, count: int, rng: np.random.Generator) -> Floats:
    """Draw a Latin hypercube (McKay, Beckman & Conover, 1979), with `count` strata for each variable."""
    shape = (count, len(box.lower))
    strata = rng.random(shape).argsort(axis=0)
    unit = (0.01 + 0.98 * (strata + rng.random(shape)) / count) ** (1 / box.start_shape)
    has_lower, has_upper = np.isfinite(box.lower), np.isfinite(box.upper)
    lower, upper = np.where(has_lower, box.lower, 0.0), np.where(has_upper, box.upper, 0.0)
    between: Floats = lower + (upper - lower) * unit
    if has_lower.all() and has_upper.all():
        return between
    # Without a bound, take the scale of z-scores and of their standard deviations.
    logit = 0.6 * np.log(unit / (1 - unit))
    beyond = np.where(has_lower, lower + np.exp(logit), np.where(has_upper, upper - np.exp(logit), logit))
    return np.where(has_lower & has_upper, between, beyond)


class LocalOptima(NamedTuple):
    """Local optima, with leading axes (rows, starts) or (rows,)."""

    x: Floats
    value: Floats  # infinite where no admissible point was reached
    converged: Bools
    multipliers: Floats  # the Lagrange multiplier of each inequality

    def pick(self, start: Ints) -> "LocalOptima":
        """Return for each row the optimum from the given start."""
        rows = np.arange(len(start))
        return LocalOptima._make(array[rows, start] for array in self)

    def best(self) -> "LocalOptima":
        """Return for each row the optimum with the lowest value."""
        return self.pick(self.value.argmin(axis=1))

    def improve(self, rows: Ints, other: "LocalOptima") -> None:
        """Replace in place the optima in `rows` by those of `other`, where these are better."""
        better = other.value < self.value[rows]
        for kept, offered in zip(self, other, strict=True):
            kept[rows[better]] = offered[better]


class Problem:
    """The problem of minimising the sum of `terms` over `variables`, with all `constraints` ≥ 0.

    The terms also depend on `data`, such as counts, and each row of data is minimised separately. Any
    `sums` over trials are subtracted from them, as `newton.SmoothFunction` describes.

    Attributes:
        trials: The data sets to which the first column of the data refers, if there are sums.
        unit: The size of a large change in each variable.
        block_of: Where groups of variables interact only through a few shared ones: the block of each
            variable, or −1 if it is shared.
    """

    def __init__(
        self,
        graph: Graph,
        variables: Sequence[int],
        data: Sequence[int],
        terms: Sequence[int],
        constraints: Sequence[int],
        starts: Starts,
        block_of: Ints | None,
        sums: Sequence[TrialSum] = (),
    ) -> None:
        self.trials: TrialSets | None = None
        self.unit = np.ones(len(variables))
        self.starts, self.box = starts.draw, starts.box
        self.block_of = block_of
        self.n_constraints = len(constraints)
        self._graph = graph
        self._inputs = [*variables, *data]
        self._terms, self._gaps = terms, constraints
        weights, targets = graph.inputs(len(constraints)), graph.inputs(len(constraints))
        triples = zip(weights, targets, constraints, strict=True)
        penalties = [_one_sided_penalty(graph, *triple) for triple in triples]
        self._constraints = record(graph, variables, constraints) if constraints else None
        value = graph.total([*terms, *penalties])
        self.function = differentiate(graph, value, variables, [*data, *weights, *targets], sums)

    def with_trials(self, trials: TrialSets) -> "Problem":
        """Return the same problem for other data sets of trials."""
        problem = copy(self)
        problem.trials = trials
        return problem

    @cached_property
    def block_problems(self) -> "list[BlockProblem]":
        """The separate problems into which this one falls when its shared variables are fixed."""
        assert self.block_of is not None
        block = [-1] * len(self._graph.nodes)
        for node, number in zip(self._inputs, self.block_of.tolist(), strict=False):
            block[node] = number
        for node in range(max([*self._terms, *self._gaps]) + 1):
            _, a, b, c = self._graph.nodes[node]
            block[node] = max(block[node], block[a], block[b], block[c])
        members: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for kind, nodes in enumerate((self._terms, self._gaps)):
            for node in nodes:
                members[block[node]][kind].append(node)
        position = {node: k for k, node in enumerate(self._inputs)}
        alike: dict[object, tuple[Problem, list[list[int]], list[list[int]]]] = {}
        for number in range(self.block_of.max() + 1):
            own = np.flatnonzero(self.block_of == number).tolist()
            roots = ([self._inputs[k] for k in own], *members[number])
            graph, copies = self._graph.extract(chain(*roots))
            given = [node for node in copies if node in position and block[node] < 0]
            variables, terms, gaps, data = (
                tuple(copies[node] for node in nodes) for nodes in (*roots, given)
            )
            box = Box._make(side[own] for side in self.box)
            key = (*graph.nodes, *graph.constants.items(), variables, terms, gaps, np.array(box).tobytes())
            if key not in alike:
                starts = Starts(box, graph, variables, [], [])
                alike[key] = Problem(graph, variables, data, terms, gaps, starts, None), [], []
            alike[key][1].append(own)
            alike[key][2].append([position[node] for node in given])
        return [BlockProblem(p, np.array(own), np.array(given, np.int64)) for p, own, given in alike.values()]

    def descend(
        self, data: Floats, starts: Floats, tolerance: float, threads: int, pinned: Bools | None = None
    ) -> LocalOptima:
        """Find a local optimum for each row of data from each start.

        `newton.NewtonJobs` describes the arguments.
        """
        jobs = self._jobs(data, starts, tolerance, pinned)
        if self._constraints:
            return self._augmented_lagrangian(self._constraints, jobs, threads)
        optima = minimise(self.function, jobs, threads, self.trials)
        return LocalOptima(*optima, np.empty((*optima.value.shape, 0)))

    def values(self, data: Floats, x: Floats) -> Floats:
        """Evaluate the objective function at one point for each row, ignoring the inequalities."""
        unpenalised = np.hstack([data, np.zeros((len(x), 2 * self.n_constraints))])
        jobs = self._jobs(unpenalised, x[:, None], ROUGH_TOLERANCE, None)._replace(max_steps=1)
        return minimise(self.function, jobs, 1, self.trials).value[:, 0]

    def lagrangian(self, data: Floats, x: Floats, multipliers: Floats) -> tuple[Floats, Floats]:
        """Return the gradient and Hessian of the Lagrangian, objective − multipliers · constraints."""
        # A penalty with so small a weight and so distant a target is linear, with the multiplier as slope.
        tiny = np.full_like(multipliers, 1e-20)
        return self.function.gradient_and_hessian(x, np.hstack([data, tiny, multipliers / tiny]), self.trials)

    def _jobs(self, data: Floats, starts: Floats, tolerance: float, pinned: Bools | None) -> NewtonJobs:
        pinned = np.zeros(len(self.box.lower), bool) if pinned is None else pinned
        max_steps = 2000 if tolerance <= FINE_TOLERANCE else 300
        return NewtonJobs(
            data, starts, self.box.lower, self.box.upper, pinned, tolerance, max_steps, self.unit
        )

    def _augmented_lagrangian(self, constraints: Tape, jobs: NewtonJobs, threads: int) -> LocalOptima:
        """Alternate between minimising the penalised function and updating the penalties.

        A Lagrange multiplier is weight · target. The weight grows tenfold whenever a round fails to reduce
        the change in the targets to a tenth.
        """
        shape = (len(jobs.data), jobs.starts.shape[1])
        size = jobs.starts.shape[2]
        data = np.repeat(jobs.data, shape[1], axis=0)
        x = np.array(np.broadcast_to(jobs.starts, (*shape, size))).reshape(len(data), size)
        pinned = np.repeat(np.broadcast_to(jobs.pinned, (shape[0], size)), shape[1], axis=0)
        # The first weight is about the function's curvature, for which its value is a fair guess.
        weights = 10 * np.abs(np.nan_to_num(self.values(data, x), posinf=0.0))[:, None] + 100
        targets = np.zeros((len(x), self.n_constraints))
        value, error = np.full((2, len(x)), np.inf)
        converged = np.zeros(len(x), bool)
        accuracy = 1e-7 if jobs.tolerance >= ROUGH_TOLERANCE else 1e-11
        active = np.arange(len(x))
        for _ in range(_MAX_ROUNDS):
            weight, old = weights[active], targets[active]
            penalties = np.hstack([data[active], np.broadcast_to(weight, old.shape), old])
            inner_jobs = jobs._replace(data=penalties, starts=x[active, None], pinned=pinned[active])
            inner = minimise(self.function, inner_jobs, threads, self.trials)
            x[active], converged[active] = inner.x[:, 0], inner.converged[:, 0]
            new = np.maximum(old - evaluate(constraints, x[active], threads), 0)
            value[active] = inner.value[:, 0] - 0.5 * (weight * old**2).sum(axis=1)
            change = np.abs(new - old).max(axis=1)
            growth = np.where(change > np.maximum(0.1 * error[active], accuracy), 10.0, 1.0)[:, None]
            error[active], weights[active], targets[active] = change, weight * growth, new / growth
            active = active[(change > accuracy) & np.isfinite(value[active]) & (weight[:, 0] < 1e20)]
            if not len(active):
                break
        value[~(error <= 1e-6)] = np.inf
        results = (x, value, converged, weights * targets)
        return LocalOptima._make(array.reshape(*shape, *array.shape[1:]) for array in results)


class BlockProblem(NamedTuple):
    """The problem of each of some blocks that have the same form, as the groups of a joint model do."""

    problem: Problem
    variables: Ints  # (blocks, variables): their positions among the whole problem's variables
    inputs: Ints  # (blocks, data): the positions of their data among those variables and the whole's data

    def data(self, data: Floats, x: Floats, rows: Ints, blocks: Ints) -> Floats:
        """Return the data of one block in each of `rows`, from the whole problem's data and point."""
        return np.hstack([x, data])[rows[:, None], self.inputs[blocks]]
