"""Times the slowest jobs beside an earlier commit, and hierarchical fits of ten times as many participants.

The jobs use only the public interface, so that both versions can run them, each in a process of its own.
"""

import io
import json
import logging
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

from cases import load_case
from timing import alone, command, seconds, show
from workloads import WORKLOADS, Bench

import mptkit as mk

ROOT = Path(__file__).parents[1]
FACES = ". ~ race + (1 + race | id) + (1 | stim)"
BENCHES = {
    "joint": WORKLOADS["joint"],
    "large joint": WORKLOADS["joint"]._replace(people=960, groups=192),
    **{name: WORKLOADS[name] for name in ("10", "1,000", "10,000", "few errors")},
}


def sampled(model, data, seeds=3, **options):
    """The median time of a fit over some seeds. All must converge."""
    mk.fit_bayes(model, data, max_sweeps=20, progress=False, **options)

    def job(seed):
        posterior = mk.fit_bayes(model, data, progress=False, seed=seed, **options)
        _ = posterior.estimates
        return posterior.converged

    times, converged = zip(*(seconds(lambda k=k: job(k + 1)) for k in range(seeds)), strict=True)
    return {"s": statistics.median(times), "converged": f"{sum(converged)}/{seeds}"}


def prospective(bench, cases):
    case = load_case(cases, "prospective-2011")
    return sampled(case.model(), case.data, 5)


def faces(bench, cases):
    model = mk.read_model(cases / "faces-2013/model.eqn")
    data = mk.read_data(cases / "faces-2013/trials.csv", model, tree="type", response="resp")
    return sampled(model, data, formulas=FACES)


def hierarchical(bench, cases):
    return sampled(bench.model, bench.counts)


def first_fit(bench, cases):
    """A whole process, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        return {"s": command(["bayes", bench.workload.name, bench.counts], NUMBA_CACHE_DIR=cache)["s"]}


def by_trials():
    """The options for the classical analysis, which is the only one that early versions have."""
    return {"unit": "trial"} if hasattr(mk.Fit, "unit") else {}


def joint_fit(bench):
    return mk.fit(bench.model, bench.counts, **bench.groups, **by_trials())


def intervals(bench, cases):
    _ = joint_fit(Bench(BENCHES["joint"], bench.folder.parent / "joint")).estimates
    fits = iter([joint_fit(bench) for _ in range(5 if bench.workload.groups < 100 else 1)])
    return {"s": statistics.median(seconds(lambda fit=fit: fit.estimates)[0] for fit in fits)}


def alike(bench):
    return mk.Scenario.from_fit(joint_fit(bench), **({"sd": 0} if by_trials() else {}))


def power(bench, cases):
    truth = alike(bench)
    mk.power(truth, bench.hypothesis, simulate=100, **by_trials())
    return {"s": seconds(lambda: mk.power(truth, bench.hypothesis, simulate=2000, **by_trials()))[0]}


def recovery(bench, cases):
    truth = alike(bench)
    mk.recover(truth, replicates=10, **by_trials())
    return {"s": seconds(lambda: repr(mk.recover(truth, **by_trials())))[0]}


# For each: the job, and its workload. The jobs without one need the public data sets.
JOBS = {
    "the first hierarchical fit": (first_fit, "10"),
    "prospective-2011": (prospective, None),
    "faces-2013": (faces, None),
    "1,200 participants with few errors": (hierarchical, "few errors"),
    "intervals of 201 joint parameters": (intervals, "joint"),
    "intervals of 961 joint parameters": (intervals, "large joint"),
    "their simulated power, 201": (power, "joint"),
    "their recovery, 201": (recovery, "joint"),
}


def under(source, *arguments):
    line = [sys.executable, __file__, *arguments]
    result = subprocess.run(line, stdout=subprocess.PIPE, check=True, env=os.environ | {"PYTHONPATH": source})
    return json.loads(result.stdout)


def beside(commit, folder, cases):
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        print(f"The commit {commit} is not in this repository, so mptkit is not timed beside it.")
        return
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    rows = []
    for name, (_, workload) in JOBS.items():
        if workload or (cases / "faces-2013").is_dir():
            then, now = (under(str(root / "src"), name, folder, cases) for root in (folder, ROOT))
            row = {"job": name, "s": f"{now['s']:.3g}", "then, s": f"{then['s']:.3g}"}
            converged = {"converged": now.get("converged"), "then": then.get("converged")}
            rows.append(row | {"ratio": f"{then['s'] / now['s']:.1f}"} | converged)
    show(f"Beside {commit}", rows)


def growth(job, name, folder):
    logging.disable(logging.WARNING)
    small, bench = (Bench(BENCHES[size], folder / size) for size in ("10", name))
    if job == "hierarchical":
        return {"s": sampled(bench.model, bench.counts, 3)["s"]}
    mk.multiverse(small.model, small.counts)
    return {"s": seconds(lambda: repr(mk.multiverse(bench.model, bench.counts)))[0]}


def run(commit, cases):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, workload in BENCHES.items():
            Bench(workload, folder / name).write(trials=False)
        beside(commit, folder, cases)
        rows = []
        for job in ("hierarchical", "multiverse"):
            few, many = (alone(growth, job, name, folder) for name in ("1,000", "10,000"))
            times = {"1,000, s": f"{few['s']:.1f}", "10,000, s": f"{many['s']:.1f}"}
            rows.append(
                {"job": job, **times, "ratio": f"{many['s'] / few['s']:.1f}", "peak MB": many.get("peak MB")}
            )
        show("Ten times as many participants", rows)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    name, folder, cases = sys.argv[1:]
    job, workload = JOBS[name]
    print(json.dumps(job(workload and Bench(BENCHES[workload], Path(folder, workload)), Path(cases))))
