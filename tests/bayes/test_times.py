"""Hierarchical fits with continuous measures, against SciPy's distributions and known truths."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from calibration import ALPHA, SCENARIOS_WITH_TIMES, p_values, ranks
from scipy import special, stats
from support import from_prior, two_ht

import mptkit as mk
from mptkit.bayes.chains import Chain
from mptkit.bayes.packing import pack
from mptkit.hierarchy.build import build
from mptkit.hierarchy.design import Draws, HierarchyOptions
from mptkit.hierarchy.trial_model import TrialModel

pytestmark = pytest.mark.filterwarnings("ignore:Not converged")

STORED = Path(__file__).parents[1] / "stored"
SHAPED = two_ht().measure("rt", {"d": "exgauss(mu, sigma, tau_d)", "1-d": "exgauss(mu, sigma, tau_g)"})
STAGED = two_ht().serial("rt").restrict("time_d_no = 0")
VALUES = {"d": 0.55, "g": 0.45, "mu": 500, "sigma": 50, "tau_d": 120, "tau_g": 400}
QUICK = {"draws": 100, "max_sweeps": 100}


def simulate(people=6, trials=80):
    """Simulate ex-Gaussian times with NumPy alone."""
    rng = np.random.default_rng(0)
    person, item = (x.ravel() for x in np.indices((people, trials)))
    old, detected, guessed = item % 2 == 0, rng.random(len(item)) < 0.55, rng.random(len(item)) < 0.45
    category = np.array(["cr", "fa", "miss", "hit"])[2 * old + np.where(detected, old, guessed)]
    rt = rng.normal(rng.normal(500, 40, people)[person], 50) + rng.exponential(np.where(detected, 120, 400))
    labels = {"group": np.where(person % 2, "a", "b"), "load": np.where(item % 4 < 2, "high", "low")}
    return pd.DataFrame({"id": person, "item": item, **labels, "category": category, "rt": rt})


TRIALS = simulate()
PLAIN = TRIALS[["id", "category", "rt"]]
COUNTS = mk.read_data(PLAIN, two_ht(), response="category")


def read(model, trials=TRIALS, **options):
    return mk.read_data(trials, model, **{"units": {"rt": "ms"}} | options)


@cache
def fitted():
    return mk.fit_bayes(SHAPED, read(SHAPED, PLAIN), common=["sigma", "g"], draws=200, max_sweeps=200)


def scipy_log_likelihood(v, category, rt, window=(-np.inf, np.inf)):
    """Each trial's log likelihood. `v` has each parameter's value in each trial."""
    detect, guess = (stats.exponnorm(v[t] / v["sigma"], v["mu"], v["sigma"]) for t in ("tau_d", "tau_g"))
    says_old, is_correct = np.isin(category, ["hit", "fa"]), np.isin(category, ["hit", "cr"])
    guessing = (1 - v["d"]) * np.where(says_old, v["g"], 1 - v["g"])
    inside = [part.cdf(window[1]) - part.cdf(window[0]) for part in (detect, guess)]
    density = is_correct * v["d"] * detect.pdf(rt) + guessing * guess.pdf(rt)
    return np.log(density / (v["d"] * inside[0] + (1 - v["d"]) * inside[1]))


def started(model, data, options):
    """Return a design, a chain at its starting values, and those as a draw."""
    design = build(model, data, options)
    chain = Chain(design, pack(design), np.random.Generator(np.random.SFC64(0)))
    chain.start()
    state = chain.memory.state
    effects = [state.effects[k, : s.stop - s.start] for k, (_, _, s) in enumerate(design.random_effects)]
    return design, chain, Draws(state.coefficients[None].copy(), np.concatenate([[], *effects])[None], 1)


def gradient_by_coefficient(chain):
    """Return the gradient of the log likelihood that an HMC transition leaves if it does not move."""
    chain.memory.tuning.step_size[0] = 0.0
    chain.schedule = chain.schedule._replace(moves=0, leapfrog_steps=1)
    chain.advance(0, 1)
    return chain.memory.scratch.population_gradient.sum(axis=1)


class TestLikelihood:
    @pytest.mark.slow
    @pytest.mark.parametrize("window", [(-np.inf, np.inf), (480, 1400)])
    def test_the_sampler_has_scipys_likelihood(self, window):
        data = read(SHAPED, PLAIN, window={"rt": window} if np.isfinite(window[0]) else None)
        design, chain, draw = started(SHAPED, data, HierarchyOptions())
        kept = PLAIN[PLAIN.rt.between(*window)]
        eta = draw.population[0, :, None] + draw.effects.reshape(len(design.axes), -1)[:, kept.id]
        links = {"d": special.ndtr, "g": special.ndtr, "mu": np.asarray}
        values = {a.name: links.get(a.name, np.exp)(x) for a, x in zip(design.axes, eta, strict=True)}
        expected = scipy_log_likelihood(values, kept.category, kept.rt, window).sum()
        assert chain.log_likelihood() == pytest.approx(expected, abs=1e-7)

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("model", "options"),
        [
            (two_ht().serial("rt"), HierarchyOptions(by=("group",), shared=("g",))),
            (STAGED, HierarchyOptions(by=("load",), formulas=("motor ~ group",))),
            (STAGED, HierarchyOptions(formulas=("time_d_yes ~ load + (1 | item)",))),
            (SHAPED.restrict("tau_d < tau_g"), HierarchyOptions("no-pooling")),
            (SHAPED.restrict("tau_d + mu < 2000"), HierarchyOptions("complete-pooling")),
            *(
                (
                    two_ht().measure("rt", {"d": f"{name}(a, b, t0)", "1-d": f"{name}(a, c, t0)"}),
                    HierarchyOptions(),
                )
                for name in ("lognormal", "wald", "gamma", "weibull")
            ),
        ],
    )
    def test_the_sampler_and_the_summaries_agree_on_the_likelihood_and_its_gradient(self, model, options):
        design, chain, draw = started(model, read(model, window={"rt": (400, 2000)}), options)
        assert chain.log_likelihood() == pytest.approx(
            TrialModel(design).log_likelihood(draw).sum(), abs=1e-7
        )
        for intercept in design.intercepts.values():
            step = 1e-5 * np.outer([1, -1], np.arange(design.n_coefficients) == intercept.span.start)
            moved = Draws(draw.population + step, draw.effects.repeat(2, axis=0), 1)
            up, down = TrialModel(design).log_likelihood(moved).sum(axis=1)
            slope = gradient_by_coefficient(chain)[intercept.span.start]
            assert slope == pytest.approx((up - down) / 2e-5, abs=1e-3)

    def test_counts_need_no_kernel_for_trials(self):
        assert pack(build(two_ht(), COUNTS, HierarchyOptions())).sums is None

    @pytest.mark.slow
    def test_two_measures_give_the_conjugate_posterior_of_their_means(self):
        model = two_ht().measure("rt", "normal(m, 300)").measure("x", "normal(k, 2)")
        trials = PLAIN.assign(x=np.sin(PLAIN.index) - 3)
        priors = ["mu[m] ~ normal(600, 20)", "mu[k] ~ normal(0, 0.1)"]
        table = mk.fit_bayes(model, trials, population="complete-pooling", priors=priors).estimates
        for name, y, sd, mean, width in (("m", trials.rt, 300, 600, 20), ("k", trials.x, 2, 0, 0.1)):
            precision = len(y) / sd**2 + width**-2
            expected = (y.sum() / sd**2 + mean / width**2) / precision
            assert table.loc[name, "mean"] == pytest.approx(expected, abs=0.1 * precision**-0.5)
            assert table.loc[name, "sd"] == pytest.approx(precision**-0.5, rel=0.07)

    @pytest.mark.slow
    @pytest.mark.parametrize("scenario", list(SCENARIOS_WITH_TIMES)[:1])
    def test_true_values_have_uniform_ranks(self, scenario):
        assert p_values(ranks(scenario, replicates=25, draws=20, max_sweeps=40)).min(axis=None) > ALPHA


class TestPriors:
    def test_those_of_rt_mpt_are_converted_from_seconds(self):
        in_seconds = from_prior(STAGED, read(STAGED, PLAIN.assign(rt=PLAIN.rt / 1000), units={"rt": "s"}))
        assert {"mu[time_d_yes] ~ normal(-1.73, 1.28)", "mu[motor] ~ normal(0.5, 0.25)"} < {
            *in_seconds.priors
        }
        expected = {"mu[time_d_yes] ~ normal(5.18, 1.28)", "xi[motor,id] ~ normal(0, 300)"}
        assert expected < set(from_prior(STAGED, read(STAGED)).priors)

    def test_rt_mpt_needs_a_unit_or_priors(self):
        with pytest.raises(mk.InputError, match="needs the unit of rt"):
            from_prior(STAGED, PLAIN)
        priors = ["mu ~ normal(0, 9)", "xi ~ normal(0, 5)"]
        assert "mu[motor] ~ normal(0, 9)" in from_prior(STAGED, PLAIN, priors=priors).priors

    @pytest.mark.parametrize("gap", ["positive gap", "real gap"])
    def test_those_of_a_family_follow_the_scale_of_the_data(self, gap):
        model = two_ht().measure("rt", {"d": "normal(m, s)", "1-d": "normal(m + gap, s)"}).restrict(gap)
        one, other = (from_prior(model, PLAIN.assign(rt=PLAIN.rt * k)).estimates for k in (1, 0.01))
        names = ["median[m]", "median[s]", "median[gap]"]
        assert one.upper[names].tolist() == pytest.approx((100 * other.upper[names]).tolist(), rel=0.02)

    def test_a_unit_beyond_the_range_of_priors_is_refused(self):
        with pytest.raises(mk.InputError, match="another unit"):
            from_prior(SHAPED, PLAIN.assign(rt=PLAIN.rt * 1e6))


class TestIdentification:
    def test_exchangeable_times_are_named_before_sampling(self, monkeypatch):
        monkeypatch.setattr("mptkit.api.fit_bayes.infer", lambda *_: 1 / 0)
        model = two_ht().serial("rt")
        with pytest.warns(mk.TrustWarning, match="time_d_no = 0"), pytest.raises(ZeroDivisionError):
            mk.fit_bayes(model, read(model))

    @pytest.mark.parametrize("population", ["trait", "no-pooling"])
    def test_parameters_that_only_add_up_are_named(self, population):
        model = two_ht().measure("rt", "normal(a + b, s)").restrict("real a, b")
        assert from_prior(model, PLAIN, population=population).unidentified == ("a", "b")

    def test_times_identify_a_tree_that_counts_do_not(self):
        model = mk.Model.parse("old hit d\nold hit (1-d)*g\nold miss (1-d)*(1-g)")
        timed = model.measure("rt", {"d": "exgauss(mu, s, tau_d)", "1-d": "exgauss(mu, s, tau_g)"})
        assert from_prior(timed, PLAIN[PLAIN.category.isin(["hit", "miss"])]).identified


@pytest.mark.slow
class TestResult:
    def test_the_true_values_are_recovered_in_the_unit_of_the_data(self):
        rows = fitted().estimates.loc[[n if n in ("sigma", "g") else f"median[{n}]" for n in VALUES]]
        assert (np.abs(rows["mean"] - list(VALUES.values())) < 3 * rows["sd"]).all()

    def test_waic_is_by_trial_with_the_densities(self):
        draws, axes = fitted().inference.draws, fitted().inference.design.axes
        effects = {
            t.axis: draws.effects[:, s][:, PLAIN.id] for _, t, s in fitted().inference.design.random_effects
        }
        values = {
            a.name: a.link.value(draws.population[:, [k]] + effects.get(k, 0)) for k, a in enumerate(axes)
        }
        logs = scipy_log_likelihood(values, PLAIN.category.to_numpy(), PLAIN.rt.to_numpy())
        expected = -2 * (np.log(np.exp(logs).mean(axis=0)) - logs.var(axis=0, ddof=1)).sum()
        assert fitted().criteria().deviance["WAIC"] == pytest.approx(expected)

    def test_the_checks_accept_the_true_shape(self):
        assert fitted().checks.filter(regex="^rt_.*_p$").loc["all"].min() > 0.05

    def test_the_quantiles_reject_a_wrong_shape_that_has_the_right_means(self):
        model = two_ht().measure("rt", {"d": "normal(m_d, s)", "1-d": "normal(m_g, s)"}).restrict("m_d < m_g")
        wrong = mk.fit_bayes(model, PLAIN, population="complete-pooling", **QUICK)
        assert wrong.checks.loc["all", "rt_q10_p"] < 0.01
        assert any("10% quantiles of rt" in problem for problem in wrong.problems())
        assert fitted().compare(wrong).loc[("LOO", "other"), "difference"] > 50

    def test_the_observed_statistics_are_those_of_each_category(self):
        table = fitted().checks_by_category.observed["all"].unstack().droplevel("measure")
        expected = PLAIN.groupby("category").rt
        assert table["q90"].to_dict() == pytest.approx(expected.quantile(0.9).to_dict())
        assert table["mean"].to_dict() == pytest.approx(expected.mean().to_dict())

    def test_simulated_trials_can_be_fitted(self):
        data = read(SHAPED, fitted().simulate().reset_index(drop=True))
        assert data.totals["hit"] + data.totals["miss"] == len(PLAIN) / 2
        assert data.measures["rt"].mean() == pytest.approx(PLAIN.rt.mean(), rel=0.1)

    def test_every_output_names_the_measure(self):
        assert "Posterior predictive p of rt" in str(fitted())
        assert "ex-Gaussian" in fitted().paragraph()
        assert json.loads(json.dumps(fitted().to_dict(), allow_nan=False))["units"] == {"rt": "ms"}
        assert len(fitted().plot("histograms").axes) == len(fitted().plot("quantiles").axes) == 4

    def test_the_export_to_arviz_has_the_times(self):
        pytest.importorskip("xarray")
        exported = fitted().to_arviz()
        assert exported["observed_data"]["rt"].values.tolist() == PLAIN.rt.tolist()
        assert exported["log_likelihood"]["trials"].sum("person").mean() < -5 * len(PLAIN)

    @pytest.mark.parametrize(
        "ask",
        [
            lambda fit: fit.marginal_likelihood,
            lambda fit: fit.criteria("person"),
            lambda fit: fit.bayes_factor("tau_d = tau_g"),
        ],
    )
    def test_what_needs_an_integral_says_so(self, ask):
        with pytest.raises(mk.InputError, match="counts only, and the model has distributions of rt"):
            ask(fitted())

    def test_fits_of_other_times_or_of_none_are_not_compared(self):
        other = mk.fit_bayes(SHAPED, PLAIN.assign(rt=PLAIN.rt + 1), population="complete-pooling", **QUICK)
        for fit in (other, from_prior(two_ht(), COUNTS)):
            with pytest.raises(mk.InputError, match="different data"):
                fitted().compare(fit)

    def test_threads_do_not_change_the_draws(self):
        one, other = (mk.fit_bayes(STAGED, read(STAGED, PLAIN), max_sweeps=20, jobs=jobs) for jobs in (1, 4))
        assert one.draws.equals(other.draws)

    def test_the_report_has_the_figures_of_the_measure(self, tmp_path):
        mk.write(fitted(), tmp_path / "fit.html")
        assert "predicted quantiles of rt" in (tmp_path / "fit.html").read_text(encoding="utf-8")

    def test_a_recovery_study_fits_the_times(self):
        scenario = mk.Scenario(SHAPED, VALUES, sigma={"mu": 30}, people=4, trials=40)
        study = mk.recover(scenario, method="bayes", replicates=2, max_sweeps=50)
        assert study.parameters.xs("median[mu]", level="parameter")["rmse"].item() < 50


@pytest.mark.slow
class TestSaving:
    def test_a_saved_fit_keeps_its_trials_and_window(self, tmp_path):
        data = read(STAGED, window={"rt": (450, None)})
        fit = mk.fit_bayes(STAGED, data, by="group", formulas="time_d_yes ~ load", max_sweeps=20)
        fit.save(tmp_path / "fit.npz")
        assert mk.load(tmp_path / "fit.npz").to_dict(criteria=True) == fit.to_dict(criteria=True)

    def test_a_stored_file_keeps_its_window(self):
        assert mk.load(STORED / "posterior-2-times.npz").to_dict()["window"] == {"rt": [450, None]}
