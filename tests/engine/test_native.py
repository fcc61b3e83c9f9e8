"""Machine code for tapes must give the bits that the interpreter gives."""

import numba
import numpy as np
import pytest
from scipy import stats

from mptkit.engine import graph as op
from mptkit.engine.graph import Graph
from mptkit.engine.native import CALL, specialise
from mptkit.engine.simd import allocate, load, rough_normal, store
from mptkit.engine.tape import evaluate, record


def random_tape(rng, length):
    """Return a tape of mostly arithmetic, whose outputs are nodes from all along it."""
    graph = Graph()
    inputs = graph.inputs(6)
    nodes = [*inputs, op.ZERO, op.ONE, graph.constant(0.3)]
    arities = {op.ADD: 2, op.SUB: 2, op.MUL: 2, op.DIV: 2, op.MULADD: 3, op.GUARD: 2, op.PNORM: 1}
    for operation in rng.choice(list(arities), length, p=[0.25, 0.2, 0.2, 0.1, 0.2, 0.04, 0.01]).tolist():
        nodes.append(graph.apply(operation, *rng.choice(nodes, arities[operation]).tolist()))
    return record(graph, inputs, nodes[-1 : 9 : -length // 20])


@pytest.mark.parametrize("length", [40, 300, 3000])
def test_machine_code_gives_the_same_bits(length):
    rng = np.random.default_rng(length)
    tape = random_tape(rng, length)
    points = np.where(rng.random((200, 6)) < 0.05, 0.0, rng.uniform(-0.1, 1, (200, 6)))
    expected = evaluate(tape, points)
    assert np.isfinite(expected).mean() > 0.2
    for wanted in (slice(None), slice(0, None, 3)):
        code = specialise(tape.code, tape.outputs[wanted])
        assert CALL in code[:, 0]
        assert len(code) < len(tape.code) / 2
        np.testing.assert_array_equal(
            evaluate(tape._replace(code=code), points)[:, wanted], expected[:, wanted]
        )


def test_an_output_that_is_an_input_needs_no_instruction():
    graph = Graph()
    inputs = graph.inputs(2)
    tape = record(graph, inputs, [graph.mul(*inputs), inputs[1]])
    assert specialise(tape.code, tape.outputs[1:]).shape == (0, 5)


@numba.njit
def fill_with_rough_normal(x, probabilities, densities):
    for i in range(len(x)):
        probability, density = rough_normal(load(x, i))
        store(probabilities, i, probability)
        store(densities, i, density)


@pytest.mark.slow
def test_the_rough_normal_distribution_has_six_digits():
    x, probabilities, densities = (allocate(1000) for _ in range(3))
    x.flat = np.linspace(-37, 9, x.size)
    fill_with_rough_normal(x, probabilities, densities)
    np.testing.assert_allclose(probabilities, stats.norm.cdf(x), rtol=5e-6)
    np.testing.assert_allclose(densities, stats.norm.pdf(x), rtol=1e-7)
