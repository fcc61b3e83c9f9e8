"""Building blocks of Monte Carlo methods.

These are the streams of random numbers, integration over a tape's inputs, the adaptive grid of importance
sampling, multinomial sampling, and the generalised Pareto fit of Pareto-smoothed importance sampling
(Vehtari et al., 2024).
"""

import math
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from mptkit.arrays import Floats, Ints
from mptkit.engine.jit import helper, kernel
from mptkit.engine.simd import (
    WIDTH,
    Lanes,
    allocate,
    bits,
    exp,
    load,
    log,
    smaller,
    spread,
    store,
    total,
    where,
)
from mptkit.engine.tape import Code, Tape, run
from mptkit.engine.threads import run_slices

MAX_PARETO_K = 0.7  # the largest Pareto shape k at which importance weights can be trusted
_ROWS = 256  # So many rows share a generator, whatever the threads, which thus do not affect the draws.
# Inversion on all lanes beats NumPy's multinomial draws from so many counts on, up to so many trials a tree.
_MANY_COUNTS, _FEW_TRIALS = 50_000, 600
_EDGE = 1e-6  # Points stay this far inside the unit cube, where 1 − u is still accurate.


class Stream(IntEnum):
    """The number that is appended to a user's seed for each kind of simulation, to keep them independent.

    Changing a value changes the results for every seed. Where one seed needs many streams, a counter is
    appended instead: for batches of starting points, runs of the sampler, recovery studies and NML.
    """

    P_VALUES = 2**32 - 1
    BARTLETT_FACTOR = 2**32 - 2
    BOOTSTRAP = 2**32 - 3
    PERMUTATIONS = 2**32 - 4
    SPLIT_HALF = 2**32 - 5
    POWER = 2**32 - 6
    SCENARIO = 2**32 - 7
    MIMICRY = 2**32 - 8
    MIXED = 2**32 - 20

    # Analyses of a posterior use the seed [seed, 0, stream].
    PRIOR = 1
    POSTERIOR_PREDICTIVE = 2
    MARGINAL_LIKELIHOOD = 3
    SCORES = 4
    SIMULATED_DATA = 5


def sum_of_exp(tape: Tape, fixed: Floats, rounds: int, rng: np.random.Generator, jobs: int) -> Floats:
    """Sum exp(output) of a tape over uniform draws of its last inputs, for Monte Carlo integration.

    Each row of `fixed` gives the first inputs, and gets a sum over `rounds` × `WIDTH` draws. An output of
    NaN adds 0. The draws are never stored.
    """
    fixed = np.require(fixed, float, ["C", "W"])
    sums = np.empty(len(fixed))
    seeds = rng.integers(2**63, size=-(-len(fixed) // _ROWS))
    output, n_inputs = tape.outputs[0], tape.n_inputs

    def work(first: int, stop: int) -> None:
        registers = tape.registers()
        for block in range(first, stop):
            rows = slice(block * _ROWS, (block + 1) * _ROWS)
            block_rng = np.random.Generator(np.random.SFC64(seeds[block]))
            _sum_of_exp(tape.code, output, n_inputs, registers, fixed[rows], rounds, block_rng, sums[rows])

    run_slices(work, len(seeds), _ROWS * rounds * WIDTH * len(tape.code), 1, jobs)
    return sums


@kernel
def _sum_of_exp(
    code: Code,
    output: int,
    inputs: int,
    registers: Floats,
    fixed: Floats,
    rounds: int,
    rng: np.random.Generator,
    sums: Floats,
) -> None:
    for row in range(len(fixed)):
        for i in range(fixed.shape[1]):
            store(registers, i, fixed[row, i])
        lanes = spread(0.0)
        for _ in range(rounds):
            for i in range(fixed.shape[1], inputs):
                for lane in range(WIDTH):
                    registers[i, lane] = rng.random()
            run(code, registers)
            value = load(registers, output)
            lanes = lanes + where(value > -math.inf, exp(value), 0.0)
        sums[row] = total(lanes)


def map_through_grid(uniforms: Floats, widths: Floats, spare_columns: int) -> tuple[Floats, Floats]:
    """Map uniform points through a piecewise linear grid, as in VEGAS importance sampling (Lepage, 1978).

    Args:
        uniforms: Points of the unit cube, one in each row.
        widths: The widths of the bins, of shape (axes, bins). Each bin of an axis is equally probable.
        spare_columns: How many uninitialised columns to leave to the right of the points.

    Returns:
        The mapped points, and the negative log density of each.
    """
    points = np.empty((len(uniforms), len(widths) + spare_columns))
    logs = np.empty(len(uniforms))
    starts = np.cumsum(widths, axis=1) - widths
    _stretch(uniforms, starts, widths, np.log(widths * widths.shape[1]), points, logs)
    return points, logs


@kernel
def _stretch(
    uniforms: Floats, starts: Floats, widths: Floats, log_slopes: Floats, points: Floats, logs: Floats
) -> None:
    for row in range(len(uniforms)):
        log_jacobian = 0.0
        for axis in range(len(widths)):
            scaled = uniforms[row, axis] * widths.shape[1]
            interval = np.uint64(math.floor(scaled))
            u = starts[axis, interval] + (scaled - interval) * widths[axis, interval]
            points[row, axis] = min(max(u, _EDGE), 1.0 - _EDGE)
            log_jacobian += log_slopes[axis, interval]
        logs[row] = log_jacobian


def draw_counts(
    probabilities: Floats,
    totals: Floats,
    trees: Sequence[slice],
    rng: np.random.Generator,
    *,
    by_numpy: bool = False,
) -> Floats:
    """Draw a product-multinomial data set for each row.

    `probabilities` has the shape (rows, categories), and `totals` the shape (rows, trees). A fractional
    total is rounded, but not down to 0. Data that a seed must reproduce in later versions are drawn
    `by_numpy`, however many they are.
    """
    trials = np.where(totals > 0, np.maximum(np.rint(totals), 1), 0).astype(np.int64)
    counts = np.zeros(probabilities.shape)
    many = counts.size >= _MANY_COUNTS and not by_numpy
    if many and trials.max() <= _FEW_TRIALS and probabilities.min() >= 0:
        p, limits = (np.require(array, float, ["C", "W"]) for array in (probabilities, trials))
        starts = np.array([*(tree.start for tree in trees), p.shape[1]], np.int64)
        _invert_multinomials(p, limits, starts, allocate(2 * p.shape[1] + 1), rng.random(out=counts))
        return counts
    for t, tree in enumerate(trees):
        rows = trials[:, t] > 0
        p = probabilities[rows, tree]
        counts[rows, tree] = rng.multinomial(trials[rows, t], p / p.sum(axis=1, keepdims=True))
    return counts


@kernel
def _invert_multinomials(p: Floats, trials: Floats, starts: Ints, lanes: Floats, counts: Floats) -> None:
    """Replace uniform numbers by counts. Each is binomial, given those of the tree's later categories."""
    width = counts.shape[1]
    for first in range(0, len(counts), WIDTH):
        size = min(WIDTH, len(counts) - first)
        for lane in range(size):
            for j in range(width):
                lanes[j, lane], lanes[width + j, lane] = counts[first + lane, j], p[first + lane, j]
        for tree in range(len(starts) - 1):
            for lane in range(size):
                lanes[-1, lane] = trials[first + lane, tree]
            so_far = spread(0.0)
            for j in range(starts[tree], starts[tree + 1]):  # each category's share of those up to it
                so_far = so_far + load(lanes, width + j)
                store(lanes, width + j, where(so_far > 0.0, load(lanes, width + j) / so_far, 0.0))
            left = load(lanes, len(lanes) - 1)
            for j in range(starts[tree + 1] - 1, starts[tree], -1):
                store(lanes, j, _binomial_quantile(load(lanes, j), left, load(lanes, width + j)))
                left = left - load(lanes, j)
            store(lanes, starts[tree], left)
        for lane in range(size):
            for j in range(width):
                counts[first + lane, j] = lanes[j, lane]


@helper
def _binomial_quantile(u: Lanes, n: Lanes, p: Lanes) -> Lanes:
    """Turn a uniform number into a binomial one, by adding up the probabilities of the rarer outcome."""
    rare = smaller(p, 1.0 - p)
    odds = rare / (1.0 - rare)
    term = exp(n * log(1.0 - rare))
    count = spread(0.0)
    for k in range(1, _FEW_TRIALS + 1):
        u = u - term
        beyond = (u >= 0.0) & (n >= k)
        if not bits(beyond):
            break
        count = where(beyond, k, count)
        term = where(beyond, term * (odds * (n - (k - 1)) * (1.0 / k)), 0.0)
    return where(p > 0.5, n - count, count)


def tail_length(size: int) -> int:
    """Return how many of the largest importance weights the Pareto distribution is fitted to."""
    return int(min(size / 5, 3 * np.sqrt(size)))


def fit_pareto(excess: Floats) -> tuple[Floats, Floats]:
    """Estimate the shape and scale of a generalised Pareto distribution from each sorted row.

    The estimator is that of Zhang and Stephens (2009), with a weak prior on the shape.
    """
    n = excess.shape[1]
    points = 30 + int(np.sqrt(n))
    grid = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    rates = grid / (3 * excess[:, int(n / 4 + 0.5) - 1, None]) + 1 / excess[:, -1:]
    shapes = np.log1p(-rates[:, :, None] * excess[:, None]).mean(axis=2)
    profile = n * (np.log(-rates / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = (rates * weights).sum(axis=1) / weights.sum(axis=1)
    shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
    return (n * shape + 5) / (n + 10), -shape / rate
