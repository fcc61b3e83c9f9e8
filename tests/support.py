"""Models and data that several test files use."""

import json
from pathlib import Path

import numpy as np
import pytest

import mptkit as mk

TWO_HT = """\
old hit  d
old hit  (1-d)*g
old miss (1-d)*(1-g)
new fa   (1-d)*g
new cr   d
new cr   (1-d)*(1-g)
"""

PAIR_CLUSTERING = """\
pairs   adjacent c*r
pairs   apart    (1-c)*u*u
pairs   one      2*(1-c)*u*(1-u)
pairs   neither  c*(1-r) + (1-c)*(1-u)^2
singles recalled a
singles lost     1-a
"""

SHARED = Path(__file__).parents[2] / "shared"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the reference cases are not beside the checkout"
)


def two_ht(*restrictions):
    return mk.Model.parse(TWO_HT).restrict(*restrictions)


def recognition(*counts):
    return dict(zip(["hit", "miss", "fa", "cr"], counts, strict=True))


def binomials(*names):
    """One tree for each parameter, with the categories `a.yes` and `a.no`."""
    return mk.Model.from_trees({name: (name, f"{name}.yes", f"{name}.no") for name in names})


def successes(n=100, **yes):
    return {f"{name}.{k}": v for name, y in yes.items() for k, v in (("yes", y), ("no", n - y))}


def values(fit):
    return fit.estimates["estimate"].to_dict()


def case(name):
    """A reference case's restricted model, and the path of its data."""
    where = json.loads((SHARED / "cases/cases.json").read_text())[name]["where"]
    return mk.read_model(SHARED / "cases" / name / "model.eqn").restrict(
        where
    ), SHARED / "cases" / name / "data.csv"


def random_trees(rng, parameters=4, trees=3, depth=3):
    """A random binary processing-tree model, as nested forks."""

    def node(tree, levels):
        if levels == 0 or (levels < depth and rng.random() < 0.2):
            return f"{tree}.{rng.integers(4)}"
        return (f"p{rng.integers(parameters)}", node(tree, levels - 1), node(tree, levels - 1))

    return mk.Model.from_trees({f"t{t}": node(f"t{t}", depth) for t in range(trees)})


def simulate(model, point, n, rng, rows=None):
    """Simulated counts with n trials in each tree: one for each category, or a column of them."""
    p, counts = model.probabilities(point), {}
    names = iter(model.categories)
    for tree in model.spec.trees:
        own = [next(names) for _ in tree.categories]
        shares = np.array([p[name] for name in own])
        counts |= dict(zip(own, rng.multinomial(n, shares / shares.sum(), rows).T.tolist(), strict=True))
    return counts


def log_likelihood(model, point, counts):
    """By the NumPy evaluator, apart from the engine."""
    p = model.probabilities(point)
    return sum(n * np.log(max(p[name], 1e-300)) for name, n in counts.items() if n)
