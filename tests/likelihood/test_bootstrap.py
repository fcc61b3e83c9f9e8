"""The bootstrap, and the checks of a fit's robustness."""

import runpy
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import EXAMPLES, binomials, case, needs_shared, recognition, simulated_people, successes, two_ht

import mptkit as mk


@pytest.mark.parametrize("kind", ["parametric", "trials"])
def test_a_binomial_is_resampled_as_a_binomial(kind):
    boot = mk.fit(binomials("a", "b"), successes(a=30, b=50)).bootstrap(20_000, kind=kind)
    row = boot.estimates.loc["a"]
    assert [row["lower"], row["upper"]] == pytest.approx(
        np.array(stats.binom(100, 0.3).interval(0.95)) / 100, abs=0.011
    )
    assert row["se"] == pytest.approx(np.sqrt(0.21 / 100), rel=0.02)
    assert boot.derive("b - a")["se"].item() == pytest.approx(0.0678, rel=0.02)


def test_trials_keep_a_misfit_that_the_model_would_hide():
    fit = mk.fit(binomials("a", "b").restrict("a = b"), successes(a=10, b=90))
    errors = [fit.bootstrap(5000, kind=kind).estimates.loc["a", "se"] for kind in ("parametric", "trials")]
    assert errors == pytest.approx([np.sqrt(0.25 / 200), np.sqrt(0.09 / 200)], rel=0.04)


def test_participants_give_the_standard_error_of_a_mean_within_each_group():
    data = simulated_people(16, sigma=(1, 0.4))
    table = mk.fit(two_ht(), data, by="group").bootstrap(20_000, kind="participants").estimates
    for group, rows in data.groupby("group"):
        assert table.loc[f"d[{group}]", "se"] == pytest.approx(
            stats.sem((rows["hit"] - rows["fa"]) / 40), rel=0.02
        )


def test_a_test_by_participants_is_close_to_the_paired_t_test():
    rng = np.random.default_rng(0)
    a, b = rng.binomial(50, stats.norm.cdf(rng.normal([[0.25], [0]], 0.5, (2, 14)) + rng.normal(0, 0.3, 14)))
    fit = mk.fit(binomials("a", "b"), {"a.yes": a, "a.no": 50 - a, "b.yes": b, "b.no": 50 - b})
    test = fit.bootstrap(20_000, kind="participants").test("a = b")
    assert test.p == pytest.approx(stats.ttest_rel(a, b).pvalue, rel=0.15)
    assert test.p > 3 * fit.test("a = b").p_trial


def test_a_bootstrap_p_agrees_with_chi2_where_that_holds():
    fit = mk.fit(binomials("a", "b", "c").restrict("a = b"), successes(400, a=120, b=140, c=160))
    boot = fit.bootstrap(20_000)
    assert boot.p == pytest.approx(fit.p, abs=0.012)
    test = boot.test("b = c")
    assert test.p_method == "bootstrap"
    assert fit.test("b = c").p_method == "chi2"
    assert test.p == pytest.approx(test.p_chi2, abs=0.003)
    assert mk.fit(binomials("a", "b"), successes(a=5, b=95)).bootstrap(99).test("a = b").p == 0.01


def test_a_replicate_that_does_not_determine_a_parameter_is_not_given_a_value():
    boot = mk.fit(two_ht(), recognition(19, 1, 1, 19)).bootstrap(4000)
    assert boot.replicates["g"].isna().equals(boot.replicates["d"] == 1)
    row = boot.estimates.loc["g"]
    assert row["undetermined"] == pytest.approx(0.95**40, abs=0.02)
    assert row["lower"] == 0
    assert row["upper"] == 1


def test_of_two_tied_optima_replicates_stay_with_that_of_the_estimate():
    model = mk.Model.parse("t same a*a + (1-a)*(1-a)\nt other 2*a*(1-a)")
    assert mk.fit(model, {"same": 820, "other": 180}).bootstrap().estimates.loc["a", "se"] < 0.02


@needs_shared
@pytest.mark.slow
def test_replicates_escape_local_optima(monkeypatch):
    from mptkit.likelihood import analysis

    drawn = []
    draw = analysis.draw_counts
    monkeypatch.setattr(analysis, "draw_counts", lambda *given: drawn.append(draw(*given)) or drawn[-1])
    model, path = case("ratings-459")
    found = mk.fit_each(model, pd.read_csv(path)[:60]).bootstrap(10, kind="trials").replicates["statistic"]
    table = pd.DataFrame(drawn[0], columns=model.categories)
    best = np.min([mk.fit_each(model, table, seed=seed).g2 for seed in range(1, 5)], axis=0)
    assert (found.to_numpy() < best + 1e-3).all()


def test_the_replicates_of_each_row_do_not_depend_on_the_threads():
    fits = mk.fit_each(two_ht(), simulated_people(5, 200))
    one, three = (fits.bootstrap(2000, jobs=jobs, seed=1).estimates for jobs in (1, 3))
    pd.testing.assert_frame_equal(one, three)
    assert one["se"].tolist() == pytest.approx(fits.estimates["se"].tolist(), rel=0.1)


@pytest.mark.slow
def test_memory_grows_only_by_the_replicates_that_are_kept():
    fit = mk.fit(two_ht(), recognition(80, 20, 10, 90))
    peaks = []
    for size in (100_000, 300_000):
        tracemalloc.start()
        fit.bootstrap(size)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 200_000 * 3 * 8 * 1.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "people"}, "no kind of bootstrap"),
        ({"kind": "participants"}, "several (people|participants)"),
        ({"replicates": 10**9}, "limit for replicates"),
    ],
)
def test_an_impossible_bootstrap_is_refused(options, message):
    with pytest.raises(mk.InputError, match=message):
        mk.fit(two_ht(), recognition(80, 20, 10, 90)).bootstrap(**options)


@pytest.mark.parametrize(("rows", "x2"), [([(9, 1), (50, 50)], 5.85), ([(9, 1), (1, 9)], 12.8)])
def test_homogeneity_is_pearsons_test_with_an_exact_p(rows, x2):
    result = mk.fit(binomials("a"), pd.DataFrame(rows, columns=["a.yes", "a.no"])).homogeneity(draws=50_000)
    assert result.x2 == pytest.approx(x2, abs=0.005)
    assert result.df == 1
    n = [sum(row) for row in rows]
    yes = rows[0][0] + rows[1][0]
    first = np.arange(n[0] + 1)
    extreme = np.abs(first - n[0] * yes / sum(n)) >= abs(rows[0][0] - n[0] * yes / sum(n)) - 1e-9
    exact = stats.hypergeom(sum(n), yes, n[0]).pmf(first[extreme]).sum()
    assert result.p == pytest.approx(exact, abs=4 * np.sqrt(exact / 50_000))


def test_a_participant_without_trials_in_a_tree_adds_no_df():
    data = {"hit": [8, 5, 0], "miss": [2, 5, 0], "fa": [3, 2, 1], "cr": [7, 8, 9]}
    assert mk.fit(two_ht(), data).homogeneity().df == 1 + 2


def test_permuting_within_items_allows_for_their_differences():
    rng = np.random.default_rng(0)
    person, item = (x.ravel() for x in np.indices((20, 60)))
    seen = (item // 20 != person % 3) | (item % 20 == 0)
    table = pd.DataFrame(
        {"id": person, "item": item, "r": np.where(rng.random(1200) < item / 60, "a.yes", "a.no")}
    )
    fit = mk.fit(binomials("a"), mk.read_data(table[seen], binomials("a"), response="r"))
    assert fit.homogeneity().p < 0.001
    assert fit.homogeneity(within="item").p > 0.01
    assert fit.homogeneity("item", draws=999).p == 0.001


def test_a_sweep_frees_a_fixed_parameter_and_its_equals():
    data = successes(a=30, b=40, c=50)
    sweep = mk.fit(binomials("a", "b", "c").restrict("a = b = 0.5"), data).sweep("a", [0, 0.35, 0.5])
    expected = [mk.fit(binomials("a", "b", "c").restrict(f"a = b = {x}"), data).g2 for x in (0.35, 0.5)]
    assert sweep.table["g2"].tolist() == pytest.approx([np.inf, *expected])
    assert sweep.estimates["c"].tolist() == pytest.approx([np.nan, 0.5, 0.5], nan_ok=True)
    assert len(mk.fit(two_ht(), recognition(80, 20, 10, 90)).sweep("g").table) == 19


def test_halves_are_drawn_within_groups_and_tested_for_equality():
    fit = mk.fit(two_ht(), EXAMPLES / "simulated-recognition.csv", by="age")
    halves = fit.split_half(seed=1)
    assert halves.df == 4
    d = halves.estimates.loc[["d[young]", "d[old]"], ["first", "second"]].mean(axis=1)
    assert d.tolist() == pytest.approx(fit.estimates.loc[d.index, "estimate"].tolist())
    two = pd.DataFrame([(30, 70), (50, 50)], columns=["a.yes", "a.no"])
    g2 = stats.chi2_contingency(two, correction=False, lambda_="log-likelihood").statistic
    assert mk.fit(binomials("a"), two).split_half().delta_g2 == pytest.approx(g2)


def test_a_quantity_to_which_an_undetermined_parameter_does_not_matter_keeps_its_value():
    row = mk.fit(two_ht(), recognition(19, 1, 1, 19)).bootstrap(4000).derive("(1 - d) * g").iloc[0]
    assert row["undetermined"] == 0
    assert [row["lower"], row["upper"]] == pytest.approx([0, 0.15])


def test_a_group_of_one_cannot_be_resampled():
    fit = mk.fit(two_ht(), simulated_people(7).assign(group=list("aaaaaab")), by="group")
    with pytest.raises(mk.InputError, match="there is one in b"):
        fit.bootstrap(kind="participants")


def test_few_participants_get_the_interval_of_students_t():
    data = simulated_people(8, 400)
    row = mk.fit(two_ht(), data).bootstrap(20_000, kind="participants").estimates.loc["d"]
    interval = stats.ttest_1samp((data["hit"] - data["fa"]) / 400, 0).confidence_interval()
    assert row["upper"] - row["lower"] == pytest.approx(interval.high - interval.low, rel=0.08)


def test_every_analysis_takes_a_model_without_parameters():
    fit = mk.fit(two_ht("d = .5", "g = .5"), simulated_people(4))
    text = fit.summary(bootstrap=20, resample="participants", fia=True, nml=True)
    assert "Bootstrap of participants" in text
    assert fit.fia().penalty == 0
    assert fit.nml().penalty == 0
    assert fit.split_half().df == 0
    assert mk.check(fit.model).simulate().identified
    assert mk.check(fit.model).against(two_ht()).kind == "nested"


def test_a_finished_bootstrap_can_be_shown_with_its_fit():
    fit = mk.fit(two_ht(), recognition(80, 20, 10, 90))
    boot = fit.bootstrap(50, level=0.8, seed=3)
    assert fit.to_dict(bootstrap=boot, derive="d * g")["bootstrap"] == boot.to_dict(derive="d * g")


def test_a_script_repeats_a_finished_bootstrap(tmp_path, capsys):
    fit = mk.fit(two_ht(), recognition(80, 20, 10, 90))
    boot = fit.bootstrap(50, level=0.8, seed=3)
    mk.write(fit, tmp_path / "again.py", bootstrap=boot)
    runpy.run_path(str(tmp_path / "again.py"))
    assert capsys.readouterr().out == fit.summary(bootstrap=boot) + "\n"


def test_the_bootstrap_of_another_fit_is_refused():
    one, other = (mk.fit(binomials("a"), successes(a=yes)) for yes in (30, 31))
    with pytest.raises(mk.InputError, match="another fit"):
        one.summary(bootstrap=other.bootstrap(50))


def test_homogeneity_holds_only_each_groups_own_participants():
    data = simulated_people(size=2000).assign(group=np.arange(2000) % 200)
    fit = mk.fit(two_ht(), data, by="group", unit="trial")
    fit.homogeneity(draws=1)
    tracemalloc.start()
    result = fit.homogeneity(draws=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.df == 200 * 2 * 9
    assert peak < 2000 * 200 * 4 * 8 / 4  # a quarter of participants × groups × categories
