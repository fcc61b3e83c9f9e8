"""The arrays that the sampler's kernels read and write.

A cell is a set of trials with the same linear predictor for every coordinate of the model,

    η = Σ column · coefficient + Σ column · effect[the cell's level],

from which the inverse link gives the coordinate's value θ. A chunk is `WIDTH` cells that share a tape. A
term is one random effect for each level of a grouping factor, such as the participants' intercepts on one
coordinate. Arrays over cells and over levels are padded to whole rows of lanes.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mptkit.arrays import Bools, Floats, Ints
from mptkit.engine.trials import PackedFunctions, TrialSets

Records: TypeAlias = NDArray[Any]
Record: TypeAlias = Any
Rng: TypeAlias = np.random.Generator

NORMAL, BETA = range(2)  # the distribution of a term's effects
EVERYONE: Any = np.int64(0)  # the grouping with one level; Numba would compile afresh for a plain 0
MIXED, ALL_FIRST = -1, -2  # In `runs`: the cells have levels in no order, or all have level 0.

# The moves, as bits, so that the warm-up and the tests can switch some off.
#   RANDOM_WALK: random-walk Metropolis for the effects.
#   REDRAW, MIRROR: mode-jumping proposals, drawn from the prior or reflected in its mean.
#   RECENTRE: a centred Gibbs update of the coefficients.
#   CENTRED_SPREAD: a centred update of the covariance, or of the beta shapes.
#   PARTIAL_SCALE, FULL_SCALE: scale moves of a population's SD, partly and fully non-centred.
#   SHIFT: a partly non-centred update of a coefficient.
#   SHEAR: a partly non-centred update of the regression of one term on another.
RANDOM_WALK, REDRAW, MIRROR, RECENTRE, CENTRED_SPREAD, PARTIAL_SCALE, FULL_SCALE, SHIFT, SHEAR = (
    1 << bit for bit in range(9)
)
ALL_MOVES = 2 * SHEAR - 1
CENTRED_MOVES = RECENTRE | CENTRED_SPREAD  # They cost little, as they leave the likelihood unchanged.
NONCENTRED_MOVES = (
    PARTIAL_SCALE,
    FULL_SCALE,
    SHIFT,
    SHEAR,
)  # They move a population and its effects together.


def _record(integers: str, floats: str = "") -> np.dtype[Any]:
    """Make the type of a record from the names of its integer fields and of its float fields."""
    fields: list[tuple[str, type]] = [(name, np.int64) for name in integers.split()]
    return np.dtype(fields + [(name, np.float64) for name in floats.split()])


# A chunk's offsets into the packed arrays.
# Its tape's instructions for the log likelihood begin at `value`, and those for its gradient at `gradient`.
CHUNK = _record("value gradient stop registers outputs inputs n_inputs counts n_counts")

# A fixed effect. Its prior is normal, with `precision` times its `scale`. An intercept's prior that is
# `on_probability` is standard normal times a factor, which gives its inverse link a beta distribution with
# the shapes lean_up + 1 and lean_down + 1. `stand_in` is the index of a STAND_IN record, or −1.
COEFFICIENT = _record("coordinate column scale stand_in on_probability", "mean precision lean_up lean_down")

# A factor on the prior precision of `size` coefficients. It has a gamma prior, or is 1 if the shape is 0.
SCALE = _record("size", "shape rate")

# A random-effect term.
#   rows: how many rows of lanes its `levels` fill.
#   learnt: whether its population is estimated. If not, the prior of its effects is fixed.
#   first, stop: the block of terms that are correlated with it.
#   first_kin, kin: the first and the number of the terms that share its scale parameter ξ.
#   entries: where its row of the block's covariance, or its two beta shapes, stand in a draw.
#   position: where its block's effects begin in the position vector of HMC.
#   xi_bound, xi_sd: ξ has a uniform prior up to the bound or, if that is 0, a half-normal prior.
TERM = _record(
    "coordinate column factor grouping levels rows family learnt first stop first_kin kin entries position",
    "centre df xi_bound xi_sd alpha_shape alpha_rate beta_shape beta_rate",
)

# One addend of a coordinate's η: the coefficient with this number if the grouping is EVERYONE, else the term.
PART = _record("number column grouping")

# A grouping factor, such as participants or items: the range of its terms and of its STAND_IN records.
FACTOR = _record("first stop first_stand_in stop_stand_in")

# A term whose effects can offset any change in a coefficient, as participants' intercepts can that of the
# population's intercept. Their columns differ only by a weight for each level.
STAND_IN = _record("coefficient term")


class PackedCells(NamedTuple):
    """The data and the tapes of all cells. A row is one coordinate of one chunk, sorted by coordinate."""

    code: NDArray[np.uint32]
    outputs: Ints
    chunks: Records
    inputs: Ints  # the rows that feed each chunk's tape
    counts: Floats
    first_row: Ints  # of each coordinate, and one past the last
    chunk_of: Ints  # the chunk of each row
    coordinate_of: Ints  # the coordinate of each row
    uses: Bools  # (coordinates, chunks)
    links: Ints
    columns: Floats  # (columns, cells)
    levels: NDArray[np.uint32]  # (groupings, cells)
    runs: Ints  # (groupings, chunks): the row of levels that match the chunk's cells one to one, if any


class PackedDesign(NamedTuple):
    """The data and the prior of a hierarchical model, which all chains share and never change."""

    cells: PackedCells
    coefficients: Records
    scales: Records
    terms: Records
    blocks: Ints  # the first term of each
    parts: Records  # sorted by coordinate
    first_part: Ints  # of each coordinate, and one past the last
    factors: Records
    real: Floats  # (factors, levels): 0 in the padding, else 1
    stand_ins: Records
    weights: Floats  # (stand-ins, levels)
    overlap: Floats  # weights · weightsᵀ


class State(NamedTuple):
    """The current values of all sampled parameters."""

    coefficients: Floats
    scales: Floats
    effects: Floats  # (terms, levels)
    precision: Floats  # (terms, terms of the block)
    shapes: Floats | None  # (terms, 2): α and β. With None, Numba drops the code that is guarded by it.


class TrialSums(NamedTuple):
    """The sums over trials that the chunks' tapes take as inputs, where the data have continuous measures.

    Such a tape has further outputs, which are the arguments of a function of one trial. After its counts it
    has further inputs, which receive that function's sum over a cell's trials, and the sum's gradient.
    """

    functions: PackedFunctions  # each without its gradient, and then with it
    trials: TrialSets  # a set for each lane of each chunk
    function_of: Ints  # for each chunk, or −1 if it has no sum
    n_arguments: Ints  # for each chunk
    registers: Floats  # This and the next are one chain's working memory.
    vectors: Floats  # the arguments, and the results


class LikelihoodState(NamedTuple):
    """η, θ and the log likelihood at the state and at a proposal. Between moves the two are equal."""

    eta: Floats
    theta: Floats
    log_likelihood: Floats
    new_eta: Floats
    new_theta: Floats
    new_log_likelihood: Floats
    registers: Floats
    link_derivatives: Floats  # dθ/dη for each input of one chunk's tape
    spare: Floats  # one row of lanes, for temporary values
    sums: TrialSums | None  # With None, the sampler is compiled without the kernel that sums over trials.


class Tuning(NamedTuple):
    """The step sizes and the mass matrix. They adapt only while `rate` is above 0, in the warm-up."""

    rate: Floats  # one number: the rate of adaptation
    information: Floats  # (terms, levels): the curvature of the log likelihood in each effect
    coefficient_steps: Floats
    term_steps: Floats  # (terms, kinds of move in `NONCENTRED_MOVES`)
    effort: Floats  # for each term, the chance that a visit includes more than the `CENTRED_MOVES`
    jump_chances: Floats  # (terms, terms of the factor, 2): of each partner in a redraw, and in a reflection
    jump_counts: Floats  # two such arrays: the proposals made, and the levels that they took far
    step_size: Floats  # one number: HMC's step size
    order: Ints  # the terms of each block, in the order of HMC's Cholesky factor
    integrator: Floats  # HMC's drifts and kicks, in units of the step size
    inverse_mass: Floats
    moments: Floats  # sums of 1, position, position² and gradient² over the starts of trajectories


class Scratch(NamedTuple):
    """Working memory, which is allocated in advance because kernels allocate nothing."""

    levels: Floats  # a few arrays over levels
    vectors: Floats
    matrices: Floats
    position: Floats  # This and the rest belong to HMC.
    momentum: Floats
    hyperbolic: Floats  # the sinh and the sech of the population's part of the position
    lower: Floats  # (terms, terms of the block): the Cholesky factors
    population_gradient: Floats  # of the log likelihood by the coefficients and the factors, in rows of lanes
    effect_gradient: Floats  # (terms, levels): of the log likelihood
    end: State  # the state at the end of the HMC trajectory


class ChainState(NamedTuple):
    """Everything that belongs to one chain."""

    state: State
    fit: LikelihoodState
    tuning: Tuning
    scratch: Scratch


class Schedule(NamedTuple):
    """The updates that make up one sweep of the sampler."""

    visits: Ints  # the terms to update, those that mix slowly more than once
    leapfrog_steps: int  # the most leapfrog steps in the HMC transition, or 0 for no such transition
    moves: int = ALL_MOVES
    ridges: Floats | None = None  # rows: typical steps along which all coefficients move together
