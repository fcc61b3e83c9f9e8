"""The data-generating model behind a scenario, and the data sets that are simulated from it.

A generating model has true parameter values, a population of participants, and a sample size.
`make_generating_model` builds one from a user's arguments, and refuses what cannot be simulated.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from mptkit.arrays import Floats, Ints, batches
from mptkit.data.counts import MeasuredTrials
from mptkit.data.measures import is_time
from mptkit.data.table import MAX_COUNT
from mptkit.densities.simulate import draw_trials
from mptkit.engine.montecarlo import draw_counts
from mptkit.errors import InputError, listing, unknown
from mptkit.hierarchy.links import Axis, find_axes, make_axes
from mptkit.likelihood.clusters import (
    FEWEST_PARTICIPANTS,
    PERSON,
    TRIAL,
    UNITS,
    Clusters,
    SamplingUnit,
    StratumCounts,
    unit_for,
)
from mptkit.likelihood.compiled import CompiledModel
from mptkit.likelihood.objectives import LIKELIHOOD
from mptkit.limits import MAX_FITTED_OBSERVATIONS, MAX_SIMULATED, MAX_WHOLE, check_size, is_finite_number
from mptkit.model.copies import make_copies
from mptkit.model.expressions import evaluate
from mptkit.model.model import Model, complete_point
from mptkit.model.parametrisation import Supports
from mptkit.model.parser import label_of, parse_expression, split_arguments, split_name
from mptkit.model.restrictions import References, apply_waiting
from mptkit.model.specification import Levels, copy_name

_SMALLEST_SD, _LARGEST_SD = 1e-100, 1e100  # A float can hold the squares of these.
MAX_TRIAL_ROWS = 20_000_000  # that are simulated at one time
_LEAST_CONCENTRATION = 0.01  # of a beta population, nearly all of which is then at the bounds


class SimulatedData(NamedTuple):
    """Simulated data sets of one design, with each participant's counts and true parameter values."""

    counts: Floats  # (data sets, participants, categories of one group)
    group: Ints  # each participant's group, in ascending order
    truth: dict[str, Floats]  # each parameter's true values, of shape (data sets, participants)
    trials: MeasuredTrials | None = None  # with measures; their rows number the participants of all data sets

    def pooled_counts(self) -> Floats:
        """Sum each group's participants, to the shape (data sets, categories of all groups)."""
        first_of_group = np.unique(self.group, return_index=True)[1]
        return np.add.reduceat(self.counts, first_of_group, axis=1).reshape(len(self.counts), -1)

    def strata(self) -> list[StratumCounts]:
        """Split the participants into their groups, and leave out any group that has no trials."""
        width = self.counts.shape[2]
        groups = np.split(self.counts, np.flatnonzero(np.diff(self.group)) + 1, axis=1)
        strata = [StratumCounts(g * width + np.arange(width), counts) for g, counts in enumerate(groups)]
        return [stratum for stratum in strata if stratum.counts.any()] or strata


@dataclass(frozen=True, eq=False)
class GeneratingModel:
    """A model with true values, the variation between participants, and the size of an experiment."""

    base: Model  # the model of one group
    model: Model  # the joint model, with a copy for each group
    groups: list[Levels]  # Without groups, there is a single empty one.
    shared: tuple[str, ...]  # the parameters that the groups have in common
    axes: list[Axis]  # the name and link of each coordinate
    x: Floats  # the true coordinates: medians of a latent-trait population, or means of a beta population
    trials: Floats  # one participant's trials, of shape (groups, trees of one group)
    people: Ints  # the participants in each group
    covariance: Floats  # of the latent-trait random effects, on the links' scales
    sd: Floats  # each coordinate's standard deviation, if it has a beta population, and otherwise 0
    copula: Floats  # the correlation matrix of the Gaussian copula that joins the beta populations
    units: Mapping[str, str] = field(default_factory=dict)  # of the model's measures

    @cached_property
    def compiled(self) -> CompiledModel:
        """The joint model, compiled for computing probabilities."""
        return CompiledModel(self.model, LIKELIHOOD)

    @property
    def values(self) -> dict[str, float]:
        """The true value of every parameter of the joint model."""
        named = self.compiled.named(self.x[None])
        return {name: float(named[name][0]) for name in self.model.parameters}

    @property
    def sigma(self) -> Floats:
        """The standard deviations of the latent-trait random effects."""
        return np.sqrt(self.covariance.diagonal())

    @property
    def participants_differ(self) -> bool:
        """Whether any parameter varies between participants."""
        return bool(self.covariance.any() or self.sd.any())

    @property
    def has_participants(self) -> bool:
        """Whether some group has several participants, and not just one row of summed counts."""
        return bool(self.people.max() > 1)

    @property
    def smallest_group(self) -> int:
        """The number of participants in the smallest group that has trials."""
        return int(self.people[self.trials.any(axis=1)].min())

    @property
    def totals(self) -> Floats:
        """The trials of all participants together, in each tree of the joint model."""
        return np.asarray(self.trials * self.people[:, None]).ravel()

    @property
    def n(self) -> float:
        """The total number of observations."""
        return float(self.totals.sum())

    @property
    def values_per_dataset(self) -> int:
        """The number of counts and true values that are drawn for one data set."""
        return int(self.people.sum()) * (len(self.base.categories) + self.compiled.size)

    def copy_for_groups(self, model: Model, shared: Sequence[str]) -> Model:
        """Give another model a copy for each of the groups, if there are any."""
        return Model(make_copies(model.spec, self.groups, None, shared)) if self.groups[0] else model

    def expected_counts(self, x: Floats) -> Floats:
        """Compute the pooled counts, as one row, that are expected if everyone has the coordinates `x`."""
        probabilities = np.clip(self.compiled.probabilities(x[None]), 0, 1)
        return np.asarray(probabilities * self.totals[self.compiled.tree_of])

    def scaled(self, factor: float) -> "GeneratingModel":
        """Multiply the number of participants or, if each group has only one, of trials, and round up."""
        if self.has_participants:
            return replace(self, people=np.ceil(self.people * factor - 1e-9).astype(np.int64))
        return replace(self, trials=np.ceil(self.trials * factor - 1e-9))

    def check_values_drawn(self, datasets: int, limit: int, remedy: str) -> None:
        """Refuse to draw more counts and true values than the limit."""
        what = "participants × (categories + parameters)"
        if datasets > 1:
            what = f"{datasets:,} data sets × {what}"
        check_size(what, datasets * self.values_per_dataset, limit, remedy)

    def check_observations(self, remedy: str) -> None:
        """Refuse to fit simulated data sets so large that their tests would be lost in rounding."""
        check_size("the observations in a data set", self.n, MAX_FITTED_OBSERVATIONS, remedy)

    def draw(self, datasets: int, rng: np.random.Generator) -> SimulatedData:
        """Simulate data sets, each with new participants.

        A saved study is recognised by its first data, so what a seed gives here must not change.
        """
        self.check_values_drawn(datasets, MAX_SIMULATED, "ask for fewer participants or data sets")
        group = np.repeat(np.arange(len(self.groups)), self.people)
        group_of_row = np.tile(group, datasets)
        x = self.draw_coordinates(len(group_of_row), rng)
        named = {name: values.reshape(datasets, -1) for name, values in self.compiled.named(x).items()}
        truth = {}
        for name, (base, levels, _) in self.base.spec.parameters.items():
            copies = [named.get(copy_name(base, levels + cell), named.get(name)) for cell in self.groups]
            truth[name] = np.array(copies)[group, :, np.arange(len(group))].T
        sizes = self.trials[group_of_row]
        trials = None
        if self.base.measures:
            trials = self._draw_trials(truth, sizes, rng)
            width = len(self.base.categories)
            counts = np.bincount(trials.row * width + trials.category, minlength=len(x) * width).astype(float)
        else:
            probabilities = self.probabilities_in_groups(x, group_of_row)
            counts = draw_counts(probabilities, sizes, self.base.spec.tree_slices, rng, by_numpy=True)
        return SimulatedData(counts.reshape(datasets, len(group), -1), group, truth, trials)

    def _draw_trials(
        self, truth: Mapping[str, Floats], sizes: Floats, rng: np.random.Generator
    ) -> MeasuredTrials:
        """Draw each participant's trials with their measures, at that participant's true values.

        A time that is not above 0, as the families normal and exgauss can give, is drawn again.
        """
        check_size("the simulated trials", sizes.sum(), MAX_TRIAL_ROWS, "ask for fewer trials or data sets")
        values = {name: column.ravel() for name, column in truth.items()}
        model = self.base
        window = {name: (math.ulp(0), math.inf) for name in model.measures if is_time(name, self.units)}
        drawn = draw_trials(model.spec, model.parametrisation, values, sizes.astype(np.int64), rng, window)
        return MeasuredTrials(*drawn, model.measures, self.units)

    def draw_batches(self, datasets: int, rng: np.random.Generator) -> Iterator[SimulatedData]:
        """Simulate counts alone, a few data sets at a time, so that memory does not grow with them."""
        self.check_values_drawn(1, MAX_SIMULATED, "ask for fewer participants")
        group = np.repeat(np.arange(len(self.groups)), self.people)
        width = self.compiled.size if self.participants_differ else len(self.base.categories)
        for batch in batches(datasets, 4 * len(group) * width):
            group_of_row = np.tile(group, batch.stop - batch.start)
            x = self.draw_coordinates(len(group_of_row) if self.participants_differ else 1, rng)
            probabilities = self.probabilities_in_groups(x, group_of_row)
            counts = draw_counts(probabilities, self.trials[group_of_row], self.base.spec.tree_slices, rng)
            yield SimulatedData(counts.reshape(-1, len(group), counts.shape[1]), group, {})

    def draw_pooled(self, datasets: int, rng: np.random.Generator) -> Floats:
        """Simulate pooled counts, of shape (data sets, categories of the joint model)."""
        if self.participants_differ:
            return np.concatenate([batch.pooled_counts() for batch in self.draw_batches(datasets, rng)])
        probabilities = np.tile(np.clip(self.compiled.probabilities(self.x[None]), 0, 1), (datasets, 1))
        totals = np.tile(self.totals, (datasets, 1))
        return draw_counts(probabilities, totals, self.model.spec.tree_slices, rng)

    def draw_coordinates(self, size: int, rng: np.random.Generator) -> Floats:
        """Draw `size` participants from the population, and return a row of coordinates for each."""
        x = np.tile(self.x, (size, 1))
        normal = np.flatnonzero(self.sigma)
        root = np.linalg.cholesky(self.covariance[np.ix_(normal, normal)])
        for i, effects in zip(normal, (rng.standard_normal((size, len(normal))) @ root.T).T, strict=True):
            link = self.axes[i].link
            x[:, i] = link.value(link.inverse(x[:1, i]) + effects)
        correlated = np.flatnonzero(np.count_nonzero(self.copula, axis=1) > 1)
        root = np.linalg.cholesky(self.copula[np.ix_(correlated, correlated)])
        scores = dict(zip(correlated, root @ rng.standard_normal((len(correlated), size)), strict=True))
        for i in np.flatnonzero(self.sd):
            _, offset, scale = self.axes[i].link
            mean = (self.x[i] - offset) / scale
            if not 0 < mean < 1:
                continue
            # A null hypothesis can move a mean so near a bound that the SD is more than any population has.
            concentration = mean * (1 - mean) * (scale / self.sd[i]) ** 2 - 1
            concentration = concentration if concentration > 0 else _LEAST_CONCENTRATION
            a, b = mean * concentration, (1 - mean) * concentration
            x[:, i] = offset + scale * (_to_beta(scores[i], a, b) if i in scores else rng.beta(a, b, size))
        return x

    def probabilities_in_groups(self, x: Floats, group: Ints) -> Floats:
        """Compute, for each row of coordinates, the category probabilities in that row's group.

        Where participants are alike, one row of coordinates serves for all.
        """
        size = len(self.base.categories)
        if not self.participants_differ:
            return np.asarray(np.clip(self.compiled.probabilities(x[:1]), 0, 1).reshape(-1, size)[group])
        probabilities = np.empty((len(x), size))
        for batch in batches(len(x), len(self.model.categories)):
            joint = np.clip(self.compiled.probabilities(x[batch]), 0, 1).reshape(-1, len(self.groups), size)
            probabilities[batch] = joint[np.arange(len(joint)), group[batch]]
        return probabilities


def _to_beta(scores: Floats, a: float, b: float) -> Floats:
    """Turn standard normal scores into beta quantiles, by interpolation, which is many times faster."""
    from scipy.special import betaincinv, ndtr

    grid = np.linspace(-6, 6, 2401)
    return np.asarray(np.interp(scores, grid, betaincinv(a, b, ndtr(grid))))


def choose_unit(smallest_group: int, requested: str | None) -> str:
    """Choose the sampling unit as `fit` would, given the number of participants in the smallest group.

    Raises:
        InputError: If the unit is unknown, or "person" is requested with too few participants.
    """
    if requested not in (None, *UNITS):
        raise InputError(unknown("unit", str(requested), UNITS))
    if requested == PERSON and smallest_group < FEWEST_PARTICIPANTS:
        raise InputError(
            f"participants cannot be the sampling unit, because a group has fewer than "
            f"{FEWEST_PARTICIPANTS}; give more with `people`"
        )
    return TRIAL if requested == TRIAL or smallest_group < FEWEST_PARTICIPANTS else PERSON


def pool_participants(model: Model, samples: Iterable[SimulatedData]) -> tuple[Floats, SamplingUnit]:
    """Pool the counts of simulated data sets, and estimate their clustering by participants as `fit` would.

    Args:
        model: The joint model, with its copies for the groups.
        samples: Batches of data sets of one design. Only one batch's participants are held at a time.
    """
    tree_of = np.array(model.spec.tree_of_category)
    pooled, units = [], []
    for sample in samples:
        pooled.append(sample.pooled_counts())
        units.append(unit_for(tree_of, model.trees, sample.strata()))
    counts = np.concatenate(pooled)
    strata_by_batch = [unit.clusters.strata for unit in units if unit.clusters is not None]
    if len(strata_by_batch) < len(units):
        return counts, SamplingUnit()
    strata = [
        parts[0]._replace(
            covariance=np.concatenate([part.covariance for part in parts]),
            multinomial=np.concatenate([part.multinomial for part in parts]),
            df=np.concatenate([part.df for part in parts]),
        )
        for parts in zip(*strata_by_batch, strict=True)
    ]
    return counts, units[0]._replace(clusters=Clusters(strata))


def shared_in(model: Model, shared: Sequence[str]) -> tuple[str, ...]:
    """Keep those of the shared parameters that the model has."""
    bases = {parameter.base for parameter in model.spec.parameters.values()}
    return tuple(name for name in shared if split_name(name)[0] in bases)


def coordinates_of(model: Model, values: Mapping[str, float]) -> Floats:
    """Convert parameter values to the model's coordinates. A ratio of 0 to 0 is arbitrary, and set to 0.5."""
    coordinates = model.parametrisation.coordinates
    x = [evaluate(parse_expression(c.label) if c.label else c.name, values) for c in coordinates]
    lower, upper = [c.lower for c in coordinates], [c.upper for c in coordinates]
    return np.asarray(np.clip(np.nan_to_num(np.array(x, float), nan=0.5), lower, upper))


def make_generating_model(
    base: Model,
    values: Any,
    trials: Any,
    people: Any,
    by: Any,
    shared: list[str],
    sigma: Any,
    rho: Any,
    sd: Any,
) -> GeneratingModel:
    """Build a generating model from the arguments of `Scenario`, as the user gave them.

    Raises:
        InputError: If an argument is incomplete, or describes something that cannot be simulated.
    """
    if shared and not by:
        raise InputError("`shared` names the parameters that groups have in common, so it needs `by`")
    if by and not isinstance(by, Mapping):
        raise InputError("give the groups with their factor, as in by={'age': ['young', 'old']}")
    model = base.copies(by, shared=shared) if by else base
    spec = apply_waiting(model.spec, or_refuse=True)
    references = References(spec.parameters)
    stated = _by_name("values", values, lambda name: [match for match, _ in references.matches(name, name)])
    x = coordinates_of(model, complete_point(spec, model.parametrisation, stated))

    trees = model.spec.trees
    groups = [tree.levels[len(tree.levels) - len(by or ()) :] for tree in trees[:: len(base.trees)]]
    originals = base.trees * len(groups)
    tree_names = [{tree.base, tree.name, original} for tree, original in zip(trees, originals, strict=True)]
    trials = _sizes("trials", "tree", trials, tree_names, 0, MAX_COUNT).reshape(len(groups), -1)
    group_names = [{",".join(dict(group).values()), *dict(group).values()} for group in groups]
    people = _sizes("people", "group", people, group_names, 1, MAX_WHOLE["people"]).astype(np.int64)
    if not trials.any():
        raise InputError("there are no trials in any tree; give at least one tree some with `trials`")

    supports = Supports(model.parametrisation)
    axes = make_axes(model, model.parametrisation, supports)
    sigma = _standard_deviations("sigma", sigma, model, axes)
    sd = _standard_deviations("sd", sd, model, axes)
    _check_beta_populations(axes, x, sigma, sd)
    correlations = _correlations(model, axes, sigma, sd, rho or {})
    for gap in model.parametrisation.constraints:
        if varying := [axes[i].name for i in sorted(supports.of(gap)) if sigma[i] or sd[i]]:
            raise InputError(
                f"{listing(varying)} cannot differ between participants, because some participants would "
                "break an inequality of the model; leave them out of `sigma` and `sd`"
            )
    covariance = correlations * np.outer(sigma, sigma)
    copula = np.where(np.outer(sd > 0, sd > 0), correlations, np.eye(len(axes)))
    return GeneratingModel(
        base, model, groups, tuple(shared), axes, x, trials, people, covariance, sd, copula
    )


@runtime_checkable
class _Named(Protocol):
    """Values by name, such as a dict or a pandas series."""

    def items(self) -> Iterable[tuple[Any, Any]]: ...


def _by_name(argument: str, given: Any, find: Callable[[str], list[Any]]) -> dict[Any, float]:
    """Assign each given number to all that `find` matches with its name. The more specific name wins."""
    if not isinstance(given, _Named):
        raise InputError(f"give `{argument}` by name, as in {{'d': 0.6, 'g': 0.5}}")
    pairs = [(find(label_of(name)), value) for name, value in given.items()]
    numbers = {}
    for matches, value in sorted(pairs, key=lambda pair: -len(pair[0])):
        if not is_finite_number(value):
            raise InputError(f"in `{argument}`, {value!r} is not a number")
        numbers.update(dict.fromkeys(matches, float(value)))
    return numbers


def _sizes(argument: str, kind: str, given: Any, names: list[set[str]], least: int, most: float) -> Floats:
    """Read a whole number for each tree or group. `names` holds the names by which each may be called."""

    def find(name: str) -> list[int]:
        found = [k for k, aliases in enumerate(names) if name in aliases or name == "*"]
        if not found:
            known = sorted(set[str]().union(*names) - {""})
            raise InputError(f"in `{argument}`, {unknown(kind, name, known)}")
        return found

    sizes = _by_name(argument, given if isinstance(given, _Named) else {"*": given}, find)
    if lacking := [max(aliases, key=len) for k, aliases in enumerate(names) if k not in sizes]:
        raise InputError(f"`{argument}` has no number for {listing(lacking, 8)}; give one for every {kind}")
    if wrong := [size for size in sizes.values() if size % 1 or not least <= size <= most]:
        raise InputError(f"`{argument}` must be whole numbers from {least} to {most:,.0f}, not {wrong[0]:g}")
    return np.array([sizes[k] for k in range(len(names))])


def _standard_deviations(argument: str, given: Any, model: Model, axes: list[Axis]) -> Floats:
    """Read `sigma` or `sd` for each coordinate. A coordinate that is not named gets 0."""

    def find(name: str) -> list[int]:
        return list(range(len(axes))) if name == "*" else find_axes(model, axes, name, name)

    deviations = np.zeros(len(axes))
    named = given if isinstance(given, _Named) else {"*": given or 0}
    for i, value in _by_name(argument, named, find).items():
        if value and not _SMALLEST_SD <= value <= _LARGEST_SD:
            allowed = f"must be 0, or from {_SMALLEST_SD:g} to {_LARGEST_SD:g}"
            raise InputError(f"the {argument} of {axes[i].name} {'is negative' if value < 0 else allowed}")
        deviations[i] = value
    return deviations


def _check_beta_populations(axes: list[Axis], means: Floats, sigma: Floats, sd: Floats) -> None:
    """Refuse an `sd` that no beta distribution on the coordinate's range can have."""
    for i in np.flatnonzero(sd):
        if sigma[i] or not axes[i].link.bounded:
            raise InputError(
                f"`sd` is for a beta population, which {axes[i].name} can have only if it has two bounds "
                "and no `sigma`; give it `sigma` alone"
            )
        _, offset, scale = axes[i].link
        most = math.sqrt(max((means[i] - offset) * (offset + scale - means[i]), 0))
        if sd[i] >= most:
            raise InputError(
                f"with a mean of {means[i]:g}, the sd of {axes[i].name} must be below {most:.3g}"
            )


def _correlations(model: Model, axes: list[Axis], sigma: Floats, sd: Floats, rho: Any) -> Floats:
    """Read `rho` as a correlation matrix of the coordinates."""

    def find(name: str) -> list[tuple[int, int]]:
        pair = [find_axes(model, axes, part, name) for part in split_arguments(name)]
        if len(pair) != 2 or pair[0] == pair[1]:
            raise InputError(f"a correlation is between two parameters, as in {{'d,g': 0.3}}, not '{name}'")
        if len(pair[0]) == len(pair[1]):  # Copies correlate within their group or condition.
            return list(zip(*pair, strict=True))
        return [(i, j) for i in pair[0] for j in pair[1]]

    if isinstance(rho, _Named):
        rho = {",".join(key) if isinstance(key, tuple) else key: value for key, value in rho.items()}
    matrix = np.eye(len(axes))
    for (i, j), correlation in _by_name("rho", rho, find).items():
        if not ((sigma[i] and sigma[j]) or (sd[i] and sd[j])):
            raise InputError(
                f"{axes[i].name} and {axes[j].name} can correlate only if both have a `sigma` or both an `sd`"
            )
        matrix[i, j] = matrix[j, i] = correlation
    if len(axes) and np.linalg.eigvalsh(matrix)[0] < 1e-9:
        raise InputError("the correlation matrix is not positive definite; move `rho` closer to 0")
    return matrix
