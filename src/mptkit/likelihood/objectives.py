"""What a fit minimises: a member of Cressie and Read's (1984) family of divergences, or least squares.

An objective is a sum of one term for each category. Its `value` on the engine, plus an offset that
depends on the counts alone, is half the statistic times `scale`.
"""

import math
from collections.abc import Container
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mptkit.arrays import Floats
from mptkit.engine import graph as op
from mptkit.engine.graph import ZERO, Graph
from mptkit.errors import InputError, unknown


@dataclass(frozen=True)
class Divergence:
    """The power divergence 2/(λ(λ+1)) · Σ n·((n/expected)^λ − 1): G² at λ = 0, and X² at λ = 1."""

    power: float
    scale: ClassVar[float] = 1.0

    @property
    def name(self) -> str:
        return "likelihood" if self.power == 0 else f"Cressie-Read divergence with lambda = {self.power:.4g}"

    def terms(
        self, graph: Graph, probabilities: list[int], nonnegative: Container[int] = ()
    ) -> tuple[list[int], list[int]]:
        """Add the objective to a graph. Return its input nodes, and the terms of which it is the sum.

        `nonnegative` has nodes that are known to be so, which can make the terms simpler.
        """
        weights = graph.inputs(len(probabilities))
        if self.power == 0:
            return weights, _weighted_logs(graph, weights, probabilities, nonnegative)
        safe = [graph.guard(weight, p) for weight, p in zip(weights, probabilities, strict=True)]
        if self.power == -1:
            observed = graph.inputs(len(probabilities))
            ratios = [
                graph.div(p, graph.guard(w, o)) for w, p, o in zip(weights, safe, observed, strict=True)
            ]
            shapes = [graph.mul(p, graph.apply(op.LOG, ratio)) for p, ratio in zip(safe, ratios, strict=True)]
            return [*weights, *observed], list(map(graph.mul, weights, shapes))
        exponent = graph.constant(-self.power)
        shapes = [graph.power(p, exponent) for p in safe]
        return weights, list(map(graph.mul, weights, shapes))

    def data(self, counts: Floats, totals: Floats) -> Floats:
        """Return the values of the input nodes of `terms`, for each row of counts."""
        if self.power == 0:
            return -counts
        observed = _proportions(counts, totals)
        if self.power == -1:
            return np.hstack([totals * (counts > 0), observed])
        return counts * observed**self.power / (self.power * (self.power + 1))

    def offset(self, counts: Floats, totals: Floats) -> Floats:
        """Return the part of half the statistic that does not depend on the parameters."""
        if self.power == 0:
            return np.asarray((counts * np.log(_proportions(counts, totals))).sum(axis=1))
        offset = -counts.sum(axis=1) / (self.power * (self.power + 1)) if self.power != -1 else 0.0
        return np.where((self.power <= -1) & ((counts == 0) & (totals > 0)).any(axis=1), np.inf, offset)


@dataclass(frozen=True)
class LeastSquares:
    """The sum of (observed − predicted)² over the proportions in all trees that have data.

    Its methods mean what those of `Divergence` do.
    """

    name: ClassVar[str] = "least squares"
    scale: ClassVar[float] = 1000.0  # to the size of a likelihood, for which the tolerances are set

    def terms(
        self, graph: Graph, probabilities: list[int], nonnegative: Container[int] = ()
    ) -> tuple[list[int], list[int]]:
        weights, observed = graph.inputs(len(probabilities)), graph.inputs(len(probabilities))
        triples = zip(weights, probabilities, observed, strict=True)
        squares = [graph.quadratic_penalty(weight, graph.sub(p, o)) for weight, p, o in triples]
        return [*weights, *observed], squares

    def data(self, counts: Floats, totals: Floats) -> Floats:
        return np.hstack([self.scale * (totals > 0), _proportions(counts, totals) * (counts > 0)])

    def offset(self, counts: Floats, totals: Floats) -> Floats:
        return np.zeros(len(counts))


Objective = Divergence | LeastSquares
LIKELIHOOD = Divergence(0.0)

_NAMED: dict[str, Objective] = {
    "likelihood": LIKELIHOOD,
    "least-squares": LeastSquares(),
    "pearson": Divergence(1.0),
    "cressie-read": Divergence(2 / 3),
}


def choose_objective(choice: str | float) -> Objective:
    """Return the objective with this name, or the power divergence with this λ."""
    name = str(choice).lower().replace("_", "-").replace(" ", "-")
    if name in _NAMED:
        return _NAMED[name]
    try:
        power = float(choice)
    except (TypeError, ValueError):
        raise InputError(f"{unknown('objective', str(choice), _NAMED)}, or a number for lambda") from None
    if not math.isfinite(power) or abs(power) > 10:
        raise InputError(f"lambda must be between -10 and 10, not {choice}")
    # So near a limit, the general formula would lose more digits than it gains.
    return Divergence(next((limit for limit in (0.0, -1.0) if abs(power - limit) < 1e-6), power))


def _weighted_logs(
    graph: Graph, weights: list[int], probabilities: list[int], nonnegative: Container[int]
) -> list[int]:
    """Return terms that add up to Σ weight · log(probability).

    The log of a product is a sum of logs. So a factor that cannot be negative gets a term of its own, with
    the weights of all categories that have it. Such a term adds nothing off the Hessian's diagonal, which
    saves most in a deep tree.
    """
    weight_of: dict[int, int] = {}
    for weight, probability in zip(weights, probabilities, strict=True):
        factors, others = graph.factors_among(probability, nonnegative)
        if others:
            factors.append(graph.product(others) if factors else probability)
        for factor in factors:
            weight_of[factor] = graph.add(weight_of.get(factor, ZERO), weight)
    return [graph.mul(w, graph.apply(op.LOG, graph.guard(w, factor))) for factor, w in weight_of.items()]


def _proportions(counts: Floats, totals: Floats) -> Floats:
    """Return the observed proportions, with 1 in place of 0 so that logs and powers are safe."""
    return np.asarray(np.divide(counts, totals, out=np.ones(counts.shape), where=counts > 0))
