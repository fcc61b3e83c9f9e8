"""Simulation studies of parameter recovery, model recovery and rejection rates.

A study is cut into tasks, each a block of data sets from one generator. A task's record depends only on the
study and the task, so threads and a Dask cluster give the same records, and a saved study can be resumed.
`Outcomes` makes the tables from the records alone. A case is a data set or, where each participant is fitted
separately, a participant.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mptkit.arrays import Floats, batches
from mptkit.bayes.criteria import NAMES as BAYESIAN_CRITERIA
from mptkit.bayes.posterior import infer
from mptkit.bayes.sampler import SamplerSettings
from mptkit.data.counts import Counts, MeasuredTrials, Origin, Tally
from mptkit.data.measures import MeasureOptions, all_measures, with_measures
from mptkit.data.table import Table
from mptkit.engine.multistart import SearchOptions
from mptkit.engine.threads import WATCHER, Progress, as_finished, quietly
from mptkit.errors import InputError, listing, missing_extra
from mptkit.hierarchy.build import build
from mptkit.hierarchy.design import HierarchicalDesign, HierarchyOptions
from mptkit.likelihood.analysis import Analysis, Settings
from mptkit.likelihood.clusters import PERSON
from mptkit.likelihood.measures.analysis import fit_measures
from mptkit.likelihood.measures.data import Members, trial_data
from mptkit.likelihood.mimicry import aligned
from mptkit.likelihood.objectives import LIKELIHOOD
from mptkit.likelihood.pvalues import stopping_rule_for_alpha
from mptkit.likelihood.selection import criteria_of, description_length, winners
from mptkit.limits import (
    MAX_RECOVERY_FITS,
    MAX_SIMULATED,
    MAX_SIMULATED_IN_ONE,
    MAX_SIMULATED_IN_TURN,
    check_size,
)
from mptkit.mixed.estimates import fit_design
from mptkit.mixed.hypotheses import restriction_test
from mptkit.model.bins import without_bins
from mptkit.model.measures import refuse_measures
from mptkit.model.model import Model
from mptkit.model.specification import Specification
from mptkit.simulation.scenario import GeneratingModel, SimulatedData, pool_participants

POOLED, EACH, BAYES, MIXED = METHODS = ("pooled", "each", "bayes", "mixed")
_GOODNESS_OF_FIT = "fit"  # how the user names that test among the restrictions
_TRIALS_IN_A_TASK = 200_000  # with measures, unless one data set has more
_ESTIMATE_COLUMNS = ("truth", "estimate", "lower", "upper")  # the lists that a record has for a parameter

Task: TypeAlias = tuple[str, int, int]  # a generator's name, the first replicate, and how many there are
Record: TypeAlias = dict[str, Any]  # the result of a task or a part of it, as a study's file holds it
_Row: TypeAlias = dict[str, Any]


class CustomGenerator(NamedTuple):
    """A user's function that simulates one data set, with the categories of the model `base`."""

    base: Model
    function: Callable[[np.random.Generator], Counts]

    def draw(self, datasets: int, rng: np.random.Generator) -> SimulatedData:
        """Call the function once for each data set. The data have one group, and no true values."""
        drawn = [self.function(rng) for _ in range(datasets)]
        counts = [data.values for data in drawn]
        if len({dataset.shape for dataset in counts}) > 1:
            raise InputError("a generator must give the same number of participants each time")
        people = len(counts[0])
        sample = SimulatedData(np.array(counts), np.zeros(people, np.int64), {})
        parts = [data.trials for data in drawn if data.trials is not None]
        if not parts:
            return sample
        trials = parts[0]._replace(
            row=np.concatenate([part.row + k * people for k, part in enumerate(parts)]),
            category=np.concatenate([part.category for part in parts]),
            values=np.concatenate([part.values for part in parts]),
        )
        return sample._replace(trials=trials)


DataGenerator: TypeAlias = GeneratingModel | CustomGenerator


class ModelToFit(NamedTuple):
    """A model that is fitted to every simulated data set."""

    model: Model
    shared: tuple[str, ...]  # the parameters that groups have in common, if the data have groups


class RecoveryStudy(NamedTuple):
    """Everything that the results of a recovery study depend on."""

    generators: Mapping[str, DataGenerator]
    models: Mapping[str, ModelToFit]
    method: str
    replicates: int
    tests: tuple[str, ...]  # restrictions or, for a Bayesian fit, contrasts
    lengths: tuple[str, ...]  # the description lengths to compute: FIA, NML, both or neither
    request: HierarchyOptions  # the population and the priors of a hierarchical fit
    max_sweeps: int | None
    level: float
    seed: int
    unit: str | None  # "person" for pooled fits over participants wherever a generator has enough of them

    @property
    def has_comparable_models(self) -> bool:
        """Whether all models describe the same measures and bins, so that criteria can choose among them."""
        specs = [model.spec for model, _ in self.models.values()]
        binned = {spec.bins.measure for spec in specs if spec.bins}
        return len(binned) < 2 and len({(frozenset(s.measures), frozenset(s.categories)) for s in specs}) == 1

    def tasks(self) -> list[Task]:
        """Cut the study into tasks, and refuse it if it is too large."""
        for model, _ in self.models.values():
            for criterion in self.lengths:
                refuse_measures(model.spec, criterion.lower())
        tasks = []
        for name, generator in self.generators.items():
            size = self._task_size(generator)
            firsts = range(0, self.replicates, size)
            tasks += [(name, first, min(size, self.replicates - first)) for first in firsts]
        return tasks

    def _task_size(self, generator: DataGenerator) -> int:
        """Choose the number of data sets in a task. The random numbers depend on it, so it must stay."""
        people = int(generator.people.sum()) if isinstance(generator, GeneratingModel) else 50
        if self.method == EACH:
            fits = self.replicates * people
            check_size("replicates × participants", fits, MAX_RECOVERY_FITS, "ask for fewer replicates")
        size = {POOLED: 100, EACH: max(1, 500 // people), BAYES: 1, MIXED: 1}[self.method]
        if isinstance(generator, CustomGenerator):
            return size
        generator.check_observations("ask for fewer trials or participants")
        if generator.base.measures:
            size = max(1, min(size, _TRIALS_IN_A_TASK // int(generator.n)))
        if self.unit == PERSON:
            generator.check_values_drawn(self.replicates, MAX_SIMULATED_IN_TURN, "simulate fewer")
            generator.check_values_drawn(1, MAX_SIMULATED_IN_ONE, "use fewer participants")
            # A task holds every participant, and a covariance of the categories for each data set.
            held = generator.values_per_dataset + 4 * len(generator.model.categories) ** 2
            size = max(1, min(size, MAX_SIMULATED_IN_ONE // held))
        generator.check_values_drawn(min(size, self.replicates), MAX_SIMULATED, "use fewer participants")
        return size

    def sample(self, task: Task) -> tuple[SimulatedData, int]:
        """Simulate the task's data sets, and draw the seed for their fits."""
        name, first, size = task
        rng = np.random.default_rng([self.seed, list(self.generators).index(name), first])
        return self.generators[name].draw(size, rng), int(rng.integers(2**62))


def run_on_threads(
    study: RecoveryStudy, tasks: Sequence[Task], jobs: int, while_waiting: Callable[[], None]
) -> Generator[Record, None, None]:
    """Run the tasks on `jobs` threads, and yield their records as they finish."""
    return as_finished((partial(_run_task, study, task) for task in tasks), jobs, while_waiting)


def run_on_cluster(
    study: RecoveryStudy, tasks: Sequence[Task], cluster: Any
) -> Generator[Record, None, None]:
    """Run the tasks on a Dask client, cluster or scheduler's address, and yield their records as they finish.

    Dask gives the tasks of a lost worker to another.
    """
    try:
        import distributed
    except ImportError:
        raise missing_extra("a cluster", "dask") from None
    if not isinstance(cluster, str | distributed.Client | distributed.deploy.Cluster):
        raise InputError(f"`cluster` is a Dask client or a scheduler's address, not {type(cluster).__name__}")
    with ExitStack() as stack:
        client: Any = cluster
        if not isinstance(cluster, distributed.Client):
            try:
                client = stack.enter_context(distributed.Client(cluster, timeout=10, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(f"cannot reach a Dask scheduler at {cluster}: {error}") from None
        futures = [client.submit(_run_task, study, task, pure=False) for task in tasks]
        stack.callback(client.cancel, futures)
        for future in distributed.as_completed(futures, loop=client.loop):
            yield future.result()


def _run_task(study: RecoveryStudy, task: Task) -> Record:
    """Simulate the task's data sets and fit every model. Each list in the record has a value per case."""
    generator_name, first, size = task
    generator = study.generators[generator_name]
    sample, seed = study.sample(task)
    fits = {}
    for name, (model, shared) in study.models.items():
        if generator.base.measures:
            data = _for_model(generator, sample, model, name)
        else:
            model, data = aligned(model, generator.base, (name, generator_name)), sample
        to_fit = ModelToFit(model, shared)
        if study.method == BAYES:
            fits[name] = _fit_by_mcmc(study, to_fit, generator, data, seed, WATCHER.get())
        elif study.method == MIXED:
            fits[name] = _fit_mixed(study, to_fit, generator, data, seed)
        else:
            fits[name] = _fit_by_likelihood(study, to_fit, generator, data, seed)
        if not study.has_comparable_models:
            fits[name]["criteria"] = {}
    return {"generator": generator_name, "first": first, "size": size, "fits": fits}


def _for_model(generator: DataGenerator, sample: SimulatedData, model: Model, name: str) -> SimulatedData:
    """Give simulated trials the categories, the bins and the measures of the model that is fitted to them."""
    assert sample.trials is not None
    plain = without_bins(model.spec)
    if lacking := [measure for measure in all_measures(model.spec) if measure not in sample.trials.measures]:
        raise InputError(f"{name} needs {listing(lacking)}, which a generator does not simulate")
    if _trees(plain) != _trees(generator.base.spec):
        raise InputError(
            f"the models are for different data: {name} and a generator differ in their categories"
        )
    position = np.array([plain.categories.index(category) for category in generator.base.categories])
    row = sample.trials.row
    cells = Tally(position[sample.trials.category], np.ones(len(row)))
    columns: list[Any] = [row, *sample.trials.values.T]
    table = Table(["id", *sample.trials.measures], columns, "the simulated data")
    data = Counts(
        cells, plain, table, "id", (), (), Origin(units=sample.trials.units, window=sample.trials.window)
    )
    if all_measures(model.spec):
        data = with_measures(data, model.spec, MeasureOptions())
    datasets, people, _ = sample.counts.shape
    counts = data.sums(row, datasets * people).reshape(datasets, people, -1)
    return sample._replace(counts=counts, trials=data.trials and data.trials.regrouped(row))


def _trees(spec: Specification) -> set[frozenset[str]]:
    return {frozenset(spec.categories[span]) for span in spec.tree_slices}


def _fit_by_likelihood(
    study: RecoveryStudy, to_fit: ModelToFit, generator: DataGenerator, sample: SimulatedData, seed: int
) -> Record:
    """Fit a model by maximum likelihood, to the pooled counts of each data set or to each participant."""
    model = to_fit.model
    truth = {}
    if study.method == EACH:
        truth = {name: values.ravel() for name, values in sample.truth.items()}
    elif isinstance(generator, GeneratingModel):
        truth = {name: np.full(len(sample.counts), value) for name, value in generator.values.items()}
        model = generator.copy_for_groups(model, to_fit.shared)
    stopping_rule = stopping_rule_for_alpha(1 - study.level, "use a lower level")
    settings = Settings(LIKELIHOOD, study.level, None, SearchOptions(seed, 1), stopping_rule=stopping_rule)
    if not model.measures:
        return _record(study, _fit_counts(study, model, sample, settings), truth)
    if study.unit != PERSON:
        return _record(study, _fit_trials(study, model, sample, settings), truth)
    records = []
    for k in range(len(sample.counts)):
        analysis = _fit_over_participants(model, sample, k, settings)
        records.append(_record(study, analysis, {name: values[k : k + 1] for name, values in truth.items()}))
    return dict(_joined(records))


def _fit_counts(study: RecoveryStudy, model: Model, sample: SimulatedData, settings: Settings) -> Analysis:
    """Fit a model of counts to all cases at once."""
    if study.method == EACH:
        return Analysis(model, sample.counts.reshape(-1, sample.counts.shape[2]), settings)
    if study.unit != PERSON:
        return Analysis(model, sample.pooled_counts(), settings)
    parts = batches(len(sample.counts), sample.counts[0].size)
    samples = (SimulatedData(sample.counts[part], sample.group, {}) for part in parts)
    counts, unit = pool_participants(model, samples)
    return Analysis(model, counts, settings, unit=unit)


def _fit_trials(study: RecoveryStudy, model: Model, sample: SimulatedData, settings: Settings) -> Analysis:
    """Fit a model with measures to all cases at once, with independent trials."""
    assert sample.trials is not None
    datasets, people, _ = sample.counts.shape
    trials, cases = (
        (sample.trials, datasets * people) if study.method == EACH else (_pooled(sample), datasets)
    )
    return fit_measures(model, trial_data(trials, cases, len(model.categories)), settings)


def _fit_over_participants(model: Model, sample: SimulatedData, dataset: int, settings: Settings) -> Analysis:
    """Fit a model with measures to one data set, with participants as the sampling unit, as `fit` does."""
    assert sample.trials is not None
    people = len(sample.group)
    trials = sample.trials.take(sample.trials.row // people == dataset)
    trials = trials._replace(row=trials.row % people)
    single = SimulatedData(sample.counts[dataset : dataset + 1], sample.group, {}, trials)
    data = trial_data(_pooled(single), 1, len(model.categories), [Members(trials.row, sample.group)])
    return fit_measures(model, data, settings, pool_participants(model, [single])[1])


def _pooled(sample: SimulatedData) -> MeasuredTrials:
    """Give each data set's trials one row, and the categories of their group's copy of the model."""
    assert sample.trials is not None
    _, people, width = sample.counts.shape
    dataset, participant = np.divmod(sample.trials.row, people)
    return sample.trials._replace(
        row=dataset, category=sample.group[participant] * width + sample.trials.category
    )


def _joined(parts: Sequence[Any]) -> Any:
    """Join the records of single cases, or the corresponding entries of those."""
    if isinstance(parts[0], dict):
        return {key: _joined([part[key] for part in parts]) for key in parts[0]}
    return np.concatenate(parts, axis=-1).tolist()


def _record(study: RecoveryStudy, analysis: Analysis, truth: Mapping[str, Floats]) -> Record:
    """Collect the estimates, tests and criteria of each case."""
    model, counts = analysis.model, analysis.solution.counts
    alpha = 1 - study.level
    found = analysis.parameters
    fitted = np.isfinite(analysis.solution.value)
    parameters = {}
    for k, name in enumerate(found.names):
        if name in truth and not found.estimates.fixed[k]:
            columns = [column[:, k] for column in (found.estimates.value, *found.intervals)]
            parameters[name] = [truth[name].tolist(), *np.where(fitted, columns, np.nan).tolist()]
    tests = {
        t: analysis.goodness_of_fit_test if t == _GOODNESS_OF_FIT else analysis.test([t]) for t in study.tests
    }
    criteria = criteria_of(analysis, {})
    for name in study.lengths:
        designs = analysis.solution.compiled.totals(counts).tolist()
        penalties = [_complexity_penalty(name, model, tuple(totals), study.seed) for totals in designs]
        criteria[name] = penalties - analysis.fit_statistics.log_likelihood
    return {
        "parameters": parameters,
        "criteria": {name: values.tolist() for name, values in criteria.items()},
        "rejected": {text: (test.rows.p <= alpha + 1e-12).tolist() for text, test in tests.items()},
        "converged": (analysis.solution.confirmed | ~fitted).tolist(),
    }


@lru_cache(maxsize=256)
def _complexity_penalty(criterion: str, model: Model, totals: tuple[float, ...], seed: int) -> float:
    """Compute the penalty of FIA or NML. It depends only on the trees' totals, so uniform counts will do."""
    sizes = [len(tree.categories) for tree in model.spec.trees]
    uniform = np.repeat(np.array(totals) / sizes, sizes)[None]
    analysis = Analysis(model, uniform, Settings(LIKELIHOOD, 0.95, None, SearchOptions(seed, 1)))
    return float(description_length(criterion, analysis, None, quietly).penalties.penalty[0])


def _fit_by_mcmc(
    study: RecoveryStudy,
    to_fit: ModelToFit,
    generator: DataGenerator,
    sample: SimulatedData,
    seed: int,
    progress: Progress,
) -> Record:
    """Fit a hierarchical model to the one data set of a Bayesian task."""
    design, truth = _hierarchical_design(study, to_fit, generator, sample)
    inference = infer(design, SamplerSettings(seed, 1, None, study.max_sweeps), study.level, progress)
    mean, _, lower, upper, _ = inference.summary
    parameters = {}
    for k, quantity in enumerate(inference.quantities):
        if names := [name for name in quantity.names if name in truth]:
            row = truth[names[0]], mean[k], lower[k], upper[k]
            parameters[names[0]] = [[float(value)] for value in row]
    criteria = {}
    if len(study.models) > 1:
        pointwise = inference.assessment.pointwise("trial")
        totals = pointwise.total(pointwise.deviance)[0].tolist()
        criteria = {name: [total] for name, total in zip(BAYESIAN_CRITERIA, totals, strict=True)}
    rejected = {
        contrast.text: [bool(contrast.summary.lower[0] > 0 or contrast.summary.upper[0] < 0)]
        for contrast in inference.contrasts(study.tests)
    }
    converged = [not inference.unconverged[0]]
    return {"parameters": parameters, "criteria": criteria, "rejected": rejected, "converged": converged}


def _fit_mixed(
    study: RecoveryStudy, to_fit: ModelToFit, generator: DataGenerator, sample: SimulatedData, seed: int
) -> Record:
    """Fit a latent-trait model to the one data set of a task by marginal maximum likelihood."""
    design, truth = _hierarchical_design(study, to_fit, generator, sample)
    analysis = fit_design(design, Settings(LIKELIHOOD, study.level, None, SearchOptions(seed, 1)))
    estimate, _, lower, upper, _ = analysis.estimates
    rows = dict(zip(analysis.named, np.column_stack([estimate, lower, upper]).tolist(), strict=True))
    parameters = {}
    for quantity in analysis.around.quantities:
        if names := [name for name in quantity.names if name in truth]:
            parameters[names[0]] = [[value] for value in (truth[names[0]], *rows[names[0]])]
    tests = {text: restriction_test(analysis, [text]) for text in study.tests}
    return {
        "parameters": parameters,
        "criteria": {name: [value] for name, value in analysis.criteria.items()},
        "rejected": {text: [test.p <= 1 - study.level + 1e-12] for text, test in tests.items()},
        "converged": [analysis.maximum.converged and all(test.trusted for test in tests.values())],
    }


def _hierarchical_design(
    study: RecoveryStudy, to_fit: ModelToFit, generator: DataGenerator, sample: SimulatedData
) -> tuple[HierarchicalDesign, dict[str, float]]:
    """Lay a hierarchical model out for the one data set of a task, and give the population's true values."""
    truth, labels = {}, {}
    if isinstance(generator, GeneratingModel):
        truth = _population_truth(generator)
        for k, (factor, _) in enumerate(generator.groups[0]):
            labels[factor] = [generator.groups[g][k][1] for g in sample.group]
    table = Table(["id", *labels], [range(1, len(sample.group) + 1), *labels.values()])
    origin = Origin(units=sample.trials.units if sample.trials else {})
    data = Counts(sample.counts[0], to_fit.model.spec, table, "id", (), None, origin, sample.trials)
    options = study.request._replace(by=tuple(labels), shared=to_fit.shared if labels else ())
    return build(to_fit.model, data, options), truth


def _population_truth(generator: GeneratingModel) -> dict[str, float]:
    """List the population's true quantities, under the names that a posterior gives them."""
    sigma = generator.sigma
    truth: dict[str, float] = {}
    for i, axis in enumerate(generator.axes):
        centre = generator.x[i : i + 1]
        summaries = {"mean": centre[0], "sd": generator.sd[i]}
        if not generator.sd[i]:
            mean = axis.link.mean(axis.link.inverse(centre), sigma[i : i + 1] ** 2)[0]
            summaries = {"median": centre[0], "mean": mean}
        if sigma[i]:
            summaries["sigma"] = sigma[i]
        truth |= {f"{kind}[{name}]": float(value) for kind, value in summaries.items() for name in axis.names}
        for j in np.flatnonzero(sigma * sigma[i]):
            rho = float(generator.covariance[i, j] / sigma[i] / sigma[j])
            truth |= {f"rho[{a},{b}]": rho for a, b in product(axis.names, generator.axes[j].names)}
    return truth


class Outcomes(NamedTuple):
    """The records of a study's finished tasks, in any order, and the rows of the tables made from them."""

    generators: Sequence[str]
    models: Sequence[str]
    records: Sequence[Record]

    def parameters(self) -> Iterator[_Row]:
        """Summarise each parameter's recovery. Bias, RMSE and coverage use the cases with an estimate."""
        for key, values in self._entries("parameters", "parameter"):
            known = ~np.isnan(values[1])
            truth, estimate, lower, upper = values[:, known] if known.any() else np.full((4, 1), np.nan)
            covered = (lower <= truth + 1e-9) & (truth <= upper + 1e-9)
            both_vary = np.ptp(truth) > 0 and np.ptp(estimate) > 0
            yield key | {
                "truth": values[0].mean(),
                "bias": (estimate - truth).mean(),
                "rmse": np.sqrt(((estimate - truth) ** 2).mean()),
                "coverage": covered.mean() if known.any() else np.nan,
                "correlation": np.corrcoef(truth, estimate)[0, 1] if both_vary else np.nan,
                "undetermined": 1 - known.mean(),
                "cases": len(known),
            }

    def estimates(self) -> Iterator[_Row]:
        """List every case's true value, estimate and interval."""
        for key, values in self._entries("parameters", "parameter"):
            for case, row in enumerate(values.T.tolist(), 1):
                yield key | {"case": case} | dict(zip(_ESTIMATE_COLUMNS, row, strict=True))

    def confusion(self) -> Iterator[_Row]:
        """Give, for each criterion and generator, the proportion of the cases in which each model wins."""
        if len(self.models) < 2:
            return
        criteria = {g: [self._gather(g, model, "criteria") for model in self.models] for g in self.generators}
        for name in dict.fromkeys(name for by_model in criteria.values() for name in by_model[0]):
            for generator, by_model in criteria.items():
                if name in by_model[0]:
                    wins = winners(np.array([values[name] for values in by_model])).sum(axis=1)
                    proportions = zip(self.models, (wins / max(wins.sum(), 1)).tolist(), strict=True)
                    yield {"criterion": name, "generator": generator, **dict(proportions)}

    def tests(self) -> Iterator[_Row]:
        """Give each test's rejection rate, with its Monte Carlo standard error."""
        for key, rejected in self._entries("rejected", "test"):
            rate = rejected.mean()
            se = np.sqrt(rate * (1 - rate) / len(rejected))
            yield key | {"rejected": rate, "se": se, "cases": len(rejected)}

    def converged(self) -> list[bool]:
        """Tell for every fit whether it converged."""
        fits = (fit for record in self.records for fit in record["fits"].values())
        return [flag for fit in fits for flag in fit["converged"]]

    def _entries(self, kind: str, column: str) -> Iterator[tuple[_Row, Floats]]:
        """Yield the values of each parameter or test, with the columns that identify its row of a table."""
        for generator, model in product(self.generators, self.models):
            for name, values in self._gather(generator, model, kind).items():
                yield {"generator": generator, "model": model, column: name}, values

    def _gather(self, generator: str, model: str, kind: str) -> dict[str, Floats]:
        """Join one kind of result over the tasks, into arrays whose last dimension runs through the cases."""
        records = sorted((r for r in self.records if r["generator"] == generator), key=lambda r: r["first"])
        parts = [record["fits"][model][kind] for record in records]
        names = parts[0] if parts else ()
        return {name: np.concatenate([np.array(part[name], float) for part in parts], -1) for name in names}
