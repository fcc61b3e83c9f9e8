"""The searches that save work, in joint models and for replicates, against those that save none."""

import numpy as np
import pandas as pd
import pytest
from support import case, needs_shared, simulate

import mptkit as mk
from mptkit.engine.multistart import SearchOptions
from mptkit.likelihood import compiled, least_favourable
from mptkit.likelihood.design_effects import orthonormal
from mptkit.likelihood.objectives import LIKELIHOOD
from mptkit.likelihood.solution import solve

MIXTURE = "w*{0}*{0} + (1-w)*(1-{0})*(1-{0})"  # which gives each group two optima
TWO_OPTIMA = mk.Model.from_trees(
    {"s": (MIXTURE.format("a"), "u", "v"), "t": (MIXTURE.format("b"), "x", ("a", "y", "z"))}
)


def groups_of(model, point, groups, trials, seed):
    rng = np.random.default_rng(seed)
    rows = [simulate(model, point(rng), trials, rng) for _ in range(groups)]
    return pd.DataFrame(rows).assign(id=range(groups))


def rise(fit, name, value):
    """The rise in G² when a parameter is fixed, from a fit of its own."""
    return float(fit.analysis.of_model(fit.model.restrict(f"{name} = {value}")).g2[0]) - fit.g2


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "restrictions"), [(0, ()), (1, ()), (6, ()), (1, ("a + b < 1.2",))])
def test_the_limits_of_a_joint_model_are_where_its_profile_reaches_the_cut_off(seed, restrictions):
    """Groups move to their other optimum as the shared parameter moves."""

    def point(rng):
        return {"w": 0.6, "a": rng.uniform(0.3, 0.7), "b": rng.uniform(0.2, 0.8)}

    data = groups_of(TWO_OPTIMA, point, 12, 300, seed)
    fit = mk.fit(TWO_OPTIMA.restrict(restrictions), data, by="id", shared="w", unit="trial")
    assert fit.analysis.solution.compiled.components[0].problem.block_of.max() == 11
    limits = fit.estimates[["lower", "upper"]].stack().iloc[:: 3 if restrictions else 1]
    inside = limits[(limits > 0) & (limits < 1)]
    assert len(inside) > 5
    assert [rise(fit, name, value) for (name, _), value in inside.items()] == pytest.approx(
        [3.8415] * len(inside), abs=0.01
    )


@pytest.mark.slow
@needs_shared
def test_a_rival_optimum_in_one_group_does_not_narrow_the_intervals_of_another():
    model, path = case("ratings-459")
    data = pd.read_csv(path).sample(25, random_state=0).assign(id=range(25))
    fit = mk.fit(model, data, by="id", shared="Do", unit="trial")
    for name in ("gn2[18]", "do1[6]", "dn2[2]"):
        assert rise(fit, name, fit.estimates.loc[name, "upper"]) == pytest.approx(3.8415, abs=0.01)


def test_groups_are_moved_to_their_bounds_as_if_one_at_a_time(monkeypatch):
    model = mk.read_model("conjoint-recognition")
    shared = model.free_parameters[0]
    data = groups_of(model, lambda rng: dict.fromkeys(model.free_parameters, 0.6), 30, 40, 0)
    solution = mk.fit(model, data, by="id", shared=shared, unit="trial").analysis.solution
    together, moved = least_favourable.least_favourable(solution)
    monkeypatch.setattr(least_favourable, "MANY_BLOCKS", 1000)
    in_turn, _ = least_favourable.least_favourable(solution)
    bound = [np.isin(x, (0, 1)) & ~np.isin(solution.x, (0, 1)) for x in (together, in_turn)]
    assert moved.all()
    assert bound[0].any()
    assert (bound[0] != bound[1]).sum() <= 1  # The shared parameter adjusts a little in the second.


@pytest.mark.parametrize(("trials", "short"), [(9, False), (60, True)])
def test_replicates_reach_the_best_optimum_even_if_few_have_it_elsewhere(trials, short):
    """The first tree has optima at 0.2 and 0.8. With few trials, the second now and then favours 0.2."""
    trees = {"s": ("2*a*(1-a)", "u", "v"), "t": ("a", "y", "z")}
    model = compiled.CompiledModel(mk.Model.from_trees(trees), LIKELIHOOD)
    u, y = np.random.default_rng(0).binomial([1000, trials], [0.32, 0.8], (1000, 2)).T
    counts, near = np.column_stack([u, 1000 - u, y, trials - y]).astype(float), np.full((1000, 1), 0.8)
    replicates = solve(model, counts, SearchOptions(0, 1), near)
    assert replicates.value == pytest.approx(solve(model, counts, SearchOptions(1, 1)).value, abs=2e-4)
    assert ((replicates.x[:, 0] < 0.5) == (2 * y < trials)).all()
    assert (replicates.starts == 1).any() == short


@pytest.mark.parametrize("depth", [3, 60])
def test_a_deep_tree_has_binomial_estimates_and_a_diagonal_hessian(depth):
    tree = "last"
    for k in reversed(range(depth)):
        tree = (f"p{k}", f"c{k}", tree)
    model = mk.Model.from_trees({"t": tree})
    fit = mk.fit(model, dict.fromkeys(model.categories, 50))
    reached = 50 * (depth + 1 - np.arange(depth))
    p = 50 / reached
    table = fit.estimates.loc[[f"p{k}" for k in range(depth)]]
    assert table["estimate"].tolist() == pytest.approx(p)
    assert table["se"].tolist() == pytest.approx(np.sqrt(p * (1 - p) / reached))
    assert len(fit.analysis.solution.compiled.components[0].problem.function.envelope.entries) == depth


def test_two_negative_factors_make_a_probability():
    model = mk.Model.parse("t a x*y\nt b 1-x*y").restrict("real x, y; -1 < x < -0.1; y = -0.8")
    assert mk.fit(model, {"a": 40, "b": 60}).estimates.loc["x", "estimate"] == pytest.approx(-0.5)


@pytest.mark.parametrize(("height", "width", "rank"), [(12, 5, 5), (12, 5, 3), (4, 7, 4), (6, 3, 0)])
def test_an_orthonormal_basis_spans_its_columns_at_any_rank(height, width, rank):
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(20, height, rank)) @ rng.normal(size=(20, rank, width))
    columns /= np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), 1)
    basis = orthonormal(columns)
    assert basis @ basis.mT == pytest.approx(columns @ np.linalg.pinv(columns, rtol=1e-10), abs=1e-6)
