"""Whether people, or items, have the same response probabilities (Smith & Batchelder, 2008)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Floats, Ints, batches
from mptkit.engine.threads import WATCHER
from mptkit.likelihood.bootstrap import Effort


class Homogeneity(NamedTuple):
    x2: float
    df: int
    p: float  # by permutation; NaN for fractional counts
    p_chi2: float
    draws: int


class _Tree(NamedTuple):
    expected: Floats  # (members with trials, categories that were seen)
    strata: list[tuple[Ints, Floats]]  # some members, with their counts


def homogeneity(
    counts: Floats, member: Ints, stratum: Ints, trees: Sequence[slice], effort: Effort, seed: int
) -> Homogeneity:
    """Pearson's X² of members by categories, summed over trees. Responses are permuted within a stratum."""
    from scipy.special import chdtrc

    tables = [_tree(counts[:, tree], member, stratum) for tree in trees if counts[:, tree].any()]
    tables = [table for table in tables if min(table.expected.shape) > 1]
    df = sum((rows - 1) * (columns - 1) for rows, columns in (table.expected.shape for table in tables))
    x2 = sum(float(_pearson(table, [own[None] for _, own in table.strata])[0]) for table in tables)
    if not df or (counts % 1).any():
        return Homogeneity(x2, df, np.nan, float(chdtrc(df, x2)) if df else np.nan, 0)
    rng, exceeded = np.random.default_rng([seed, 2**32 - 4]), np.empty(0, bool)
    size = max(table.expected.size + sum(own.size for _, own in table.strata) for table in tables)
    while len(exceeded) < effort.most and exceeded.sum() < effort.enough:
        WATCHER.get()("Permuting", len(exceeded), effort.most)
        wanted = next(batches(min(max(effort.enough, len(exceeded)), effort.most - len(exceeded)), size)).stop
        drawn = sum(
            _pearson(table, [_permuted(own, wanted, rng) for _, own in table.strata]) for table in tables
        )
        exceeded = np.append(exceeded, drawn >= x2 * (1 - 1e-12))
    ended = exceeded.sum() >= effort.enough
    draws = int(np.searchsorted(exceeded.cumsum(), effort.enough)) + 1 if ended else len(exceeded)
    p = effort.enough / draws if ended else (exceeded.sum() + 1) / (draws + 1)
    return Homogeneity(x2, df, float(p), float(chdtrc(df, x2)), draws)


def _tree(counts: Floats, member: Ints, stratum: Ints) -> _Tree:
    rows = counts.any(axis=1)
    counts, member = counts[rows][:, counts.any(axis=0)], np.unique(member[rows], return_inverse=True)[1]
    order = np.argsort(stratum[rows], kind="stable")
    strata = []
    for own in np.split(order, np.flatnonzero(np.diff(stratum[rows][order])) + 1):
        members, local = np.unique(member[own], return_inverse=True)
        table = np.zeros((len(members), counts.shape[1]))
        np.add.at(table, local, counts[own])
        strata.append((members, table))
    return _Tree(np.outer(np.bincount(member, counts.sum(axis=1)), counts.sum(axis=0)) / counts.sum(), strata)


def _pearson(tree: _Tree, tables: list[Floats]) -> Floats:
    """`tables` has draws of each stratum's counts."""
    total = np.zeros((len(tables[0]), *tree.expected.shape))
    for (members, _), own in zip(tree.strata, tables, strict=True):
        total[:, members] += own
    return np.asarray(((total - tree.expected) ** 2 / tree.expected).sum(axis=(1, 2)))


def _permuted(table: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Tables with the same margins."""
    from scipy.stats import random_table

    seen, result = table.any(axis=0), np.repeat(table[None], size, axis=0)
    if len(table) > 1 and seen.sum() > 1:
        margins = (table[:, seen].sum(axis=side).astype(np.int64) for side in (1, 0))
        result[:, :, seen] = random_table.rvs(*margins, size=size, random_state=rng)
    return result
