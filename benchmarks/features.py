"""Every feature on every workload, through Python and through the command line."""

import json
import tempfile
from pathlib import Path

from timing import alone, command, seconds, show
from workloads import WORKLOADS, Bench

import mptkit as mk


def written(bench, what, name):
    mk.write(what, bench.folder / name, overwrite=True)


def saved(bench, posterior):
    posterior.save(bench.folder / "posterior.npz")
    return mk.load(bench.folder / "posterior.npz").estimates


def alike(bench):
    """The fit's estimates, with a difference to find."""
    return mk.Scenario.from_fit(bench.fit())


def rivals(bench):
    return [bench.model, bench.model.restrict(bench.fixed)]


def nothing(bench):
    return None


# For each: what it starts from, which is not timed, and the job.
FEATURES = {
    "read counts": (nothing, lambda b, _: mk.read_data(b.counts, b.model)),
    "read trials": (nothing, lambda b, _: mk.read_data(b.trials, b.model, tree="tree", response="response")),
    "check": (nothing, lambda b, _: repr(mk.check(b.model))),
    "fit, printed": (nothing, lambda b, _: repr(b.fit())),
    "test": (Bench.fit, lambda b, fit: fit.test(b.hypothesis).p),
    "simulated test": (Bench.fit, lambda b, fit: fit.test(b.order).p),
    "bootstrap": (Bench.fit, lambda b, fit: fit.bootstrap(1000).estimates),
    "bootstrap of people": (Bench.fit, lambda b, fit: repr(fit.bootstrap(1000, kind="participants"))),
    "sweep": (Bench.fit, lambda b, fit: repr(fit.sweep(b.model.free_parameters[0], [0.3, 0.4, 0.5]))),
    "homogeneity": (Bench.fit, lambda b, fit: fit.homogeneity()),
    "split half": (Bench.fit, lambda b, fit: repr(fit.split_half())),
    "FIA": (Bench.fit, lambda b, fit: fit.fia()),
    "NML": (Bench.fit, lambda b, fit: fit.nml()),
    "compare": (nothing, lambda b, _: repr(mk.compare(rivals(b), b.counts))),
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
    "hierarchical": (nothing, lambda b, _: b.posterior().estimates),
    "its checks": (Bench.posterior, lambda b, posterior: repr(posterior)),
    "its people": (Bench.posterior, lambda b, posterior: posterior.people),
    "its criteria": (Bench.posterior, lambda b, posterior: posterior.criteria()),
    "its saving": (Bench.posterior, saved),
    "multiverse": (nothing, lambda b, _: repr(mk.multiverse(b.model, b.counts))),
    "write data": (Bench.fit, lambda b, fit: written(b, fit.data, "counts.xlsx")),
    "diagram": (nothing, lambda b, _: written(b, mk.draw(b.model), "tree.svg")),
    "report": (Bench.fit, lambda b, fit: written(b, fit, "fit.html")),
    "report of each": (Bench.fits, lambda b, fits: written(b, fits, "fits.html")),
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
        "power": ["power", model, "--like", bench.counts, *groups, "--test", bench.hypothesis],
        "bayes": ["bayes", *files],
        "convert": ["convert", *files, "--to", folder / "long.csv", "--layout", "long", "--overwrite"],
        "draw": ["draw", model, "--to", folder / "tree.pdf", "--overwrite"],
    }


def measure(feature, workload, folder):
    """The imports and the cache are loaded first, by the same job on the smallest workload."""
    prepare, job = FEATURES[feature]
    for bench in (
        Bench(WORKLOADS["10"], Path(folder, "10")),
        Bench(WORKLOADS[workload], Path(folder, workload)),
    ):
        start = prepare(bench)
        try:
            elapsed = seconds(lambda: job(bench, start))[0]  # noqa: B023
        except mk.InputError:  # as FIA for parameters without bounds
            return {}
    return {"s": elapsed}


def cell(row):
    return (
        f"{row['s']:.{1 if row['s'] >= 1 else 2 if row['s'] >= 0.01 else 3}f}/{row.get('peak MB', '')}"
        if "s" in row
        else "-"
    )


def run(demo, cases, peers, quick):
    names = [name for name in WORKLOADS if not quick or name != "10,000"]
    with tempfile.TemporaryDirectory() as folder:
        benches = {name: Bench(WORKLOADS[name], Path(folder, name)) for name in names}
        for bench in benches.values():
            bench.folder.mkdir()
            bench.write()
        rows = [
            {"feature": own} | {name: cell(alone(measure, own, name, folder)) for name in names}
            for own in FEATURES
        ]
        show("Every feature in Python (s / peak MB of the process)", rows)
        rows = [
            {"command": own} | {name: cell(command(commands(benches[name])[own])) for name in names}
            for own in commands(benches["10"])
        ]
        show("Whole commands (s / peak MB)", rows)
