"""Every feature on every workload, through Python and through the command line."""

import gc
import json
import logging
import math
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import alone, command, seconds, show
from workloads import WORKLOADS, Bench

import mptkit as mk

PATIENCE = 240  # seconds, after which a job is given up


def written(bench, what, name):
    mk.write(what, bench.folder / name, overwrite=True)


def saved(bench, posterior):
    posterior.save(bench.folder / "again.npz")
    return mk.load(bench.folder / "again.npz").estimates


def alike(bench):
    """A truth in which the groups differ as their estimates do."""
    return mk.Scenario.from_fit(bench.fit(), sd=0)


def rivals(bench):
    return [bench.model, bench.model.restrict(bench.fixed)]


def mixed_fit(bench):
    return mk.fit_mixed(bench.model, bench.counts)


def two_classes(bench):
    return mk.fit_classes(bench.model, bench.counts, classes=[1, 2])


def with_covariate(bench):
    """The counts in at most eight groups, with a number that explains nothing."""
    table = pd.read_csv(bench.counts)
    return table.assign(group=table["group"] % 8, x=np.random.default_rng(0).normal(size=len(table)))


def drawn(kind, bench, result):
    written(bench, result.plot(kind), "figure.svg")


def with_scores(bench):
    """A posterior, and a simulated score for each participant."""
    posterior = bench.posterior()
    return posterior, {label: math.sin(k) for k, label in enumerate(posterior.data.ids)}


def by_group(bench):
    """Draws from the prior, whose summaries cost what those of a posterior do."""
    return mk.fit_bayes(bench.model, bench.counts, prior_only=True, **bench.groups)


def nothing(bench):
    return None


# For each: what it starts from, which is not timed, and the job. Those that R also does take trials to be
# independent and use a parametric bootstrap, as R does.
FEATURES = {
    "read counts": (nothing, lambda b, _: mk.read_data(b.counts, b.model)),
    "read trials": (nothing, lambda b, _: mk.read_data(b.trials, b.model, tree="tree", response="response")),
    "check": (nothing, lambda b, _: repr(mk.check(b.model))),
    "fit, printed": (nothing, lambda b, _: repr(b.fit(unit="trial"))),
    "fit over participants": (nothing, lambda b, _: repr(b.fit())),
    "test": (Bench.fit, lambda b, fit: fit.test(b.hypothesis).p),
    "simulated test": (Bench.fit, lambda b, fit: fit.test(b.order).p),
    "effects": (Bench.fit, lambda b, fit: fit.effects(simple=True, pairwise=True)),
    "paragraph": (Bench.fit, lambda b, fit: fit.including(mk.Requests(effects=True)).paragraph()),
    "bootstrap": (Bench.fit, lambda b, fit: fit.bootstrap(1000, kind="parametric").estimates),
    "bootstrap of people": (Bench.fit, lambda b, fit: repr(fit.bootstrap(1000, kind="participants"))),
    "sweep": (Bench.fit, lambda b, fit: repr(fit.sweep(b.model.free_parameters[0], [0.3, 0.4, 0.5]))),
    "homogeneity": (Bench.fit, lambda b, fit: fit.homogeneity()),
    "split half": (Bench.fit, lambda b, fit: repr(fit.split_half())),
    "FIA": (Bench.fit, lambda b, fit: fit.fia()),
    "NML": (Bench.fit, lambda b, fit: fit.nml()),
    "compare": (nothing, lambda b, _: repr(mk.compare(rivals(b), b.counts, unit="trial"))),
    "compare over participants": (nothing, lambda b, _: repr(mk.compare(rivals(b), b.counts))),
    "each": (nothing, lambda b, _: b.fits().g2),
    "each: estimates": (Bench.fits, lambda b, fits: fits.parameters),
    "each: intervals": (Bench.fits, lambda b, fits: fits.estimates),
    "each: p": (Bench.fits, lambda b, fits: fits.p),
    "each: summed p": (Bench.fits, lambda b, fits: fits.sum),
    "each: JSON": (nothing, lambda b, _: json.dumps(b.fits().to_dict())),
    "each: compare": (nothing, lambda b, _: repr(mk.compare(rivals(b), b.counts, each=True))),
    "simulate": (nothing, lambda b, _: b.scenario.simulate(10)),
    "required N": (alike, lambda b, truth: mk.power(truth, b.hypothesis, power=0.8, simulate=0)),
    "simulated power": (alike, lambda b, truth: mk.power(truth, b.hypothesis, simulate=2000)),
    "recovery": (alike, lambda b, truth: repr(mk.recover(truth))),
    "hierarchical": (nothing, lambda b, _: b.sampled()),
    "its checks": (Bench.posterior, lambda b, posterior: repr(posterior)),
    "its people": (Bench.posterior, lambda b, posterior: posterior.people),
    "its criteria": (Bench.posterior, lambda b, posterior: posterior.criteria()),
    "its LOO by participant": (Bench.posterior, lambda b, posterior: posterior.criteria("person")),
    "its marginal likelihood": (Bench.posterior, lambda b, posterior: posterior.marginal_likelihood),
    "its Bayes factor": (Bench.posterior, lambda b, posterior: posterior.bayes_factor(b.fixed)),
    "its contrast": (Bench.posterior, lambda b, posterior: posterior.contrast(f"delta = {b.terms(' - ')}")),
    "its effects": (by_group, lambda b, posterior: posterior.effects(pairwise=True)),
    "its functions": (Bench.posterior, lambda b, posterior: repr(posterior.derive(b.terms(" * ")))),
    "its regression": (
        with_scores,
        lambda b, x: repr(x[0].regress(f"score ~ {b.terms(' + ')}", scores=x[1])),
    ),
    "its correlations by group": (with_scores, lambda b, x: x[0].correlate(x[1], by="group")),
    "its means, drawn": (Bench.posterior, partial(drawn, "means")),
    "its checks, drawn": (Bench.posterior, partial(drawn, "checks")),
    "its covariances, drawn": (Bench.posterior, partial(drawn, "covariances")),
    "its curves, drawn": (Bench.with_covariate, partial(drawn, "regression")),
    "means, drawn": (Bench.fit, partial(drawn, "means")),
    "display names": (Bench.fit, lambda b, fit: repr(fit.named({b.model.free_parameters[0]: "First"}))),
    "hierarchical, logit": (nothing, lambda b, _: b.sampled(link="logit")),
    "its saving": (Bench.posterior, saved),
    "marginal maximum": (nothing, lambda b, _: repr(mixed_fit(b))),
    "the same with a test": (nothing, lambda b, _: mixed_fit(b).test(b.fixed)),
    "latent classes": (nothing, lambda b, _: repr(mk.fit_classes(b.model, b.counts, trait=False))),
    "their bootstrap": (two_classes, lambda b, classes: classes.bootstrap()),
    "partition": (with_covariate, lambda b, data: repr(mk.partition(b.model, data, on=["group", "x"]))),
    "multiverse": (nothing, lambda b, _: repr(mk.multiverse(b.model, b.counts))),
    "write data": (Bench.fit, lambda b, fit: written(b, fit.data, "counts.xlsx")),
    "diagram": (nothing, lambda b, _: written(b, mk.draw(b.model), "tree.svg")),
    "report": (Bench.fit, lambda b, fit: written(b, fit, "fit.html")),
    "report in Word": (Bench.fit, lambda b, fit: written(b, fit, "fit.docx")),
    "report of each": (Bench.fits, lambda b, fits: written(b, fits, "fits.html")),
    "Word, hierarchical": (Bench.posterior, lambda b, posterior: written(b, posterior, "bayes.docx")),
    "report, hierarchical": (Bench.posterior, lambda b, posterior: written(b, posterior, "bayes.html")),
}


def commands(bench):
    model, folder = bench.workload.name, bench.folder
    files, groups = (
        [model, bench.counts],
        ["--by", "group", *(f"--shared={x}" for x in bench.groups["shared"])],
    )
    return {
        "--help": ["--help"],
        "check": ["check", model],
        "fit --test": ["fit", *files, *groups, "--test", bench.hypothesis],
        "fit --report": ["fit", *files, *groups, "--report", folder / "fit.html"],
        "fit --each": ["fit", *files, "--each"],
        "compare": ["compare", *files, "--variant", bench.fixed],
        "power": [
            "power",
            model,
            "--like",
            bench.counts,
            *groups,
            "--test",
            bench.hypothesis,
            "--simulate=0",
        ],
        "bayes": ["bayes", *files],
        "classes": ["classes", *files, "--no-trait"],
        "convert": ["convert", *files, "--to", folder / "long.csv", "--layout", "long", "--overwrite"],
        "draw": ["draw", model, "--to", folder / "tree.pdf", "--overwrite"],
    }


def measure(feature, workload, folder):
    """The imports and the cache are loaded first, by the same job on the smallest workload."""
    logging.disable(logging.WARNING)
    prepare, job = FEATURES[feature]
    for name in ("10", workload):
        bench = Bench(WORKLOADS[name], Path(folder, name))
        start = prepare(bench)
        gc.collect()  # as R's system.time does; the first collection after the imports takes 0.1 s
        try:
            with mk.watch(partial(until, time.monotonic() + PATIENCE)):
                elapsed, result = seconds(partial(job, bench, start))
        except mk.InputError:  # as FIA for parameters without bounds
            return {}
        except TimeoutError:
            return {"s": math.inf}
        if feature == "hierarchical":
            result.save(bench.folder / "posterior.npz")
    return {"s": elapsed}


def until(deadline, *progress):
    if time.monotonic() > deadline:
        raise TimeoutError


def cell(row):
    if not 0 < row.get("s", 0) < math.inf:
        return f"> {PATIENCE}" if "s" in row else "-"
    rounded = float(f"{row['s']:.2g}")
    return f"{rounded:g} ({row.get('peak MB', '?')})"


def r_seconds(bench, peers):
    if not (peers.has("MPTinR") and peers.has("TreeBUGS")):
        return {}
    files = bench.folder / "r.eqn", bench.folder / "r.csv"
    mk.write(bench.model, files[0])
    mk.write(mk.read_data(bench.counts, bench.model), files[1])
    return peers.json(Path(__file__).with_suffix(".R"), *files, bench.fixed)


def run(names, peers, quick):
    names = names or [name for name in WORKLOADS if not quick or name not in ("10,000", "joint")]
    with tempfile.TemporaryDirectory() as folder:
        benches = {name: Bench(WORKLOADS[name], Path(folder, name)) for name in [*names, "10", "100"]}
        for bench in benches.values():
            bench.write()
        theirs, rows = r_seconds(benches["100"], peers) if "100" in names else {}, []
        for feature in FEATURES:
            ours = {name: alone(measure, feature, name, folder) for name in names}
            ratio = {"ratio": f"{theirs[feature] / ours['100']['s']:,.1f}"} if feature in theirs else {}
            rows.append({"feature": feature} | {name: cell(timing) for name, timing in ours.items()} | ratio)
        for line in commands(benches["10"]):
            ours = {name: cell(command(commands(benches[name])[line])) for name in names}
            rows.append({"feature": f"mptkit {line}"} | ours)
        show("Every feature: seconds (peak MB of the process), and the ratio to R for 100 people", rows)
