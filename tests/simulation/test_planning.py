"""Scenarios and power."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import EXAMPLES, PAIR_CLUSTERING, binomials, two_ht

import mptkit as mk
from mptkit.cli.main import run


@pytest.mark.parametrize(
    ("df", "n", "power"),
    [(4, 1984, 0.96), (4, 1500, 0.89), (4, 1612, 0.91), (4, 1550, 0.90), (8, 1364, 0.75)],
)
def test_smith_and_bayens_power(df, n, power):
    assert round(mk.power(w=0.1, df=df, n=n).power, 2) == power


def test_the_lag_studys_detectable_effect_and_its_inverse():
    w = mk.power(df=30, n=1800, power=0.95).w
    assert round(w, 4) == 0.1405
    assert mk.power(df=30, w=w, power=0.95).n == pytest.approx(1800)
    assert stats.ncx2.sf(stats.chi2.isf(0.05, 30), 30, 1800 * w**2) == pytest.approx(0.95)


def test_a_power_that_should_be_simulated_warns():
    result = mk.power(two_groups(sd=0.1), EQUAL, simulate=0)
    with pytest.warns(mk.TrustWarning, match="should be simulated"):
        _ = result.power


def test_the_power_curve_is_that_of_the_noncentral_chi2():
    sizes, powers = mk.power(w=0.1, df=4, n=1984).plot().axes[0].lines[0].get_data()
    assert powers[1:] == pytest.approx(stats.ncx2.sf(stats.chi2.isf(0.05, 4), 4, sizes[1:] * 0.1**2))


def test_multitrees_required_n():
    values = {
        "c[old]": 0.23597,
        "r[old]": 0.25,
        "u[old]": 0.13548,
        "c[young]": 0.47148,
        "r[young]": 0.5,
        "u[young]": 0.26008,
    }
    scenario = mk.Scenario(
        mk.Model.parse(PAIR_CLUSTERING).restrict("a = u"), values, trials=100, by={"age": ["young", "old"]}
    )
    result = mk.power(scenario, "r[young] = r[old]", power=0.8)
    assert round(result.n, 1) == 14269.9
    assert result.method == "chi2"
    assert result.noncentrality == pytest.approx(7.84886, abs=1e-5)
    assert result.scenario.n == 4 * 3568


def exact_power(a, b, n):
    x, y = np.indices((n + 1, n + 1))
    tables = np.stack([x, n - x, y, n - y])
    expected = np.stack([x + y, 2 * n - x - y] * 2) / 2
    g2 = 2 * (tables * np.log(np.maximum(tables, 1e-9) / np.maximum(expected, 1e-9))).sum(axis=0)
    return (stats.binom.pmf(x, n, a) * stats.binom.pmf(y, n, b))[g2 >= stats.chi2.isf(0.05, 1)].sum()


@pytest.mark.slow
def test_simulated_power_agrees_with_enumeration():
    scenario = mk.Scenario(binomials("a", "b"), {"a": 0.4, "b": 0.55}, trials=100)
    result = mk.power(scenario, "a = b", simulate=10_000)
    assert result.power == pytest.approx(exact_power(0.4, 0.55, 100), abs=4 * result.se)
    assert result.size == pytest.approx(exact_power(0.475, 0.475, 100), abs=0.009)
    needed = mk.power(scenario, "a = b", power=0.9, simulate=4000)
    assert exact_power(0.4, 0.55, int(needed.n) // 2) == pytest.approx(0.9, abs=0.025)


def test_the_detectable_effect_is_given_in_values():
    scenario = mk.Scenario(two_ht(), {"d": 0.5, "g": 0.55}, trials=200)
    found = mk.power(scenario, "g = 0.5", n=800, power=0.8).scenario
    assert found.values["g"] > 0.55
    assert mk.power(found, "g = 0.5").power == pytest.approx(0.8)


@pytest.mark.slow
def test_where_chi2_fails_power_is_simulated():
    order = mk.power(mk.Scenario(binomials("a", "b"), {"a": 0.6, "b": 0.45}, trials=100), "a < b")
    assert order.method == "simulation"
    assert order.power == pytest.approx(
        stats.norm.sf(1.645 - 0.15 / np.sqrt(2 * 0.525 * 0.475 / 100)), abs=0.05
    )
    groups = mk.Scenario(
        two_ht(), {"d[a]": 0.6, "d[b]": 0.5, "g": 0.5}, trials=40, people=20, by={"x": ["a", "b"]}, sigma=0.5
    )
    differing = mk.power(groups, "d[a] = d[b]", unit="trial")
    assert differing.size > 0.2
    assert "rejects a true hypothesis" in str(differing)


SCENARIO = mk.Scenario(two_ht(), {"d": 0.5, "g": 0.6}, trials=50)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((), {"w": 0, "df": 1, "power": 0.8}, "the effect w is 0"),
        ((SCENARIO, "g = 0.6"), {"power": 0.8}, "the effect is 0: 'g = 0.6' holds"),
        ((SCENARIO,), {}, "the effect is 0"),
        ((), {"w": 0.1, "df": 1, "power": 0.04}, "no more than alpha"),
        ((), {"w": 0.1, "df": 1}, "give two of"),
        ((SCENARIO, "g = 0.5"), {"n": 4, "power": 0.999}, "no values of .* reach that power"),
        ((SCENARIO, "g < 0.5"), {"simulate": 0}, "can only be simulated"),
    ],
)
def test_an_impossible_power_analysis_is_refused(arguments, options, message):
    with pytest.raises(mk.InputError, match=message):
        mk.power(*arguments, **options)


def test_a_population_has_the_spread_that_was_asked_for():
    options = {"trials": 30, "people": 20_000}
    trait = mk.Scenario(
        two_ht(), {"d": 0.8, "g": 0.4}, sigma={"d": 1, "g": 0.3}, rho={"d,g": -0.5}, **options
    ).simulate(parameters=True)
    z = pd.DataFrame(stats.norm.ppf(trait[["true_d", "true_g"]]))
    assert [trait["true_d"].median(), *z.std(), z.corr().iloc[0, 1]] == pytest.approx(
        [0.8, 1, 0.3, -0.5], abs=0.02
    )
    p = trait["true_d"] + (1 - trait["true_d"]) * trait["true_g"]
    assert ((trait["hit"] - 30 * p) ** 2).sum() / (30 * p * (1 - p)).sum() == pytest.approx(1, abs=0.05)
    beta = mk.Scenario(two_ht("g < d"), {"d": 0.8, "g": 0.4}, sd={"d": 0.1, "g/d": 0.2}, **options).simulate(
        parameters=True
    )
    assert [beta["true_d"].mean(), beta["true_d"].std(), beta["true_g"].mean()] == pytest.approx(
        [0.8, 0.1, 0.4], abs=0.005
    )
    assert (beta["true_g"] < beta["true_d"]).all()


def test_simulated_trials_are_the_simulated_counts_and_can_be_read():
    model = two_ht().copies(load=["low", "high"], shared="g")
    values = {"d": 0.5, "d[low,young]": 0.9, "g": 0.5}
    scenario = mk.Scenario(
        model,
        values,
        trials={"old": 20, "new": 10},
        people={"young": 3, "old": 2},
        by={"age": ["young", "old"]},
    )
    trials = mk.read_data(scenario.simulate(as_trials=True), model, tree="tree", response="response")
    fits = [mk.fit(model, data, by="age") for data in (trials, scenario.simulate())]
    assert fits[0].categories.equals(fits[1].categories)
    assert fits[0].n == 300
    assert scenario.n == 300
    assert scenario.values["d[high,young]"] == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": {"d": 0.5}}, "no value was given for g"),
        ({"trials": {"old": 5}}, "no number for new"),
        ({"trials": 2.5}, "whole numbers"),
        ({"sd": 0.6}, "the sd of d must be below 0.5"),
        ({"sigma": {"d": 1}, "rho": {"d,g": 0.5}}, "only if both have a `sigma`"),
        ({"sigma": 1, "rho": {("d", "g"): 1.5}}, "not positive definite"),
    ],
)
def test_an_impossible_scenario_is_refused(options, message):
    with pytest.raises(mk.InputError, match=message):
        mk.Scenario(two_ht(), **{"values": {"d": 0.5, "g": 0.5}, "trials": 10} | options)


def test_simulated_csv_holds_the_simulated_table():
    scenario, options = two_groups(), {"as_trials": True, "seed": 2}
    written = pd.read_csv(io.BytesIO(scenario.simulate_csv(2, **options)))
    assert written.to_dict("list") == scenario.simulate(2, **options).to_dict("list")


def test_the_commands(capsys):
    truth = [str(EXAMPLES / "recognition.eqn"), "--value", "d=0.5", "--value", "g=0.6", "--trials", "50"]
    assert run(["power", *truth, "--test", "g = 0.5", "--power", "0.8", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == mk.power(SCENARIO, "g = 0.5", power=0.8).to_dict()
    assert run(["simulate", *truth, "--seed", "3"]) == 0
    printed = capsys.readouterr()
    assert pd.read_csv(io.StringIO(printed.out)).equals(SCENARIO.simulate(seed=3))
    assert "simulated" in printed.err
    like = [
        "--like",
        str(EXAMPLES / "simulated-recognition.csv"),
        "--variant",
        "g = 0.5",
        "--replicates",
        "20",
    ]
    assert run(["recover", truth[0], *like, "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["confusion"]) == 6


def test_a_scenario_from_a_fit_keeps_its_groups_and_people():
    fit = mk.fit(two_ht(), EXAMPLES / "simulated-recognition.csv", by="age")
    scenario = mk.Scenario.from_fit(fit, values={"g": 0.1})
    assert scenario.n == fit.n
    assert scenario.simulate()["age"].value_counts().to_dict() == {"young": 6, "old": 6}
    assert [scenario.values[name] for name in ("g[old]", "d[old]")] == pytest.approx([0.1, 0.42])
    with pytest.raises(mk.InputError, match="does not determine g"):
        mk.Scenario.from_fit(mk.fit(two_ht(), {"hit": 20, "miss": 0, "fa": 0, "cr": 20}))


def test_a_detectable_effect_keeps_the_models_inequalities():
    scenario = mk.Scenario(
        binomials(*"abc").restrict("a + b < 1"), {"a": 0.5, "b": 0.45, "c": 0.4}, trials=100
    )
    with pytest.raises(mk.InputError, match="reach that power"):
        mk.power(scenario, "a = c", n=300, power=0.9)


def test_a_simulated_n_in_whole_people_reaches_its_goal():
    result = mk.power(
        mk.Scenario(binomials("a"), {"a": 0.7}, trials=40, people=20, sigma=0.5),
        "a = .5",
        power=0.9,
        unit="trial",
    )
    assert result.power >= 0.9 - result.se
    assert result.n <= 240


AGES = {"age": ["young", "old"]}
EQUAL = "d[young] = d[old]"


def two_groups(young=0.6, old=0.5, **options):
    values = {"d[young]": young, "d[old]": old, "g": 0.5}
    return mk.Scenario(two_ht(), values, by=AGES, **{"trials": 40, "people": 12} | options)


@pytest.mark.parametrize(
    ("scenario", "method"),
    [
        (two_groups(0.58, people=20), "F"),
        (two_groups(0.7, 0.45, people={"young": 6, "old": 15}, sigma=0.5), "simulation"),
    ],
)
@pytest.mark.slow
def test_power_is_that_of_a_loop_of_fits(scenario, method):
    result, repeats = mk.power(scenario, EQUAL), 300
    fits = (mk.fit(two_ht(), scenario.simulate(seed=k), by="age") for k in range(repeats))
    rate = np.mean([fit.test(EQUAL).p <= 0.05 for fit in fits])
    assert result.method == method
    assert result.unit == "person"
    assert result.power == pytest.approx(rate, abs=3 * np.sqrt(0.25 / repeats + result.se**2))


@pytest.mark.parametrize(
    ("scenario", "hypothesis"),
    [
        (two_groups(0.57, people=20), EQUAL),
        (two_groups(0.57, people={"young": 20, "old": 60}), EQUAL),
        (two_groups(0.55, people=40), [EQUAL, "g[young] = g[old]"]),
        (mk.Scenario(two_ht(), {"d": 0.5, "g": 0.55}, trials=40, people=20), "g = 0.5"),
    ],
)
@pytest.mark.slow
def test_the_noncentral_f_agrees_with_simulation(scenario, hypothesis):
    exact, simulated = (mk.power(scenario, hypothesis, simulate=n) for n in (None, 6000))
    assert exact.method == "F"
    assert exact.power == pytest.approx(simulated.power, abs=3.5 * simulated.se)


def test_the_participants_needed_are_the_fewest_that_reach_the_power():
    result = mk.power(two_groups(), EQUAL, power=0.9)
    assert result.n == result.scenario.n
    assert result.n == 160 * result.n_people
    assert mk.power(two_groups(people=result.n_people - 1), EQUAL).power < 0.9
    assert result.power >= 0.9
    assert f"needs {result.n_people} participants a group" in str(result)
    assert result.to_dict()["n_people"] == result.n_people


@pytest.mark.slow
def test_participants_who_differ_are_needed_in_numbers_like_those_of_a_t_test():
    scenario = mk.Scenario(
        binomials("a"), {"a[young]": 0.6, "a[old]": 0.5}, trials=40, people=2, by=AGES, sd=0.15
    )
    result = mk.power(scenario, "a[young] = a[old]", power=0.8)
    n, variance = result.n_people, 0.15**2 + (0.245 - 0.15**2) / 40
    t_test = stats.nct.sf(stats.t.isf(0.025, 2 * n - 2), 2 * n - 2, 0.1 / np.sqrt(2 * variance / n))
    assert t_test == pytest.approx(0.8, abs=0.04)
    assert result.design_effect == pytest.approx(variance / (0.245 / 40), rel=0.08)
    assert result.size == pytest.approx(0.05, abs=0.015)


def test_a_sample_size_is_never_below_four_participants_a_group():
    result = mk.power(two_groups(0.8, 0.2, trials=200), EQUAL, power=0.8, simulate=200)
    assert result.scenario.to_dict()["people"] == [4, 4]


def test_the_detectable_effect_allows_for_participants():
    found = mk.power(two_groups(), EQUAL, n=3200, power=0.8)
    assert found.n_people == 20
    assert mk.power(found.scenario, EQUAL).power == pytest.approx(0.8, abs=0.002)


def test_power_by_trials_is_that_of_the_summed_counts():
    summed = mk.power(two_groups(people=1, trials=480), EQUAL)
    assert summed.unit == "trial"
    assert summed.n_people is None
    assert mk.power(two_groups(), EQUAL, unit="trial").power == pytest.approx(summed.power)
    assert mk.power(two_groups(people=3, trials=160), EQUAL).power == pytest.approx(summed.power)
    with pytest.raises(mk.InputError, match="fewer than 4"):
        mk.power(two_groups(people=3), EQUAL, unit="person")


def within_participants(people):
    """Simulated trials of two age groups, each under two loads."""
    model = two_ht().copies(load=["low", "high"])
    values = {"d[low,young]": 0.6, "d[low,old]": 0.6, "d": 0.5, "g": 0.5}
    spread = {"sd": {"d": 0.15}, "rho": {f"d[low,{age}],d[high,{age}]": 0.8 for age in AGES["age"]}}
    truth = mk.Scenario(model, values, trials=100, people=people, by=AGES, **spread)
    trials = truth.simulate(as_trials=True)
    return mk.read_data(trials, two_ht(), tree="tree", response="response", within="load")


@pytest.mark.parametrize("by", [["age", "load"], ["load", "age"]])
def test_a_scenario_from_a_fit_has_the_same_participants_in_every_condition(by):
    fit = mk.fit(two_ht(), within_participants(150), by=by)
    scenario = mk.Scenario.from_fit(fit)
    described = scenario.to_dict()
    assert described["people"] == [150, 150]
    assert scenario.n == fit.n
    fitted_name = "d[low,old]" if by[0] == "load" else "d[old,low]"
    assert scenario.values["d[low,old]"] == pytest.approx(fit.estimates.loc[fitted_name, "estimate"])
    assert described["sd"]["d[low,young]"] == pytest.approx(0.15, abs=0.03)
    assert described["rho"]["d[low,old],d[high,old]"] == pytest.approx(0.8, abs=0.15)
    planned = mk.power(scenario, "d[low,old] = d[high,old]", simulate=0)
    tested = fit.test(f"{fitted_name} = {fitted_name.replace('low', 'high')}")
    assert planned.design_effect == pytest.approx(tested.design_effect, rel=0.1)


def test_a_scenario_from_a_fit_never_gives_a_name_another_meaning():
    model = two_ht().copies(session=["1", "2"])
    truth = mk.Scenario(model, {"d": 0.5, "g": 0.5}, trials=20, people=5, by={"group": ["1", "2"]})
    options = {"tree": "tree", "response": "response", "within": "session"}
    data = mk.read_data(truth.simulate(as_trials=True), two_ht(), **options)
    with pytest.raises(mk.InputError, match="mean another copy"):
        mk.Scenario.from_fit(mk.fit(two_ht(), data, by=["group", "session"]))


def test_a_scenario_from_a_fit_has_alike_participants_only_on_request():
    data = two_groups(people=30, sd=0.15).simulate()
    fit = mk.fit(two_ht(), data, by="age")
    assert mk.Scenario.from_fit(fit).to_dict()["sd"]
    assert not mk.Scenario.from_fit(fit, sd=0).to_dict()["sd"]
    assert not mk.Scenario.from_fit(mk.fit(two_ht(), data, by="age", unit="trial")).to_dict()["sd"]
    new_groups = mk.Scenario.from_fit(mk.fit(two_ht(), data), by={"drug": ["yes", "no"]}).to_dict()
    assert new_groups["sd"]["d[yes]"] == new_groups["sd"]["d[no]"]


def test_a_design_that_no_scenario_has_is_refused():
    data = two_groups().simulate()
    data.loc[data["age"] == "young", ["hit", "miss"]] = 0
    with pytest.raises(mk.InputError, match="only 12 of these 24"):
        mk.Scenario.from_fit(mk.fit(two_ht(), data))


def test_a_null_hypothesis_may_move_a_mean_too_near_a_bound_for_its_sd():
    scenario = mk.Scenario(two_ht(), {"d": 0.5, "g": 0.5}, trials=20, people=10, sd={"d": 0.3})
    assert mk.power(scenario, "d = 0.95", simulate=200).power > 0.8


def test_simulated_power_does_not_depend_on_the_threads():
    scenario = mk.Scenario(two_ht(), {"d": 0.6, "g": 0.45}, trials=10, people=12, sigma=0.3)
    powers = {mk.power(scenario, "g = 0.5", simulate=1200, jobs=jobs).power for jobs in (1, 3)}
    assert len(powers) == 1
