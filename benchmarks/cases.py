"""The models and data that are timed."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import mptkit as mk
from mptkit.studies import prospective

NAMES = ["source-2013", "baserates-2009", "prospective-2011", "ratings-459"]


class Case(NamedTuple):
    name: str
    text: str
    where: list[str]
    data: Path
    best: list[float] | None = None  # the lowest G² known for each row

    def model(self):
        return mk.Model.parse(self.text).restrict(*self.where)

    def missed(self, g2):
        """The rows that are more than 0.001 from their best G², or without a fit."""
        if self.best is None:
            return None
        return int((~(pd.to_numeric(pd.Series(list(g2)), errors="coerce") <= np.add(self.best, 0.001))).sum())


def load_cases(folder, scratch):
    """The demo's case, and those for fitting every row, the largest last."""
    if not (folder / "cases.json").is_file():
        print(f"There are no cases in {folder}, so simulated data stand in.")
        return _simulated(scratch)
    return load_case(folder, "prospective-2004"), [load_case(folder, name) for name in NAMES]


def load_case(folder, name):
    settings, best = (json.loads((folder / file).read_text()) for file in ("cases.json", "best-g2.json"))
    text = (folder / name / "model.eqn").read_text()
    return Case(name, text, settings[name]["where"], folder / name / "data.csv", best.get(name))


def resampled(case, rows):
    table = pd.read_csv(case.data).sample(rows, replace=True, random_state=0).assign(id=range(rows))
    return mk.read_data(table, case.model(), allow="repeats")


def _simulated(scratch):
    fit = prospective.fit()
    text, where = str(mk.catalog.prospective_memory()), list(fit.model.restrictions)
    pd.DataFrame(prospective.COUNTS).to_csv(scratch / "demo.csv", index=False)
    shares = fit.categories["probability"].to_numpy()[:12].reshape(4, 3)
    counts = np.random.default_rng(0).multinomial([8, 8, 116, 116], shares, (200, 4)).reshape(200, 12)
    pd.DataFrame(counts, columns=fit.data.categories).to_csv(scratch / "simulated.csv", index_label="id")
    demo = Case("demo", text, where, scratch / "demo.csv")
    return demo, [demo._replace(name="simulated-200", data=scratch / "simulated.csv")]
