"""A fitted model, with its goodness-of-fit test and the likelihood-ratio tests of its restrictions.

An `Analysis` fits each row of counts separately, and computes whatever follows from the fit on first use. The
goodness-of-fit test is the likelihood-ratio test against the saturated model, so one class serves both.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Bools, Floats, Ints
from mptkit.engine.montecarlo import draw_counts
from mptkit.engine.multistart import SearchOptions
from mptkit.errors import InputError, excerpt
from mptkit.likelihood.clusters import SamplingUnit, StratumCounts, resample
from mptkit.likelihood.compiled import CompiledModel
from mptkit.likelihood.design_effects import corrections_of_test, effective_parameters
from mptkit.likelihood.estimates import covariance, estimate
from mptkit.likelihood.identifiability import Dimensions, dimensions, require_feasible
from mptkit.likelihood.intervals import Quantities
from mptkit.likelihood.mimicry import POINTS, mimic
from mptkit.likelihood.objectives import LIKELIHOOD, Objective
from mptkit.likelihood.pvalues import (
    REQUESTED,
    Significance,
    StoppingRule,
    TestSpecification,
    choose_stopping_rule,
    p_value_of_sum,
    p_values_of_rows,
    specify_test,
)
from mptkit.likelihood.solution import FitStatistics, Solution, fit_statistics, g_squared, solve
from mptkit.model.copies import linked_trees, subset
from mptkit.model.expressions import Expression, to_text
from mptkit.model.model import Model
from mptkit.model.parser import parse_expression
from mptkit.model.restrictions import References

PARAMETRIC, TRIALS, PARTICIPANTS = KINDS = ("parametric", "trials", "participants")  # of bootstrap


class Settings(NamedTuple):
    """The choices that govern a fit and the inference from it."""

    objective: Objective
    level: float  # of confidence intervals
    draws: int | None  # for each simulated p-value; None lets them stop early
    options: SearchOptions
    groups: int = 1  # how many groups are analysed apart, this being one
    bootstrap: bool = False  # whether to simulate p even where χ² holds
    stopping_rule: StoppingRule | None = None  # when to stop simulating a p-value, in place of `draws`


class Analysis:
    """A model fitted to each row of counts, unless a `known` solution spares the fitting."""

    def __init__(
        self,
        model: Model,
        counts: Floats,
        settings: Settings,
        known: Solution | None = None,
        unit: SamplingUnit | None = None,
    ) -> None:
        self.model = model
        self.settings = settings
        self.unit = unit or SamplingUnit()
        self.solution = known or solve(CompiledModel(model, settings.objective), counts, settings.options)
        self._fits_of_trees: dict[tuple[int, ...], Analysis] = {}  # the full models of earlier tests

    def under(self, settings: Settings, unit: SamplingUnit | None = None) -> "Analysis":
        """Return the same fit, with other settings or another sampling unit for its inference."""
        solution = replace(self.solution, options=settings.options)
        return Analysis(self.model, solution.counts, settings, solution, unit or self.unit)

    def of_model(self, model: Model) -> "Analysis":
        """Fit another model with the same categories to the same data."""
        return Analysis(model, self.solution.counts, self.settings, unit=self.unit)

    def of_participants(self, counts: Floats) -> "Analysis":
        """Fit the model of a pooled fit to each participant, given the counts of each."""
        return Analysis(self.model, counts, self.settings)

    @cached_property
    def g2(self) -> Floats:
        """The G² of each row, whichever objective was minimised."""
        return g_squared(self.solution)

    @cached_property
    def dimensions(self) -> Dimensions:
        """The rank of the model and the degrees of freedom in each row."""
        return dimensions(self.solution.compiled, self.solution.totals > 0)

    @cached_property
    def fit_statistics(self) -> FitStatistics:
        """Pearson's X², the log likelihood and the information criteria of each row."""
        return fit_statistics(self.solution, self.dimensions.rank)

    @cached_property
    def goodness_of_fit_test(self) -> "LikelihoodRatioTest":
        """The goodness-of-fit test, which compares the model with the saturated model."""
        return LikelihoodRatioTest("", self, None)

    @cached_property
    def parameters(self) -> Quantities:
        """The estimates of the parameters, with their standard errors and confidence intervals."""
        return self._quantities(self.model.parameters)

    def derive(self, text: str) -> Quantities:
        """Estimate a function of the parameters, once for each group or condition that it applies to."""
        readings = References(self.model.spec.parameters).expand([parse_expression(text)], text)
        quantities = self._quantities([reading[0] for reading in readings])
        return replace(quantities, names=[text.strip()]) if len(readings) == 1 else quantities

    def test(self, restrictions: Sequence[str]) -> "LikelihoodRatioTest":
        """Set up the likelihood-ratio test of some restrictions against this model.

        Trees that the restrictions do not affect add the same to both models' G², and are left out.
        """
        spec = self.model.spec
        null = self.model.restrict(restrictions)
        hypothesis = "; ".join(null.restrictions[len(spec.restrictions) :])
        added = null.spec.relations[len(spec.relations) :]
        if not added and not null.spec.waiting:
            raise InputError(f"a test needs a restriction such as 'a = b', but got {excerpt(hypothesis)}")
        if any(null.spec.parameters[name] != parameter for name, parameter in spec.parameters.items()):
            raise InputError(
                f"{excerpt(hypothesis)} changes a parameter's range, which a test cannot do; "
                "declare the range in the model instead"
            )
        require_feasible(CompiledModel(null, self.settings.objective))
        mentioned = {name for relation in added for name in relation.parameters()}
        trees = linked_trees(null.spec, mentioned, self._fixed_parameters)
        if len(trees) in (0, len(spec.trees)):
            return self.test_of(self.of_model(null), hypothesis)
        settings = self.settings._replace(stopping_rule=self.goodness_of_fit_test.stopping_rule)
        if tuple(trees) not in self._fits_of_trees:
            self._fits_of_trees[tuple(trees)] = self._on_trees(self.model, trees, settings)
        full = self._fits_of_trees[tuple(trees)]
        return full.test_of(self._on_trees(null, trees, settings), hypothesis)

    def test_of(self, null: "Analysis", hypothesis: str, *, related: bool = True) -> "LikelihoodRatioTest":
        """Set up the likelihood-ratio test of a null model's fit against this one."""
        return LikelihoodRatioTest(hypothesis, null, self, related)

    def is_nested_in(self, full: "Analysis") -> bool:
        """Tell whether another model, fitted to the same data, can produce whatever this one can."""
        if not (full.g2 <= self.g2 + 1e-3).all():
            return False
        return mimic(self.solution.compiled, full.solution.compiled, POINTS, self.solution.options).always

    def has_trials_of(self, other: "Analysis", categories: Ints) -> bool:
        """Tell whether another fit is of the same data. `categories` gives its categories' places here."""
        return np.array_equal(self.solution.counts[:, categories], other.solution.counts)

    def covariance(self) -> Floats:
        """Compute the covariance matrix of a single fit's parameters. It is NaN where their errors are."""
        return covariance(self.solution, self.parameters.estimates, 0, self.unit.clusters)

    def effective_parameters(self) -> Floats:
        """Sum the parameters' design effects, where participants are the sampling unit."""
        assert self.unit.clusters is not None
        return effective_parameters(self.solution, self.unit.clusters)

    @property
    def values_per_replicate(self) -> int:
        """About how many numbers the fit of one resampled data set holds."""
        return 16 * self.solution.compiled.size + 4 * len(self.solution.compiled.tree_of)

    def refit_resampled(
        self, kind: str, rows: Ints, participants: Sequence[StratumCounts], rng: np.random.Generator
    ) -> Solution:
        """Draw a bootstrap data set of some kind for each of `rows`, and fit the model to it."""
        solution, compiled = self.solution, self.solution.compiled
        if kind == PARTICIPANTS:
            counts = resample(participants, len(compiled.tree_of), len(rows), rng)
        else:
            shares = solution.probabilities if kind == PARAMETRIC else solution.counts
            counts = draw_counts(shares[rows], compiled.totals(solution.counts[rows]), compiled.trees, rng)
        return solve(compiled, counts, solution.options, solution.x[rows])

    def apart(self, groups: Sequence[Sequence[int]]) -> "list[Analysis] | None":
        """Fit each group of trees separately, or return None if a parameter or restriction links two."""
        group_of = np.empty(len(self.model.trees), np.int64)
        for number, trees in enumerate(groups):
            group_of[list(trees)] = number
        compiled = self.solution.compiled
        for component in compiled.components:
            if len(component.coordinates) and len(set(group_of[compiled.tree_of[component.categories]])) > 1:
                return None
        settings = self.settings._replace(groups=len(groups))
        return [self._on_trees(self.model, trees, settings) for trees in groups]

    @property
    def _fixed_parameters(self) -> set[str]:
        return {name for name, value in self.model.parametrisation.solved.items() if isinstance(value, float)}

    def _on_trees(self, model: Model, trees: Sequence[int], settings: Settings) -> "Analysis":
        """Fit only some trees of a model to their counts."""
        categories = np.flatnonzero(np.isin(self.solution.compiled.tree_of, trees))
        counts = self.solution.counts[:, categories]
        unit = self.unit.restricted_to(categories)
        return Analysis(Model(subset(model.spec, trees)), counts, settings, unit=unit)

    def _quantities(self, expressions: Sequence[Expression]) -> Quantities:
        names = [to_text(expression) for expression in expressions]
        estimates = estimate(self.solution, expressions, self.unit.clusters)
        return Quantities(names, estimates, self.solution, self.settings.level)


@dataclass(frozen=True)
class LikelihoodRatioTest:
    """The likelihood-ratio test of a null model against a full model, in each row of counts.

    If `full` is None, the full model is the saturated one, and this is the goodness-of-fit test.
    """

    hypothesis: str
    null: Analysis
    full: Analysis | None
    related: bool = True  # whether the null model was made by restricting the full model

    @cached_property
    def statistic(self) -> Floats:
        """The test statistic: ΔG², or the difference in the objective if that is not the likelihood."""
        null = self.null.solution
        return null.statistic if self.full is None else null.excess_over(self.full.solution)

    @cached_property
    def delta_g2(self) -> Floats:
        """The difference in G², whichever objective was minimised."""
        if self.null.settings.objective == LIKELIHOOD:
            return self.statistic
        return self.null.g2 - (0 if self.full is None else self.full.g2)

    @property
    def df(self) -> Ints:
        """The degrees of freedom, which are the difference in the two models' ranks."""
        if self.full is None:
            return self.null.dimensions.df
        return self.full.dimensions.rank - self.null.dimensions.rank

    @property
    def df_nominal(self) -> Ints:
        """The degrees of freedom that counting the free parameters would give."""
        return self.null.dimensions.df_nominal - (0 if self.full is None else self.full.dimensions.df_nominal)

    @cached_property
    def rows(self) -> Significance:
        """The p-value of each row."""
        return p_values_of_rows(self._specification, self.stopping_rule)

    @cached_property
    def sum(self) -> Significance:
        """The p-value of the statistic summed over rows."""
        if len(self.statistic) == 1:
            return self.rows
        return p_value_of_sum(self._specification, self.stopping_rule)

    @cached_property
    def by_trials(self) -> "LikelihoodRatioTest":
        """The classical test of the same hypothesis, which takes trials to be independent."""
        if self.null.unit.clusters is None:
            return self
        null = self.null.under(self.null.settings, self.null.unit.by_trials())
        null.dimensions = self.null.dimensions
        return replace(self, null=null)

    @property
    def irregularities(self) -> Mapping[str, Bools]:
        """For each reason why χ² may not hold, the rows that have it."""
        return self._specification.irregularities

    @property
    def stopping_rule(self) -> StoppingRule:
        """The rule for how many data sets to simulate for a p-value."""
        solution, settings = self.null.solution, self.null.settings
        rows = len(solution.x) * settings.groups
        return settings.stopping_rule or choose_stopping_rule(settings.draws, rows, solution.compiled.size)

    @cached_property
    def _specification(self) -> TestSpecification:
        test = self._specify()
        if self.null.settings.bootstrap:
            return test._replace(irregularities={REQUESTED: np.ones(len(self.df), bool)})
        return test

    def _specify(self) -> TestSpecification:
        null, full = self.null.solution, None if self.full is None else self.full.solution
        clusters = self.null.unit.clusters
        correct = None if clusters is None else corrections_of_test(null, full, clusters, self.df)
        null_in_full = None
        if full is not None and not self.related:
            null_in_full = solve(full.compiled, null.expected, null.options).x
        possible = self.null.dimensions.possible
        return specify_test(null, full, self.statistic, self.df, possible, null_in_full, correct)
