"""The Markov chains of one fit: their starting values, their memory, and the store of their draws."""

import math
import time
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mptkit.arrays import Floats, batches
from mptkit.bayes.kernels import state as tables
from mptkit.bayes.kernels.hmc import FOURTH_ORDER, SECOND_ORDER
from mptkit.bayes.kernels.sweep import advance
from mptkit.bayes.packing import Packing, aligned
from mptkit.engine.simd import WIDTH, allocate
from mptkit.engine.threads import Progress
from mptkit.errors import InputError
from mptkit.hierarchy.design import Draws, HierarchicalDesign
from mptkit.hierarchy.distributions import constrained_regions
from mptkit.hierarchy.scales import Start

CHAINS = 4

_STARTING_ATTEMPTS = 1000
_MIRROR_SHARE = 0.7  # of the mode-jumping proposals at first, which are reflections
_MANY_EFFECTS = 8000  # beyond which HMC's integrator of the fourth order allows the longer steps
_SECONDS_PER_CALL = 0.025  # of a kernel, so that Ctrl-C is prompt; the draws do not depend on it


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
            shapes = prior.arguments if prior.kind == "theta" else rng.uniform(1, 4, 2)
            if state.shapes is not None:
                state.shapes[k] = shapes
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
        self._progress(self._task, min(self._done, self._planned), self._planned)


def even_jump_chances(problem: tables.PackedDesign) -> Floats:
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
        shapes = np.ones((len(terms), 2)) if tables.BETA in terms["family"] else None
        return tables.State(*arrays, np.zeros((len(terms), block)), shapes)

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
    chances, is_shear = even_jump_chances(problem), np.equal(tables.NONCENTRED_MOVES, tables.SHEAR)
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
