"""Hierarchical fits, beside TreeBUGS."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import evidence
import numpy as np
import pandas as pd
from cases import resampled
from timing import alone, command, seconds, show

import mptkit as mk
from mptkit.bayes.chains import CHAINS, Chains
from mptkit.bayes.diagnostics import diagnose
from mptkit.bayes.packing import pack
from mptkit.bayes.sampler import max_leapfrog_steps
from mptkit.bayes.warm_up import anneal, tune
from mptkit.engine.native import _specialise
from mptkit.hierarchy.build import build
from mptkit.hierarchy.design import HierarchyOptions

SEEDS = range(1, 6)
FACES = ". ~ race + (1 + race | id) + (1 | stim)"


def timed_fit(model, data, **options):
    """From model text and file to the table of estimates."""

    def job():
        _specialise.cache_clear()  # or a run could borrow the machine code of the one before
        posterior = mk.fit_bayes(model(), data(), progress=False, **options)
        return posterior, posterior.estimates

    elapsed, (posterior, table) = seconds(job)
    return {"s": elapsed, "converged": posterior.converged, "table": table}


def summarise(runs):
    """Medians over the seeds. `gap` is the furthest that a seed's mean is from the others', in SDs."""
    times, sizes = np.array([[run["s"], run["table"]["ess"].min()] for run in runs]).T
    means = np.array([run["table"]["mean"] for run in runs])
    gap = (np.abs(means - means.mean(axis=0)) / runs[0]["table"]["sd"].to_numpy()).max()
    return {
        "s": round(np.median(times), 2),
        "slowest": round(times.max(), 2),
        "converged": f"{sum(run['converged'] for run in runs)}/{len(runs)}",
        "gap": round(gap, 2),
        "ESS": round(np.median(sizes)),
        "ESS/s": round(np.median(sizes / times), 1),
    }


def ours(case, population):
    mk.fit_bayes(case.model(), case.data, max_sweeps=20, progress=False)
    return summarise([timed_fit(case.model, lambda: case.data, population=population, seed=s) for s in SEEDS])


def beside_treebugs(case, population, peers, quick):
    """TreeBUGS' draws get the same diagnostics as ours."""
    row = {"case": case.name, "population": population} | alone(ours, case, population)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "draws.csv")
        result = None if quick else peers.run("TreeBUGS", population, case.name, DRAWS=str(path))
        if result:
            theirs = diagnose(pd.read_csv(path).to_numpy(), chains=2)
            row |= {
                "TreeBUGS s": round(result["seconds"], 1),
                "its ESS": round(theirs.ess.min()),
                "its R-hat": round(theirs.rhat.max(), 2),
                "time ratio": round(result["seconds"] / row["s"]),
                "ESS/s ratio": round(row["ESS/s"] * result["seconds"] / theirs.ess.min()),
            }
    return row


def faces(folder):
    def model():
        return mk.read_model(folder / "model.eqn")

    def data():
        return mk.read_data(folder / "trials.csv", model(), tree="type", response="resp")

    return summarise([timed_fit(model, data, formulas=FACES, seed=seed) for seed in SEEDS[:3]])


def sweeps(case, people):
    """One chain's sweep on one thread, after the usual warm-up."""
    model = case.model()
    design = build(model, resampled(case, people), HierarchyOptions())
    with ThreadPoolExecutor(CHAINS) as pool:
        team = Chains(design, pack(design), np.random.SeedSequence(0), pool, lambda *_: None)
        anneal(team, team.members, 125)
        tune(team, 250, max_leapfrog_steps(design))
    runner = team.members[0]
    elapsed = seconds(lambda: runner.advance(0, 100), 5)[0] / 100
    return {"people": people, "ms": f"{1e3 * elapsed:.2f}", "µs a person": f"{1e6 * elapsed / people:.2f}"}


def whole_process(case):
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.eqn")
        model.write_text(case.text)
        where = [word for text in case.where for word in ("--where", text)]
        arguments = ["bayes", model, case.data, *where]
        first, later = (command(arguments, repeats, NUMBA_CACHE_DIR=folder)["s"] for repeats in (1, 5))
    return [{"first run, s": f"{first:.1f}", "later runs, s": f"{later:.2f}"}]


def run(demo, cases, peers, quick):
    show(f"mptkit bayes on {cases[0].name}, as a whole process", whole_process(cases[0]))
    mk.fit_bayes(demo.model(), demo.data, max_sweeps=20, progress=False)
    jobs = [(cases[0], "beta"), *((case, "trait") for case in cases)]
    rows = [beside_treebugs(case, kind, peers, quick and case is not cases[0]) for case, kind in jobs]
    show(f"Hierarchical fits, from {len(SEEDS)} seeds", rows)
    folder = cases[0].data.parents[1] / "faces-2013"
    if folder.is_dir():
        show(f"faces-2013: {FACES}", [alone(faces, folder)])
    show(f"A sweep, with people resampled from {cases[-1].name}", [sweeps(cases[-1], n) for n in (459, 4590)])
    evidence.run(cases[0].data.parents[2], quick)
