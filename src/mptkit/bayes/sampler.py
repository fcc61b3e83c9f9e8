"""Running the MCMC chains until they have converged.

`sample` is the entry point. An iteration is called a sweep, because it visits every random effect; the
updates within it are compiled, and are in `bayes/kernels`. Nothing adapts after the warm-up.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Floats
from mptkit.bayes.chains import CHAINS, Chains
from mptkit.bayes.diagnostics import Diagnostics, diagnose
from mptkit.bayes.packing import Packing, pack
from mptkit.bayes.warm_up import anneal, stuck_chains, tune
from mptkit.engine.threads import Progress
from mptkit.hierarchy.design import Draws, HierarchicalDesign
from mptkit.limits import check_size

DRAWS = 1000  # kept in each chain, by default
FEWEST_DRAWS = 100  # with fewer, no amount of thinning would reach the required effective sample size
FEWEST_SWEEPS = 20
MAX_STORED = 500_000_000  # chains × draws × sampled parameters

_DEFAULT_STORED = 2**25  # effects in all the draws, beyond which fewer draws are kept by default
_WARM_UP = 250  # sweeps
_RETUNING_SHORTFALL = 10.0  # a first run that is so many times too short becomes part of a longer warm-up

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
        chains.reserve(min(2 * kept, limit))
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
                if stuck := stuck_chains(chains):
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
