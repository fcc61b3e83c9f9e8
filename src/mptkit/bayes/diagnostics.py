"""MCMC convergence diagnostics: rank-normalised R-hat and effective sample sizes (Vehtari et al., 2021)."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from mptkit.arrays import Bools, Floats, batches

RHAT = 1.01  # a quantity has converged if its R-hat is below this,
ESS = 400  # and its bulk and tail effective sample sizes are at least this


class Diagnostics(NamedTuple):
    """The R-hat and the effective sample sizes of each quantity. Those of a constant are NaN."""

    rhat: Floats
    ess: Floats  # in the bulk
    ess_tail: Floats

    @property
    def failing(self) -> Bools:
        """Whether each quantity has yet to converge."""
        return (self.rhat >= RHAT) | (self.ess < ESS) | (self.ess_tail < ESS)

    @property
    def shortfall(self) -> Floats:
        """About how many times as long the chains must be for each quantity to converge."""
        least = np.fmin(self.ess, self.ess_tail)
        return np.nan_to_num(np.fmax(ESS / least, (self.rhat - 1) / (RHAT - 1)))


def diagnose(draws: Floats, chains: int) -> Diagnostics:
    """Diagnose draws of shape (draws, quantities), in which the chains follow one another."""
    some = batches(draws.shape[1], 2 * len(draws))
    parts = [_diagnose(draws[:, columns].astype(float, copy=False), chains) for columns in some]
    return Diagnostics(*np.hstack([np.empty((3, 0)), *parts]))


def effective_size(halves: Floats) -> Floats:
    """Return each quantity's effective sample size, by Geyer's (1992) initial monotone sequence estimator.

    `halves` has the shape (quantities, half chains, draws), as `split_chains` returns it.
    """
    _, chains, n = halves.shape
    means = halves.mean(axis=2, keepdims=True)
    spectrum = np.fft.rfft((halves - means).astype(np.float32), 2 ** int(np.ceil(np.log2(2 * n))))
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = np.fft.irfft(power)[:, : n - n % 2].astype(float) / n
    within = covariance[:, :1] * n / (n - 1)
    with np.errstate(all="ignore"):
        correlation = 1 - (within - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1))
    correlation[:, 0] = 1
    pairs = correlation[:, ::2] + correlation[:, 1::2]
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    last = np.minimum(2 * kept.sum(axis=1), correlation.shape[1] - 2)
    rest = np.maximum(correlation[np.arange(len(last)), last], 0)
    time = 2 * np.where(kept, np.minimum.accumulate(pairs, axis=1), 0).sum(axis=1) - 1 + rest
    return np.asarray(chains * n / np.maximum(time, 1 / np.log10(chains * n)))


def split_chains(draws: Floats, chains: int) -> Floats:
    """Split each chain in two, which turns (draws, quantities) into (quantities, half chains, draws)."""
    whole = draws.T.reshape(draws.shape[1], chains, -1)
    half = whole.shape[2] // 2
    return np.concatenate([whole[:, :, :half], whole[:, :, -half:]], axis=1)


def _diagnose(draws: Floats, chains: int) -> Floats:
    """Return a row each of R-hat, of the bulk ESS and of the tail ESS."""
    halves = split_chains(np.nan_to_num(draws.astype(float), posinf=1e300, neginf=-1e300), chains)
    flat = halves.reshape(len(halves), -1)
    scores, ordered = _normal_scores(flat)
    size = flat.shape[1]
    median = (ordered[:, (size - 1) // 2] + ordered[:, size // 2])[:, None] / 2
    folded = _normal_scores(np.abs(flat - median))[0]
    rhat = np.fmax(_rhat(scores.reshape(halves.shape)), _rhat(folded.reshape(halves.shape)))
    tails = [halves <= ordered[:, int(level * (size - 1)), None, None] for level in (0.05, 0.95)]
    tail = np.fmin(*(effective_size(inside.astype(np.float32)) for inside in tails))
    result = np.array([rhat, effective_size(scores.reshape(halves.shape)), tail])
    return np.where(ordered[:, 0] < ordered[:, -1], result, np.nan)


def _normal_scores(values: Floats) -> tuple[Floats, Floats]:
    """Return the normal quantile of each value's rank in its row, with ties averaged, and the sorted rows."""
    size = values.shape[1]
    order = values.argsort(axis=1) + size * np.arange(len(values))[:, None]
    ordered = values.ravel()[order]
    begins = np.ones(values.shape, bool)
    begins[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    firsts = np.flatnonzero(begins)
    lengths = np.diff(firsts, append=values.size)
    scores = np.empty(values.size)
    scores[order.ravel()] = np.repeat(_rank_quantiles(size)[2 * (firsts % size) + lengths - 1], lengths)
    return scores.reshape(values.shape), ordered


@lru_cache(maxsize=1)
def _rank_quantiles(size: int) -> Floats:
    """Return Blom's normal scores for the ranks 1, 1.5, 2, and so on up to `size`."""
    return np.asarray(ndtri((np.arange(2, 2 * size + 1) / 2 - 0.375) / (size + 0.25)))


def _rhat(halves: Floats) -> Floats:
    n = halves.shape[2]
    within, between = halves.var(axis=2, ddof=1).mean(axis=1), halves.mean(axis=2).var(axis=1, ddof=1)
    with np.errstate(all="ignore"):
        return np.asarray(np.sqrt((n - 1) / n + between / within))
