"""Checks of whether a pooled fit can be relied on, by refitting the model or rearranging the data.

- A sensitivity analysis, and the profile likelihood: how the fit changes with one parameter's value.
- The split-half test: whether two random halves of the participants have the same parameters.
- The permutation test of the homogeneity of participants or items (Smith & Batchelder, 2008).
- Jackknife confidence intervals for functions of the participants' mean estimates.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Floats, Ints, batches
from mptkit.data.counts import Counts
from mptkit.data.participants import Participants, Pooled, find_participants, independent_samples, joint_sums
from mptkit.data.table import combined, numbered
from mptkit.engine.montecarlo import Stream
from mptkit.engine.threads import WATCHER
from mptkit.errors import InputError
from mptkit.likelihood.analysis import Analysis, LikelihoodRatioTest, Settings
from mptkit.likelihood.clusters import StratumCounts, estimate_clusters, pooled_counts, positions_by_label
from mptkit.likelihood.pvalues import SequentialPValues, StoppingRule, choose_stopping_rule
from mptkit.model.copies import components
from mptkit.model.expressions import Expression, evaluate, names
from mptkit.model.model import Model
from mptkit.model.restrictions import References
from mptkit.model.specification import copy_name

# SciPy tabulates the log factorial of every number up to a table's total, and crashes near 2³¹.
_MAX_TOTAL_FOR_SCIPY = 1_000_000


def sweep(analysis: Analysis, name: str, values: Sequence[float] | None) -> dict[float, Analysis]:
    """Refit the model with a parameter fixed at each of some values, by default 19 across its range."""
    model, copies = _released(analysis.model, name)
    if values is None:
        same = model.parametrisation.solved.get(copies[0], copies[0])
        lower, upper = model.parametrisation.bounds[same] if isinstance(same, str) else (0, np.inf)
        if np.isinf(upper - lower):
            raise InputError(f"{name} is unbounded or follows from others, so give the values to try for it")
        values = np.linspace(lower, upper, 21)[1:-1].round(12).tolist()
    fixed = {value: model.restrict(f"{copy} = {value!r}" for copy in copies) for value in values}
    return {value: analysis.of_model(restricted) for value, restricted in fixed.items()}


def _released(model: Model, name: str) -> tuple[Model, list[str]]:
    """Drop the restrictions that fix a parameter, or one equal to it. Also return its copies' names."""
    spec = model.spec
    copies = [match for match, _ in References(spec.parameters).matches(name, f"sweep {name}")]
    equalities = [{r.left, r.right} if r.comparison == "=" else set() for r in spec.relations]
    plain = [sides for sides in equalities if all(isinstance(side, str) for side in sides)]
    class_of = components(spec.parameters, ([str(side) for side in sides] for sides in plain))
    equals = {other for other, number in class_of.items() if number in map(class_of.get, copies)}
    kept = (
        relation
        for relation, sides in zip(spec.relations, equalities, strict=True)
        if not (sides & equals and any(isinstance(side, float) for side in sides))
    )
    return Model(replace(spec, relations=tuple(kept))), copies


def chi2_cutoff(level: float) -> float:
    """Return the quantile of χ²(1) at which a profile-likelihood confidence interval ends."""
    return NormalDist().inv_cdf((1 + level) / 2) ** 2


def profile_curve(analysis: Analysis, name: str) -> tuple[Floats, Floats]:
    """Return values of a parameter to well beyond its confidence interval, and the profile's ΔG² at each.

    Over participants, ΔG² is rescaled so that the interval still ends at the cut-off from χ².
    """
    estimates, level = analysis.parameters.estimates, analysis.settings.level
    k = analysis.model.parameters.index(name)
    value = estimates.value[0, k]
    limits = np.array([limit[0, k] for limit in analysis.parameters.intervals])
    bounds = estimates.range[k]
    ends = np.clip(value + 1.7 * (limits - value), *bounds)
    fallback = np.clip([-3, 3], *bounds) + np.nan_to_num(value) * np.isinf(bounds)
    lowest, highest = np.where(np.isfinite(ends), ends, fallback)
    values = np.unique(np.append(np.linspace(lowest, highest, 21), [value, *limits]))
    values = values[np.isfinite(values)]
    rises = np.array([_profile_at(analysis, name, held) for held in values.tolist()])
    scale = (estimates.design_effect * estimates.critical_value(level))[0, k] / chi2_cutoff(level)
    return values, rises / scale


def _profile_at(analysis: Analysis, name: str, value: float) -> float:
    """Return ΔG² with a parameter fixed at a value, or NaN if the restrictions rule the value out."""
    try:
        held = sweep(analysis, name, [value])[value]
    except InputError:
        return np.nan
    return float(held.solution.excess_over(analysis.solution)[0])


def split_half(
    analysis: Analysis, participants: Sequence[StratumCounts], seed: int
) -> tuple[Analysis, LikelihoodRatioTest]:
    """Fit two random halves of the participants as two rows, and test that all their parameters are equal.

    Differences between items cancel, or else belong to the participants who saw them.
    """
    model, settings, unit = analysis.model, analysis.settings, analysis.unit
    width = len(model.categories)
    rng = np.random.default_rng([seed, Stream.SPLIT_HALF])
    halves = []
    turn = 0  # The odd participant of each stratum goes to the halves in turn.
    for categories, counts in participants:
        shuffled = counts[:, rng.permutation(counts.shape[1])]
        for half in range(min(2, counts.shape[1])):
            halves.append(StratumCounts(categories + width * ((turn + half) % 2), shuffled[:, half::2]))
        turn += counts.shape[1]
    name = "half" + "_" * len(model.spec.factors) if "half" in model.spec.factors else "half"
    equal, apart = model.copies({name: [1, 2]}, shared=model.parameters), model.copies({name: [1, 2]})
    joint = pooled_counts(halves, 2 * width)
    if unit.clusters is not None:
        clusters = estimate_clusters(np.array(apart.spec.tree_of_category), halves)
        unit = unit._replace(clusters=clusters, n_items=0)
    full = Analysis(apart, joint, settings, unit=unit)
    test = LikelihoodRatioTest("equal halves", full.of_model(equal), full, related=False)
    return Analysis(model, joint.reshape(2, width), settings), test


class HomogeneityTest(NamedTuple):
    """The result of a test that all participants, or items, have the same response probabilities."""

    x2: float
    df: int
    p: float  # by permutation; NaN for fractional counts
    p_chi2: float
    draws: int
    groups: "tuple[HomogeneityTest, ...]" = ()  # the same test within each group, if there are several


class _ContingencyTable(NamedTuple):
    """One tree's counts, of members (participants or items) by categories."""

    expected: Floats  # (members with trials, categories that were seen)
    strata: list[tuple[Ints, Floats]]  # each stratum's members, with their counts


def homogeneity_in_groups(
    data: Counts, pooled: Pooled, of: str | None, within: str | None, draws: int | None, seed: int
) -> HomogeneityTest:
    """Test the homogeneity of the participants, or of the levels of the column `of`, in every group.

    Responses are permuted within the levels of the column `within`.
    """
    if of is None:
        member = (pooled.participants or find_participants(data, pooled.factors)).of_row
    else:
        member = numbered(data.column(of))
    stratum = numbered([""] * len(data) if within is None else data.column(within))
    cell = numbered(list(zip(member.tolist(), stratum.tolist(), strict=True)))
    if of is not None and (of in pooled.factors or cell.max() == stratum.max()):
        raise InputError(
            f"'{of}' never varies within a group, a participant or a level of `within`, so nothing can be "
            "permuted; name a column that does, such as that of the items"
        )
    cell, firsts = combined([cell, pooled.group_of])
    rule = choose_stopping_rule(draws, int(member.max()) + 1, 1)
    counts, member, stratum = data.sums(cell), member[firsts], stratum[firsts]
    groups = []
    for rows in positions_by_label(pooled.group_of[firsts]):
        trees = (counts[rows, tree] for tree in data.spec.tree_slices)
        groups.append([_contingency_table(own, member[rows], stratum[rows]) for own in trees if own.any()])
    result = _permutation_test(groups, rule, seed, whole=not (counts % 1).any())
    if not result.df:
        members = "participants" if of is None else f"levels of '{of}'"
        raise InputError(f"a test of homogeneity needs several {members} in a group, and responses that vary")
    return result


def _permutation_test(
    groups: Sequence[Sequence[_ContingencyTable]], rule: StoppingRule, seed: int, *, whole: bool
) -> HomogeneityTest:
    """Test Pearson's X² of members by categories by permuting within each stratum.

    The first statistic is summed over all trees, and each further one over the trees of one of the `groups`.
    Only counts that are `whole` numbers can be permuted.
    """
    from scipy.special import chdtrc

    tables: list[tuple[list[int], _ContingencyTable]] = []  # each with the statistics that it adds to
    df, x2 = np.zeros((2, len(groups) + 1))
    for number, table in ((number, table) for number, trees in enumerate(groups, 1) for table in trees):
        if min(table.expected.shape) > 1:
            tables.append(([0, number], table))
            df[[0, number]] += (table.expected.shape[0] - 1) * (table.expected.shape[1] - 1)
            x2[[0, number]] += _pearson_x2(table, [cells[None] for _, cells in table.strata])[0]
    p_chi2 = np.where(df > 0, chdtrc(np.maximum(df, 1), x2), np.nan)
    rng = np.random.default_rng([seed, Stream.PERMUTATIONS])
    sizes = (table.expected.size + sum(cells.size for _, cells in table.strata) for _, table in tables)
    size = max([len(df), *sizes])
    tally = SequentialPValues(rule, len(df))
    live = (df > 0) & whole
    tally.p[~live] = np.nan
    done = 0
    while live.any() and done < rule.most:
        WATCHER.get()("Permuting", done, rule.most)
        wanted = next(batches(min(max(rule.enough, done), rule.most - done), size)).stop
        drawn = np.zeros((len(df), wanted))
        for sums, table in tables:
            if live[sums].any():
                drawn[sums] += _pearson_x2(
                    table, [_permuted(cells, wanted, rng) for _, cells in table.strata]
                )
        live[live] = ~tally.add(np.flatnonzero(live), drawn[live] >= x2[live, None] * (1 - 1e-12))
        done += wanted
    columns = (x2, df.astype(np.int64), tally.p, p_chi2, tally.draws)
    overall, *each = (
        HomogeneityTest(*row) for row in zip(*(column.tolist() for column in columns), strict=True)
    )
    return overall._replace(groups=tuple(each) if len(each) > 1 else ())


def _contingency_table(counts: Floats, member: Ints, stratum: Ints) -> _ContingencyTable:
    """Tabulate one tree's counts, without the members and categories that have none."""
    rows = counts.any(axis=1)
    counts = counts[rows][:, counts.any(axis=0)]
    member = np.unique(member[rows], return_inverse=True)[1]
    strata = []
    for chosen in positions_by_label(stratum[rows]):
        members, local = np.unique(member[chosen], return_inverse=True)
        table = np.zeros((len(members), counts.shape[1]))
        np.add.at(table, local, counts[chosen])
        strata.append((members, table))
    expected = np.outer(np.bincount(member, counts.sum(axis=1)), counts.sum(axis=0)) / counts.sum()
    return _ContingencyTable(expected, strata)


def _pearson_x2(table: _ContingencyTable, draws: list[Floats]) -> Floats:
    """Compute Pearson's X² for each draw, from a list with the draws of each stratum's counts."""
    total = np.zeros((len(draws[0]), *table.expected.shape))
    for (members, _), drawn in zip(table.strata, draws, strict=True):
        total[:, members] += drawn
    return np.asarray(((total - table.expected) ** 2 / table.expected).sum(axis=(1, 2)))


def _permuted(table: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Draw `size` tables with the margins of this one, as if its responses were permuted."""
    seen = table.any(axis=0)
    result = np.repeat(table[None], size, axis=0)
    if len(table) > 1 and seen.sum() > 1:
        counts = table[:, seen].astype(np.int64)
        row_totals, column_totals = counts.sum(axis=1), counts.sum(axis=0)
        if row_totals.sum() <= _MAX_TOTAL_FOR_SCIPY:
            from scipy.stats import random_table

            result[:, :, seen] = random_table.rvs(row_totals, column_totals, size=size, random_state=rng)
        else:
            result[:, :, seen] = random_tables(row_totals, column_totals, size, rng)
    return result


def random_tables(row_totals: Ints, column_totals: Ints, size: int, rng: np.random.Generator) -> Ints:
    """Draw tables with given margins exactly, at a cost that hardly depends on the size of the counts.

    The responses are dealt to the two halves of the rows, then to the halves of each half, and so on.

    Args:
        row_totals: The sum of each row.
        column_totals: The sum of each column.
        size: The number of tables.
        rng: The source of random numbers.

    Returns:
        An array of shape (size, rows, columns).
    """
    halvings = (len(row_totals) - 1).bit_length()
    padded = np.pad(row_totals, (0, 2**halvings - len(row_totals)))
    blocks = np.tile(column_totals, (size, 1))  # a row for each block of rows in each table
    for level in range(halvings):
        first_totals = padded.reshape(2**level, 2, -1)[:, 0].sum(axis=1)
        first = _hypergeometric(blocks, np.tile(first_totals, size), rng)
        blocks = np.stack([first, blocks - first], axis=1).reshape(-1, len(column_totals))
    return blocks.reshape(size, len(padded), -1)[:, : len(row_totals)]


def _hypergeometric(urns: Ints, sample_sizes: Ints, rng: np.random.Generator) -> Ints:
    """Draw without replacement from each row of counts. NumPy's own sampler stops at 10⁹.

    Taking each response independently gives a simple random sample of about the right size. Its shortfall
    or excess, which is about the square root of the last, is made up in the same way until none is left.
    """
    taken = np.zeros_like(urns)
    shortfall = sample_sizes.copy()
    while len(rows := np.flatnonzero(shortfall)):
        direction = np.sign(shortfall[rows, None])
        source = np.where(direction > 0, urns[rows] - taken[rows], taken[rows])
        moved = direction * rng.binomial(source, (np.abs(shortfall[rows]) / source.sum(axis=1))[:, None])
        taken[rows] += moved
        shortfall[rows] -= moved.sum(axis=1)
    return taken


def jackknife_interval(
    quantity: Expression, groups: Sequence[Mapping[str, Floats]], level: float
) -> tuple[float, float, float]:
    """Return a function of the groups' mean estimates, with its jackknife confidence limits.

    Each group has its participants' estimates by name, with NaN for those that are missing. The df are
    Satterthwaite's. For a mean that gives Student's interval, and for a difference of two groups Welch's. A
    participant is left out of all their group's columns at once, so a difference of two of those columns has
    the paired interval.
    """
    from scipy.special import stdtrit

    wanted = set(names(quantity))
    means: dict[str, float] = {}
    left_out = []  # for each group that matters, its means without each participant in turn
    with np.errstate(all="ignore"):
        for group in groups:
            used = {name: values for name, values in group.items() if name in wanted}
            if not used:
                continue
            present = np.any([np.isfinite(values) for values in used.values()], axis=0)
            known = {name: (np.nan_to_num(x[present]), np.isfinite(x[present])) for name, x in used.items()}
            means |= {name: x.sum() / has.sum() for name, (x, has) in known.items()}
            left_out.append({name: (x.sum() - x) / (has.sum() - has) for name, (x, has) in known.items()})
        value = float(evaluate(quantity, means))
        jackknives = [np.atleast_1d(evaluate(quantity, means | changed)) for changed in left_out]
        df = np.array([len(values) - 1.0 for values in jackknives])
        variances = df * np.array([values.var() if len(values) > 1 else np.nan for values in jackknives])
        total = variances.sum()
        t = stdtrit(total**2 / (variances**2 / df).sum(), (1 + level) / 2)
        half = t * np.sqrt(total) if total else 0.0
    return value, value - half, value + half


def fit_participants_separately(
    data: Counts, groups: Pooled, participants: Participants, settings: Settings
) -> tuple[Analysis, list[dict[str, Floats]], int]:
    """Fit each participant separately, for an average of the estimates over participants.

    Returns:
        The fits; for each independent sample, its participants' estimates of each parameter, with NaN for a
        missing one; and the number of participants whose data leave an estimate undetermined.

    Raises:
        InputError: If restrictions link groups of different participants.
    """
    samples = independent_samples(groups, participants)
    if groups.base.spec.waiting:  # restrictions that link the groups
        if len(samples.labels) > 1:
            raise InputError("the restrictions link the groups, so participants cannot be fitted apart")
        analysis = Analysis(groups.model, joint_sums(data, groups, participants.of_row), settings)
        values = analysis.parameters.estimates.value
        by_name = dict(zip(groups.model.parameters, values.T, strict=True))
        return analysis, [by_name], int(np.isnan(values).any(axis=1).sum())
    cell_of_row, first_row = combined([participants.of_row, groups.group_of])
    analysis = Analysis(groups.base, data.sums(cell_of_row), settings)
    values = analysis.parameters.estimates.value
    participant_of_cell = participants.of_row[first_row]
    sample_of_participant = samples.of_group[groups.group_of[participants.first_row]]
    by_sample: list[dict[str, Floats]] = [{} for _ in samples.labels]
    for number, labels in enumerate([group.labels for group in groups.groups] or [()]):
        sample = samples.of_group[number]
        members = np.flatnonzero(sample_of_participant == sample)
        cells = groups.group_of[first_row] == number
        # Someone who lacks this condition keeps their place, so that the columns of a sample stay paired.
        table = np.full((len(members), values.shape[1]), np.nan)
        table[np.searchsorted(members, participant_of_cell[cells])] = values[cells]
        levels = tuple(zip(groups.factors, labels, strict=True))
        for parameter, column in zip(groups.base.spec.parameters.values(), table.T, strict=True):
            by_sample[sample][copy_name(parameter.base, parameter.levels + levels)] = column
    return analysis, by_sample, len(np.unique(participant_of_cell[np.isnan(values).any(axis=1)]))
