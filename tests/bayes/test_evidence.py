"""Marginal likelihoods, Bayes factors and LOO by participant, against quadrature and reference values."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.interpolate import CubicSpline
from scipy.special import betaln, expit, log_expit, logsumexp, ndtr
from support import (
    EXAMPLES,
    SHARED,
    binomials,
    case,
    from_prior,
    needs_shared,
    simulated_conditions,
    simulated_people,
    successes,
    two_ht,
)

import mptkit as mk
from mptkit.cli.main import run
from mptkit.results import Requests

pytestmark = pytest.mark.slow

TRIALS = 20
MU = np.linspace(-5, 5, 401)  # the centre of a population, on the scale of its link
STEP = MU[1] - MU[0]


def assert_agrees(result, exact, reference_error=0.0):
    assert result.se < 0.08
    assert result.log == pytest.approx(exact, abs=4 * np.hypot(result.se, reference_error) + 0.002)


def one_probability(yes, **columns):
    return {"a.yes": np.asarray(yes), "a.no": TRIALS - np.asarray(yes), **columns}


def simulated_successes(mu, size=15, seed=0):
    rng = np.random.default_rng(seed)
    return tuple(rng.binomial(TRIALS, ndtr(rng.normal(mu, 0.4, size))).tolist())


@cache
def normal_grid():
    """The log likelihood of each count by μ and σ, and the log prior weights of σ = ξ/√χ²(2)."""
    edges = np.geomspace(1e-3, 30, 81)
    xi = (np.arange(2000) + 0.5) / 200
    weights = np.diff(np.r_[0, stats.chi2.sf((xi[:, None] / edges[1:]) ** 2, 2).mean(axis=0)])
    cuts = np.r_[-np.inf, np.linspace(-5, 5, 500), np.inf]
    eta = np.r_[-5.1, (cuts[1:-2] + cuts[2:-1]) / 2, 5.1]
    yes = np.arange(TRIALS + 1)
    likelihood = ndtr(eta)[:, None] ** yes * ndtr(-eta)[:, None] ** (TRIALS - yes)
    mass = np.diff(ndtr((cuts - MU[:, None, None]) / np.sqrt(edges[1:] * edges[:-1])[:, None]))
    return np.log(mass @ likelihood + 1e-300), np.log(weights)


@cache
def beta_grid():
    """The same by the logit of the mean and by α + β, which has a gamma(2, 0.1) prior."""
    total = np.geomspace(0.05, 300, 150)
    alpha, beta, yes = (
        (expit(MU)[:, None] * total)[..., None],
        (expit(-MU)[:, None] * total)[..., None],
        np.arange(TRIALS + 1),
    )
    weights = stats.gamma.logpdf(total, 2, scale=10) + np.log(total * np.log(total[1] / total[0]))
    return betaln(alpha + yes, beta + TRIALS - yes) - betaln(alpha, beta), weights


def by_centre(yes, population):
    """The log likelihood of a group at each value of `MU`, with everything else integrated out."""
    if population == "complete-pooling":
        return stats.norm.logcdf(MU) * sum(yes) + stats.norm.logcdf(-MU) * (TRIALS * len(yes) - sum(yes))
    logs, weights = beta_grid() if population == "beta" else normal_grid()
    return logsumexp(logs[:, :, list(yes)].sum(axis=2) + weights, axis=1)


def log_prior(values, population):
    return log_expit(values) + log_expit(-values) if population == "beta" else stats.norm.logpdf(values)


def exact_log(yes, population="trait"):
    return logsumexp(by_centre(yes, population) + log_prior(MU, population), b=STEP)


@cache
def two_groups(effect, population):
    """A fit with a population for each group, and each group's log likelihood by its centre."""
    x, y = simulated_successes(0.8 + effect / 2, seed=1), simulated_successes(0.8 - effect / 2, seed=2)
    data = one_probability(x + y, group=["x"] * len(x) + ["y"] * len(y))
    fit = mk.fit_bayes(binomials("a"), data, by="group", population=population)
    return fit, (by_centre(x, population), by_centre(y, population))


def averaged(logs, log_weights):
    return logsumexp(logs + log_weights) - logsumexp(log_weights)


def hypotheses_by_quadrature(logs, population, difference=None):
    """The log marginal likelihoods without a restriction, under x = y, under x > y and under x < y."""
    fine, step = np.linspace(-2, 5, 1001, retstep=True)
    first, second = (CubicSpline(MU, each)(fine) for each in logs)
    x, y = fine[:, None], fine
    equality = logsumexp(2 * log_prior(MU, population), b=STEP)  # the prior density of x − y at 0
    prior = log_prior(x, population) + log_prior(y, population)
    if difference:
        prior = 2 * log_prior((x + y) / 2, population) - equality + difference.logpdf(x - y)
    joint = first[:, None] + second + prior
    null = logsumexp(first + second + 2 * log_prior(fine, population), b=step) - equality
    free, above, below = (logsumexp(joint, b=(1 + sign * np.sign(x - y)) * step**2) for sign in (0, 1, -1))
    return free, null, above, below


# Marginal likelihoods


@pytest.mark.parametrize("population", ["trait", "beta", "complete-pooling"])
def test_the_marginal_likelihood_of_one_probability_agrees_with_quadrature(population):
    yes = simulated_successes(0.5)
    fit = mk.fit_bayes(binomials("a"), one_probability(yes), population=population)
    assert_agrees(fit.marginal_likelihood, exact_log(yes, population))


def test_a_beta_population_of_two_parameters_in_one_tree_agrees_with_quadrature():
    data = simulated_people(10, trials=20)
    edges = np.linspace(0, 1, 151)
    d, g = np.meshgrid(*[(edges[1:] + edges[:-1]) / 2] * 2, indexing="ij")
    hit, fa = d + (1 - d) * g, (1 - d) * g
    shapes = np.geomspace(0.1, 150, 32)
    alpha, beta = (x.reshape(-1, 1) for x in np.meshgrid(shapes, shapes))
    mass = np.diff(stats.beta.cdf(edges, alpha, beta))
    cell = np.log(shapes[1] / shapes[0]) ** 2 * alpha * beta
    weights = np.log(cell * stats.expon.pdf(alpha, scale=10) * stats.expon.pdf(beta, scale=10))
    logs = weights + weights.T
    for row in data.itertuples():
        likelihood = hit**row.hit * (1 - hit) ** row.miss * fa**row.fa * (1 - fa) ** row.cr
        logs += np.log(np.maximum(mass @ likelihood @ mass.T, 1e-300))
    assert_agrees(mk.fit_bayes(two_ht(), data, population="beta").marginal_likelihood, logsumexp(logs))


def test_a_slope_without_bound_in_the_data_has_the_marginal_likelihood_of_quadrature():
    x, yes = np.array([-3.0, -1, 1, 3]), np.array([0, 0, TRIALS, TRIALS])
    slopes = np.tan(np.pi * (np.arange(600) + 0.5) / 600 - np.pi / 2)
    eta = MU[:, None, None] + slopes[:, None] * x / x.std(ddof=1)
    logs = stats.norm.logcdf(eta) @ yes + stats.norm.logcdf(-eta) @ (TRIALS - yes)
    fit = mk.fit_bayes(
        binomials("a"), one_probability(yes, x=x), population="complete-pooling", formulas="a ~ x"
    )
    assert_agrees(fit.marginal_likelihood, logsumexp(logs.T + stats.norm.logpdf(MU), b=STEP / 600))


def test_two_fits_give_the_bayes_factor_of_a_slope_that_bridge_sampling_gives():
    data = simulated_people(20, slope=0.02)
    full, null = (mk.fit_bayes(two_ht(), data, formulas=formula) for formula in ("d ~ age", ()))
    by_bridge = full.bayes_factor("slope[d,age]")
    assert_agrees(full.bayes_factor(null), by_bridge.log, by_bridge.se)


def test_a_smaller_error_can_be_asked_for():
    one, other = (mk.fit_bayes(two_ht(), simulated_people(10), population=p) for p in ("trait", "beta"))
    assert one.bayes_factor(other, precision=0.005).se <= 0.005 * 2**0.5


def test_threads_do_not_change_a_marginal_likelihood():
    one, two = (mk.fit_bayes(two_ht(), simulated_people(10), jobs=n).marginal_likelihood for n in (1, 2))
    assert one.to_dict() == two.to_dict()


@needs_shared
@pytest.mark.parametrize(
    ("options", "reference"),
    [({}, -1179.675), ({"population": "uncorrelated"}, -1179.69), ({"common": "c"}, -1192.30)],
)
def test_the_reference_values_of_process_dissociation(options, reference):
    folder = SHARED / "people/cases/dissociation-2007"
    fit = mk.fit_bayes(folder / "model.eqn", folder / "data.csv", **options)
    assert_agrees(fit.marginal_likelihood, reference, 0.01)
    if not options:
        assert fit.criteria("person").loc["LOO", "deviance"] == pytest.approx(2344.4, abs=0.5)


@needs_shared
def test_source_monitoring_has_its_reference_values_and_no_participant_with_a_high_pareto_k():
    fit = mk.fit_bayes(*case("source-2013"))
    assert_agrees(fit.marginal_likelihood, -2739.19, 0.04)
    loo = fit.criteria("person", refits=0).loc["LOO"]
    assert loo["high_pareto_k"] == 0
    assert loo["deviance"] == pytest.approx(5450.4, abs=0.5)


# Equalities and orders


@pytest.mark.parametrize(
    ("effect", "population"),
    [(0.3, "trait"), (1.6, "trait"), (0.3, "beta"), (1.6, "beta"), (0.3, "complete-pooling")],
)
def test_equalities_and_orders_between_groups_agree_with_quadrature(effect, population):
    fit, logs = two_groups(effect, population)
    free, equal, above, below = hypotheses_by_quadrature(logs, population)
    assert_agrees(fit.bayes_factor("a[x] = a[y]"), free - equal)
    for text, ordered in (("a[x] > a[y]", above), ("a[x] < a[y]", below)):
        factor = fit.bayes_factor(text)
        assert_agrees(factor, ordered - equal)
        assert np.log(factor.against_unrestricted) == pytest.approx(ordered - free, abs=4 * 0.05)


@pytest.mark.parametrize(
    ("population", "text", "prior"),
    [
        ("trait", "normal(0, 0.1)", stats.norm(0, 0.1)),
        ("trait", "student(5, 0, 0.5)", stats.t(5, 0, 0.5)),
        ("beta", "normal(0, 0.5)", stats.norm(0, 0.5)),
    ],
)
def test_a_stated_prior_on_the_difference_agrees_with_quadrature(population, text, prior):
    fit, logs = two_groups(0.3, population)
    free, equal, above, _ = hypotheses_by_quadrature(logs, population, prior)
    factor = fit.bayes_factor("a[x] = a[y]", f"difference ~ {text}")
    assert_agrees(factor, free - equal)
    assert_agrees(fit.bayes_factor(f"a[x] > a[y]; difference ~ {text}"), above - equal)
    assert factor.priors["on a[x] − a[y]"].startswith(text)


def test_a_constant_is_tested_by_the_ratio_of_prior_and_posterior_densities():
    yes = simulated_successes(0.1)
    fit = mk.fit_bayes(binomials("a"), one_probability(yes))
    assert_agrees(fit.bayes_factor("a = 0.5"), exact_log(yes) - by_centre(yes, "trait")[len(MU) // 2])


def test_a_null_hypothesis_may_leave_nothing_to_integrate():
    fit = mk.fit_bayes(binomials("a"), successes(20, a=15), population="complete-pooling")
    assert_agrees(fit.bayes_factor("a = 0.5"), betaln(16, 6) - 20 * np.log(0.5))


def test_three_parameters_are_tested_together():
    yes = {"a": 6, "b": 10, "c": 13}
    fit = mk.fit_bayes(binomials(*yes), successes(TRIALS, **yes), population="complete-pooling")
    logs = [by_centre([count], "complete-pooling") for count in yes.values()]
    equal = averaged(sum(logs), 3 * stats.norm.logpdf(MU))
    assert_agrees(fit.bayes_factor("a = b = c"), sum(betaln(1 + y, 21 - y) for y in yes.values()) - equal)
    rng = np.random.default_rng(0)
    average, differences = rng.normal(0, 3**-0.5, (400_000, 1)), rng.normal(0, 0.5 / 2**0.5, (400_000, 3))
    p, counts = (
        ndtr(average + differences - differences.mean(axis=1, keepdims=True)),
        np.array([*yes.values()]),
    )
    stated = np.log((p**counts * (1 - p) ** (TRIALS - counts)).prod(axis=1).mean())
    assert_agrees(fit.bayes_factor("a = b = c", "difference ~ normal(0, 0.5)"), stated - equal, 0.005)


def test_conditions_in_wide_data_are_tested_as_by_the_density_of_the_draws():
    rng = np.random.default_rng(3)
    yes = rng.binomial(TRIALS, ndtr(rng.normal(0.3, 0.5, (20, 1)) + np.array([0.08, -0.08])))
    model = binomials("a").copies(load=["low", "high"])
    wide = dict(zip(model.categories, np.column_stack([yes, TRIALS - yes]).T[[0, 2, 1, 3]], strict=True))
    fit = mk.fit_bayes(model, wide, draws=10_000)
    differences = fit.draws["mu[a[low]]"] - fit.draws["mu[a[high]]"]
    density = (differences.abs() < 0.02).mean() / 0.04
    factor = fit.bayes_factor("a[high] = a[low]")
    assert_agrees(factor, stats.norm.logpdf(0, 0, 2**0.5) - np.log(density), 0.03)
    assert "Prior on a[high] − a[low]: normal(0, 1.41) on the probit scale" in " ".join(str(factor).split())


def test_every_spelling_of_a_restriction_gives_one_result():
    fit = mk.fit_bayes(two_ht(), simulated_conditions(10), by="load", shared="g")
    texts = ("d[high] = d[low]", "median[d[high]] == median[d[low]]", 'd["high"]=d[ low ]')
    assert len({fit.bayes_factor(text).log for text in texts}) == 1


def test_an_order_of_other_quantities_is_tested_against_no_restriction():
    fit = mk.fit_bayes(two_ht(), simulated_people(20))
    factor = fit.bayes_factor("sigma[d] > sigma[g]")
    assert factor.null == "no restriction"
    assert_agrees(factor, np.log(2 * (fit.draws["sigma[d]"] > fit.draws["sigma[g]"]).mean()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("d[a] = d[c]", "no copy"),
        ("x[a] = x[b]", "no parameter"),
        ("d[a] = d[a]", "the same parameter"),
        ("d[a] = 2 * d[b]", "neither a number nor the median"),
        ("sigma[d[a]] = sigma[d[b]]", "neither a number nor the median"),
        ("d[a] = d[b] < 0.5", "test each kind on its own"),
        ("d[a] = 1", "not inside the range"),
        ("d[a] = 0.2 = 0.3", "both are numbers"),
        ("d[a] = g[a]", "different ranges or links"),
        ("d[a] <", "lacks one of its sides"),
        ("sigma[x] < sigma[d[a]]", "no quantity"),
        ("d[a] = d[b]; difference ~ normal(1, 1)", "can have normal"),
        ("difference ~ normal(0, 1)", "name a slope, an equality or an order"),
    ],
)
def test_a_faulty_hypothesis_is_refused_before_any_sampling(text, message):
    prior = from_prior(two_ht("g < 0.9"), simulated_people(6), by="group")
    with pytest.raises(mk.InputError, match=message):
        prior.check_requests(Requests(bayes_factors=text))


# Leaving out a participant


def exact_loo(yes, population="trait"):
    return -2 * sum(
        exact_log(yes, population) - exact_log(yes[:k] + yes[k + 1 :], population) for k in range(len(yes))
    )


@pytest.mark.parametrize("population", ["trait", "beta"])
def test_loo_by_participant_agrees_with_quadrature(population):
    yes = simulated_successes(0.5)
    table = mk.fit_bayes(binomials("a"), one_probability(yes), population=population).criteria("person")
    assert table.loc["LOO", "deviance"] == pytest.approx(exact_loo(yes, population), abs=0.3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mptkit.TrustWarning")
def test_a_participant_whose_pareto_k_stays_high_is_predicted_by_a_fit_without_them():
    """Either estimate has an SD of about 1 for so extreme a participant, so their means are compared."""
    yes = (17, 18, 18, 17, 19, 18, 17, 18, 0)
    data = one_probability(yes)
    fits = [mk.fit_bayes(binomials("a"), data, population="complete-pooling", seed=k) for k in range(50)]
    with pytest.warns(mk.TrustWarning, match="1 of 9 participants"):
        smoothed = pd.DataFrame(fit.criteria("person", refits=0).loc["LOO"] for fit in fits)
    refitted = pd.DataFrame(fit.criteria("person").loc["LOO"] for fit in fits)
    assert refitted["refitted"].tolist() == smoothed["high_pareto_k"].tolist()
    assert not refitted["high_pareto_k"].any()
    exact = exact_loo(yes, "complete-pooling")
    assert abs(refitted["deviance"].mean() - exact) < abs(smoothed["deviance"].mean() - exact) / 2


def test_a_refit_of_a_population_agrees_with_quadrature():
    yes = (17, 18, 18, 17, 19, 18, 17, 18, 0)
    refitted = mk.fit_bayes(binomials("a"), one_probability(yes)).criteria("person").loc["LOO"]
    assert refitted["refitted"] == 1
    assert refitted["deviance"] == pytest.approx(exact_loo(yes), abs=1)


def test_without_pooling_a_participant_is_predicted_by_the_prior():
    yes = np.array([3, 10, 18])
    table = mk.fit_bayes(binomials("a"), one_probability(yes), population="no-pooling").criteria("person")
    assert table.loc["LOO", "deviance"] == pytest.approx(-2 * betaln(1 + yes, 21 - yes).sum(), abs=0.05)


# Comparing fits


@pytest.fixture(scope="module")
def fits():
    data = one_probability(simulated_successes(0.5))
    return {
        p: mk.fit_bayes(binomials("a"), data, population=p) for p in ("trait", "beta", "complete-pooling")
    }


def test_posterior_probabilities_agree_with_quadrature(fits):
    prior = {"beta": 1, "trait": 2, "complete-pooling": 5}
    odds = pd.Series({p: prior[p] * np.exp(exact_log(simulated_successes(0.5), p)) for p in fits})
    table = mk.compare(fits, prior_probabilities=prior).table
    assert list(table.index) == list(odds.sort_values(ascending=False).index)
    assert ((table["probability"] - odds / odds.sum()).abs() < 4 * table["probability_se"] + 0.001).all()


def test_a_comparison_leaves_out_participants_and_gives_each_bayes_factor(fits):
    comparison = mk.compare(fits)
    assert comparison.unit == "person"
    assert comparison.bayes_factor("trait", "beta").log == fits["trait"].bayes_factor(fits["beta"]).log


def test_fits_of_other_data_are_refused(fits):
    other = mk.fit_bayes(binomials("a"), one_probability([3, 4, 5]), population="complete-pooling")
    with pytest.raises(mk.InputError, match="different data"):
        mk.compare([fits["trait"], other])


def test_a_bayesian_fit_is_not_compared_with_a_classical_one(fits):
    with pytest.raises(mk.InputError, match="all be results of fit_bayes"):
        mk.compare([fits["trait"], mk.fit(binomials("a"), fits["trait"].data)])


def test_crossed_items_are_refused_with_the_reason_and_compared_by_trial():
    trials = mk.read_data(EXAMPLES / "simulated-trials.csv", two_ht(), tree="status", response="outcome")
    crossed, plain = (mk.fit_bayes(two_ht(), trials, formulas=f, draws=100) for f in ("d ~ (1 | word)", ()))
    for job in (
        lambda: crossed.bayes_factor(plain),
        lambda: crossed.criteria("person"),
        lambda: crossed.bayes_factor("g = .5"),
    ):
        with pytest.raises(mk.InputError, match="word make the participants depend on each other"):
            job()
    comparison = mk.compare({"crossed": crossed, "plain": plain})
    assert (comparison.unit, len(comparison.table)) == ("trial", 0)
    assert "crossed has no marginal likelihood" in " ".join(str(comparison).split())


def test_the_commands_give_what_python_gives(tmp_path, capsys):
    files = [str(EXAMPLES / "recognition.eqn"), str(EXAMPLES / "simulated-recognition.csv"), "--by", "age"]
    saved = [str(tmp_path / f"{population}.npz") for population in ("trait", "beta")]
    text = "d[young] = d[old]; difference ~ normal(0, 0.5)"

    def printed(*arguments):
        run([*arguments, "--json"])
        return json.loads(capsys.readouterr().out)

    asked = ["--bayes-factor", text, "--marginal-likelihood", "--leave-out", "person"]
    record = printed("bayes", *files, *asked, "--save", saved[0])
    printed("bayes", *files, "--population", "beta", "--save", saved[1])
    fit = mk.load(saved[0])
    assert record["bayes_factors"][0]["log"] == fit.bayes_factor(text).log
    assert record["marginal_likelihood"]["log"] == fit.marginal_likelihood.log
    assert record["criteria"][2]["deviance"] == fit.criteria("person").loc["LOO", "deviance"]
    at_once = printed("compare", *files, "--population", "trait", "--population", "beta")
    assert at_once["models"] == printed("compare", *saved)["models"]
