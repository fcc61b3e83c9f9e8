"""Newton's method with bounds, the one local optimiser. It runs on all lanes at once.

Each step uses the exact Hessian, damped by Coleman and Li's (1996) diagonal, |gradient| / distance to the
bound ahead. The weight of the damping adapts as in the Levenberg–Marquardt method. Far from an optimum it
keeps steps off the bounds. Near one it fades, which leaves a projected Newton step that converges
quadratically and can land exactly on a bound.

The step is solved for by an LDLᵀ (Cholesky) factorisation within the Hessian's envelope.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from mptkit.arrays import Bools, Floats, Ints
from mptkit.engine import simd
from mptkit.engine.autodiff import Derivatives
from mptkit.engine.graph import ZERO, Graph
from mptkit.engine.jit import helper, inlined, kernel
from mptkit.engine.simd import WIDTH, Mask, allocate, bits, larger, load, muladd, smaller, store, where
from mptkit.engine.tape import Code, Tape, evaluate, record, run
from mptkit.engine.threads import run_slices
from mptkit.engine.trials import SummedTerms, SumsWorkspace, TrialSets, TrialSum, fill_in_sums, summed_terms

ROUNDING = 1e-15  # the relative rounding error in a function's value

_LESS_DAMPING, _MORE_DAMPING = 0.3, 6.0  # factors after an accepted and after a rejected step
_RIDGE = 0.03  # the share of the steepest slope that damps every variable, flat ones too
# A likelihood is often infinite on a bound. Unless it is near, a step goes only a fraction of the way there.
_NEAR_BOUND, _FRACTION_TO_BOUND = 0.01, 0.85

_VALUE, _DAMPING, _PREDICTED, _STEPS = range(4)  # the rows of _Workspace.status


class Envelope(NamedTuple):
    """The entries of a sparse symmetric matrix that are stored, also known as its skyline.

    Row i is stored from its first nonzero column, `first[i]`, up to the diagonal, and entry (i, j) is at
    `offset[i] + j`. Factorising fills in nothing outside the envelope (Jennings, 1966), so a joint model
    whose shared parameters come last costs no more than its groups do apart.
    """

    first: Ints
    offset: Ints
    entries: list[tuple[int, int]]  # in the order of storage


def _find_envelope(size: int, nonzero: Iterable[tuple[int, int]]) -> Envelope:
    first = list(range(size))
    for i, j in nonzero:
        if j < first[i]:
            first[i] = j
    entries: list[tuple[int, int]] = []
    offset = []
    for i in range(size):
        offset.append(len(entries) - first[i])
        entries += [(i, j) for j in range(first[i], i + 1)]
    return Envelope(np.array(first, np.int64), np.array(offset, np.int64), entries)


@dataclass(frozen=True, eq=False)
class SmoothFunction:
    """A twice differentiable function. Its tape maps (variables, data) to (value, gradient, Hessian).

    If the function has `sums` over trials, their results are further inputs of the tape. The first of its
    data is then the number of the data set, among the `trials` that go with each call.
    """

    tape: Tape
    envelope: Envelope
    sums: SummedTerms | None = None

    def gradient_and_hessian(
        self, x: Floats, data: Floats, trials: TrialSets | None = None
    ) -> tuple[Floats, Floats]:
        """Return the gradient and the dense Hessian at each row of x."""
        size = x.shape[1]
        sums = [self.sums.at(x, data[:, 0], trials)] if self.sums and trials else []
        outputs = evaluate(self.tape, np.hstack([x, data, *sums]))
        rows, columns = np.array(self.envelope.entries, np.int64).reshape(-1, 2).T
        hessian = np.zeros((len(x), size, size))
        hessian[:, rows, columns] = hessian[:, columns, rows] = outputs[:, 1 + size :]
        return outputs[:, 1 : 1 + size], hessian


_IN_USE: WeakValueDictionary[object, SmoothFunction] = WeakValueDictionary()


def differentiate(
    graph: Graph, value: int, variables: Sequence[int], data: Sequence[int], sums: Sequence[TrialSum] = ()
) -> SmoothFunction:
    """Differentiate the node `value`, less any `sums`, twice by `variables`, and record the tape.

    Results that are still in use are reused. A graph has no names, so the copies of a model for several
    groups share one.
    """
    key = (tuple(graph.nodes), tuple(graph.constants.items()), value, tuple(variables), tuple(data), *sums)
    function = _IN_USE.get(key)
    if function is None:
        function = _IN_USE[key] = _differentiate(graph, value, variables, data, sums)
    return function


def _differentiate(
    graph: Graph, value: int, variables: Sequence[int], data: Sequence[int], sums: Sequence[TrialSum]
) -> SmoothFunction:
    last = max([value, *(node for term in sums for node in term.arguments)])
    summed = summed_terms(graph, variables, sums) if sums else None
    externals = summed.externals if summed else []
    gradient, hessian = Derivatives(graph, variables, last).gradient_and_hessian(value, externals)
    if summed:
        value, data = graph.total([value, *summed.values]), [*data, *summed.inputs]
    envelope = _find_envelope(len(variables), hessian)
    outputs = [value, *gradient, *(hessian.get(entry, ZERO) for entry in envelope.entries)]
    return SmoothFunction(record(graph, [*variables, *data], outputs), envelope, summed)


class NewtonJobs(NamedTuple):
    """A batch of minimisations: one from each starting point, for each row of data."""

    data: Floats  # (rows, inputs)
    starts: Floats  # (rows, starts, variables), or with one row that serves all
    lower: Floats
    upper: Floats
    pinned: Bools  # (rows, variables), or with one row that serves all: those that keep their starting value
    tolerance: float  # stop after a step that predicted a smaller decrease than this
    max_steps: int
    unit: Floats = np.ones(0)  # the size of a large change in each variable; if empty, 1


class Optima(NamedTuple):
    """The local minimum that each job reached."""

    x: Floats  # (rows, starts, variables)
    value: Floats  # (rows, starts); infinite where the function was not finite at the start
    converged: Bools


class _Workspace(NamedTuple):
    """One thread's memory. The trial point is in the first registers, and the best so far in `x`."""

    job_of: Ints  # each lane's job, or −1 if it is idle
    registers: Floats
    status: Floats
    x: Floats
    movable: Floats  # 0 for a variable that is pinned, and else 1
    gradient: Floats
    diagonal: Floats  # the damping that is added to the Hessian
    step: Floats  # the negative of the Newton step
    hessian: Floats
    factors: Floats


def minimise(
    function: SmoothFunction, jobs: NewtonJobs, threads: int, trials: TrialSets | None = None
) -> Optima:
    """Run Newton's method for every job. A result depends neither on the other jobs nor on the threads."""
    tape = function.tape
    first, offset, entries = function.envelope
    # Numba would compile again for an array that is strided or read-only.
    data, starts = (np.require(array, float, ["C", "W"]) for array in (jobs.data, jobs.starts))
    jobs = jobs._replace(data=data, starts=starts, pinned=np.array(jobs.pinned, order="C", ndmin=2))
    shape = (len(data), starts.shape[1])
    size = len(first)
    jobs = jobs._replace(unit=jobs.unit if len(jobs.unit) else np.ones(size))
    optima = Optima(np.empty((*shape, size)), np.empty(shape), np.empty(shape, bool))

    def work(begin: int, stop: int) -> None:
        ends = list(accumulate([0, 4, *[size] * 5, *[len(entries)] * 2]))
        lanes = allocate(ends[-1])
        rows = [lanes[start:end] for start, end in pairwise(ends)]
        memory = _Workspace(np.full(WIDTH, -1), tape.registers(), *rows)
        sums = function.sums.workspace(trials, size + data.shape[1]) if function.sums and trials else None
        _newton_iterations(tape.code, tape.outputs, first, offset, jobs, begin, stop, memory, optima, sums)

    cost, grain = float(len(tape.code) + 10 * len(entries) + 100), WIDTH
    if function.sums and trials:  # Trials fill the lanes, so a single job is worth a thread.
        cost, grain = cost + function.sums.cost(trials), 1
    run_slices(work, optima.value.size, 12 * cost, grain, threads)
    return optima


@kernel
def _newton_iterations(
    code: Code,
    outputs: Ints,
    first: Ints,
    offset: Ints,
    jobs: NewtonJobs,
    waiting: int,
    stop: int,
    memory: _Workspace,
    optima: Optima,
    sums: SumsWorkspace | None,
) -> None:
    """Do the jobs from `waiting` up to `stop`. A lane that has finished takes the next one.

    Numba compiles this once with `sums` and once without, so that a fit of counts does not pay for them.
    """
    job_of = memory.job_of
    finished = (1 << WIDTH) - 1
    busy = 0
    while True:
        for lane in range(WIDTH):
            if not finished >> lane & 1:
                continue
            if job_of[lane] >= 0:
                _finish_job(memory, lane, job_of[lane], jobs.max_steps, optima)
                job_of[lane] = -1
                busy -= 1
            if waiting < stop:
                _start_job(memory, lane, waiting, jobs)
                job_of[lane] = waiting
                waiting += 1
                busy += 1
        if busy == 0:
            return
        if sums is not None:
            fill_in_sums(sums, job_of, len(first), memory.registers)
        run(code, memory.registers)
        finished = bits(_accept_or_reject(outputs, memory, jobs.tolerance, jobs.max_steps))
        _set_damping(jobs.lower, jobs.upper, jobs.unit, memory)
        _factorise(memory.hessian, memory.diagonal, first, offset, memory.factors)
        _solve_factorised(memory.factors, first, offset, memory.gradient, memory.step)
        _propose_step(jobs.lower, jobs.upper, jobs.unit, memory)


@inlined
def _start_job(memory: _Workspace, lane: int, job: int, jobs: NewtonJobs) -> None:
    """Load a job's starting point and data into a lane."""
    row, start = divmod(job, jobs.starts.shape[1])
    size = len(jobs.lower)
    row_of_starts = min(row, len(jobs.starts) - 1)
    row_of_pinned = min(row, len(jobs.pinned) - 1)
    for i in range(size):
        memory.x[i, lane] = memory.registers[i, lane] = jobs.starts[row_of_starts, start, i]
        memory.movable[i, lane] = 0.0 if jobs.pinned[row_of_pinned, i] else 1.0
    for i in range(jobs.data.shape[1]):
        memory.registers[size + i, lane] = jobs.data[row, i]
    memory.status[_VALUE, lane] = math.inf
    memory.status[_STEPS, lane] = 0.0


@inlined
def _finish_job(memory: _Workspace, lane: int, job: int, max_steps: int, optima: Optima) -> None:
    """Copy a lane's result to its job's place in `optima`."""
    row, start = divmod(job, optima.value.shape[1])
    for i in range(len(memory.x)):
        optima.x[row, start, i] = memory.x[i, lane]
    optima.value[row, start] = memory.status[_VALUE, lane]
    optima.converged[row, start] = memory.status[_STEPS, lane] < max_steps


@helper
def _accept_or_reject(outputs: Ints, memory: _Workspace, tolerance: float, max_steps: int) -> Mask:
    """Accept the trial point where it is better, adapt the damping, and return the finished lanes."""
    registers, status = memory.registers, memory.status
    size = len(memory.x)
    value, predicted, damping = load(status, _VALUE), load(status, _PREDICTED), load(status, _DAMPING)
    trial = load(registers, outputs[0])
    for output in outputs:  # NaN unless the value and all derivatives are finite
        trial = muladd(load(registers, output), 0.0, trial)
    noise = ROUNDING * abs(value)
    better = trial <= value + noise
    for i in range(size):
        _keep(better, registers, i, memory.x, i)
        _keep(better, registers, outputs[1 + i], memory.gradient, i)
    for i in range(len(memory.hessian)):
        _keep(better, registers, outputs[1 + size + i], memory.hessian, i)

    steps = load(status, _STEPS) + 1.0
    value = where(better, trial, value)
    adapted = where(better, larger(_LESS_DAMPING * damping, 1e-8), larger(_MORE_DAMPING * damping, 0.3))
    store(status, _DAMPING, where(steps == 1.0, 1.0, adapted))
    store(status, _VALUE, value)
    store(status, _STEPS, steps)
    converged = (predicted * (1.0 + damping) <= tolerance + noise) | (damping > 1e14)
    return (converged & (steps > 1.0)) | (value == math.inf) | (steps >= max_steps)


@helper
def _keep(better: Mask, registers: Floats, register: int, kept: Floats, row: int) -> None:
    store(kept, row, where(better, load(registers, register), load(kept, row)))


@helper
def _set_damping(lower: Floats, upper: Floats, unit: Floats, memory: _Workspace) -> None:
    """Set the diagonal to add to the Hessian. It is infinite for a variable held by a bound."""
    steepest = simd.spread(0.0)
    for i in range(len(lower)):
        x, slope = load(memory.x, i), load(memory.gradient, i)
        room = smaller(where(slope > 0.0, x - lower[i], upper[i] - x), unit[i] + abs(x))
        room = room * load(memory.movable, i)
        store(memory.diagonal, i, where(room > 0.0, abs(slope) / room, math.inf))
        steepest = larger(steepest, abs(slope) * smaller(room, unit[i]))
    damping = load(memory.status, _DAMPING)
    for i in range(len(lower)):
        scale = unit[i] + abs(load(memory.x, i))
        store(memory.diagonal, i, damping * (load(memory.diagonal, i) + _RIDGE * steepest / (scale * scale)))


@helper
def _propose_step(lower: Floats, upper: Floats, unit: Floats, memory: _Workspace) -> None:
    """Put the next trial point in the registers, and store the decrease that is predicted for it."""
    predicted = simd.spread(0.0)
    for i in range(len(lower)):
        x, back = load(memory.x, i), load(memory.step, i)
        predicted = muladd(back, load(memory.gradient, i), predicted)
        room = where(back > 0.0, x - lower[i], upper[i] - x)
        most = where(room > _NEAR_BOUND * unit[i], _FRACTION_TO_BOUND * room, math.inf)
        moved = x - smaller(larger(back, -most), most)
        store(memory.registers, i, smaller(larger(moved, lower[i]), upper[i]))
    store(memory.status, _PREDICTED, 0.5 * predicted)


@helper
def _factorise(matrix: Floats, diagonal: Floats, first: Ints, offset: Ints, factors: Floats) -> None:
    """Factorise `matrix` plus `diagonal` as LDLᵀ, storing L below the diagonal and 1/D on it.

    Each pivot is replaced by its absolute value, so that the factors are those of a positive definite matrix
    even where the function is concave. An infinite entry of `diagonal` holds its variable fixed.
    """
    for i in range(len(first)):
        row = offset[i]
        for j in range(first[i], i):  # first the row of L·D
            entry = load(matrix, row + j)
            for k in range(max(first[i], first[j]), j):
                entry = muladd(-load(factors, row + k), load(factors, offset[j] + k), entry)
            store(factors, row + j, entry)
        pivot = load(matrix, row + i) + load(diagonal, i)
        least = muladd(abs(load(matrix, row + i)), 1e-12, 1e-30)
        for j in range(first[i], i):
            entry = load(factors, row + j)
            multiplier = entry * load(factors, offset[j] + j)
            pivot = muladd(-entry, multiplier, pivot)
            store(factors, row + j, multiplier)
        store(factors, row + i, 1.0 / larger(abs(pivot), least))


@helper
def _solve_factorised(factors: Floats, first: Ints, offset: Ints, right: Floats, solution: Floats) -> None:
    """Solve LDLᵀ·solution = right by forward and back substitution."""
    for i in range(len(first)):
        entry = load(right, i)
        for j in range(first[i], i):
            entry = muladd(-load(factors, offset[i] + j), load(solution, j), entry)
        store(solution, i, entry)
    for i in range(len(first)):
        store(solution, i, load(solution, i) * load(factors, offset[i] + i))
    for i in range(len(first) - 1, 0, -1):
        entry = -load(solution, i)
        for j in range(first[i], i):
            store(solution, j, muladd(load(factors, offset[i] + j), entry, load(solution, j)))
