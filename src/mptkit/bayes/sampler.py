"""Running the MCMC chains: their start, their warm-up, and sampling until they have converged.

`sample` is the entry point. An iteration is called a sweep, because it visits every random effect; the
updates within it are compiled, and are in `bayes/kernels`. Nothing adapts after the warm-up.
"""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptkit.arrays import Bools, Floats, Ints, batches
from mptkit.bayes.diagnostics import Diagnostics, diagnose
from mptkit.bayes.kernels import state as tables
from mptkit.bayes.kernels.hmc import FOURTH_ORDER, SECOND_ORDER
from mptkit.bayes.kernels.sweep import advance
from mptkit.bayes.packing import Packing, aligned, pack
from mptkit.engine.simd import WIDTH, allocate
from mptkit.engine.threads import Progress
from mptkit.errors import InputError
from mptkit.hierarchy.design import Draws, HierarchicalDesign
from mptkit.hierarchy.distributions import constrained_regions
from mptkit.hierarchy.scales import Start
from mptkit.limits import check_size

CHAINS = 4
DRAWS = 1000  # kept in each chain, by default
FEWEST_DRAWS = 100  # with fewer, no amount of thinning would reach the required effective sample size
FEWEST_SWEEPS = 20
MAX_STORED = 500_000_000  # chains × draws × sampled parameters

_DEFAULT_STORED = 2**25  # effects in all the draws, beyond which fewer draws are kept by default
_STARTING_ATTEMPTS = 1000
_WARM_UP = 250  # sweeps
_LIKELIHOOD_POWERS = np.geomspace(0.003, 1, 9)  # the steps of annealing
_MOST_EXTRA_VISITS = 16  # to one random effect in a sweep
_MIRROR_SHARE = 0.7  # of the mode-jumping proposals at first, which are reflections
_FAR_RATE = 0.3  # levels that one proposal carries far, from which on a term counts as having several modes,
_FAR_SHARE = 0.003  # provided that they are also this share of its levels
_LEAST_EFFORT = 0.15  # the share of full visits to a term that HMC and the centred updates mix well
_TOLERABLE = 12.0  # sweeps for each effective draw of a variance, up to which that is so
_MANY_EFFECTS = 8000  # beyond which HMC's integrator of the fourth order allows the longer steps
_MOST_RIDGES = 3
_SLOW = 2.5  # the variance along a ridge, over half the mean squared change in a sweep
_RETUNING_SHORTFALL = 10.0  # a first run that is so many times too short becomes part of a longer warm-up
_SECONDS_PER_CALL = 0.025  # of a kernel, so that Ctrl-C is prompt; the draws do not depend on it

# Work is counted in rows of η, not in seconds, so that a seed gives the same draws on a slower machine.
_LEAST_WORK = 2.5e5  # of a chain: a small model is thinned, as the extra precision costs almost nothing
_MOST_WORK = 4e8  # some minutes on two cores
_INSTRUCTIONS_PER_ROW = 50  # of a sum over trials, which take about as long as a row of η


class SamplerSettings(NamedTuple):
    """The user's options for the sampler. None asks for a default that suits the size of the problem."""

    seed: int
    jobs: int
    draws: int | None = None  # to keep in each chain, at least; up to twice as many are kept
    max_sweeps: int | None = None  # of each chain, after the warm-up


class SamplerOutput(NamedTuple):
    """The draws of all chains, with the sweeps that each chain made in and after its warm-up."""

    draws: Draws
    warm_up: int
    sweeps: int
    diagnostics: Diagnostics  # of the monitored quantities


def sample(
    design: HierarchicalDesign,
    settings: SamplerSettings,
    monitor: Callable[[Draws], Floats],
    progress: Progress,
    stream: int = 0,
    packed: Packing | None = None,
) -> SamplerOutput:
    """Sample until the columns that `monitor` returns have converged, or the limit on sweeps is reached.

    Runs with the same seed but another `stream` are independent. `packed` may supply other counts.
    """
    packed = packed or pack(design)
    n_steps = max_leapfrog_steps(design)
    rows = len(packed.problem.cells.chunk_of) + packed.summed_instructions / _INSTRUCTIONS_PER_ROW
    work = max(rows, 4) * (4 + n_steps / 2)
    kept = draws_to_keep(design, settings)
    limit = settings.max_sweeps or max(int(np.clip(_MOST_WORK / work, 10_000, 250_000)), kept)
    thin = int(np.clip(min(_LEAST_WORK / work, limit) / kept, 1, 3))
    shortest = 0 if settings.draws else min(DRAWS, limit)  # the first run, even if fewer draws are kept
    thin = max(thin, shortest // kept)
    warm_up = min(_WARM_UP, limit)
    with ThreadPoolExecutor(min(settings.jobs, CHAINS)) as pool:
        chains = Chains(design, packed, np.random.SeedSequence([settings.seed, stream]), pool, progress)
        chains.reserve(2 * kept)
        chains.begin("Warming up", 0, warm_up + warm_up // 2)
        anneal(chains, chains.members, warm_up // 2)
        tune(chains, warm_up, n_steps)
        done, goal = 0, min(max(kept * thin, shortest), limit)
        task = "Sampling"
        while True:
            # Double the thinning until at most twice `kept` draws remain, and thin the earlier ones too.
            ratio = 1 << (math.ceil(goal / (2 * kept * thin)) - 1).bit_length()
            thin *= ratio
            goal -= goal % thin
            chains.make_room(goal // thin, slice(ratio - 1, done * ratio // thin, ratio))
            chains.begin(task, done, goal)
            chains.advance(done, goal, thin)
            diagnostics = diagnose(monitor(chains.draws), CHAINS)
            if not diagnostics.failing.any() or goal + 2 * thin > limit:
                return SamplerOutput(chains.draws, warm_up, goal, diagnostics)
            ess, rhat = np.nanmin(diagnostics.ess), np.nanmax(diagnostics.rhat)
            task = f"Sampling (so far ESS {ess:.0f}, R-hat {rhat:.3f})"
            shortfall = diagnostics.shortfall.max()
            done = goal
            goal = min(max(int(done * np.clip(1.1 * shortfall, 1.25, 3)), done + 2 * thin), limit)
            if shortfall > _RETUNING_SHORTFALL and warm_up <= _WARM_UP and limit > 8 * done:  # at most once
                chains.begin("Warming up again, for longer", 0, 6 * _WARM_UP)
                if stuck := _stuck_chains(chains):
                    anneal(chains, stuck, _WARM_UP)
                tune(chains, 4 * _WARM_UP, 3 * n_steps // 2)
                warm_up += done + 4 * _WARM_UP
                done = 0


def draws_to_keep(design: HierarchicalDesign, settings: SamplerSettings) -> int:
    """Return the least number of draws to keep in each chain. A request too large to store is refused."""
    if settings.draws:
        stored = CHAINS * settings.draws * (design.n_population + design.n_effects)
        check_size("chains × draws × sampled parameters", stored, MAX_STORED, "ask for fewer draws")
        return settings.draws
    return int(np.clip(_DEFAULT_STORED // (2 * CHAINS * max(design.n_effects, 1)), 250, DRAWS))


def max_leapfrog_steps(design: HierarchicalDesign) -> int:
    """Return the most leapfrog steps (gradients) in an HMC transition, or 0 if the population is not normal.

    The step size shrinks with the fourth root of the dimension, so the number of steps grows with it.
    It stops growing at 40, so that the time of a sweep is linear in the number of participants.
    """
    if design.factors and not design.population.is_normal:
        return 0
    return int(np.clip(6 * (design.n_population + design.n_effects) ** 0.25, 16, 40))


class Chain:
    """One Markov chain: its state and working memory, its random numbers, and where it stores its draws."""

    def __init__(self, design: HierarchicalDesign, packed: Packing, rng: np.random.Generator) -> None:
        self._design = design
        self._rng = rng
        self._starts = packed.starts
        self.problem = packed.problem
        self.memory = _allocate(design, packed)
        ridges = None if packed.sums is None else np.empty((0, design.n_coefficients))
        self.schedule = tables.Schedule(np.arange(len(design.random_effects)), 0, ridges=ridges)
        self.storage = np.empty((0, design.n_population)), np.empty((0, 0), np.float32)  # as in `Draws`

    def advance(self, first: int, stop: int, thin: int = 0) -> float:
        """Make the sweeps from `first` to `stop`, and store every `thin`-th draw unless that is 0."""
        return advance(self.problem, self.memory, self.schedule, self._rng, first, stop, thin, *self.storage)

    def log_likelihood(self) -> float:
        """Bring the likelihood up to date with the state, and return its logarithm."""
        return self.advance(0, 0)

    def start(self) -> None:
        """Start at a random point where the data are possible. After a failure, participants start alike."""
        for attempt in range(_STARTING_ATTEMPTS):
            self._draw_start(levels_differ=attempt == 0)
            if math.isfinite(self.log_likelihood()):
                return
        raise InputError(
            f"in {_STARTING_ATTEMPTS:,} tries, no starting values met the restrictions and made the data "
            "possible; check whether the restrictions rule out a response that was observed"
        )

    def _draw_start(self, *, levels_differ: bool) -> None:
        design, problem, state, rng = self._design, self.problem, self.memory.state, self._rng
        prior_sd = problem.coefficients["precision"] ** -0.5
        for axis, interaction, span, _, _ in design.fixed:
            reach = 0.2 * prior_sd[span] if interaction.predictors else np.minimum(prior_sd[span], 1)
            centre = problem.coefficients["mean"][span]
            if start := self._starts.get(axis):
                centre = np.zeros_like(centre) + (0.0 if interaction.predictors else start.centre)
                reach = np.full_like(
                    reach, start.spread * (0.2 / interaction.sd if interaction.predictors else 1)
                )
            state.coefficients[span] = centre + rng.uniform(-reach, reach)
        eta = {axis: state.coefficients[fixed.span] for axis, fixed in design.intercepts.items()}
        for k, (factor, term, _) in enumerate(design.random_effects):
            prior, record, size = term.priors[0], problem.terms[k], len(factor.labels)
            start = self._starts.get(term.axis, Start(record["centre"], 1.0))
            spread = start.spread * rng.uniform(0.3, 0.8) / term.interaction.sd
            sd = prior.arguments[1] if prior.kind == "mu" else spread
            state.precision[k, k - record["first"]] = sd**-2
            state.shapes[k] = prior.arguments if prior.kind == "theta" else rng.uniform(1, 4, 2)
            shift_sd = 0 if design.population.is_normal else 2  # a normal population has a random intercept
            noise = rng.standard_normal(size) if levels_differ else rng.normal(0, shift_sd)
            eta[term.axis] = state.effects[k, :size]
            eta[term.axis][:] = (0.0 if design.population.is_normal else start.centre) + spread * noise
        for region in constrained_regions(design):
            for axis, values in region.draw(len(eta[region.axes[0]]), rng)[0].items():
                eta[axis][:] = values


class Chains:
    """The chains of one fit, which advance side by side on threads, and the draws that they have kept."""

    def __init__(
        self,
        design: HierarchicalDesign,
        packed: Packing,
        seed: np.random.SeedSequence,
        pool: ThreadPoolExecutor,
        progress: Progress,
    ) -> None:
        self.design = design
        self.problem = packed.problem
        generators = (np.random.Generator(np.random.SFC64(child)) for child in seed.spawn(CHAINS))
        self.members = [Chain(design, packed, rng) for rng in generators]
        self._pool = pool
        self._progress = progress
        self._seconds_per_sweep = 2 * _SECONDS_PER_CALL
        self._length = 0  # the draws of each chain, which follow one another in the first rows of the store
        self.reserve(0)
        self.begin("", 0, 0)

    @property
    def draws(self) -> Draws:
        population, effects = (rows[: CHAINS * self._length] for rows in self._store)
        return Draws(population, effects, CHAINS)

    def reserve(self, draws: int) -> None:
        """Replace the store by one for so many draws in each chain. It takes memory only as it is filled."""
        rows, design = CHAINS * draws, self.design
        self._store: tuple[NDArray[Any], ...] = (
            np.empty((rows, design.n_population)),
            np.empty((rows, design.n_effects), np.float32),
        )

    def make_room(self, draws: int, keep: slice = slice(0)) -> None:
        """Make room for so many draws in each chain, beginning with the present ones that `keep` selects.

        They move within the store, because a copy would double the peak memory.
        """
        kept = np.arange(self._length)[keep]
        if CHAINS * draws > len(self._store[0]):
            assert not len(kept)
            self.reserve(draws)
        firsts = np.arange(CHAINS)[:, None]
        sources, targets = (
            (firsts * self._length + kept).ravel(),
            (firsts * draws + np.arange(len(kept))).ravel(),
        )
        # In this order, no draw is overwritten before it has moved.
        order = np.concatenate([np.flatnonzero(targets < sources), np.flatnonzero(targets > sources)[::-1]])
        for rows in self._store:
            for part in batches(len(order), rows.shape[1]):
                rows[targets[order[part]]] = rows[sources[order[part]]]
        self._length = draws
        for number, chain in enumerate(self.members):
            population, effects = (rows[number * draws : (number + 1) * draws] for rows in self._store)
            chain.storage = population, effects

    def begin(self, task: str, done: int, planned: int) -> None:
        """Begin to report progress on a task, of whose planned sweeps some may be done already."""
        self._task, self._done, self._planned = task, done, planned

    def advance(self, first: int, stop: int, thin: int = 0) -> None:
        """Advance every chain as `Chain.advance` does, in short calls between which it can be interrupted."""
        reached = [first] * CHAINS
        interrupted = False

        def work(number: int) -> None:
            while reached[number] < stop and not interrupted:
                size = min(stop - reached[number], int(_SECONDS_PER_CALL / self._seconds_per_sweep) + 1)
                began = time.perf_counter()
                self.members[number].advance(reached[number], reached[number] + size, thin)
                self._seconds_per_sweep = max((time.perf_counter() - began) / size, 1e-7)
                reached[number] += size

        try:
            futures = [self._pool.submit(work, number) for number in range(CHAINS)]
            while wait(futures, timeout=0.1).not_done:
                done = self._done + sum(reached) // CHAINS - first
                self._progress(self._task, min(done, self._planned), self._planned)
        finally:
            interrupted = True
        self._done += stop - first
        for future in futures:
            future.result()


def anneal(chains: Chains, starting: Sequence[Chain], sweeps: int) -> None:
    """Start some chains, and raise their likelihood to ever higher powers while the variances are held.

    Otherwise some participants fall into distant modes, and the population adapts to keep them there.
    """
    problem = chains.problem
    variance_moves = tables.CENTRED_SPREAD | tables.PARTIAL_SCALE | tables.FULL_SCALE | tables.SHEAR
    for chain in starting:
        chain.start()
        chain.memory.tuning.rate[0] = 0.2
        chain.schedule = chain.schedule._replace(leapfrog_steps=0, moves=tables.ALL_MOVES & ~variance_moves)
    # With continuous measures, a chunk's first row of counts is its weights, and any others are measures.
    weights = problem.cells.chunks["counts"] if chains.design.frame.model.measures else slice(None)
    for power in _LIKELIHOOD_POWERS:
        tempered = problem.cells._replace(counts=aligned(problem.cells.counts))
        tempered.counts[weights] *= power
        for chain in starting:
            chain.problem = problem._replace(cells=tempered)
        chains.advance(0, math.ceil(sweeps / len(_LIKELIHOOD_POWERS)))
    for chain in starting:
        chain.problem = problem
        chain.schedule = chain.schedule._replace(moves=tables.ALL_MOVES)


def tune(chains: Chains, sweeps: int, n_steps: int) -> None:
    """Adapt the step sizes, the mass matrix and the schedule, in windows of ever slower adaptation."""

    def window(proportion: float, rate: float, steps: int, thin: int = 0) -> None:
        length = max(int(proportion * sweeps), 4)
        chains.make_room(length * thin)
        for chain in chains.members:
            chain.memory.tuning.rate[0] = rate
            chain.schedule = chain.schedule._replace(leapfrog_steps=steps)
        chains.advance(0, length, thin)

    def spend_effort_on(terms: Bools) -> None:
        for tuning in tunings:
            tuning.effort[:] = np.where(terms, 1.0, _LEAST_EFFORT if n_steps else 1.0)

    tunings = [chain.memory.tuning for chain in chains.members]
    for tuning in tunings:
        tuning.effort[:], tuning.jump_counts[:] = 1.0, 0.0
    window(0.1, 0.2, 0)
    _order_terms(chains)
    window(0.15, 0.1, min(n_steps, 1))
    _adapt_mass(tunings, first_step=0.1)
    spend_effort_on(_plan_jumps(chains))
    window(0.45, 0.05, n_steps, thin=1)
    _adapt_mass(tunings)
    visits, is_slow = _plan_visits(chains, with_hmc=n_steps > 0)
    spend_effort_on(is_slow | _plan_jumps(chains))
    ridges = _find_ridges(chains)
    for chain in chains.members:
        own = None if ridges is None else ridges.repeat(2, axis=0)  # Each is tried twice in a sweep.
        chain.schedule = chain.schedule._replace(visits=visits, ridges=own)
    window(0.3, 0.02, n_steps)
    spend_effort_on(is_slow | _plan_jumps(chains))
    median_step = np.median([tuning.step_size for tuning in tunings])
    for tuning in tunings:
        tuning.rate[0] = 0.0
        tuning.step_size[0] = median_step


def _stuck_chains(chains: Chains) -> list[Chain]:
    """Run a little further, and return the chains whose log likelihood is far below that of the best one."""
    logs = []
    for _ in range(20):
        chains.advance(0, 5)
        logs.append([chain.log_likelihood() for chain in chains.members])
    means = np.mean(logs, axis=0)
    threshold = means.max() - max(10.0, 2 * np.median(np.std(logs, axis=0)))
    return [chain for chain, mean in zip(chains.members, means, strict=True) if mean < threshold]


def _order_terms(chains: Chains) -> None:
    """Order each block's terms for HMC, beginning with those whose effects the data determine best.

    A term's effects are regressed on those of the earlier terms. If the data said little about those, they
    would act as latent factors of the later terms, and their correlations would mix slowly.
    """
    terms, real = chains.problem.terms, chains.problem.real
    shares = np.zeros(len(terms))
    for chain in chains.members:
        precision = chain.memory.state.precision[
            np.arange(len(terms)), np.arange(len(terms)) - terms["first"]
        ]
        information = np.maximum(chain.memory.tuning.information, 0) * real[terms["factor"]]
        shares += (information / (information + precision[:, None])).sum(axis=1)
    for chain in chains.members:
        chain.memory.tuning.order[:] = np.lexsort((-shares, terms["first"]))


def _adapt_mass(tunings: list[tables.Tuning], first_step: float | None = None) -> None:
    """Set HMC's diagonal inverse mass from the moments of all chains, and optionally reset the step size.

    It is the geometric mean of the variance of the position and of 1 over the variance of the gradient.
    """
    count, sums, squares, gradient_squares = np.sum([tuning.moments for tuning in tunings], axis=0)
    if count.any():
        known = gradient_squares > 0
        variance = np.maximum(squares / count - (sums / count) ** 2, 1e-30)
        for tuning in tunings:
            tuning.inverse_mass[known] = np.sqrt(variance * count)[known] / np.sqrt(gradient_squares[known])
            tuning.moments[:] = 0.0
            tuning.step_size[0] = first_step or tuning.step_size[0]


def _even_jump_chances(problem: tables.PackedDesign) -> Floats:
    """Return the chances of the mode-jumping proposals before anything is known about their success."""
    factors = problem.factors[problem.terms["factor"]]
    sizes = factors["stop"] - factors["first"]
    chances = np.zeros((len(sizes), sizes.max(initial=1), 2))
    for k, size in enumerate(sizes.tolist()):
        alone = np.arange(size) == k - factors[k]["first"]
        paired = ~alone / (size - 1) if size > 1 else alone
        share = 0.0 if problem.terms[k]["family"] == tables.BETA else _MIRROR_SHARE
        chances[k, :size] = np.column_stack([(1 - share) * (alone + paired * 1.0) / 2, share * paired])
    return chances


def _plan_jumps(chains: Chains) -> Bools:
    """Favour the mode-jumping proposals that have carried effects far, and return the terms with such."""
    tunings, levels = [chain.memory.tuning for chain in chains.members], chains.problem.terms["levels"]
    made, far = np.sum([tuning.jump_counts for tuning in tunings], axis=0)
    rates = far / (made + 5)  # A few lucky proposals count for little.
    even = _even_jump_chances(chains.problem)
    weights = rates**2 + even * _FAR_RATE**2
    for tuning in tunings:
        tuning.jump_chances[:] = 0.2 * even + 0.8 * weights / weights.sum(axis=(1, 2), keepdims=True)
    return np.asarray(rates.max(axis=(1, 2), initial=0) >= np.maximum(_FAR_SHARE * levels, _FAR_RATE))


def _plan_visits(chains: Chains, *, with_hmc: bool) -> tuple[Ints, Bools]:
    """Return the terms to visit in a sweep, each once and again if its variance mixes slowly, and those."""
    terms, draws = chains.problem.terms, chains.draws.population
    each_once = np.arange(len(terms))
    if not len(terms) or chains.design.population.is_unpooled:
        return each_once, np.ones(len(terms), bool)
    if chains.design.population.is_normal:
        spread = draws[:, terms["entries"] + each_once - terms["first"]]  # the variance
    else:
        spread = draws[:, terms["entries"]] + draws[:, terms["entries"] + 1]  # α + β
    sweeps_per_draw = np.nan_to_num(len(draws) / diagnose(spread, CHAINS).ess, nan=1.0)  # per effective draw
    is_slow = sweeps_per_draw > (_TOLERABLE if with_hmc else 0)
    usual = max(np.median(sweeps_per_draw), 1.0)
    extra = np.where(is_slow, np.clip(sweeps_per_draw / usual - 1, 0, _MOST_EXTRA_VISITS), 0.0)
    extra *= min(1.0, (len(terms) + _MOST_EXTRA_VISITS) / max(extra.sum(), 1.0))
    repeats = np.repeat(each_once, extra.astype(int))
    turns = np.arange(len(repeats)) - np.searchsorted(repeats, repeats)
    return np.concatenate([each_once, repeats[np.argsort(turns, kind="stable")]]), is_slow


def _find_ridges(chains: Chains) -> Floats | None:
    """Return a step along each direction in which the coefficients of a fit to many trials mix slowly.

    These maximise the variance of the draws, relative to that of their changes from one sweep to the next.
    Directions that are in use already are kept, as they no longer look slow.
    """
    known, size = chains.members[0].schedule.ridges, chains.design.n_coefficients
    if known is None or size < 2:
        return known
    draws = chains.draws.population[:, :size]
    sd = np.maximum(draws.std(axis=0), 1e-100)
    standard = (draws - draws.mean(axis=0)) / sd
    changes = np.diff(standard.reshape(CHAINS, -1, size), axis=1).reshape(-1, size)
    root = np.linalg.cholesky(changes.T @ changes / (2 * len(changes)) + 1e-4 * np.eye(size))
    ratios, directions = np.linalg.eigh(np.cov(np.linalg.solve(root, standard.T)))
    slow = np.flatnonzero(ratios > _SLOW)[-_MOST_RIDGES:]
    steps = (root @ directions[:, slow] * np.sqrt(ratios[slow])).T * sd / 2
    return np.ascontiguousarray(np.vstack([known[::2], steps]))


def _allocate(design: HierarchicalDesign, packed: Packing) -> tables.ChainState:
    """Allocate all the memory of one chain, because the kernels cannot."""
    problem, terms = packed.problem, packed.problem.terms
    n_levels = problem.real.shape[1]
    block = int((terms["stop"] - terms["first"]).max(initial=1))
    side = int((problem.factors["stop_stand_in"] - problem.factors["first_stand_in"]).max(initial=block))

    def lanes(*shape: int) -> Floats:
        return allocate(math.prod(shape) // WIDTH).reshape(shape)

    def state() -> tables.State:
        arrays = np.zeros(design.n_coefficients), np.ones(len(problem.scales)), lanes(len(terms), n_levels)
        return tables.State(*arrays, np.zeros((len(terms), block)), np.ones((len(terms), 2)))

    rows, chunks = len(problem.cells.chunk_of), len(problem.cells.chunks)
    likelihoods = map(allocate, [rows, rows, chunks] * 2)  # η, θ and the log likelihood, present and proposed
    sums = packed.sums
    if sums is not None:
        sums = sums._replace(registers=aligned(sums.registers), vectors=sums.vectors.copy())
    working = aligned(packed.registers), allocate(len(design.axes)), lanes(WIDTH)
    likelihood = tables.LikelihoodState._make([*likelihoods, *working, sums])
    # HMC's position is the population and then each block, a row of lanes for each term in turn.
    population = np.pad(np.ones(design.n_population), (0, -design.n_population % WIDTH))
    unpadded = population
    for head in terms[problem.blocks]:
        real = problem.real[head["factor"]].reshape(-1, WIDTH)[: head["rows"]]
        unpadded = np.append(unpadded, real.repeat(head["stop"] - head["first"], axis=0))
    chances, is_shear = _even_jump_chances(problem), np.equal(tables.NONCENTRED_MOVES, tables.SHEAR)
    tuning = tables.Tuning(
        rate=np.zeros(1),
        information=lanes(len(terms), n_levels),
        coefficient_steps=np.where(problem.coefficients["stand_in"] < 0, 0.1, 0.5),
        term_steps=np.where(is_shear, 0.7, np.minimum(0.7 / np.sqrt(terms["levels"][:, None]), 0.2)),
        effort=np.ones(len(terms)),
        jump_chances=chances,
        jump_counts=np.zeros((2, *chances.shape)),
        step_size=np.array([0.01]),
        order=np.arange(len(terms)),
        integrator=FOURTH_ORDER if design.n_effects > _MANY_EFFECTS else SECOND_ORDER,
        inverse_mass=aligned(unpadded),
        moments=np.zeros((4, len(unpadded))),
    )
    scratch = tables.Scratch(
        levels=lanes(3, n_levels),
        vectors=np.zeros((2, max(side, len(problem.scales)))),
        matrices=np.zeros((2, side, side)),
        position=lanes(len(unpadded)),
        momentum=lanes(len(unpadded)),
        hyperbolic=lanes(2, len(population)),
        lower=np.zeros((len(terms), block)),
        population_gradient=allocate(design.n_population),
        effect_gradient=lanes(len(terms), n_levels),
        end=state(),
    )
    return tables.ChainState(state(), likelihood, tuning, scratch)
