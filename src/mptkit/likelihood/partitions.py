"""Model-based recursive partitioning (Wickelmaier & Zeileis, 2018).

In each node the model is fitted to the pooled counts, and the scores of the rows are tested for a trend over
each covariate. The node is split on the most significant one, where the two children fit best. A row holds
the counts of one participant at one combination of the covariates' values.

The tests differ from the paper's in three ways. A numeric covariate is cut only between distinct values. Its
p-value comes from permutations. And a covariate that varies within participants is tested within them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from mptkit.arrays import Bools, Floats, Ints, batches
from mptkit.engine.montecarlo import Stream
from mptkit.engine.multistart import SearchOptions
from mptkit.engine.permutations import permuted_statistics
from mptkit.engine.threads import WATCHER, Progress
from mptkit.likelihood.pvalues import SequentialPValues, StoppingRule
from mptkit.likelihood.solution import Solution, refit, solve

NUMERIC, ORDERED, FACTOR = "numeric", "ordered", "factor"
BETWEEN, WITHIN = "between", "within"
MAX_LEVELS = 16  # of an unordered factor, all of whose subsets are tried

_TRIMMED = 0.1  # the share of the rows at each end in which a numeric covariate is not tested
_BEYOND_PERMUTATIONS = 1e-7  # If the χ² bound on p is smaller, no permutation would reach the statistic.
_SEARCHED_SPLITS = 8  # The best splits by a local fit get the full search for their optimum.


class Covariate(NamedTuple):
    """A variable on which nodes can be split."""

    name: str
    kind: str
    values: Floats  # each row's number, or the position of its level
    levels: tuple[str, ...] = ()


class Sample(NamedTuple):
    """The rows that are partitioned, which all have trials."""

    counts: Floats
    participant: Ints
    covariates: Sequence[Covariate]


class Rules(NamedTuple):
    """When a node is split, and how its p-values are simulated."""

    alpha: float
    min_size: int  # the fewest rows in a node
    max_depth: float  # the most splits above a leaf
    stopping_rule: StoppingRule
    options: SearchOptions


class InstabilityTest(NamedTuple):
    """A test of whether the parameters change over a covariate, `BETWEEN` participants or `WITHIN` them."""

    covariate: Covariate
    varies: str
    statistic: float
    df: int  # of χ², for a factor or for a single cut
    p: float
    p_method: str
    draws: int
    p_adjusted: float = math.nan


class Split(NamedTuple):
    """The division of a node in two."""

    test: InstabilityTest
    left: Floats  # the covariate's values that go to the first child, ascending
    right: Floats


@dataclass
class Node:
    """A subset of the rows with its fit. Nodes are numbered from 1, each before its children."""

    number: int
    parent: "Node | None"
    depth: int
    rows: Ints
    solution: Solution
    tests: list[InstabilityTest] = field(default_factory=list)
    split: Split | None = None
    children: "list[Node]" = field(default_factory=list)


def grow(sample: Sample, root: Solution, rules: Rules, progress: Progress) -> list[Node]:
    """Split the sample for as long as a covariate is significant. `root` is the fit to all its counts."""
    nodes: list[Node] = []
    waiting = [Node(0, None, 0, np.arange(len(sample.counts)), root)]
    settled = 0  # rows that have reached their leaf
    while waiting:
        progress("Partitioning", settled, len(sample.counts))
        node = waiting.pop()
        nodes.append(node)
        node.number = len(nodes)
        if len(node.rows) >= 2 * rules.min_size and node.depth < rules.max_depth:
            node.tests = _test_node(sample, node, rules)
        # A covariate may be significant and yet leave one child too small wherever it is cut.
        significant = sorted((t for t in node.tests if t.p_adjusted <= rules.alpha), key=_strength)
        node.split = next(filter(None, (_best_split(sample, node, t, rules) for t in significant)), None)
        if node.split is None:
            settled += len(node.rows)
            continue
        goes_left = np.isin(node.split.test.covariate.values[node.rows], node.split.left)
        for rows in (node.rows[goes_left], node.rows[~goes_left]):
            solution = solve(root.compiled, sample.counts[rows].sum(axis=0)[None], rules.options)
            node.children.append(Node(0, node, node.depth + 1, rows, solution))
        waiting += reversed(node.children)
    return nodes


def _strength(test: InstabilityTest) -> tuple[float, float]:
    """Sort by p, and by the standardised statistic where p has underflowed to 0."""
    return test.p, -(test.statistic - test.df) / math.sqrt(test.df)


class _Scores(NamedTuple):
    """Whitened scores that are ready for a test: those of participants, or of rows within participants."""

    values: Floats
    shares: Floats  # of the trials
    sizes: Ints  # the number of the sample's rows in each of these
    block: Ints  # Rows are permuted within blocks.


def _test_node(sample: Sample, node: Node, rules: Rules) -> list[InstabilityTest]:
    """Test each covariate that varies in the node, and adjust the p-values for their number (Šidák)."""
    counts = sample.counts[node.rows]
    _, first_row, participant = np.unique(
        sample.participant[node.rows], return_index=True, return_inverse=True
    )
    scores = _whitened_scores(node.solution, counts, participant)
    tests = []
    for number, covariate in enumerate(sample.covariates):
        values = covariate.values[node.rows]
        by_kind = {BETWEEN: values[first_row]}
        if (values != values[first_row][participant]).any():
            by_kind = {WITHIN: values, BETWEEN: _typical_values(values, participant, covariate.kind)}
        for varies, tested in by_kind.items():
            seed = [rules.options.seed, Stream.PERMUTATIONS, node.number, number, varies == WITHIN]
            if test := _test(covariate, varies, tested, scores[varies], rules, seed):
                tests.append(test)
    return [t._replace(p_adjusted=-math.expm1(len(tests) * math.log1p(-min(t.p, 1 - 1e-16)))) for t in tests]


def _whitened_scores(solution: Solution, counts: Floats, participant: Ints) -> dict[str, _Scores]:
    """Compute the scores of the participants, and those of their rows less the participant's mean."""
    compiled = solution.compiled
    jacobian = np.zeros((counts.shape[1], compiled.size))
    for component in compiled.components:
        local = component.probabilities.jacobian(solution.x[:, component.coordinates])[0]
        jacobian[np.ix_(component.categories, component.coordinates)] = np.where(np.isfinite(local), local, 0)
    p = solution.probabilities[0, :, None]
    jacobian /= np.where(p > 0, p, np.inf)
    information = solution.counts[0] @ jacobian**2
    scores = counts @ (jacobian / np.sqrt(np.where(information > 1e-12, information, np.inf)))

    shares = counts.sum(axis=1) / counts.sum()
    scores -= shares[:, None] * scores.sum(axis=0)  # On a boundary, the scores do not sum to 0.
    sizes, total_shares = np.bincount(participant), np.bincount(participant, shares).astype(float)
    totals = np.zeros((len(sizes), compiled.size))
    np.add.at(totals, participant, scores)
    centred = scores - (shares / total_shares[participant])[:, None] * totals[participant]
    # Centring T rows leaves T − 1 degrees of freedom.
    inflated = centred * np.sqrt(sizes / np.maximum(sizes - 1, 1))[participant, None]
    return {
        BETWEEN: _Scores(totals @ _whitening(totals), total_shares, sizes, np.zeros_like(sizes)),
        WITHIN: _Scores(centred @ _whitening(inflated), shares, np.ones_like(participant), participant),
    }


def _whitening(scores: Floats) -> Floats:
    """Return J^(−1/2) for J = Σ s·s′, with as many columns as the rank of J."""
    variances, directions = np.linalg.eigh(scores.T @ scores)
    kept = variances > 1e-10 * max(variances.max(initial=0), 1)
    return np.asarray(directions[:, kept] / np.sqrt(variances[kept]))


def _typical_values(values: Floats, participant: Ints, kind: str) -> Floats:
    """Give each participant's mean of a covariate, or their most frequent level of a factor."""
    if kind != FACTOR:
        means = np.bincount(participant, values) / np.bincount(participant)
        spread = np.ptp(values)
        return np.asarray(
            ((means - values.min()) / spread).round(9)
        )  # The order of a sum makes no difference.
    frequencies = np.zeros((participant.max() + 1, int(values.max()) + 1))
    np.add.at(frequencies, (participant, values.astype(np.int64)), 1)
    return np.asarray(frequencies.argmax(axis=1), float)


def _test(
    covariate: Covariate, varies: str, values: Floats, scores: _Scores, rules: Rules, seed: list[int]
) -> InstabilityTest | None:
    """Test the scores for a change over the values, or return None if there is nothing to test."""
    order = np.argsort(values, kind="stable")
    ends = np.flatnonzero(np.diff(values[order])) + 1
    rank = scores.values.shape[1]
    is_factor = covariate.kind != NUMERIC
    if not is_factor:
        rows_before, n = scores.sizes[order].cumsum()[ends - 1], scores.sizes.sum()
        least = max(math.ceil(_TRIMMED * n), rules.min_size)
        ends = ends[(rows_before >= least) & (rows_before <= n - least)]
    if not len(ends) or not rank:
        return None
    df, n_maximised = (rank * len(ends), 1) if is_factor else (rank, len(ends))
    if is_factor:
        ends = np.append(ends, len(values))
    sorted_scores = (np.ascontiguousarray(scores.values[order]), scores.shares[order], ends, is_factor)
    members = np.argsort(scores.block[order], kind="stable")
    rng, positions = np.random.default_rng(seed), np.arange(len(order))

    def statistics(blocks: Ints, count: int) -> Floats:
        WATCHER.get()("", 0, 0)
        results = np.empty(count)
        permuted_statistics(*sorted_scores, members, blocks, rng, positions, np.empty(rank), results)
        return results

    statistic = float(statistics(np.zeros(1, np.int64), 1)[0])
    by_chi2 = min(n_maximised * float(chdtrc(df, statistic)), 1.0)
    test = InstabilityTest(
        covariate, varies, statistic, df, by_chi2, "chi2" if is_factor else "chi2 bound", 0
    )
    if (is_factor and varies == BETWEEN) or by_chi2 < _BEYOND_PERMUTATIONS:
        return test
    blocks = np.append(0, np.bincount(scores.block).cumsum())
    p_values = SequentialPValues(rules.stopping_rule, 1)
    for count in _rounds(rules.stopping_rule, len(order)):
        exceeded = statistics(blocks, count) >= statistic * (1 - 1e-9)
        if p_values.add(np.zeros(1, np.int64), exceeded[None])[0]:
            break
    # Where no permutation reached the statistic, only χ² can still tell which covariate is the strongest.
    if not p_values.exceedances[0] and by_chi2 < p_values.p[0]:
        return test._replace(draws=int(p_values.draws[0]))
    return test._replace(p=float(p_values.p[0]), p_method="permutation", draws=int(p_values.draws[0]))


def _rounds(rule: StoppingRule, rows: int) -> Iterator[int]:
    """Divide the permutations into rounds, after each of which they may stop."""
    size = max(min(rule.enough, 2**22 // rows), 1)
    return (min(size, rule.most - done) for done in range(0, rule.most, size))


def _best_split(sample: Sample, node: Node, test: InstabilityTest, rules: Rules) -> Split | None:
    """Find the division of the covariate's values at which the children's log likelihoods sum highest."""
    values, level = np.unique(test.covariate.values[node.rows], return_inverse=True)
    # A last column counts the rows.
    by_level = np.zeros((len(values), sample.counts.shape[1] + 1))
    np.add.at(by_level, level, np.column_stack([sample.counts[node.rows], np.ones(len(level))]))
    if test.covariate.kind == FACTOR:
        subsets = _subsets(len(values))
        left, right = subsets.astype(float) @ by_level, (~subsets).astype(float) @ by_level
    else:
        left, right = by_level.cumsum(axis=0)[:-1], by_level[::-1].cumsum(axis=0)[-2::-1]
    allowed = np.flatnonzero(np.minimum(left[:, -1], right[:, -1]) >= rules.min_size)
    if not len(allowed):
        return None

    def misfit(candidates: Ints, *, thorough: bool) -> Floats:
        counts = np.vstack([left[candidates, :-1], right[candidates, :-1]])
        start = np.broadcast_to(node.solution.x, (len(counts), node.solution.x.shape[1]))
        value, _ = refit(node.solution.compiled, counts, start, rules.options, thorough=thorough)
        return np.asarray(value.reshape(2, -1).sum(axis=0))

    if len(allowed) > _SEARCHED_SPLITS:
        rough = np.concatenate(
            [misfit(allowed[b], thorough=False) for b in batches(len(allowed), left.shape[1])]
        )
        allowed = np.sort(allowed[np.argsort(rough, kind="stable")[:_SEARCHED_SPLITS]])
    best = allowed[misfit(allowed, thorough=True).argmin()] if len(allowed) > 1 else allowed[0]
    goes_left = subsets[best] if test.covariate.kind == FACTOR else np.arange(len(values)) <= best
    return Split(test, values[goes_left], values[~goes_left])


def _subsets(levels: int) -> Bools:
    """List the ways to divide a factor's levels in two, as the subsets that have the first level."""
    codes = 2 * np.arange(2 ** (levels - 1) - 1) + 1
    return np.asarray(codes[:, None] >> np.arange(levels) & 1, bool)
