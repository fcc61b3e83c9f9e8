"""Expression graphs, the form in which the engine differentiates and evaluates a model.

A `Graph` shares equal subexpressions and folds constants as it is built. `Lowering` translates a model's
expressions, which have names, into the nodes of a graph, which have only numbers.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from copy import copy

from mptkit.model.expressions import Expression, Operation

# The opcodes. A node is (operation, a, b, c), whose operands are earlier nodes; unused ones are ZERO.
# A new opcode needs a case in `tape.run` and its first and second derivatives in `autodiff`.
LEAF = 0  # a constant or an input
ADD = 1
SUB = 2
MUL = 3
MULADD = 4  # a·b + c
DIV = 5
LOG = 6
GUARD = 7  # see Graph.guard
RAMP = 8  # max(a, 0)
STEP = 9  # 1 if a > 0, else 0
SQRT = 10
EXP = 11
PNORM = 12  # the standard normal distribution function
POW = 13
HELD_MAX = 14  # max(a, b), which counts as a constant in derivatives; for scaling that cancels again
# Functions of Mills' ratio J₀(a) = Φ(−a) / φ(a), where Jₖ(a) = ∫₀^∞ uᵏ/k! · exp(−au − u²/2) du. The first two
# leave out the part that grows without limit below 0, and so have a kink there, which that part cancels.
LOG_MILLS = 15  # log J₀(a) − min(a, 0)² / 2
MILLS_SLOPE = 16  # J₁(a) / J₀(a) + min(a, 0), which is the slope of LOG_MILLS, negated
MILLS_QUOTIENT = 17  # Jₖ(a) / Jₖ₋₁(a) for a ≥ 2, where k is the constant b

_FUNCTIONS = {"pnorm": PNORM, "exp": EXP, "log": LOG, "sqrt": SQRT}

ZERO, ONE = 0, 1  # the nodes of these constants, in every graph


class Graph:
    """A directed acyclic graph of arithmetic operations.

    A node is an integer. Nodes are numbered in the order in which they are made, so that every operand
    precedes its use. Each arithmetic method takes nodes and returns the node of the result.
    """

    def __init__(self) -> None:
        self.nodes: list[tuple[int, int, int, int]] = []
        self.constants: dict[int, float] = {}
        self._existing: dict[object, int] = {}
        self.constant(0.0)
        self.constant(1.0)

    def copy(self) -> "Graph":
        """Return a graph with the same nodes, to which more can be added without changing this one."""
        other = copy(self)
        vars(other).update({name: member.copy() for name, member in vars(self).items()})
        return other

    def inputs(self, count: int) -> list[int]:
        """Add nodes whose values are supplied when the graph is evaluated."""
        first = len(self.nodes)
        self.nodes += [(LEAF, ZERO, ZERO, ZERO)] * count
        return list(range(first, first + count))

    def constant(self, value: float) -> int:
        node = self._existing.get(value)
        if node is None:
            node = self._existing[value] = self.inputs(1)[0]
            self.constants[node] = value
        return node

    def apply(self, operation: int, a: int, b: int = ZERO, c: int = ZERO) -> int:
        """Return the node of an operation without simplifying it, reusing an equal node if there is one."""
        key = (operation, a, b, c)
        fresh = len(self.nodes)
        node = self._existing.setdefault(key, fresh)
        if node == fresh:
            self.nodes.append(key)
        return node

    def add(self, a: int, b: int) -> int:
        if a > b:
            a, b = b, a
        if a == ZERO:
            return b
        if a in self.constants and b in self.constants:
            return self.constant(self.constants[a] + self.constants[b])
        return self.apply(ADD, a, b)

    def sub(self, a: int, b: int) -> int:
        if b == ZERO:
            return a
        if a == b:
            return ZERO
        if a in self.constants and b in self.constants:
            return self.constant(self.constants[a] - self.constants[b])
        if a == ONE:
            operation, first, second, _ = self.nodes[b]
            if operation == PNORM:  # the upper tail, without cancellation
                return self.apply(PNORM, self.negative(first))
            if operation == SUB and first == ONE:
                return second
        return self.apply(SUB, a, b)

    def negative(self, a: int) -> int:
        return self.sub(ZERO, a)

    def mul(self, a: int, b: int) -> int:
        if a > b:
            a, b = b, a
        if a <= ONE:
            return b if a == ONE else ZERO
        if a in self.constants and b in self.constants:
            return self.constant(self.constants[a] * self.constants[b])
        return self.apply(MUL, a, b)

    def muladd(self, a: int, b: int, c: int) -> int:
        if a <= ONE or b <= ONE or c == ZERO or (a in self.constants and b in self.constants):
            return self.add(self.mul(a, b), c)
        return self.apply(MULADD, a, b, c)

    def div(self, a: int, b: int) -> int:
        return a if a == ZERO or b == ONE else self.apply(DIV, a, b)

    def power(self, a: int, b: int) -> int:
        """Return a^b. Whole powers become products, which are faster and have derivatives at 0."""
        exponent = self.constants.get(b, 0.5)
        if not exponent.is_integer() or abs(exponent) > 1024:
            return self.apply(POW, a, b)
        result = ONE
        for digit in f"{abs(int(exponent)):b}":
            result = self.mul(self.mul(result, result), a if digit == "1" else ONE)
        return result if exponent >= 0 else self.div(ONE, result)

    def guard(self, weight: int, value: int) -> int:
        """Make `value` safe for a term that `weight` multiplies, as in count·log(probability).

        The result is 1 where the weight is 0, so that the term and its derivatives vanish. It is NaN where
        the weight is not 0 and the value is not positive, so that the optimiser rejects the point.
        """
        return self.apply(GUARD, weight, value)

    def quadratic_penalty(self, weight: int, deviation: int) -> int:
        """Return the quadratic penalty ½·weight·deviation², for a deviation from a target."""
        return self.mul(self.mul(self.constant(0.5), weight), self.mul(deviation, deviation))

    def total(self, terms: Iterable[int]) -> int:
        result = ZERO
        for term in terms:
            result = self.add(result, term)
        return result

    def product(self, factors: Iterable[int]) -> int:
        result = ONE
        for factor in factors:
            result = self.mul(result, factor)
        return result

    def factors_among(self, node: int, candidates: Container[int]) -> tuple[list[int], list[int]]:
        """Write a node as a product, and return those of its factors that are candidates, and the others."""
        found, others, pending = [], [], [node]
        while pending:
            node = pending.pop()
            operation, a, b, _ = self.nodes[node]
            if node in candidates:
                found.append(node)
            elif operation == MUL and a != b:  # Repeated squaring would give exponentially many factors.
                pending += a, b
            else:
                others.append(node)
        return found, others

    def extract(self, outputs: Iterable[int]) -> "tuple[Graph, dict[int, int]]":
        """Copy what the outputs depend on into a new graph, and return that with each node's copy."""
        needed, pending = {ZERO}, list(outputs)
        while pending:
            if (node := pending.pop()) not in needed:
                needed.add(node)
                pending += self.nodes[node][1:]
        graph = Graph()
        copies: dict[int, int] = {}
        for node in sorted(needed):
            operation, a, b, c = self.nodes[node]
            if node in self.constants:
                copies[node] = graph.constant(self.constants[node])
            elif operation == LEAF:
                copies[node] = graph.inputs(1)[0]
            else:
                copies[node] = graph.apply(operation, copies[a], copies[b], copies[c])
        return graph, copies


class Lowering:
    """Translates expressions into the nodes of a new graph.

    Each of `variables` becomes an input of the graph. Other names are looked up in `definitions`.
    """

    def __init__(self, variables: Iterable[str], definitions: Mapping[str, Expression]) -> None:
        self.graph = Graph()
        self._nodes = {name: self.graph.inputs(1)[0] for name in variables}
        self.variables = list(self._nodes.values())
        self._definitions = definitions

    def copy(self) -> "Lowering":
        """Return a lowering with the same nodes, to which more can be added without changing this one."""
        other = copy(self)
        vars(other).update(graph=self.graph.copy(), _nodes=self._nodes.copy())
        return other

    def bind(self, name: str, node: int) -> None:
        """Let a name that has no definition stand for a node."""
        self._nodes[name] = node

    def node(self, expression: Expression) -> int:
        """Return the node that computes an expression, adding to the graph whatever it lacks."""
        graph = self.graph
        if isinstance(expression, str):
            if expression not in self._nodes:
                self._nodes[expression] = self.node(self._definitions[expression])
            return self._nodes[expression]
        if not isinstance(expression, Operation):
            return graph.constant(expression)
        operator, operands = expression
        if operator in "+*":
            terms = operands if operator == "+" else (expression,)
            return self._sum([self._factors(term) for term in terms])
        if operator in _FUNCTIONS:
            return graph.apply(_FUNCTIONS[operator], self.node(operands[0]))
        a, b = map(self.node, operands)
        return {"-": graph.sub, "/": graph.div, "^": graph.power}[operator](a, b)

    def penalties(self, expressions: Sequence[Expression]) -> tuple[list[int], list[int]]:
        """Add a quadratic penalty on each expression's distance from a target.

        Returns:
            The new inputs, which are the weights and then the targets; and the penalties.
        """
        graph = self.graph
        weights, targets = graph.inputs(len(expressions)), graph.inputs(len(expressions))
        triples = zip(weights, targets, expressions, strict=True)
        terms = [graph.quadratic_penalty(w, graph.sub(self.node(e), target)) for w, target, e in triples]
        return [*weights, *targets], terms

    def _factors(self, term: Expression) -> list[int]:
        """Return a term's factors as a stack: the first on top, and the constants' product at the bottom."""
        operands = term.operands if isinstance(term, Operation) and term.operator == "*" else (term,)
        stack = [ONE]
        for operand in reversed(operands):
            node = self.node(operand)
            if node in self.graph.constants:
                stack[0] = self.graph.mul(stack[0], node)
            else:
                stack.append(node)
        return stack

    def _sum(self, products: list[list[int]]) -> int:
        """Add up products, factoring out common leading factors. That restores the forks of a tree."""
        total = ZERO
        groups: dict[int, list[list[int]]] = {}
        for stack in products:
            if len(stack) == 1:
                total = self.graph.add(total, stack[0])
            else:
                groups.setdefault(stack.pop(), []).append(stack)
        for factor, rests in groups.items():
            total = self.graph.muladd(factor, self._sum(rests), total)
        return total
