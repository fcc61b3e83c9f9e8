"""Simulated experiments from catalogue models, in sizes and shapes that the engine was not tuned on."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

import mptkit as mk


class Workload(NamedTuple):
    name: str  # in the catalogue
    people: int
    trials: int  # in each tree
    groups: int = 2
    joint: bool = False  # the groups share a parameter, so that all are one problem
    values: dict | None = None  # the true ones, which are otherwise drawn at random
    sigma: float = 0.3


WORKLOADS = {
    "10": Workload("process-dissociation", 10, 20),
    "100": Workload("conjoint-recognition", 100, 30),
    "1,000": Workload("conjoint-recognition", 1000, 30),
    "10,000": Workload("conjoint-recognition", 10_000, 30),
    "sparse": Workload("quad", 100, 4),
    "few errors": Workload(
        "quad", 1200, 10, values={"AC1": 0.1, "AC2": 0.08, "D": 0.9, "OB": 0.6, "G": 0.55}, sigma=0.4
    ),
    "huge": Workload("cni", 100, 10**7, sigma=0.01),
    "curved": Workload("signal-detection:ratings=6,unequal", 100, 100),
    "joint": Workload("conjoint-recognition", 200, 30, 40, joint=True),
}


class Bench:
    """A workload's files, and the results that some features start from."""

    def __init__(self, workload, folder):
        self.workload, self.folder = workload, Path(folder)
        self.model = mk.read_model(workload.name)
        first, second, *_ = self.model.free_parameters
        self.counts, self.trials = self.folder / "counts.csv", self.folder / "trials.csv"
        self.groups = {"by": "group", "shared": [first] * workload.joint}
        self.hypothesis, self.order = (f"{second}[1] {sign} {second}[2]" for sign in "=<")
        self.fixed = f"{second} = {self._values[second]}"

    def write(self, trials=True):
        self.folder.mkdir()
        self.scenario.simulate(seed=11).to_csv(self.counts, index=False)
        if trials and self.workload.trials < 1000:
            self.scenario.simulate(seed=11, as_trials=True).to_csv(self.trials, index=False)

    @cached_property
    def scenario(self):
        _, people, trials, groups, _, _, sigma = self.workload
        design = {"by": {"group": range(1, groups + 1)}, "shared": self.groups["shared"]}
        return mk.Scenario(
            self.model, self._values, trials=trials, people=people // groups, sigma=sigma, **design
        )

    def fit(self, unit=None):
        return mk.fit(self.model, self.counts, unit=unit, **self.groups)

    def fits(self):
        return mk.fit_each(self.model, self.counts)

    def terms(self, operator):
        """The first two parameters, joined by an operator."""
        return operator.join(self.model.free_parameters[:2])

    def with_covariate(self):
        """A short run, as only the time of what follows it is measured."""
        data = self.scenario.simulate(seed=11).assign(span=lambda table: np.sin(np.arange(len(table))))
        formula = f"{self.terms(' + ')} ~ span"
        return mk.fit_bayes(self.model, data, formulas=formula, max_sweeps=1000, progress=False)

    def sampled(self, link="probit"):
        posterior = mk.fit_bayes(self.model, self.counts, link=link, progress=False)
        _ = posterior.estimates
        return posterior

    def posterior(self):
        return mk.load(self.folder / "posterior.npz")

    @cached_property
    def _values(self):
        if self.workload.values:
            return self.workload.values
        names = self.model.free_parameters
        values = np.random.default_rng(5).uniform(0.3, 0.7, len(names)).round(2)
        return dict(
            zip(names, (np.sort(values) if self.model.restrictions else values).tolist(), strict=True)
        )
