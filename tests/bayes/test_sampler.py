"""The sampler is tested by simulation-based calibration as a whole, and then one update at a time."""

from functools import cache

import numba
import numpy as np
import pandas as pd
import pytest
from calibration import ALPHA, SCENARIOS, features, p_values, ranks, simulated
from scipy import stats

from mptkit.bayes.chains import CHAINS, Chain, Chains
from mptkit.bayes.kernels import algebra
from mptkit.bayes.kernels import state as tables
from mptkit.bayes.kernels.hmc import FOURTH_ORDER, SECOND_ORDER
from mptkit.bayes.packing import pack
from mptkit.bayes.warm_up import _plan_jumps
from mptkit.engine.simd import WIDTH, allocate, store
from mptkit.hierarchy.build import build
from mptkit.hierarchy.design import Draws

MOVES = {
    "random walk": tables.RANDOM_WALK,
    "redraw": tables.REDRAW,
    "mirror": tables.MIRROR,
    "recentre": tables.RECENTRE,
    "spread": tables.CENTRED_SPREAD,
    "stretch": tables.PARTIAL_SCALE,
    "swell": tables.FULL_SCALE,
    "shift": tables.SHIFT,
    "shear": tables.SHEAR,
    "HMC": 0,  # it is switched on by the number of leapfrog steps
    "HMC of the fourth order": 0,
}
USED = {
    "crossed effects": list(MOVES),
    "slopes by participant": ["recentre", "spread", "stretch", "shift", "shear", "HMC"],
    "trait": ["mirror", "spread", "stretch", "swell", "shear", "HMC", "HMC of the fourth order"],
    "uncorrelated": ["spread", "stretch", "HMC"],
    "beta": ["random walk", "redraw", "spread", "stretch", "swell", "shift"],
    "no pooling": ["random walk", "redraw", "mirror"],
    "complete pooling": ["shift", "HMC"],
}


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_true_values_have_uniform_ranks(scenario):
    table = p_values(ranks(scenario, replicates=150, draws=20, max_sweeps=120))
    assert table.min(axis=None) > ALPHA, table


def set_state(chain, design, truth, rng):
    """Set the chain to a draw from the prior, and the slopes' precisions to a draw given that."""
    problem, state = chain.problem, chain.memory.state
    state.coefficients[:] = truth.population[0, : design.n_coefficients]
    squares = state.coefficients**2 * problem.coefficients["precision"]
    for h, (size, shape, rate) in enumerate(problem.scales):
        total = squares[problem.coefficients["scale"] == h].sum()
        state.scales[h] = rng.gamma(shape + size / 2, 1 / (rate + total / 2)) if shape else 1
    for k, (_, _, span) in enumerate(design.random_effects):
        state.effects[k, : span.stop - span.start] = truth.effects[0, span]
    k = 0
    for block in design.blocks:
        size, kind = len(block.terms), block.terms[0].priors[0].kind
        if kind == "xi":
            state.precision[k : k + size, :size] = np.linalg.inv(block.covariance(truth.population)[0])
        elif kind == "alpha":
            state.shapes[k] = truth.population[0, block.entries]
        k += size


def shuffle_terms(chain, rng):
    """Give each block's terms a random order in HMC."""
    firsts = chain.problem.terms["first"]
    chain.memory.tuning.order[:] = np.lexsort((rng.random(len(firsts)), firsts))


@cache
def before_and_after(scenario, replicates=1200, sweeps=24):
    """A true value is a draw from the posterior of its simulated data, and must be so after any move."""
    design = build(*SCENARIOS[scenario]())
    rng = np.random.default_rng(2)
    truths, datasets = simulated(design, replicates, seed=3)
    step = 0.1 / max((fixed.interaction.sd for fixed in design.fixed), default=1)
    population = np.zeros((len(USED[scenario]), replicates, design.n_population))
    effects = np.zeros((len(USED[scenario]), replicates, design.n_effects), np.float32)
    for k, counts in enumerate(datasets):
        chain = Chain(design, pack(design, counts), np.random.Generator(np.random.SFC64(k)))
        chain.start()
        tuning = chain.memory.tuning
        tuning.information[:] = rng.exponential(2, tuning.information.shape)
        tuning.step_size[0] = step
        shuffle_terms(chain, rng)
        for m, move in enumerate(USED[scenario]):
            set_state(chain, design, truths[k : k + 1], rng)
            chain.schedule = chain.schedule._replace(moves=MOVES[move], leapfrog_steps=4 * ("HMC" in move))
            integrator = FOURTH_ORDER if "fourth" in move else SECOND_ORDER
            chain.memory = chain.memory._replace(tuning=tuning._replace(integrator=integrator))
            chain.storage = population[m, k : k + 1], effects[m, k : k + 1]
            chain.advance(0, sweeps, sweeps)
    rounded = Draws(truths.population, truths.effects.astype(np.float32), 1)
    after = {
        move: described(design, Draws(population[m], effects[m], 1), datasets)
        for m, move in enumerate(USED[scenario])
    }
    return described(design, rounded, datasets), after


def described(design, draws, datasets):
    """Return the features, and each block's standardised effects, which must follow their population."""
    columns = features(design, draws, datasets)
    for number, block in enumerate(design.blocks):
        effects = block.effects_in(draws).astype(float)
        if block.terms[0].priors[0].kind == "xi":
            effects = np.linalg.solve(np.linalg.cholesky(block.covariance(draws.population)), effects)
        elif block.terms[0].priors[0].kind == "alpha":
            alpha, beta = draws.population[:, block.entries].T[:, :, None, None]
            effects = stats.beta.cdf(stats.logistic.cdf(effects), alpha, beta) - 0.5
        columns |= {
            f"block {number} mean": effects.mean(axis=(1, 2)),
            f"block {number} square": (effects**2).mean(axis=(1, 2)),
        }
    return pd.DataFrame(columns).astype(np.float32)


@pytest.mark.slow
@pytest.mark.parametrize(("scenario", "move"), [(s, move) for s, moves in USED.items() for move in moves])
def test_each_move_keeps_the_joint_distribution(scenario, move):
    before, after = before_and_after(scenario)
    scores = stats.norm.ppf(pd.concat([before, after[move]]).rank() / (2 * len(before) + 1))
    scores = np.hstack([scores, scores**2])
    change = scores[len(before) :] - scores[: len(before)]
    moved = (np.abs(change) > 0.01).mean(axis=0) > 0.2
    assert moved.any()
    z = change[:, moved].mean(axis=0) / stats.sem(change[:, moved])
    assert np.abs(z).max() < stats.norm.isf(ALPHA / 2 / moved.sum()), np.tile(before.columns, 2)[moved][
        np.abs(z).argmax()
    ]


@pytest.mark.parametrize("integrator", [SECOND_ORDER, FOURTH_ORDER])
@pytest.mark.parametrize("scenario", ["trait", "crossed effects", "logit link", "log and identity links"])
def test_short_steps_conserve_the_energy(scenario, integrator):
    """A wrong gradient would leave HMC valid, but slow. The adapted step size reveals the acceptance rate."""
    design = build(*SCENARIOS[scenario]())
    rng = np.random.Generator(np.random.SFC64(0))
    chain = Chain(design, pack(design), rng)
    chain.memory = chain.memory._replace(tuning=chain.memory.tuning._replace(integrator=integrator))
    chain.schedule = chain.schedule._replace(moves=0, leapfrog_steps=400)
    tuning, factors = chain.memory.tuning, []
    tuning.rate[0] = 0.25
    for _ in range(20):
        chain.start()
        shuffle_terms(chain, rng)
        tuning.step_size[0] = 1e-4
        chain.advance(0, 1)
        factors.append(tuning.step_size[0] / 1e-4)
    assert np.log(factors) + 0.82 == pytest.approx(1, abs=1e-3)


@numba.njit
def fill_with_draws(rng, shape, gammas, normals, lanes):
    for i in range(len(gammas)):
        gammas[i], normals[i] = algebra.gamma(rng, shape), algebra.normal(rng)
    for i in range(len(lanes)):
        store(lanes, i, algebra.normals(rng))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [0.3, 1.0, 40.0])
def test_the_kernels_random_numbers_have_their_distributions(shape):
    gammas, normals, lanes = np.empty(100_000), np.empty(100_000), allocate(20_000)
    fill_with_draws(np.random.default_rng(int(shape)), shape, gammas, normals, lanes)
    assert stats.kstest(gammas, stats.gamma(shape).cdf).pvalue > ALPHA
    assert stats.kstest(normals, "norm").pvalue > ALPHA
    assert stats.kstest(lanes.ravel(), "norm").pvalue > ALPHA
    assert stats.kstest((lanes**2).sum(axis=1), stats.chi2(WIDTH).cdf).pvalue > ALPHA
    assert np.abs(np.corrcoef(lanes.T) - np.eye(WIDTH)).max() < 5 / np.sqrt(len(lanes))


@pytest.mark.parametrize(("draws", "keep"), [(20, slice(0, 12)), (9, slice(1, 12, 2)), (14, slice(3, 12, 4))])
def test_kept_draws_survive_their_move_within_the_store(draws, keep, monkeypatch):
    monkeypatch.setattr("mptkit.arrays.BATCH", 100)
    design = build(*SCENARIOS["trait"]())
    chains = Chains(design, pack(design), np.random.SeedSequence(0), None, None)
    chains.reserve(20)
    chains.make_room(12)
    chains.draws.effects[:] = np.arange(CHAINS * 12)[:, None]
    chains.make_room(draws, keep)
    expected = np.arange(CHAINS * 12).reshape(CHAINS, 12, 1)[:, keep]
    assert (chains.draws.effects.reshape(CHAINS, draws, -1)[:, : expected.shape[1]] == expected).all()


def test_a_jump_that_carries_effects_far_is_favoured_and_none_is_dropped():
    design = build(*SCENARIOS["trait"]())
    chains = Chains(design, pack(design), np.random.SeedSequence(0), None, None)
    tuning = chains.members[0].memory.tuning
    before = tuning.jump_chances.copy()
    tuning.jump_counts[0], tuning.jump_counts[1, 0, 2, 1] = 100, 200
    assert _plan_jumps(chains).tolist() == [True, False, False]
    assert tuning.jump_chances[0, 2, 1] > 0.8
    assert tuning.jump_chances[1:] == pytest.approx(before[1:])
    assert (tuning.jump_chances >= 0.2 * before).all()
    assert tuning.jump_chances.sum(axis=(1, 2)) == pytest.approx(1)
