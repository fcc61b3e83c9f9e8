"""A model with continuous measures, prepared for fitting to some data sets of trials.

The likelihood of a mixture can be unbounded: one branch's spread may shrink onto a single trial, and a shift
may approach the smallest value. So scales and shifts have limits, which depend on the data. Each limit is a
one-sided penalty, whose target is data of the tape. A coordinate that is itself a scale or a shift also gets
the loosest of the rows' limits as a bound, which the optimiser handles better. With a window, a
distribution may also move ever further out of it, so each tree must keep some probability inside.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Bools, Floats, Ints, batches
from mptkit.data.counts import MeasuredTrials
from mptkit.densities.families import DISTRIBUTIONS
from mptkit.densities.mixtures import (
    Mixture,
    category_mixtures,
    likelihood_function,
    tree_mixtures,
    window_function,
    window_of,
)
from mptkit.densities.predictions import Predictions
from mptkit.densities.simulate import draw_trials
from mptkit.engine import graph as op
from mptkit.engine.constrained import Problem
from mptkit.engine.graph import Graph, Lowering
from mptkit.engine.tape import Outputs
from mptkit.engine.trials import TrialSets, TrialSum, pack_functions, pack_trials, sums_at
from mptkit.errors import InputError
from mptkit.likelihood.compiled import CompiledModel, Component, ComponentIndices
from mptkit.likelihood.measures.data import TrialData, trial_data
from mptkit.likelihood.measures.starts import MeasureStarts
from mptkit.likelihood.objectives import LIKELIHOOD
from mptkit.model.expressions import Expression, names
from mptkit.model.families import Density
from mptkit.model.model import Model

LEAST_SCALE = 1e-3  # as a share of the measure's SD
LEAST_INSIDE = 0.01  # the probability that a tree must have inside a window
_LEAST_DISTANCE = 1e-6  # from a shift to the smallest value, likewise
_WEIGHT = 1e4  # of the penalty on the logarithm of a scale or a distance
_ON_LIMIT = 1.01  # a scale or a distance within this factor of its limit is on it
_COLLAPSED = 3.0  # a distribution whose scales are all within this factor of their limits has collapsed
_FAR = 1e100  # stands for the smallest value where there is no trial


class DataLimit(NamedTuple):
    """A scale that must stay above a least value, or a shift that must stay below the smallest value."""

    expression: Expression
    measure: int
    is_shift: bool


class MeasuredModel(CompiledModel):
    """A model with measures, and the data to which it is to be fitted.

    Attributes:
        data: The trials of each row.
        mixtures: The branches of each category.
        windowed: With a window, the branches of each tree. Otherwise it is empty.
    """

    mixtures: list[Mixture]
    windowed: list[Mixture]

    def __init__(
        self, model: Model, data: TrialData | None = None, like: "MeasuredModel | None" = None
    ) -> None:
        """`like` is the same model with similar data, whose work is reused."""
        super().__init__(model, LIKELIHOOD)
        spec = model.spec
        self.data = _no_trials(model) if data is None else data.with_measures(spec.measures)
        self.window = window_of(spec.measures, self.data.trials.window)
        if like is not None:
            self.mixtures, self.windowed, self.unit = like.mixtures, like.windowed, like.unit
            self._like = like  # whose tapes are found again as long as it lives
            return
        self.mixtures = category_mixtures(spec, self.parametrisation)
        self.windowed = tree_mixtures(spec, self.parametrisation) if self.data.trials.window else []

    def with_data(self, data: TrialData) -> "MeasuredModel":
        """Return the same model for replicates of the data."""
        return MeasuredModel(self.model, data, self)

    @cached_property
    def unit(self) -> Floats:
        """The size of a large change in each coordinate, so that the data's unit does not matter."""
        unit = np.ones(self.size)
        if len(self.data.weights):
            for component in self.parts:
                unit[component.coordinates] = component.measure_starts.unit()
        return unit

    @property
    def parts(self) -> "list[MeasuredComponent]":
        """The `components`, under their own type."""
        return [component for component in self.components if isinstance(component, MeasuredComponent)]

    def predictions(self, x: Floats) -> Predictions:
        """Return the model's distributions at each row of coordinates."""
        values = self.named(x) or {"": np.empty(len(x))}  # Without parameters, that still gives the rows.
        return Predictions(self.model.spec, self.parametrisation, values, self.data.trials.window)

    def probabilities(self, x: Floats) -> Floats:
        """Return the categories' probabilities within the window, at each row of coordinates."""
        return self.predictions(x).probabilities if self.windowed else super().probabilities(x)

    def simulate(self, x: Floats, rows: Ints, rng: np.random.Generator) -> TrialData:
        """Draw a replicate of each of `rows` of the data, at the matching row of coordinates."""
        sizes = self.totals(self.data.counts[rows]).round().astype(np.int64)
        window = self.data.trials.window
        drawn = draw_trials(self.model.spec, self.parametrisation, self.named(x), sizes, rng, window)
        return self.data.replicates(rows, *drawn)

    def _component(self, members: ComponentIndices, quantities: Sequence[Expression]) -> Component:
        return MeasuredComponent(self, members, quantities)


def _no_trials(model: Model) -> TrialData:
    nothing = np.zeros(0, np.int64)
    trials = MeasuredTrials(nothing, nothing, np.zeros((0, len(model.measures))), model.measures)
    return trial_data(trials, 1, len(model.categories))


class MeasuredComponent(Component):
    """One separate optimisation problem of a model with measures.

    Its objective is a sum over the trials of each category, and with a window one more term for each tree.
    The data of its problem are `rows`.

    Attributes:
        densities: The distinct distributions on its branches, each with the categories in which it occurs.
        limits: The limits on its scales and shifts.
        rows: For each row of the data: its number, and then two numbers for each limit, an origin and the
            least distance that the scale or shift must keep from it.
    """

    def __init__(
        self, whole: MeasuredModel, members: ComponentIndices, quantities: Sequence[Expression]
    ) -> None:
        super().__init__(whole, members, quantities)
        self._whole = whole
        self._mixtures = [whole.mixtures[category] for category in self.categories.tolist()]
        self.densities: dict[Density, list[int]] = {}
        for category, (form, arguments) in zip(self.categories.tolist(), self._mixtures, strict=True):
            for branch in form:
                for measure, (family, own) in zip(whole.model.measures, branch.densities, strict=True):
                    density = Density(measure, family, tuple(arguments[k] for k in own))
                    self.densities.setdefault(density, []).append(category)
        self._trees = [whole.windowed[tree] for tree in members.trees] if whole.windowed else []
        categories_of: dict[DataLimit, list[int]] = {}
        for density, categories in self.densities.items():
            for limit in self._limits_of(density):
                if any(names(limit.expression)):
                    categories_of.setdefault(limit, []).extend(categories)
        self.limits = list(categories_of)
        self.rows = self._tabulate(categories_of)
        if len(whole.data.weights):
            self._tighten_box()

    def data(self, counts: Floats, totals: Floats) -> Floats:
        raise NotImplementedError("a model with measures is fitted to trials, and not to counts")

    @cached_property
    def measure_starts(self) -> MeasureStarts:
        """The source of starting points that suit the data."""
        probabilities = (
            arguments[branch.probability] for form, arguments in self._mixtures for branch in form
        )
        in_probabilities = set[int]().union(*map(self._whole.support, probabilities))
        held = np.array([i in in_probabilities for i in self.coordinates.tolist()], bool)
        positions = {coordinate.name: k for k, coordinate in enumerate(self._coordinates)}
        return MeasureStarts(self.densities, self._whole.data, self.starts, self._lowering, positions, held)

    @property
    def trials(self) -> TrialSets:
        """The trials of each row, laid out for the engine."""
        return self.once("trials", self._pack_all)

    def _pack_all(self) -> TrialSets:
        data = self._whole.data
        kept, place = data.in_categories(self.categories)
        trials = data.trials.take(kept)
        return self.pack(trials.row, place, trials.values, data.weights[kept], data.n_rows)

    def thinned(self, most: int) -> TrialSets:
        """Return about `most` of each row's trials, spread evenly over the values in each category."""
        data = self._whole.data
        kept, place = data.in_categories(self.categories)
        order = np.lexsort((data.trials.values[kept, 0], data.cell[kept]))
        kept, place = kept[order], place[order]
        row, cell = data.trials.row[kept], data.cell[kept]
        share = np.minimum(most / np.maximum(np.bincount(row), 1), 1)[row]
        rank = np.arange(len(cell)) - np.searchsorted(cell, cell)
        size = np.bincount(cell)[cell]
        wanted = np.ceil(size * share)
        chosen = np.floor((rank + 1) * wanted / size + 0.5) > np.floor(rank * wanted / size + 0.5)
        weights = (data.weights[kept] * size * share / wanted)[chosen]
        return self.pack(row[chosen], place[chosen], data.trials.values[kept[chosen]], weights, data.n_rows)

    def pack(self, row: Ints, place: Ints, values: Floats, weights: Floats, n_rows: int) -> TrialSets:
        """Lay out trials as data sets. `place` is that of a trial's category among the component's."""
        width = len(self._mixtures) + len(self._trees)
        sets = row * width + place
        if self._trees:  # One trial, with the weight of all, stands for the trials of a tree.
            tree = np.unique(self._whole.tree_of[self.categories], return_inverse=True)[1][place]
            totals = np.bincount(row * width + len(self._mixtures) + tree, weights)
            further = np.flatnonzero(totals)
            sets, weights = np.concatenate([sets, further]), np.concatenate([weights, totals[further]])
            values = np.vstack([values, np.zeros((len(further), values.shape[1]))])
        return pack_trials(sets, values, n_rows * width, weights)

    def scores(self, x: Floats, trials: TrialSets, n_sets: int) -> Floats:
        """Return the gradient of each data set's log likelihood at one point, without impossible trials."""
        arguments, sums = self._arguments
        functions = pack_functions([term.function for term in sums])
        firsts = np.cumsum([0, *(term.function.n_results for term in sums)])
        slopes = [
            k for first, term in zip(firsts, sums, strict=False) for k in first + 1 + np.arange(len(term[1]))
        ]
        values, jacobian = arguments(x[None]), np.nan_to_num(arguments.jacobian(x[None])[0])
        result = np.empty((n_sets, len(x)))
        for batch in batches(n_sets, firsts[-1]):
            numbers = np.arange(batch.start, batch.stop)
            results = sums_at(functions, np.repeat(values, len(numbers), axis=0), trials, numbers)
            result[batch] = np.nan_to_num(results[:, slopes], posinf=0.0, neginf=0.0) @ jacobian
        return result

    def log_jacobian(self, point: Floats, present: Bools) -> Floats:
        """Return rows that span the gradients of a trial's log likelihood, over the categories `present`.

        Each row adds up one simulated trial of every category, with random weights. The window does not
        change what they span.
        """
        return self.once((point.tobytes(), present.tobytes()), partial(self._log_jacobian, point, present))

    def _log_jacobian(self, point: Floats, present: Bools) -> Floats:
        whole, places = self._whole, np.flatnonzero(present)
        if not len(places):
            return np.zeros((0, len(point)))
        count = 2 * len(point) + 10
        x = np.zeros((1, whole.size))
        x[0, self.coordinates] = point
        tree_of = whole.tree_of[self.categories[places]]
        trees, tree_of = np.unique(tree_of, return_inverse=True)
        sizes = count * np.isin(np.arange(len(whole.trees)), trees)[None]
        rng = np.random.default_rng(0)
        try:
            values = draw_trials(whole.model.spec, whole.parametrisation, whole.named(x), sizes, rng)[2]
        except InputError:  # An argument is out of range at this point.
            return np.zeros((0, len(point)))
        drawn = (tree_of[:, None] * count + rng.random((len(places), count)).argsort(axis=1)).ravel()
        sets = np.tile(np.arange(count), len(places)) * (len(self._mixtures) + len(self._trees))
        n_sets = count * (len(self._mixtures) + len(self._trees))
        trials = pack_trials(sets + np.repeat(places, count), values[drawn], n_sets, rng.random(len(sets)))
        return self.scores(point, trials, count)

    def nearness(self, rows: Floats, x: Floats) -> Floats:
        """Return each limit's distance over its least distance, for x of shape (rows, any, coordinates)."""
        origin, least = rows[:, None, 1::2], rows[:, None, 2::2]
        return np.asarray(np.abs(self._limited(x) - origin) / least)

    def on_limit(self, rows: Floats, x: Floats) -> Bools:
        """Tell for each row and limit whether the row's point is on it."""
        return self.nearness(rows, x[:, None])[:, 0] < _ON_LIMIT

    def is_degenerate(self, rows: Floats, x: Floats) -> Bools:
        """Tell which points, as for `nearness`, are where the likelihood may grow without limit.

        That is so if a shift is on its limit, or a distribution has collapsed. One scale of several may go to
        0 without harm, as an ex-Gaussian then becomes normal.
        """
        nearness = self.nearness(rows, x)
        is_shift = np.array([limit.is_shift for limit in self.limits], bool)
        degenerate = np.asarray((nearness[..., is_shift] < _ON_LIMIT).any(axis=2))
        position = {limit: k for k, limit in enumerate(self.limits)}
        for density in self.densities:
            scales = [position.get(limit, -1) for limit in self._limits_of(density) if not limit.is_shift]
            if min(scales) >= 0:
                degenerate |= (nearness[..., scales] < _COLLAPSED).all(axis=2)
        return degenerate

    def _limits_of(self, density: Density) -> list[DataLimit]:
        family = DISTRIBUTIONS[density.family]
        measure = self._model.measures.index(density.measure)
        limits = [DataLimit(scale, measure, False) for scale in family.scales(density.arguments)]
        return [*limits, DataLimit(density.arguments[-1], measure, True)] if family.shifted else limits

    def _tabulate(self, categories_of: dict[DataLimit, list[int]]) -> Floats:
        data = self._whole.data
        columns = [np.arange(data.n_rows, dtype=float)]
        for limit, categories in categories_of.items():
            sd = data.sd[:, limit.measure]
            if limit.is_shift:
                smallest = data.minima[limit.measure][:, categories].min(axis=1, initial=_FAR)
                columns += [smallest, _LEAST_DISTANCE * sd]
            else:
                columns += [np.zeros(data.n_rows), LEAST_SCALE * sd]
        return np.column_stack(columns)

    def _tighten_box(self) -> None:
        position: dict[Expression, int] = {c.name: k for k, c in enumerate(self._coordinates)}
        lower, upper, _ = self.box
        for limit, origin, least in zip(self.limits, self.rows.T[1::2], self.rows.T[2::2], strict=True):
            if (k := position.get(limit.expression)) is None:
                continue
            if not limit.is_shift:
                lower[k] = np.clip(least.min(), lower[k], upper[k])
            elif origin.max() < _FAR:
                upper[k] = np.clip((origin - least).max(), lower[k], upper[k])

    @cached_property
    def _limited(self) -> Outputs:
        return self._outputs([limit.expression for limit in self.limits])

    @property
    def _arguments(self) -> tuple[Outputs, list[TrialSum]]:
        """The arguments of all sums as a function of the coordinates, and the sums."""
        return self.once("arguments", self._lower_arguments)

    def _lower_arguments(self) -> tuple[Outputs, list[TrialSum]]:
        lowering = self._lowering()
        sums = self._sums(lowering)
        return Outputs(lowering, [node for term in sums for node in term.arguments]), sums

    def _sums(self, lowering: Lowering) -> list[TrialSum]:
        functions = [likelihood_function(mixture.form, 2) for mixture in self._mixtures]
        functions += [
            window_function(mixture.form, self._whole.window, 2, LEAST_INSIDE) for mixture in self._trees
        ]
        pairs = zip(functions, [*self._mixtures, *self._trees], strict=True)
        return [
            TrialSum(function, tuple(map(lowering.node, mixture.arguments))) for function, mixture in pairs
        ]

    def _problem(self, penalised: list[Expression]) -> Problem:
        lowering = self._lowering()
        graph = lowering.graph
        data = graph.inputs(self.rows.shape[1])
        terms = [
            _limit_penalty(graph, lowering.node(limit.expression), origin, least, is_shift=limit.is_shift)
            for limit, origin, least in zip(self.limits, data[1::2], data[2::2], strict=True)
        ]
        inputs, penalties = lowering.penalties(penalised)
        constraints, sums = [lowering.node(gap) for gap in self._gaps], self._sums(lowering)
        problem = Problem(
            graph, lowering.variables, data + inputs, terms + penalties, constraints, self.starts, None, sums
        )
        problem.unit = self._whole.unit[self.coordinates]
        return problem.with_trials(self.trials)


def _limit_penalty(graph: Graph, value: int, origin: int, least: int, *, is_shift: bool) -> int:
    """Return a penalty that is 0 while a scale or a shift keeps its distance, and NaN beyond the origin."""
    distance = graph.sub(origin, value) if is_shift else value
    shortfall = graph.sub(graph.apply(op.LOG, least), graph.apply(op.LOG, distance))
    return graph.quadratic_penalty(graph.constant(_WEIGHT), graph.apply(op.RAMP, shortfall))
