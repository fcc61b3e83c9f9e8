"""One separate problem of a model, with the tapes that the analyses need of it, each built on first use."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Floats, Ints
from mptkit.engine.derivatives import Derivatives
from mptkit.engine.interpreter import evaluate
from mptkit.engine.lowering import Lowering
from mptkit.engine.problem import Blocks, Problem
from mptkit.engine.starts import Box, Starts
from mptkit.engine.tape import Tape, record
from mptkit.errors import InputError
from mptkit.likelihood.objectives import Objective
from mptkit.model.expressions import Expression, steep_arguments
from mptkit.model.linkage import components
from mptkit.model.model import Model

MAX_CURVATURES = (
    20_000_000  # categories × pairs of parameters, summed over trees: the size of the Hessian's tape
)
_SMALL = 14  # up to this many coordinates, random starts do well without blocks


class Members(NamedTuple):
    """Positions in the whole model. Each dict gives the coordinates on which its members depend."""

    coordinates: list[int]
    trees: dict[int, set[int]]
    constraints: dict[int, set[int]]
    quantities: dict[int, set[int]]
    defined: list[str]  # the parameters that are not coordinates, each after those that it uses


class Outputs:
    """Some expressions as a function of a part's coordinates."""

    def __init__(self, lowering: Lowering, nodes: list[int]) -> None:
        self._lowering, self._nodes = lowering, nodes
        self._values = record(lowering.graph, lowering.variables, nodes)

    def __call__(self, x: Floats) -> Floats:
        return evaluate(self._values, x)

    def jacobian(self, x: Floats) -> Floats:
        """Of shape (rows, expressions, coordinates)."""
        tape, rows, columns = self._derivatives
        result = np.zeros((len(x), len(self._nodes), x.shape[1]))
        result[:, rows, columns] = evaluate(tape, x)
        return result

    @cached_property
    def _derivatives(self) -> tuple[Tape, Ints, Ints]:
        graph, variables = self._lowering.graph, self._lowering.variables
        derivatives = Derivatives(graph, variables, max(self._nodes, default=0))
        entries = [
            (k, *entry) for k, node in enumerate(self._nodes) for entry in derivatives.gradient(node).items()
        ]
        rows, columns, nodes = np.array(entries, np.int64).reshape(-1, 3).T
        return record(graph, variables, nodes.tolist()), rows, columns


class Part:
    """Its `coordinates`, `categories`, `constraints` and `quantities` are positions in the whole model."""

    def __init__(
        self,
        model: Model,
        objective: Objective,
        trees: Sequence[slice],
        members: Members,
        quantities: Sequence[Expression],
    ) -> None:
        self._model, self.objective, self._members = model, objective, members
        self._block = _find_blocks(members)
        order = sorted(members.coordinates, key=lambda i: (self._block[i] < 0, self._block[i]))  # shared last
        self.coordinates = np.array(order, np.int64)
        sizes = {t: trees[t].stop - trees[t].start for t in members.trees}
        if sum(size * len(members.trees[t]) ** 2 // 2 for t, size in sizes.items()) > MAX_CURVATURES:
            raise InputError("the model is too large: its trees have too many categories and parameters each")
        self.categories = np.array([j for t in sizes for j in range(trees[t].start, trees[t].stop)], np.int64)
        self.constraints = np.array(list(members.constraints), np.int64)
        self.quantities = np.array(list(members.quantities), np.int64)
        self._tracked = [quantities[k] for k in members.quantities]
        self._coordinates = [model.parametrisation.coordinates[i] for i in order]
        self.box = Box(*np.array([c[1:] for c in self._coordinates], float).reshape(-1, 3).T.copy())

    def data(self, counts: Floats, totals: Floats) -> Floats:
        """The data of `problem`, from the whole model's counts and each category's tree total."""
        return self.objective.data(counts[:, self.categories], totals[:, self.categories])

    @cached_property
    def starts(self) -> Starts:
        trees, lowering = self._model.spec.trees, self._lowering()
        terms = [c.probability for t in self._members.trees for c in trees[t].categories]
        terms += [self._model.parametrisation.definitions[name] for name in self._members.defined]
        arguments = dict.fromkeys(lowering.node(z) for term in terms for z in steep_arguments(term))
        return Starts(
            self.box, lowering.graph, lowering.variables, [*map(lowering.node, self._gaps)], [*arguments]
        )

    @cached_property
    def probabilities(self) -> Outputs:
        return Outputs(*self._lowered)

    @cached_property
    def values(self) -> Outputs:
        """Of the quantities."""
        return self._mapping(self._tracked)

    @cached_property
    def gaps(self) -> Outputs:
        """Of the constraints."""
        return self._mapping(self._gaps)

    @cached_property
    def problem(self) -> Problem:
        return self._problem(*self._lowered, [])

    @cached_property
    def pulled(self) -> Problem:
        """The problem with a spring on each quantity. Its data go on with their stiffnesses, then anchors."""
        return self._problem(*self._lower(), self._tracked)

    @property
    def _gaps(self) -> list[Expression]:
        return [self._model.parametrisation.constraints[k] for k in self._members.constraints]

    @cached_property
    def _lowered(self) -> tuple[Lowering, list[int]]:
        return self._lower()

    def _lower(self) -> tuple[Lowering, list[int]]:
        lowering, trees = self._lowering(), self._model.spec.trees
        return lowering, [
            lowering.node(c.probability) for t in self._members.trees for c in trees[t].categories
        ]

    def _lowering(self) -> Lowering:
        lowering = Lowering([c.name for c in self._coordinates], self._model.parametrisation.definitions)
        for name in self._members.defined:  # in order, or a long chain would recurse deeply
            lowering.node(name)
        return lowering

    def _mapping(self, expressions: list[Expression]) -> Outputs:
        lowering = self._lowering()
        return Outputs(lowering, [lowering.node(expression) for expression in expressions])

    def _problem(self, lowering: Lowering, probabilities: list[int], pulled: list[Expression]) -> Problem:
        graph, members = lowering.graph, self._members
        data, terms = self.objective.terms(graph, probabilities)
        stiffness, anchors = graph.inputs(len(pulled)), graph.inputs(len(pulled))
        for k, anchor, quantity in zip(stiffness, anchors, pulled, strict=True):
            terms.append(graph.spring(k, graph.sub(lowering.node(quantity), anchor)))
        blocks = None
        if any(self._block.values()):
            trees = self._model.spec.trees
            supports = [support for t, support in members.trees.items() for _ in trees[t].categories]
            supports += members.quantities.values() if pulled else []
            of_term = [max(self._block[i] for i in support) for support in supports]
            blocks = Blocks(np.array([self._block[i] for i in self.coordinates.tolist()]), np.array(of_term))
        constraints = [lowering.node(gap) for gap in self._gaps]
        return Problem(
            graph, lowering.variables, [*data, *stiffness, *anchors], terms, constraints, self.starts, blocks
        )


def _find_blocks(members: Members) -> dict[int, int]:
    """Each coordinate's block, or −1 if it is shared. All are in block 0 where splitting gains nothing.

    The coordinates with the most neighbours are taken as shared, as many of them as makes the least sum
    of their number and the size of the largest block.
    """
    best, cost = dict.fromkeys(members.coordinates, 0), 0.75 * len(members.coordinates)
    if len(best) <= _SMALL:
        return best
    links = [*members.trees.values(), *members.constraints.values(), *members.quantities.values()]
    neighbours: dict[int, set[int]] = {i: set() for i in members.coordinates}
    for link in links:
        for i in link:
            neighbours[i] |= link
    for degree in sorted({len(own) for own in neighbours.values()}, reverse=True):
        shared = [i for i, own in neighbours.items() if len(own) >= degree]
        if len(shared) >= cost:
            break
        block = components([i for i, own in neighbours.items() if len(own) < degree], links)
        sizes = np.bincount(list(block.values()))
        if len(sizes) > 1 and len(shared) + sizes.max() < cost:
            best, cost = block | dict.fromkeys(shared, -1), len(shared) + sizes.max()
    return best
