"""Nodes of a graph as a function on arrays, with its Jacobian."""

from functools import cached_property

import numpy as np

from mptkit.arrays import Floats, Ints
from mptkit.engine.derivatives import Derivatives
from mptkit.engine.interpreter import evaluate
from mptkit.engine.lowering import Lowering
from mptkit.engine.tape import Tape, record


class Outputs:
    def __init__(self, lowering: Lowering, nodes: list[int]) -> None:
        self._lowering, self._nodes = lowering, nodes
        self._values = record(lowering.graph, lowering.variables, nodes)

    def __call__(self, x: Floats) -> Floats:
        return evaluate(self._values, x)

    def jacobian(self, x: Floats) -> Floats:
        """Of shape (rows, nodes, variables)."""
        tape, rows, columns = self._derivatives
        result = np.zeros((len(x), len(self._nodes), x.shape[1]))
        result[:, rows, columns] = evaluate(tape, x)
        return result

    @cached_property
    def _derivatives(self) -> tuple[Tape, Ints, Ints]:
        graph, variables = self._lowering.graph, self._lowering.variables
        derivatives = Derivatives(graph, variables, max(self._nodes, default=0))
        entries = [
            (k, *entry) for k, node in enumerate(self._nodes) for entry in derivatives.gradient(node).items()
        ]
        rows, columns, nodes = np.array(entries, np.int64).reshape(-1, 3).T
        return record(graph, variables, nodes.tolist()), rows, columns
