"""A graph flattened to the instructions that its outputs need, over registers that are reused."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptkit.arrays import Floats, Ints
from mptkit.engine.graph import LEAF, Graph
from mptkit.engine.jit import kernel
from mptkit.engine.lanes import allocate


class Tape(NamedTuple):
    """The first registers hold the inputs, and the next ones the constants."""

    code: NDArray[np.uint32]  # rows of (operation, result, a, b, c)
    outputs: Ints  # the register of each output
    constants: Floats
    n_inputs: int
    n_registers: int

    def registers(self) -> Floats:
        """Working memory for one thread, with the constants in place."""
        registers = allocate(self.n_registers)
        registers[self.n_inputs : self.n_inputs + len(self.constants)] = self.constants[:, None]
        return registers


def record(graph: Graph, inputs: Sequence[int], outputs: Sequence[int]) -> Tape:
    size = len(graph.nodes)
    nodes = np.fromiter(chain.from_iterable(graph.nodes), np.int64, 4 * size).reshape(size, 4)
    leaves = [*inputs, *graph.constants]
    register = np.zeros(size, np.int64)
    register[leaves] = np.arange(len(leaves))
    last_use = np.full(size, -1, np.int64)
    last_use[list(outputs)] = size
    code = np.empty((size, 5), np.uint32)
    length, n_registers = _assign(nodes, last_use, register, len(leaves), np.empty(size, np.int64), code)
    constants = np.array(list(graph.constants.values()))
    return Tape(code[:length], register[list(outputs)], constants, len(inputs), n_registers)


@kernel
def _assign(
    nodes: Ints, last_use: Ints, register: Ints, used: int, free: Ints, code: NDArray[np.uint32]
) -> tuple[int, int]:
    """Write an instruction for each node that is needed, freeing a register after its last use."""
    for node in range(len(nodes) - 1, -1, -1):
        for k in range(1, 4):
            if last_use[node] >= 0 and last_use[nodes[node, k]] < 0:
                last_use[nodes[node, k]] = node
    length = n_free = 0
    for node in range(len(nodes)):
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
