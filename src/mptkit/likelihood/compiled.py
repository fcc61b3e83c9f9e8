"""A model prepared for fitting: laid out in arrays, and split into components that are fitted separately.

A component is a set of trees that shares no parameter or inequality with the other trees. The optimiser works
on coordinates, one for each free parameter, which `model.parametrisation` defines. A quantity is a parameter,
or any function of the parameters, that is to be estimated.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mptkit.arrays import Bools, Floats, Ints
from mptkit.engine.constrained import Box, Problem, Starts
from mptkit.engine.graph import ONE, Lowering
from mptkit.engine.tape import Outputs
from mptkit.errors import InputError
from mptkit.likelihood.objectives import Objective
from mptkit.model.copies import components
from mptkit.model.expressions import Expression, evaluate, steep_arguments
from mptkit.model.model import Model
from mptkit.model.parametrisation import Supports
from mptkit.model.restrictions import apply_waiting

TOUCHING = 1e-9  # an estimate this close to a bound, or an inequality with this little slack, is active
MAX_PARAMETERS = 10_000  # free parameters in a model
MAX_LINKED = 1000  # free parameters in one component
# Categories × pairs of parameters, summed over trees, is about the length of the Hessian's tape.
MAX_CURVATURES = 20_000_000
_MAX_WITHOUT_BLOCKS = 14  # up to this many coordinates, random starts do well without blocks

T = TypeVar("T")


class ComponentIndices(NamedTuple):
    """The positions, in the whole model, of what belongs to one component.

    Each dict gives, for each of its members, the coordinates on which that member depends.
    """

    coordinates: list[int]
    trees: dict[int, set[int]]
    constraints: dict[int, set[int]]
    quantities: dict[int, set[int]]
    defined: list[str]  # the parameters that are not coordinates, each after those that it uses


class Component:
    """One separate optimisation problem of a model. Each of its tapes is built on first use.

    Its `coordinates`, `categories`, `constraints` and `quantities` are positions in the whole model.
    """

    def __init__(
        self, whole: "CompiledModel", members: ComponentIndices, quantities: Sequence[Expression]
    ) -> None:
        self.objective = whole.objective
        self._model = model = whole.model
        self._known = whole.known
        self._members = members
        trees = model.spec.tree_slices
        self._block = _find_blocks(members)
        order = sorted(members.coordinates, key=lambda i: (self._block[i] < 0, self._block[i]))  # shared last
        self.coordinates = np.array(order, np.int64)
        sizes = {t: trees[t].stop - trees[t].start for t in members.trees}
        if sum(size * len(members.trees[t]) ** 2 // 2 for t, size in sizes.items()) > MAX_CURVATURES:
            raise InputError(
                f"the model is too large: categories × parameters² / 2, summed over the trees, is over "
                f"{MAX_CURVATURES:,}; use fewer categories or parameters in each tree"
            )
        self.categories = np.array([j for t in sizes for j in range(trees[t].start, trees[t].stop)], np.int64)
        self.constraints = np.array(list(members.constraints), np.int64)
        self.quantities = np.array(list(members.quantities), np.int64)
        self._equations = [c.probability for t in sizes for c in model.spec.trees[t].categories]
        self._quantities = [quantities[k] for k in members.quantities]
        self._coordinates = [model.parametrisation.coordinates[i] for i in order]
        sides = [(c.lower, c.upper, c.start_shape) for c in self._coordinates]
        self.box = Box(*np.array(sides, float).reshape(-1, 3).T.copy())

    def data(self, counts: Floats, totals: Floats) -> Floats:
        """Return the data of `problem`, from the whole model's counts and each category's tree total."""
        return self.objective.data(counts[:, self.categories], totals[:, self.categories])

    @cached_property
    def starts(self) -> Starts:
        """The source of random starting points that satisfy the inequalities."""
        return self.once("starts", self._new_starts)

    def _new_starts(self) -> Starts:
        lowering = self._lowering()
        definitions = self._model.parametrisation.definitions
        terms = [*self._equations, *(definitions[name] for name in self._members.defined)]
        arguments = dict.fromkeys(lowering.node(z) for term in terms for z in steep_arguments(term))
        gaps = [lowering.node(gap) for gap in self._gaps]
        return Starts(self.box, lowering.graph, lowering.variables, gaps, list(arguments))

    @cached_property
    def probabilities(self) -> Outputs:
        """The categories' probabilities, as a function of the coordinates."""
        return self.once("probabilities", lambda: Outputs(*self._lowered))

    @cached_property
    def values(self) -> Outputs:
        """The quantities' values, as a function of the coordinates."""
        return self._outputs(self._quantities)

    @cached_property
    def gaps(self) -> Outputs:
        """The slack of each general inequality, which is negative where it is violated."""
        return self._outputs(self._gaps)

    @cached_property
    def problem(self) -> Problem:
        """The problem of minimising the objective."""
        return self.once("problem", lambda: self._problem([]))

    @cached_property
    def penalised(self) -> Problem:
        """The problem with a quadratic penalty on each quantity's distance from a target.

        Its data are those of `problem`, followed by the penalties' weights and then their targets.
        """
        return self._problem(self._quantities)

    @cached_property
    def supports(self) -> Bools:
        """For each quantity, the coordinates on which it depends."""
        place = {coordinate: k for k, coordinate in enumerate(self.coordinates.tolist())}
        supports = np.zeros((len(self.quantities), len(place)), bool)
        for row, support in zip(supports, self._members.quantities.values(), strict=True):
            row[[place[coordinate] for coordinate in support]] = True
        return supports

    def log_jacobian(self, point: Floats, present: Bools) -> Floats:
        """Return the Jacobian of log p at one point, for the categories `present` that can occur there."""
        p = self.probabilities(point[None])[0, present]
        with np.errstate(all="ignore"):
            return np.asarray((self.probabilities.jacobian(point[None])[0, present] / p[:, None])[p != 0])

    def empty_graph(self) -> Lowering:
        """Return a graph without inputs, for `lower_at`."""
        return Lowering([], self._model.parametrisation.definitions)

    def lower_at(self, lowering: Lowering, x: Sequence[int]) -> tuple[list[int], list[int]]:
        """Add the probabilities and the inequalities to a graph, with the nodes x as the coordinates."""
        for coordinate, node in zip(self._coordinates, x, strict=True):
            lowering.bind(coordinate.name, node)
        for name in self._members.defined:
            lowering.node(name)
        return list(map(lowering.node, self._equations)), list(map(lowering.node, self._gaps))

    @property
    def _gaps(self) -> list[Expression]:
        return [self._model.parametrisation.constraints[k] for k in self._members.constraints]

    def once(self, name: object, compute: Callable[[], T]) -> T:
        """Compute something only once for all components that differ in nothing but their quantities."""
        key = (name, self.categories.tobytes(), self.coordinates.tobytes())
        if key not in self._known:
            self._known[key] = compute()
        value: T = self._known[key]
        return value

    @property
    def _lowered(self) -> tuple[Lowering, list[int]]:
        """A graph of the categories' probabilities, to which the caller may add, and their nodes."""
        lowering, probabilities = self.once("lowered", self._lower)
        return lowering.copy(), probabilities

    def _lower(self) -> tuple[Lowering, list[int]]:
        lowering = self._lowering()
        return lowering, [lowering.node(equation) for equation in self._equations]

    def _lowering(self) -> Lowering:
        lowering = Lowering([c.name for c in self._coordinates], self._model.parametrisation.definitions)
        for name in self._members.defined:  # in order, or a long chain would recurse deeply
            lowering.node(name)
        return lowering

    def _outputs(self, expressions: list[Expression]) -> Outputs:
        lowering = self._lowering()
        return Outputs(lowering, [lowering.node(expression) for expression in expressions])

    def _problem(self, penalised: list[Expression]) -> Problem:
        lowering, probabilities = self._lowered
        graph = lowering.graph
        sides = list(zip(lowering.variables, self.box.lower.tolist(), self.box.upper.tolist(), strict=True))
        nonnegative = {x for x, lower, _ in sides if lower >= 0}
        nonnegative |= {graph.sub(ONE, x) for x, _, upper in sides if upper <= 1}
        data, terms = self.objective.terms(graph, probabilities, nonnegative)
        inputs, penalties = lowering.penalties(penalised)
        block_of = None
        if any(self._block.values()):
            block_of = np.array([self._block[i] for i in self.coordinates.tolist()])
        constraints = [lowering.node(gap) for gap in self._gaps]
        return Problem(
            graph, lowering.variables, data + inputs, terms + penalties, constraints, self.starts, block_of
        )


class CompiledModel:
    """A model and an objective, ready to be fitted.

    Attributes:
        size: The number of free parameters, and so of coordinates.
        trees: For each tree, the slice of the categories that belongs to it.
        tree_of: For each category, the position of its tree.
        support: Gives the coordinates on which an expression depends.
        known: What its components have computed, for others with the same trees to reuse.
    """

    def __init__(self, model: Model, objective: Objective) -> None:
        if model.spec.waiting:
            apply_waiting(model.spec, or_refuse=True)
        self.model = model
        self.objective = objective
        self.parametrisation = model.parametrisation
        self.size = len(self.parametrisation.coordinates)
        if self.size > MAX_PARAMETERS:
            raise InputError(
                f"the model has {self.size} free parameters, and the limit is {MAX_PARAMETERS}; "
                "to fit many participants separately, fit each row"
            )
        self.trees = model.spec.tree_slices
        self.tree_of = np.array(model.spec.tree_of_category, np.int64)
        self._supports = Supports(self.parametrisation)
        self.support = self._supports.of
        self.known: dict[object, Any] = {}

    def totals(self, counts: Floats) -> Floats:
        """Return the number of trials in each tree."""
        return np.add.reduceat(counts, [tree.start for tree in self.trees], axis=-1)

    def named(self, x: Floats) -> dict[str, Floats]:
        """Return every parameter's value, by name, at each row of coordinates."""
        values = {coordinate.name: x[:, i] for i, coordinate in enumerate(self.parametrisation.coordinates)}
        for name, definition in self.parametrisation.definitions.items():
            values[name] = np.broadcast_to(evaluate(definition, values), len(x))
        return values

    def probabilities(self, x: Floats) -> Floats:
        """Return the categories' probabilities at each row of coordinates."""
        result = np.empty((len(x), len(self.tree_of)))
        for component in self.components:
            result[:, component.categories] = component.probabilities(x[:, component.coordinates])
        return result

    def reach(self, start: Floats, end: Floats) -> Floats:
        """Find by bisection how much of the way from start to end satisfies the general inequalities."""
        inside, outside = np.zeros(len(start)), np.full(len(start), 2.0)
        for _ in range(40):
            middle = np.minimum((inside + outside) / 2, 1)
            x = start + middle[:, None] * (end - start)
            holds = np.ones(len(start), bool)
            for component in self.components:
                if len(component.constraints):
                    holds &= (component.gaps(x[:, component.coordinates]) >= 0).all(axis=1)
            inside, outside = np.where(holds, middle, inside), np.where(holds, outside, middle)
        return inside

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The lower and the upper bound of each coordinate."""
        lower, upper = np.reshape([(c.lower, c.upper) for c in self.parametrisation.coordinates], (-1, 2)).T
        return lower, upper

    @cached_property
    def components(self) -> list[Component]:
        """The components of the model, which can be fitted separately."""
        return self._split([])

    @cached_property
    def component_of(self) -> Ints:
        """For each category, the position of its component in `components`."""
        numbers = np.empty(len(self.tree_of), np.int64)
        for number, component in enumerate(self.components):
            numbers[component.categories] = number
        return numbers

    def components_of(self, quantities: Sequence[Expression]) -> list[Component]:
        """Return the components on which the quantities depend, joining those that one quantity spans."""
        return [component for component in self._split(quantities) if len(component.quantities)]

    @cached_property
    def tree_supports(self) -> list[set[int]]:
        """The coordinates on which each tree depends."""
        return list(map(self._supports.of_tree, self.model.spec.trees))

    def _split(self, quantities: Sequence[Expression]) -> list[Component]:
        trees = self.tree_supports
        constraints = [self.support(gap) for gap in self.parametrisation.constraints]
        quantity_supports = [self.support(quantity) for quantity in quantities]
        number_of = components(range(self.size), [*trees, *constraints, *quantity_supports])
        members = {number: ComponentIndices([], {}, {}, {}, []) for number in [*number_of.values(), -1]}

        def members_for(support: set[int]) -> ComponentIndices:
            return members[number_of[next(iter(support))] if support else -1]

        for coordinate in range(self.size):
            members_for({coordinate}).coordinates.append(coordinate)
        for t, support in enumerate(trees):
            members_for(support).trees[t] = support
        for k, support in enumerate(constraints):
            members_for(support).constraints[k] = support
        for k, support in enumerate(quantity_supports):
            if support:
                members_for(support).quantities[k] = support
        for name in self.parametrisation.definitions:
            support = self.support(name)
            # A quantity such as `x = d[a] - d[b]` may span components, and then no tree depends on it.
            if len({number_of[coordinate] for coordinate in support}) <= 1:
                members_for(support).defined.append(name)
        largest = max(len(indices.coordinates) for indices in members.values())
        if largest > MAX_LINKED:
            raise InputError(
                f"the model links {largest} free parameters together, and the limit is {MAX_LINKED}; "
                "share fewer parameters between groups, or fit fewer groups at once"
            )
        occupied = [indices for indices in members.values() if indices.coordinates or indices.trees]
        return [self._component(indices, quantities) for indices in occupied]

    def _component(self, members: ComponentIndices, quantities: Sequence[Expression]) -> Component:
        return Component(self, members, quantities)


def at_bounds(x: Floats, lower: Floats | float, upper: Floats | float) -> Bools:
    """Tell which values lie on their lower or upper bound."""
    return (x <= lower + TOUCHING) | (x >= upper - TOUCHING)


def _find_blocks(members: ComponentIndices) -> dict[int, int]:
    """Divide a large component into blocks that are independent once a few shared coordinates are fixed.

    The coordinates with the most neighbours are taken as shared, as many of them as minimises their number
    plus the size of the largest block.

    Returns:
        Each coordinate's block, or −1 if it is shared. All are in block 0 where splitting gains nothing.
    """
    best = dict.fromkeys(members.coordinates, 0)
    cost = 0.75 * len(members.coordinates)
    if len(best) <= _MAX_WITHOUT_BLOCKS:
        return best
    links = [*members.trees.values(), *members.constraints.values(), *members.quantities.values()]
    neighbours: dict[int, set[int]] = {i: set() for i in members.coordinates}
    for link in links:
        for i in link:
            neighbours[i] |= link
    for degree in sorted({len(linked) for linked in neighbours.values()}, reverse=True):
        shared = [i for i, linked in neighbours.items() if len(linked) >= degree]
        if len(shared) >= cost:
            break
        block = components([i for i, linked in neighbours.items() if len(linked) < degree], links)
        sizes = np.bincount(list(block.values()))
        if len(sizes) > 1 and len(shared) + sizes.max() < cost:
            best = block | dict.fromkeys(shared, -1)
            cost = len(shared) + sizes.max()
    return best
