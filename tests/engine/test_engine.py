"""Values against NumPy's, derivatives against finite differences, and optima against SciPy's."""

import ast
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import minimize
from scipy.special import erfcx, log_ndtr, ndtr
from support import log_likelihood, random_trees, simulate, values

import mptkit as mk
from mptkit.engine import graph as op
from mptkit.engine import jit
from mptkit.engine.autodiff import Derivatives
from mptkit.engine.graph import Graph, Lowering
from mptkit.engine.montecarlo import Stream
from mptkit.engine.newton import differentiate
from mptkit.engine.tape import evaluate, record
from mptkit.engine.threads import run_slices
from mptkit.model import expressions
from mptkit.model.parser import parse_expression

# Every integer constant of the graph module is an opcode, but for the leaf and the two constant nodes.
OPCODES = [
    name
    for name, value in vars(op).items()
    if name.isupper() and isinstance(value, int) and name not in ("LEAF", "ZERO", "ONE")
]
IN_NUMPY = {
    "ADD": lambda a, b: a + b,
    "SUB": lambda a, b: a - b,
    "MUL": lambda a, b: a * b,
    "MULADD": lambda a, b, c: a * b + c,
    "DIV": lambda a, b: a / b,
    "LOG": lambda a: np.log(a),
    "GUARD": lambda a, b: np.where(a == 0, 1, np.where(b > 0, b, np.nan)),
    "RAMP": lambda a: np.maximum(a, 0),
    "STEP": lambda a: np.where(a > 0, 1.0, 0.0),
    "SQRT": lambda a: np.sqrt(a),
    "EXP": lambda a: np.exp(a),
    "PNORM": lambda a: ndtr(a),
    "POW": lambda a, b: a**b,
    "HELD_MAX": lambda a, b: np.maximum(a, b),
    "LOG_MILLS": lambda a: np.where(
        a > 0, np.log(np.sqrt(np.pi / 2) * erfcx(abs(a) / np.sqrt(2))), log_ndtr(-a) + np.log(2 * np.pi) / 2
    ),
    "MILLS_SLOPE": lambda a: np.sqrt(2 / np.pi) / erfcx(a / np.sqrt(2)) - np.maximum(a, 0),
}
GENERAL = [name for name in OPCODES if name != "MILLS_QUOTIENT"]  # which has a range and a test of its own


def one_operation(name, grid):
    """Return a graph of one operation, its inputs and node, and every choice of operands from the grid."""
    graph = Graph()
    inputs = graph.inputs(IN_NUMPY[name].__code__.co_argcount)
    points = np.array(list(product(grid, repeat=len(inputs))))
    return graph, inputs, graph.apply(getattr(op, name), *inputs), points


def central_differences(function, points, h=1e-4):
    steps = h * np.eye(points.shape[1])
    return np.stack([(function(points + s) - function(points - s)) / (2 * h) for s in steps], axis=-1)


def test_opcodes_are_distinct():
    assert len({op.LEAF, *(getattr(op, name) for name in OPCODES)}) == 1 + len(OPCODES)


@pytest.mark.parametrize("name", GENERAL)
def test_each_opcode_computes_what_numpy_does(name):
    graph, inputs, node, points = one_operation(name, [-1.3, 0.0, 0.4, 2.0])
    with np.errstate(all="ignore"):
        expected = IN_NUMPY[name](*points.T)
    rounding = 1e-15 if name == "LOG_MILLS" else 0  # of a logarithm's argument near 1
    np.testing.assert_allclose(
        evaluate(record(graph, inputs, [node]), points)[:, 0], expected, 1e-14, rounding
    )


@pytest.mark.parametrize("name", [name for name in GENERAL if name != "HELD_MAX"])
def test_each_opcode_has_the_derivatives_of_finite_differences(name):
    def value(x):
        return IN_NUMPY[name](*x.T)

    graph, inputs, node, points = one_operation(name, [-1.3, 0.4, 1.7])
    with np.errstate(all="ignore"):
        points = points[np.isfinite(value(points))]
    function = differentiate(graph, node, inputs, [])
    gradient, hessian = function.gradient_and_hessian(points, np.empty((len(points), 0)))
    np.testing.assert_allclose(gradient, central_differences(value, points), rtol=1e-6, atol=1e-9)
    second = central_differences(lambda x: central_differences(value, x), points)
    np.testing.assert_allclose(hessian, second, rtol=1e-5, atol=1e-6)


def test_a_held_maximum_has_no_derivative():
    graph, inputs, node, _ = one_operation("HELD_MAX", [0.0])
    assert Derivatives(graph, inputs, node).gradient(node) == {}


def test_the_logarithm_of_mills_ratio_over_its_whole_range():
    magnitudes = np.geomspace(1e-12, 1e300, 2000)
    graph, inputs, node, points = one_operation("LOG_MILLS", [*magnitudes, *-magnitudes])
    computed = evaluate(record(graph, inputs, [node]), points)
    np.testing.assert_allclose(computed, IN_NUMPY["LOG_MILLS"](points), rtol=1e-14, atol=1e-14)


def mills_quotient(a, k):
    """Jₖ / Jₖ₋₁ by quadrature, in units of 1/a where a is large."""
    unit = 1 / max(a, 1)

    def moment(order):
        return quad(lambda v: v**order * np.exp(-a * unit * v - (unit * v) ** 2 / 2), 0, 200, epsabs=0)[0]

    return unit * moment(k) / moment(k - 1) / k


def test_the_slope_of_mills_ratio_over_its_whole_range():
    grid = [*np.linspace(-36, 0, 30), *np.geomspace(1e-3, 1e12, 60)]
    graph, inputs, node, points = one_operation("MILLS_SLOPE", grid)
    expected = [mills_quotient(a, 1) if a > 0 else IN_NUMPY["MILLS_SLOPE"](a) for a in grid]
    np.testing.assert_allclose(evaluate(record(graph, inputs, [node]), points)[:, 0], expected, rtol=1e-12)


@pytest.mark.parametrize("k", [1, 6, 24])
def test_the_quotients_of_mills_ratio_and_their_derivatives(k):
    graph = Graph()
    inputs = graph.inputs(1)
    node = graph.apply(op.MILLS_QUOTIENT, inputs[0], graph.constant(float(k)))
    tape = record(graph, inputs, [node])
    points = np.geomspace(2, 1e12, 40)[:, None]
    np.testing.assert_allclose(
        evaluate(tape, points)[:, 0], [mills_quotient(a, k) for a in points[:, 0]], 1e-10
    )
    function = differentiate(graph, node, inputs, [])

    def derivatives(x):
        return function.gradient_and_hessian(x, np.empty((len(x), 0)))

    gradient, hessian = derivatives(points[:5])
    np.testing.assert_allclose(
        gradient, central_differences(lambda x: evaluate(tape, x)[:, 0], points[:5]), 1e-6
    )
    np.testing.assert_allclose(hessian, central_differences(lambda x: derivatives(x)[0], points[:5]), 1e-5)


def test_an_unknown_opcode_has_no_value_and_no_derivative():
    graph = Graph()
    inputs = graph.inputs(2)
    node = graph.apply(99, *inputs)
    assert np.isnan(evaluate(record(graph, inputs, [node]), np.array([2.0, 3.0]))).all()
    with pytest.raises(NotImplementedError, match="opcode 99"):
        Derivatives(graph, inputs, node)


def test_the_name_of_the_cache_depends_on_every_source_of_compiled_code():
    """That is each file with a compiled function, and each file of the package that such a file imports."""
    package = Path(mk.__file__).parent
    needed = set()
    for path in package.rglob("*.py"):
        text = path.read_text("utf-8")
        if re.search(r"^\s*@(kernel|large_kernel|helper|inlined|outlined)$", text, re.M):
            needed.add(path)
            for node in ast.walk(ast.parse(text)):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("mptkit"):
                    source = package.joinpath(*node.module.split(".")[1:])
                    modules = [source / alias.name for alias in node.names] if source.is_dir() else [source]
                    needed.update(module.with_suffix(".py") for module in modules)
    hashed = {path for pattern in jit._SOURCES for path in package.glob(pattern)}
    assert needed - hashed == {package / "arrays.py"}  # It has annotations, and nothing that is compiled.


def test_no_two_kinds_of_simulation_share_a_random_stream():
    assert len(Stream) == len(Stream.__members__)


def random_expression(rng, depth):
    """Text whose value is positive and smooth for x, y and z in (0, 1)."""
    if depth == 0:
        return str(rng.choice(["x", "y", "z", "0.7", "(1-x)"]))
    forms = [
        "({}+{})",
        "({}*{})",
        "({}/{})",
        "({}^pnorm({}))",
        "({}^3+{}^-1)",
        "exp(-{})",
        "log(1+{})",
        "sqrt({})",
    ]
    forms += ["pnorm({}-{})", "(1-pnorm({}/(1+{})))"]
    return str(rng.choice(forms)).format(random_expression(rng, depth - 1), random_expression(rng, depth - 1))


def assert_exact_derivatives(expression, names, rng):
    lowering = Lowering(names, {})
    function = differentiate(lowering.graph, lowering.node(expression), lowering.variables, [])
    x, h = rng.uniform(0.3, 0.7, len(names)), 1e-4
    steps = h * np.eye(len(names))

    def f(point):
        return expressions.evaluate(expression, dict(zip(names, point, strict=True)))

    gradient, hessian = (array[0] for array in function.gradient_and_hessian(x[None], np.empty((1, 0))))
    assert evaluate(function.tape, x)[0] == pytest.approx(f(x), rel=1e-12)
    assert gradient == pytest.approx([(f(x + s) - f(x - s)) / (2 * h) for s in steps], rel=1e-4, abs=1e-6)
    second = [[f(x + s + t) - f(x + s - t) - f(x - s + t) + f(x - s - t) for s in steps] for t in steps]
    assert hessian == pytest.approx(np.array(second) / (4 * h * h), rel=1e-3, abs=1e-5 * (1 + abs(f(x))))


@pytest.mark.parametrize("seed", range(100))
def test_derivatives_of_random_expressions(seed):
    rng = np.random.default_rng(seed)
    assert_exact_derivatives(parse_expression(random_expression(rng, 3)), ["x", "y", "z"], rng)


@pytest.mark.parametrize("seed", range(30))
def test_derivatives_of_the_likelihood_of_random_trees(seed):
    rng = np.random.default_rng(seed)
    model, call = random_trees(rng, parameters=5, depth=4), expressions.call
    categories = [category for tree in model.spec.trees for category in tree.categories]
    terms = [call("*", float(rng.integers(1, 9)), call("log", c.probability)) for c in categories]
    assert_exact_derivatives(call("+", *terms), list(model.parameters), rng)


def test_log_is_accurate_over_its_whole_range():
    graph = Graph()
    (x,) = graph.inputs(1)
    tape = record(graph, [x], [graph.apply(op.LOG, x)])
    near_one = 1 + np.outer([-1, 1], np.logspace(-16, -0.1, 2000)).ravel()
    points = np.concatenate(
        [np.logspace(-323, 308, 50_000), near_one, [1, 0, -0.0, -1, np.inf, -np.inf, np.nan]]
    )
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(evaluate(tape, points[:, None])[:, 0], np.log(points), rtol=1e-15)


@pytest.mark.parametrize(
    ("operation", "reference", "ends", "rtol"),
    [
        (op.EXP, np.exp, (-707, 709.7), 1e-15),
        (op.PNORM, ndtr, (-4, 9), 1e-14),
        (op.PNORM, ndtr, (-37, -4), 1e-12),
    ],
)
def test_exp_and_pnorm_are_accurate_over_their_whole_range(operation, reference, ends, rtol):
    graph = Graph()
    (x,) = graph.inputs(1)
    tape = record(graph, [x], [graph.apply(operation, x)])
    points = np.concatenate([np.linspace(*ends, 200_001), [0, -800, 710, 1e300, np.inf, -np.inf, np.nan]])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(evaluate(tape, points[:, None])[:, 0], reference(points), rtol=rtol)


def scipys_best(model, counts, orders, rng):
    names = model.parameters

    def objective(x):
        return -log_likelihood(model, dict(zip(names, x, strict=True)), counts)

    gaps = np.array([[(name == high) - (name == low) for name in names] for low, high in orders], float)
    constraints = [{"type": "ineq", "fun": lambda x: gaps @ x, "jac": lambda x: gaps}] if orders else []
    starts, box = rng.uniform(0.05, 0.95, (8, len(names))), [(1e-9, 1 - 1e-9)] * len(names)
    runs = [
        minimize(objective, x, method="SLSQP", bounds=box, constraints=constraints, tol=1e-10) for x in starts
    ]
    return -min(run.fun for run in runs if not orders or (gaps @ run.x).min() > -1e-9)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Values in x were outside bounds")
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_no_other_optimiser_finds_a_better_optimum(seed, ordered):
    rng = np.random.default_rng(seed)
    model = random_trees(rng, parameters=5)
    names = model.parameters
    counts = simulate(model, {name: rng.random() for name in names}, rng.choice([5, 30, 500]), rng)
    orders = [(a, b) for i, a in enumerate(names) for b in names[i + 1 :] if ordered and rng.random() < 0.5]
    fit = mk.fit(model.restrict(f"{a} < {b}" for a, b in orders), counts)
    assert fit.log_likelihood >= scipys_best(model, counts, orders, rng) - 1e-6
    solution = fit.analysis.solution  # the point itself, also where the data do not determine it
    point = {name: solution.compiled.named(solution.x)[name][0] for name in names}
    assert log_likelihood(model, point, counts) == pytest.approx(fit.log_likelihood, abs=1e-6)
    assert all(point[a] <= point[b] + 1e-9 for a, b in orders)


@pytest.mark.parametrize(("added", "most"), [(5, 3.8415), (0, 7.3778)])
@pytest.mark.parametrize("seed", range(20))
def test_fixing_a_parameter_at_its_limit_raises_g2_by_the_critical_value(seed, added, most):
    """It is the χ² quantile where every count is 5 or more, and else at most 2·ln(2/α)."""
    rng = np.random.default_rng(seed)
    model = random_trees(rng)
    counts = simulate(model, {name: rng.random() for name in model.parameters}, 40, rng)
    counts = {name: count + added for name, count in counts.items()}
    fit = mk.fit(model, counts)
    for name, row in fit.estimates.dropna(subset="estimate").iterrows():
        for limit in (row["lower"], row["upper"]):
            rise = mk.fit(model.restrict(f"{name} = {limit!r}"), counts).g2 - fit.g2
            assert rise < most + 1e-3
            assert limit in (0, 1) or rise > 3.8415 - 1e-3


@pytest.mark.slow
def test_a_joint_model_reaches_the_best_value_of_its_shared_parameter():
    rng = np.random.default_rng(0)
    mixture = "w*{0}*{0} + (1-w)*(1-{0})*(1-{0})"  # each group has two optima
    model = mk.Model.from_trees(
        {"s": (mixture.format("a"), "u", "v"), "t": (mixture.format("b"), "x", ("a", "y", "z"))}
    )
    rows = [simulate(model, {"w": 0.6, "a": rng.random(), "b": rng.random()}, 30, rng) for _ in range(20)]
    data = {"id": list(range(20)), **{name: [row[name] for row in rows] for name in model.categories}}
    fit = mk.fit(model, data, by="id", shared="w")
    grid = [*np.linspace(0.02, 0.98, 49).tolist(), values(fit)["w"]]
    assert fit.g2 == pytest.approx(
        min(mk.fit_each(model.restrict(f"w = {w}"), data).g2.sum() for w in grid), abs=1e-6
    )


@pytest.mark.parametrize("size", [0, 1, 31, 1000, 12345])
def test_slices_cover_a_job_once(size):
    seen = np.zeros(size, int)

    def work(first, stop):
        seen[first:stop] += 1

    run_slices(work, size, 1e7, 4, 3)
    assert (seen == 1).all()
