"""Marginal likelihoods and LOO by participant, beside JAGS with Warp-III. `bayes.py` runs this as a section.

python benchmarks/evidence.py [SHARED FOLDER] [--quick]
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from cases import load_case, resampled
from peers import Peers
from timing import alone, seconds, show

import mptkit as mk

SEEDS = range(1, 11)
PAIRS = {"formulas": ". ~ C(trial) + (1 | id)", "priors": "slope ~ normal(0, 0.594)", "progress": False}


def pair_clustering(folder):
    """From the files to the marginal likelihood, sampling included. The error is the scatter over seeds."""

    def job(seed):
        model = mk.read_model(folder / "model.eqn")
        data = mk.read_data(
            folder / "data.csv", model, keep={"group": "AlcCtl", "trial": [1, 2]}, within="trial"
        )
        return mk.fit_bayes(model, data, seed=seed, **PAIRS).marginal_likelihood.log

    job(0)  # loads the imports and the compiled code, as R's start-up is left out too
    began = time.process_time()
    times, logs = np.array([seconds(lambda seed=seed: job(seed)) for seed in SEEDS]).T
    cpu = (time.process_time() - began) / len(SEEDS)
    return {"s": np.median(times), "CPU s": cpu, "log": logs.mean(), "SD": logs.std(ddof=1)}


def beside_warp(people):
    """R's error is the scatter of three bridges on one MCMC run, which leaves out that of the run itself."""
    ours = alone(pair_clustering, people / "cases/pairs-2002")
    rows = [{"program": "mptkit"} | ours]
    peers = Peers(people / "peers.R", ["rjags", "bridgesampling"])
    if peers.has("rjags") and (result := peers.run("bridgesampling", "warp", "pairs-2002")):
        logs = result["log_marginal_likelihood"]
        theirs = {
            "s": result["seconds"],
            "CPU s": result["cpu"],
            "log": np.mean(logs),
            "SD": np.std(logs, ddof=1),
        }
        ratios = {"time ratio": result["seconds"] / ours["s"], "CPU ratio": result["cpu"] / ours["CPU s"]}
        rows.append({"program": "JAGS and Warp-III"} | theirs | ratios)
    return pd.DataFrame(rows).round(3).to_dict("records")


def after_sampling(case, times):
    """The case's own participants, or so many times as many that are drawn from them."""
    warnings.simplefilter("ignore", mk.TrustWarning)  # of the runs that are cut short
    model, data = case.model(), pd.read_csv(case.data)
    mk.fit_bayes(model, data.head(8), max_sweeps=250, progress=False).criteria("person", refits=0)
    if times > 1:
        data = resampled(case, times * len(data))
    # A long run matters little to these times, so the large fits are cut short.
    posterior = mk.fit_bayes(model, data, max_sweeps=4000 if times > 1 else None, progress=False)
    began = time.process_time()
    elapsed, found = seconds(lambda: posterior.marginal_likelihood)
    row = {"case": case.name, "participants": len(data), "s": round(elapsed, 2)}
    row |= {
        "CPU s": round(time.process_time() - began, 2),
        "SE": round(found.se, 3),
        "k": round(found.pareto_k, 2),
    }
    elapsed, table = seconds(lambda: posterior.criteria("person", refits=0, progress=False))
    return row | {"LOO s": round(elapsed, 2), "its high k": table["high_pareto_k"].iloc[0]}


def run(shared, quick):
    if not (shared / "people").is_dir():
        print(f"There is no {shared / 'people'}, so marginal likelihoods are not timed.")
        return
    show(
        "The marginal likelihood of the pair-clustering example, sampling included",
        beside_warp(shared / "people"),
    )
    cases = [load_case(shared / "cases", name) for name in ("source-2013", "prospective-2011")]
    rows = [alone(after_sampling, case, times) for case in cases for times in ((1,) if quick else (1, 10))]
    show("A marginal likelihood and LOO by participant, after sampling", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", nargs="?", default="../shared", type=Path)
    parser.add_argument("--quick", action="store_true")
    run(**vars(parser.parse_args()))
