"""The likelihood of a proposal, and its acceptance or rejection.

A move adds its change to the proposed linear predictor (`add_to_eta`), evaluates the cells that this affects
(`add_likelihood_ratios`), and then keeps or undoes the change (`keep_or_undo`). An array `ratios` holds the
log Metropolis ratio of each level of a grouping, so that each level can be accepted separately. HMC and the
ridges propose a whole state instead (`propose_state`), and HMC follows the gradient (`add_gradient`).
"""

from mptkit.arrays import Floats
from mptkit.bayes.kernels import state as tables
from mptkit.bayes.kernels.algebra import exponential
from mptkit.bayes.kernels.state import (
    EVERYONE,
    LikelihoodState,
    PackedCells,
    PackedDesign,
    Record,
    Rng,
    State,
    TrialSums,
)
from mptkit.engine.jit import helper
from mptkit.engine.simd import WIDTH, Lanes, gather, load, muladd, rough_normal, spread, store, total, where
from mptkit.engine.tape import run
from mptkit.engine.trials import sum_over_trials
from mptkit.hierarchy.kernels import inverse_link, inverse_link_derivative
from mptkit.hierarchy.links import PROBIT


@helper
def add_to_eta(cells: PackedCells, fit: LikelihoodState, part: Record, grouping: int, change: Floats) -> None:
    """Add to the proposed η the result of changing a coefficient or a term, `part`, in each level."""
    column = cells.columns[part.column]
    for row in range(cells.first_row[part.coordinate], cells.first_row[part.coordinate + 1]):
        chunk = cells.chunk_of[row]
        by_cell = _gather(cells, grouping, chunk, change)
        store(fit.new_eta, row, muladd(load(column, chunk), by_cell, load(fit.new_eta, row)))


@helper
def add_likelihood_ratios(
    cells: PackedCells, fit: LikelihoodState, first: int, second: int, grouping: int, ratios: Floats
) -> None:
    """Add to each level's ratio the change in its log likelihood under the proposal.

    The proposal changes the coordinates `first` and `second`, which may be the same.
    """
    _inverse_link(cells, fit, first)
    if second != first:
        _inverse_link(cells, fit, second)
    for turn in range(1 + (second != first)):
        coordinate = second if turn else first
        for row in range(cells.first_row[coordinate], cells.first_row[coordinate + 1]):
            chunk = cells.chunk_of[row]
            if not (turn and cells.uses[first, chunk]):
                value = _run_chunk(cells, fit, chunk)
                _scatter(cells, fit, grouping, chunk, value - load(fit.log_likelihood, chunk), ratios)


@helper
def keep_or_undo(
    cells: PackedCells, fit: LikelihoodState, coordinate: int, grouping: int, ratios: Floats
) -> None:
    """Keep the proposal in the cells whose level has a log ratio above 0, and undo it in the others."""
    for row in range(cells.first_row[coordinate], cells.first_row[coordinate + 1]):
        chunk = cells.chunk_of[row]
        keep = _gather(cells, grouping, chunk, ratios) > 0.0
        _choose(keep, fit.new_eta, fit.eta, row)
        _choose(keep, fit.new_theta, fit.theta, row)
        _choose(keep, fit.new_log_likelihood, fit.log_likelihood, chunk)


@helper
def metropolis_accepts(
    cells: PackedCells, fit: LikelihoodState, coordinate: int, log_ratio: float, ratios: Floats, rng: Rng
) -> bool:
    """Accept or reject a proposal in one coordinate as a whole, and return whether it was accepted.

    `log_ratio` is the log Metropolis–Hastings ratio without the likelihood. `ratios` is working memory.
    """
    ratios[0] = log_ratio + exponential(rng)
    add_likelihood_ratios(cells, fit, coordinate, coordinate, EVERYONE, ratios)
    keep_or_undo(cells, fit, coordinate, EVERYONE, ratios)
    return bool(ratios[0] > 0.0)


@helper
def log_likelihood(fit: LikelihoodState) -> float:
    """Return the log likelihood of the current state."""
    result = spread(0.0)
    for chunk in range(len(fit.log_likelihood)):
        result = result + load(fit.log_likelihood, chunk)
    return float(total(result))


@helper
def propose_state(problem: PackedDesign, state: State, fit: LikelihoodState) -> float:
    """Propose a whole state, and return its log likelihood."""
    cells, result = problem.cells, spread(0.0)
    for chunk in range(len(cells.chunks)):
        offsets = cells.chunks[chunk]
        for i in range(offsets.n_inputs):
            row = cells.inputs[offsets.inputs + i]
            eta = _linear_predictor(problem, state, cells.coordinate_of[row], chunk)
            store(fit.new_eta, row, eta)
            store(fit.new_theta, row, inverse_link(cells.links[cells.coordinate_of[row]], eta))
        result = result + _run_chunk(cells, fit, chunk)
    return float(total(result))


@helper
def add_gradient(
    problem: PackedDesign, state: State, fit: LikelihoodState, by_coefficient: Floats, by_effect: Floats
) -> None:
    """Add the gradient of the log likelihood at any state to two arrays. A coefficient has a row of lanes.

    It has only about six digits. HMC stays exact, because it accepts by the exact density.
    """
    cells, derivatives = problem.cells, fit.link_derivatives
    for chunk in range(len(cells.chunks)):
        offsets = cells.chunks[chunk]
        registers = fit.registers[offsets.registers :]
        for i in range(offsets.n_inputs):
            coordinate = cells.coordinate_of[cells.inputs[offsets.inputs + i]]
            link, eta = cells.links[coordinate], _linear_predictor(problem, state, coordinate, chunk)
            if link == PROBIT:
                theta, derivative = rough_normal(eta)
            else:
                theta = inverse_link(link, eta)
                derivative = inverse_link_derivative(link, eta, theta)
            store(registers, i, theta)
            store(derivatives, i, derivative)
        _run_tape(cells, fit, chunk, registers, True)
        for i in range(offsets.n_inputs):
            coordinate = cells.coordinate_of[cells.inputs[offsets.inputs + i]]
            by_eta = load(registers, cells.outputs[offsets.outputs + 1 + i]) * load(derivatives, i)
            for p in range(problem.first_part[coordinate], problem.first_part[coordinate + 1]):
                part = problem.parts[p]
                slope = load(cells.columns[part.column], chunk) * by_eta
                if part.grouping == EVERYONE:
                    store(by_coefficient, part.number, load(by_coefficient, part.number) + slope)
                else:
                    _scatter(cells, fit, part.grouping, chunk, slope, by_effect[part.number])


@helper
def _linear_predictor(problem: PackedDesign, state: State, coordinate: int, chunk: int) -> Lanes:
    cells, eta = problem.cells, spread(0.0)
    for p in range(problem.first_part[coordinate], problem.first_part[coordinate + 1]):
        part = problem.parts[p]
        if part.grouping == EVERYONE:
            values = spread(state.coefficients[part.number])
        else:
            values = _gather(cells, part.grouping, chunk, state.effects[part.number])
        eta = muladd(load(cells.columns[part.column], chunk), values, eta)
    return eta


@helper
def keep_or_undo_all(cells: PackedCells, fit: LikelihoodState, keep: bool, ratios: Floats) -> None:
    """Keep or undo the proposal in all cells and coordinates."""
    ratios[0] = keep
    for coordinate in range(len(cells.links)):
        keep_or_undo(cells, fit, coordinate, EVERYONE, ratios)


@helper
def _choose(keep: Lanes, new: Floats, old: Floats, row: int) -> None:
    chosen = where(keep, load(new, row), load(old, row))
    store(new, row, chosen)
    store(old, row, chosen)


@helper
def _inverse_link(cells: PackedCells, fit: LikelihoodState, coordinate: int) -> None:
    """Compute the proposed θ of a coordinate from its proposed η."""
    link = cells.links[coordinate]
    for row in range(cells.first_row[coordinate], cells.first_row[coordinate + 1]):
        store(fit.new_theta, row, inverse_link(link, load(fit.new_eta, row)))


@helper
def _run_chunk(cells: PackedCells, fit: LikelihoodState, chunk: int) -> Lanes:
    """Return the proposal's log likelihood in each cell of a chunk, or NaN for impossible data."""
    offsets = cells.chunks[chunk]
    registers = fit.registers[offsets.registers :]
    for i in range(offsets.n_inputs):
        store(registers, i, load(fit.new_theta, cells.inputs[offsets.inputs + i]))
    _run_tape(cells, fit, chunk, registers, False)
    value = load(registers, cells.outputs[offsets.outputs])
    store(fit.new_log_likelihood, chunk, value)
    return value


@helper
def _run_tape(
    cells: PackedCells, fit: LikelihoodState, chunk: int, registers: Floats, gradient: bool
) -> None:
    """Compute a chunk's log likelihood or else its gradient, given θ in the first registers."""
    offsets = cells.chunks[chunk]
    for i in range(offsets.n_counts):
        store(registers, offsets.n_inputs + i, load(cells.counts, offsets.counts + i))
    _fill_in_sums(fit.sums, cells, chunk, registers, gradient)
    first, stop = (offsets.gradient, offsets.stop) if gradient else (offsets.value, offsets.gradient)
    run(cells.code[first:stop], registers)


@helper
def _fill_in_sums(
    sums: TrialSums | None, cells: PackedCells, chunk: int, registers: Floats, with_gradient: bool
) -> None:
    """Sum over the trials of each cell of a chunk, and put the results in the registers of its tape."""
    if sums is None:  # Numba drops the rest for such a call, before it compiles any of it.
        return
    if sums.function_of[chunk] < 0:
        return
    offsets, size = cells.chunks[chunk], sums.n_arguments[chunk]
    run(cells.code[offsets.value : offsets.gradient], registers)
    function, outputs = sums.function_of[chunk] + with_gradient, offsets.outputs + 1 + offsets.n_inputs
    arguments, results = sums.vectors[0], sums.vectors[1]
    for lane in range(WIDTH):
        for i in range(size):
            arguments[i] = registers[cells.outputs[outputs + i], lane]
        number = chunk * WIDTH + lane
        sum_over_trials(sums.functions, function, arguments, sums.trials, number, sums.registers, results)
        for i in range(1 + size * with_gradient):
            registers[offsets.n_inputs + offsets.n_counts + i, lane] = results[i]


@helper
def _gather(cells: PackedCells, grouping: int, chunk: int, by_level: Floats) -> Lanes:
    """Look up for each cell of a chunk the value of its level."""
    run = cells.runs[grouping, chunk]
    if run == tables.ALL_FIRST:
        return spread(by_level[0])
    if run != tables.MIXED:
        return load(by_level, run)
    return gather(by_level, cells.levels[grouping], chunk)


@helper
def _scatter(
    cells: PackedCells, fit: LikelihoodState, grouping: int, chunk: int, values: Lanes, by_level: Floats
) -> None:
    """Add the value of each cell of a chunk to the entry of its level."""
    run = cells.runs[grouping, chunk]
    if run == tables.ALL_FIRST:
        by_level[0] += total(values)
    elif run != tables.MIXED:
        store(by_level, run, load(by_level, run) + values)
    else:
        store(fit.spare, 0, values)
        levels = cells.levels[grouping, chunk * WIDTH :]
        for lane in range(WIDTH):
            by_level[levels[lane]] += fit.spare[lane]
