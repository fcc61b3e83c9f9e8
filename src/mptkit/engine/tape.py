"""Tapes: expression graphs flattened to lists of instructions, and the interpreter that runs them.

The interpreter, `run`, is compiled once and runs any tape on all lanes at once (see `engine.simd`). So a new
model never waits for a compiler.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mptkit.arrays import Bools, Floats, Ints
from mptkit.engine import graph as op
from mptkit.engine.autodiff import Derivatives
from mptkit.engine.graph import LEAF, Graph, Lowering
from mptkit.engine.jit import helper, kernel, outlined
from mptkit.engine.native import CALL, call
from mptkit.engine.simd import (
    WIDTH,
    allocate,
    exp,
    larger,
    load,
    log,
    mills,
    mills_quotient,
    muladd,
    pnorm,
    sqrt,
    store,
    where,
)
from mptkit.engine.threads import run_slices

Code: TypeAlias = NDArray[np.uint32]  # instructions, as rows of (operation, result, a, b, c)

_STRETCH = 64  # how many successive nodes may change places


class Tape(NamedTuple):
    """The instructions that compute some nodes of a graph, working on numbered registers.

    Attributes:
        code: The instructions.
        outputs: The register that holds each output after a run.
        constants: The values of the registers that follow the inputs.
        n_inputs: The number of inputs, which are in the first registers.
        n_registers: The number of registers in all.
    """

    code: Code
    outputs: Ints
    constants: Floats
    n_inputs: int
    n_registers: int

    def registers(self) -> Floats:
        """Allocate the working memory for one thread, with the constants in place."""
        registers = allocate(self.n_registers)
        registers[self.n_inputs : self.n_inputs + len(self.constants)] = self.constants[:, None]
        return registers


def record(graph: Graph, inputs: Sequence[int], outputs: Sequence[int]) -> Tape:
    """Make the tape that computes the nodes `outputs` from the nodes `inputs`."""
    return _record(graph, _node_table(graph), [*inputs, *graph.constants], list(outputs), False)


def record_in_two_parts(
    graph: Graph, fixed: Sequence[int], changing: Sequence[int], outputs: Sequence[int]
) -> tuple[Tape, int]:
    """Make a tape whose head depends on the inputs `fixed` alone, and whose body follows.

    The body keeps what it needs of the head's results, so it can run again when only the inputs `changing`
    have new values.

    Returns:
        The tape, and the number of instructions in its head.
    """
    changes = [False] * len(graph.nodes)
    for node in changing:
        changes[node] = True
    for node, (_, a, b, c) in enumerate(graph.nodes):
        changes[node] = changes[node] or changes[a] or changes[b] or changes[c]
    needed = set(outputs)
    for node in range(len(changes) - 1, -1, -1):
        if node in needed:
            needed.update(graph.nodes[node][1:])
    nodes, in_body, used = _node_table(graph), np.array(changes), np.array(list(needed))
    operands = nodes[used[in_body[used]], 1:].ravel()
    kept = [*outputs, *operands[~in_body[operands]].tolist()]
    head = np.count_nonzero(~in_body[used] & (nodes[used, 0] != LEAF))
    tape = _record(graph, nodes, [*fixed, *changing, *graph.constants], kept, in_body)
    return tape._replace(outputs=tape.outputs[: len(outputs)]), int(head)


def _node_table(graph: Graph) -> Ints:
    size = len(graph.nodes)
    return np.fromiter(chain.from_iterable(graph.nodes), np.int64, 4 * size).reshape(size, 4)


def _record(graph: Graph, nodes: Ints, leaves: list[int], outputs: list[int], late: Bools | bool) -> Tape:
    """Make a tape in which the `late` nodes follow all others. `leaves` are the inputs and the constants."""
    size = len(nodes)
    turn = np.empty(size, np.int64)
    _assign_turns(nodes, turn)
    order = np.argsort(turn + 2 * size * late, kind="stable")
    register = np.zeros(size, np.int64)
    register[leaves] = np.arange(len(leaves))
    last_use = np.full(size, -1, np.int64)
    last_use[outputs] = size
    code = np.empty((size, 5), np.uint32)
    free = np.empty(size, np.int64)
    length, n_registers = _allocate_registers(nodes, order, last_use, register, len(leaves), free, code)
    constants = np.array(list(graph.constants.values()))
    return Tape(code[:length], register[outputs], constants, len(leaves) - len(constants), n_registers)


@kernel
def _assign_turns(nodes: Ints, turn: Ints) -> None:
    """Give each node the earliest turn after its operands', within its own stretch of the graph.

    Nodes of one turn do not wait for one another, so the processor overlaps them, which saves a fifth of
    the time. Longer stretches would need more registers than its fastest cache holds.
    """
    for node in range(len(nodes)):
        turn[node] = node // _STRETCH * _STRETCH
        for k in range(1, 4):
            if nodes[node, 0] != LEAF and turn[nodes[node, k]] >= turn[node]:
                turn[node] = turn[nodes[node, k]] + 1


@kernel
def _allocate_registers(
    nodes: Ints, order: Ints, last_use: Ints, register: Ints, used: int, free: Ints, code: Code
) -> tuple[int, int]:
    """Write an instruction for each node that is needed, reusing a register after its last use.

    Returns:
        The number of instructions and the number of registers.
    """
    for place in range(len(nodes) - 1, -1, -1):
        node = order[place]
        for k in range(1, 4):
            if last_use[node] >= 0 and last_use[nodes[node, k]] < 0:
                last_use[nodes[node, k]] = node
    length = n_free = 0
    for place in range(len(nodes)):
        node = order[place]
        if last_use[node] < 0 or nodes[node, 0] == LEAF:
            continue
        for k in range(1, 4):
            operand = nodes[node, k]
            code[length, k + 1] = register[operand]
            if last_use[operand] == node and nodes[operand, 0] != LEAF:
                last_use[operand] = -1
                free[n_free] = register[operand]
                n_free += 1
        if n_free:
            n_free -= 1
            register[node] = free[n_free]
        else:
            register[node] = used
            used += 1
        code[length, 0] = nodes[node, 0]
        code[length, 1] = register[node]
        length += 1
    return length, used


def evaluate(tape: Tape, inputs: Floats, jobs: int = 1) -> Floats:
    """Run a tape on inputs of shape (..., n_inputs), and return outputs of shape (..., n_outputs)."""
    shape = inputs.shape[:-1]
    points = np.require(inputs, np.float64, ["C", "W"]).reshape(math.prod(shape), tape.n_inputs)
    results = np.empty((len(points), len(tape.outputs)))

    def work(first: int, stop: int) -> None:
        _evaluate(tape.code, tape.outputs, tape.registers(), points[first:stop], results[first:stop])

    run_slices(work, len(points), 1 + len(tape.code) + 8 * len(tape.outputs), WIDTH, jobs)
    return results.reshape(*shape, len(tape.outputs))


@kernel
def _evaluate(code: Code, outputs: Ints, registers: Floats, points: Floats, results: Floats) -> None:
    for first in range(0, len(points), WIDTH):
        width = min(WIDTH, len(points) - first)
        for lane in range(width):
            for i in range(points.shape[1]):
                registers[i, lane] = points[first + lane, i]
        run(code, registers)
        for lane in range(width):
            for i in range(len(outputs)):
                results[first + lane, i] = registers[outputs[i], lane]


@helper
def run(code: Code, registers: Floats) -> None:
    """Execute the instructions in all lanes of the registers."""
    for line in range(len(code)):
        operation, result, left, right = code[line, 0], code[line, 1], code[line, 2], code[line, 3]
        if operation == CALL:
            call(left, right, registers)
            continue
        a = load(registers, left)
        if operation == op.MULADD:
            store(registers, result, muladd(a, load(registers, right), load(registers, code[line, 4])))
        elif operation == op.MUL:
            store(registers, result, a * load(registers, right))
        elif operation == op.ADD:
            store(registers, result, a + load(registers, right))
        elif operation == op.SUB:
            store(registers, result, a - load(registers, right))
        elif operation == op.DIV:
            store(registers, result, a / load(registers, right))
        elif operation == op.LOG:
            _logarithm(result, left, registers)
        elif operation == op.GUARD:
            value = load(registers, right)
            store(registers, result, where(a == 0.0, 1.0, where(value > 0.0, value, math.nan)))
        elif operation == op.RAMP:
            store(registers, result, larger(0.0, a))
        elif operation == op.STEP:
            store(registers, result, where(a > 0.0, 1.0, 0.0))
        elif operation == op.SQRT:
            store(registers, result, sqrt(a))
        elif operation == op.HELD_MAX:
            store(registers, result, larger(a, load(registers, right)))
        else:
            _special_function(operation, result, left, right, registers)


@outlined
def _logarithm(result: int, left: int, registers: Floats) -> None:
    store(registers, result, log(load(registers, left)))


@outlined
def _special_function(operation: int, result: int, left: int, right: int, registers: Floats) -> None:
    a = load(registers, left)
    if operation == op.EXP:
        store(registers, result, exp(a))
    elif operation == op.PNORM:
        store(registers, result, pnorm(a))
    elif operation == op.POW:
        for lane in range(WIDTH):
            registers[result, lane] = math.pow(registers[left, lane], registers[right, lane])
    elif operation == op.LOG_MILLS or operation == op.MILLS_SLOPE:
        value = mills(a, operation == op.MILLS_SLOPE)
        store(registers, result, value if operation == op.MILLS_SLOPE else -log(value))
    elif operation == op.MILLS_QUOTIENT:
        store(registers, result, mills_quotient(a, registers[right, 0]))
    else:
        store(registers, result, math.nan)  # an opcode without an implementation


class Outputs:
    """Some nodes of a graph as a function of its variables, with one point in each row of x."""

    def __init__(self, lowering: Lowering, nodes: list[int]) -> None:
        self._lowering = lowering
        self._nodes = nodes
        self._values = record(lowering.graph, lowering.variables, nodes)

    def __call__(self, x: Floats) -> Floats:
        return evaluate(self._values, x)

    def jacobian(self, x: Floats) -> Floats:
        """Return the first derivatives, in an array of shape (rows, nodes, variables)."""
        tape, rows, columns = self._derivatives
        result = np.zeros((len(x), len(self._nodes), x.shape[1]))
        result[:, rows, columns] = evaluate(tape, x)
        return result

    @cached_property
    def _derivatives(self) -> tuple[Tape, Ints, Ints]:
        """The tape of the Jacobian's nonzero entries, with the row and the column of each."""
        graph, variables = self._lowering.graph, self._lowering.variables
        derivatives = Derivatives(graph, variables, max(self._nodes, default=0))
        gradients = map(derivatives.gradient, self._nodes)
        entries = [(k, *entry) for k, gradient in enumerate(gradients) for entry in gradient.items()]
        rows, columns, nodes = np.array(entries, np.int64).reshape(-1, 3).T
        return record(graph, variables, nodes.tolist()), rows, columns
