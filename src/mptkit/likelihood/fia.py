"""The penalty of the Fisher information approximation: log ∫ √det(I/2π), with I for all of a row's trials."""

import math
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Bools, Floats, Ints, batches
from mptkit.engine.search import Options
from mptkit.engine.threads import run_slices
from mptkit.likelihood.complexity import Estimate
from mptkit.likelihood.part import Part
from mptkit.likelihood.plan import Plan
from mptkit.likelihood.volume import Volume

PRECISION = 0.002
_COPIES = 12  # of the quasi-random points, each with a random digital shift; their scatter is the error
_MOST = 2**26  # draws times dimensions
_BITS = 30


class Integrator:
    def __init__(self, part: Part, tree_of: list[int], options: Options) -> None:
        self._volume, self._threads = Volume(part, tree_of, options.threads), options.threads

    def __call__(self, totals: Floats, precision: float, rng: np.random.Generator) -> Estimate:
        from scipy.stats import qmc  # half a second to import

        volume, size = self._volume, self._volume.size
        volume.adapt(totals, 0.0, rng)
        sobol = qmc.Sobol(size, bits=_BITS, seed=int(rng.integers(2**63)))
        shifts = rng.integers(2**_BITS, size=(_COPIES, 1, size))
        sums, done = np.full(_COPIES, -np.inf), 0
        while True:
            points = (sobol.random(done or 1024) * 2**_BITS).astype(np.int64)
            sums = np.logaddexp(sums, self._log_sums(points, shifts, totals))
            done += len(points)
            shares = np.exp(sums - sums.max()) if np.isfinite(sums.max()) else np.full(_COPIES, np.nan)
            se = float(shares.std(ddof=1) / shares.mean() / math.sqrt(_COPIES))
            if se <= precision or 2 * done * _COPIES * size > _MOST * np.clip(PRECISION / precision, 1, 16):
                penalty = sums.max() + np.log(shares.mean() / done) - size / 2 * math.log(2 * math.pi)
                return Estimate(float(penalty), se, done * _COPIES, se <= precision)

    def _log_sums(self, points: Ints, shifts: Ints, totals: Floats) -> Floats:
        """Of the weights, for each shifted copy of the points."""
        sums = np.full(len(shifts), -np.inf)

        def work(first: int, stop: int) -> None:
            for copy, batch in product(range(first, stop), batches(len(points), 16 * points.shape[1])):
                logs = self._volume.weigh((points[batch] ^ shifts[copy]) * 2.0**-_BITS, totals, 0.0).logs
                if np.isfinite(top := logs.max()):
                    sums[copy] = np.logaddexp(sums[copy], top + np.log(np.exp(logs - top).sum()))

        run_slices(work, len(shifts), len(points) * self._volume.cost, 1, self._threads)
        return sums


class Rival(NamedTuple):
    """A model's penalty and number of parameters, for each row."""

    penalty: Floats
    size: Ints


def saturated(plan: Plan, totals: Floats, possible: Bools) -> Rival:
    """In closed form, over the categories that the model allows."""
    from scipy.special import gammaln

    k = np.maximum(plan.totals(possible.astype(float)), 1)
    each = (
        (k - 1) / 2 * np.log(np.maximum(totals, 1e-300) / (2 * np.pi))
        + k / 2 * np.log(np.pi)
        - gammaln(k / 2)
    )
    return Rival(each.sum(axis=1), (k - 1).sum(axis=1).astype(np.int64))


def minimum_n(rivals: list[Rival], n: Floats) -> Floats:
    """The N above which a model with more parameters always has the larger penalty, with the trees' shares
    as they are (Heck, Moshagen & Erdfelder, 2014)."""
    result = np.zeros(len(n))
    for one, other in combinations(rivals, 2):
        gap = np.where(one.size == other.size, np.nan, one.size - other.size)
        with np.errstate(over="ignore"):
            result = np.fmax(result, n * np.exp(2 * (other.penalty - one.penalty) / gap))
    return result
