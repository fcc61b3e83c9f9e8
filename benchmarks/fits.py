"""Maximum-likelihood fits, beside MPTinR and mpt."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from cases import resampled
from timing import alone, command, seconds, show

import mptkit as mk


def each_row(case, peers, packages):
    """Nothing is kept between repeats but Numba's cache: each parses the text and reads the file."""
    ours, g2 = seconds(lambda: mk.fit_each(case.model(), case.data).g2, 21)
    row = {"case": case.name, "rows": len(g2), "mptkit ms": f"{1000 * ours:.1f}", "missed": case.missed(g2)}
    for package, job in packages.items():
        result = peers.run(package, job, case.name)
        if result:
            row[f"{package} s"] = f"{result['seconds']:.1f}"
            row[f"{package} missed"] = case.missed(result["g2"])
            row[f"{package} ratio"] = f"{result['seconds'] / ours:,.0f}"
    return row


def pooled(case, peers):
    """From model text and summed counts to the printed fit, with its intervals."""
    counts = pd.read_csv(case.data)[list(case.model().categories)].sum().to_dict()
    ours, _ = seconds(lambda: repr(mk.fit(case.model(), counts)), 21)
    row = {"case": case.name, "mptkit ms": f"{1000 * ours:.1f}"}
    if peers.has("MPTinR"):
        with tempfile.TemporaryDirectory() as folder:
            files = Path(folder, "model.eqn"), Path(folder, "counts.csv")
            model = mk.Model.parse(case.text)
            mk.write(model, files[0])
            mk.write(mk.read_data(case.data, model), files[1])
            theirs = peers.json(Path(__file__).with_suffix(".R"), *files, *case.where)
        row |= {"MPTinR ms": f"{1000 * theirs['seconds']:.0f}", "ratio": f"{theirs['seconds'] / ours:.1f}"}
        row["its G² is higher by"] = f"{theirs['g2'] - mk.fit(case.model(), counts).g2:.3f}"
    return row


def whole_process(case, peers):
    where = [word for text in case.where for word in ("--where", text)]
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.eqn")
        model.write_text(case.text)
        arguments = ["fit", model, case.data, *where, "--by", "instruction"]
        first, later = (command(arguments, repeats, NUMBA_CACHE_DIR=folder)["s"] for repeats in (1, 5))
    times = {"mptkit fit, first run": first, "mptkit fit": later}
    if peers.has("MPTinR"):
        times["Rscript with MPTinR"] = seconds(lambda: peers.run("MPTinR", "fit", case.name), 5)[0]
    return [{"command": name, "s": f"{value:.2f}"} for name, value in times.items()]


def many_rows(case, rows):
    data = resampled(case, rows)
    mk.fit_each(case.model(), case.data)
    elapsed, _ = seconds(lambda: mk.fit_each(case.model(), data).g2, 1)
    return {"rows": f"{rows:,}", "s": f"{elapsed:.2f}", "µs a row": f"{1e6 * elapsed / rows:.0f}"}


def joint(case, sample):
    """The reference is the best of a grid over the shared parameter, with each row fitted apart."""
    data = pd.read_csv(case.data).sample(25, random_state=sample)
    shared = case.model().free_parameters[0]
    elapsed, fit = seconds(lambda: mk.fit(case.model(), data, by="id", shared=shared), 1)
    grid = np.linspace(0.01, 0.99, 99).tolist()
    reference = min(mk.fit_each(case.model().restrict(f"{shared} = {x}"), data).g2.sum() for x in grid)
    size = len(fit.model.free_parameters)
    return {
        "parameters": size,
        "s": f"{elapsed:.2f}",
        "G²": f"{fit.g2:.3f}",
        "best on a grid": f"{reference:.3f}",
    }


def run(demo, cases, peers, quick):
    packages = {"MPTinR": "fit"} if quick else {"MPTinR": "fit", "mpt": "fit-mpt"}
    mk.fit_each(demo.model(), demo.data)
    show("Fitting every row, from model text to G²", [each_row(case, peers, packages) for case in cases])
    show("One pooled fit, printed", [pooled(case, peers) for case in cases])
    show("The demo's data, as a whole process", whole_process(demo, peers))
    sizes = [alone(many_rows, cases[-1], rows) for rows in (1000, 10_000, 100_000)]
    show(f"Rows resampled from {cases[-1].name}", sizes)
    show(f"25 rows of {cases[-1].name} in one joint model", [joint(cases[-1], k) for k in range(3)])
