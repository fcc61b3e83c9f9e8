"""Standard errors and likelihood-ratio tests with participants as the sampling unit (Rao & Scott, 1984).

Under the null hypothesis, ΔG² is a weighted sum of χ²(1) variables. The weights are the design effects: how
much more the counts vary in each tested direction than independent trials would. ΔG² over their sum is
referred to an F distribution, whose df allow for unequal design effects and for the error in estimating them.

The tested directions are those in which the full model's probabilities can move and the null model's cannot.
They are found among the categories, so the two models need not have any parameter in common.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Floats, Ints, batches
from mptkit.likelihood.clusters import Clusters, Stratum, positions_by_label
from mptkit.likelihood.compiled import CompiledModel, Component, at_bounds
from mptkit.likelihood.identifiability import generic_points
from mptkit.likelihood.solution import Solution
from mptkit.model.copies import components
from mptkit.model.expressions import Expression

_INWARD = 1e-4  # the share of the way to an interior point: on a boundary, a parameter may lose its effect
_NEGLIGIBLE = 1e-9  # a singular value among directions of length 1
_WELL_CONDITIONED = 1e6  # the largest trace of an inverse Gram matrix whose Cholesky factor is accurate
_BINDING = 1e-3  # the gap of an inequality that a penalty has made to bind
_HALF_WEIGHT_DF = 50.0  # a group's design effect counts half if it is estimated with this many df
_NO_MISFIT = 1e-3  # the root of Pearson's X² between two fits that differ by rounding alone


class RaoScottCorrection(NamedTuple):
    """The Rao–Scott correction of a test for participants. Each array has one value for each row."""

    design_effect: Floats  # the mean over the tested directions
    directions: Floats  # how many are tested: the df, and one for each inequality that binds
    numerator_df: Floats
    denominator_df: Floats

    def f(self, statistic: Floats) -> Floats:
        """Return the F statistic that corresponds to a ΔG²."""
        return np.asarray(statistic / (self.design_effect * self.directions))

    def p(self, statistic: Floats) -> Floats:
        """Return the p-value of a ΔG² from the F distribution."""
        from scipy.special import fdtrc

        return np.asarray(fdtrc(self.numerator_df, self.denominator_df, self.f(statistic)))

    def with_independent_trials(self, statistic: Floats, *, like_chi2: bool) -> Floats:
        """Return the ΔG² that would be as extreme under χ² if trials were independent.

        Where χ² does not hold, this is the statistic that simulated trials are compared with. A statistic
        that is not `like_chi2`, such as a sum of squares, is scaled by the ratio of the two critical values
        at .05.
        """
        from scipy.special import chdtri, fdtri

        if not like_chi2:
            critical = fdtri(self.numerator_df, self.denominator_df, 0.95)
            return np.asarray(self.f(statistic) * chdtri(self.directions, 0.05) / critical)
        equivalent = chdtri(self.directions, np.maximum(self.p(statistic), 1e-300))
        return np.where(np.isfinite(statistic) & (statistic > 0), equivalent, statistic)


class TestedBlock(NamedTuple):
    """The part of a statistic that is a quadratic form in some categories, with matrices for each row."""

    categories: Ints
    root: Floats  # the form's matrix is root·rootᵀ, and often of low rank
    independent: Floats  # the covariance of rootᵀ·counts if trials were independent


def corrections_of_test(
    null: Solution, full: Solution | None, clusters: Clusters, df: Ints
) -> Callable[[Floats], RaoScottCorrection]:
    """Return a function that corrects the test of a null model against a full or, if None, the saturated one.

    Its argument has the null model's coordinates, with every inequality binding that is not clearly slack.
    """
    known: dict[bytes, RaoScottCorrection] = {}

    def correct(point: Floats) -> RaoScottCorrection:
        normals = tested_normals(null, full, point, df)
        if (key := normals.tobytes()) not in known:
            every = np.arange(null.counts.shape[1])
            parts = []
            for rows in batches(len(point), len(every) ** 2):
                fits = null.take(rows), full and full.take(rows)
                parts.append(_correct_rows(*fits, clusters.restricted_to(every, rows), normals[rows]))
            known[key] = RaoScottCorrection._make(map(np.concatenate, zip(*parts, strict=True)))
        return known[key]

    return correct


def _correct_rows(
    null: Solution, full: Solution | None, clusters: Clusters, normals: Floats
) -> RaoScottCorrection:
    x = _interior_points(null)
    whitening = _whitening(null.totals * null.compiled.probabilities(x))
    misfit = np.nan_to_num((null.counts if full is None else full.expected) - null.expected) * whitening
    x_full = x if full is None else _interior_points(full)
    roots = []
    for categories in _blocks([null] if full is None else [null, full], clusters):
        kept = _tangent(null, x, whitening, categories, normals)
        if full is None:
            allowed = _saturated_projector(null, whitening, categories)
            tested = allowed - projector_on(allowed @ kept)
        else:
            allowed = orthonormal(_tangent(full, x_full, whitening, categories))
            every = np.eye(allowed.shape[2]) * allowed.any(axis=1, keepdims=True)
            tested = allowed @ _basis_of(every - projector_on(allowed.mT @ kept))
        roots.append((categories, _rotated_to_misfit(tested, misfit[:, categories])))
    return _correction(roots, null, whitening, clusters)


def tested_normals(null: Solution, full: Solution | None, point: Floats, df: Ints) -> Floats:
    """Return the gradients of the tested inequalities that bind, of shape (rows, coordinates, any).

    Those that the full model does not have count as tested, and so do the null model's active bounds where
    nothing else is tested.
    """
    inherited = set() if full is None else {limit.meaning for limit in full.compiled.parametrisation.limits}
    limits = null.compiled.parametrisation.limits
    gaps = [limit.gap for limit in limits if limit.stated and limit.meaning not in inherited]
    return _normals(null.compiled, point, gaps, hold_bounds=full is None or not (df.any() or gaps))


def influence_at_boundary(solution: Solution, component: Component, rows: slice) -> Floats:
    """Compute how each count would move each quantity if no bound held it, from the expected information.

    The result has the shape (rows, quantities, categories). It gives the design effect of an estimate on a
    boundary, which no count actually moves.
    """
    x = _moved_inward(component, solution.x[rows][:, component.coordinates])
    totals = solution.totals[rows][:, component.categories]
    whitening = _whitening(totals * component.probabilities(x))
    jacobian = _whitened_jacobian(component, x, whitening * totals)
    lengths = np.maximum(np.linalg.norm(jacobian, axis=1, keepdims=True), 1e-12)
    gradients = np.nan_to_num(component.values.jacobian(x), posinf=0.0, neginf=0.0) / lengths
    basis, factor = _orthonormalise(jacobian / lengths)
    return np.asarray(gradients @ factor @ basis.mT * whitening[:, None])


def effective_parameters(solution: Solution, clusters: Clusters) -> Floats:
    """Sum the parameters' design effects, as the design-based AIC requires (Lumley & Scott, 2015)."""
    x = _interior_points(solution)
    whitening = _whitening(solution.totals * solution.compiled.probabilities(x))
    roots = [
        (categories, orthonormal(_tangent(solution, x, whitening, categories)))
        for categories in _blocks([solution], clusters)
    ]
    correction = _correction(roots, solution, whitening, clusters)
    return np.asarray(correction.design_effect * correction.directions * (solution.compiled.size > 0))


def _correction(
    roots: list[tuple[Ints, Floats]], solution: Solution, whitening: Floats, clusters: Clusters
) -> RaoScottCorrection:
    """Compute the correction. Each block's root·rootᵀ projects whitened counts on the tested directions."""
    blocks = (
        block_of_counts(
            categories,
            root * whitening[:, categories, None],
            solution.counts[:, categories],
            solution.compiled.tree_of[categories],
        )
        for categories, root in roots
    )
    return rao_scott(blocks, np.sum([(root**2).sum(axis=(1, 2)) for _, root in roots], axis=0), clusters)


def block_of_counts(categories: Ints, root: Floats, counts: Floats, tree_of: Ints) -> TestedBlock:
    """Describe a quadratic form in some whole trees' counts, which are multinomial for independent trials."""
    first = np.flatnonzero(np.diff(tree_of, prepend=-1))
    weighted = root * counts[:, :, None]
    sums = np.add.reduceat(weighted, first, axis=1)
    means = sums / np.maximum(np.add.reduceat(counts, first, axis=1), 1e-300)[:, :, None]
    return TestedBlock(categories, root, root.mT @ weighted - sums.mT @ means)


def rao_scott(blocks: Iterable[TestedBlock], directions: Floats, clusters: Clusters) -> RaoScottCorrection:
    """Compute the correction of a statistic that tests so many directions, in blocks that are independent."""
    independent, spread = np.zeros((2, len(directions)))
    strata, shares, squares, multinomial_shares = [], [], [], []
    for categories, root, trials in blocks:
        independent += np.einsum("rii->r", trials)
        covered = np.zeros((2, *root.shape))  # the covariance times the root, of participants and of items
        for stratum in clusters.restricted_to(categories).strata:
            local = root[:, stratum.categories]
            weights = local @ local.mT
            product = weights @ stratum.covariance
            covered[int(stratum.of_items)][:, stratum.categories] += stratum.covariance @ local
            strata.append(stratum)
            shares.append(np.einsum("rii->r", product)[:, None])
            squares.append((product * product.mT).sum(axis=(1, 2))[:, None])
            multinomial_shares.append((weights * stratum.multinomial).sum(axis=(1, 2)))
        covariance = root.mT @ covered[0]
        if covered[1].any():
            of_items = root.mT @ covered[1] - trials
            covariance += of_items * (np.einsum("rii->r", of_items) > 0)[:, None, None]
        spread += (covariance**2).sum(axis=(1, 2))
    independent = np.where(independent > _NEGLIGIBLE, independent, 0)
    variance = Clusters(strata).combine(shares, squares, independent[:, None])
    directions = np.maximum(np.round(directions), 1)
    total = variance.value[:, 0]
    # The sum of the squared design effects is overestimated, and corrected as by Huynh and Feldt (1976).
    for stratum, share, square in zip(strata, shares, squares, strict=True):
        n = np.maximum(stratum.df, 2)
        unbiased = (square[:, 0] - share[:, 0] ** 2 / n) * n**2 / ((n - 1) * (n + 2))
        spread -= (np.maximum(unbiased, 0) + share[:, 0] ** 2) / n
    with np.errstate(all="ignore"):
        numerator_df = np.clip(np.nan_to_num(total**2 / np.maximum(spread, 0), nan=np.inf), 1, directions)
    design_effect = variance.design_effect[:, 0]
    if strata:  # There are none if no participant has a trial in the tested trees.
        design_effect = design_effect * _small_group_factor(strata, shares, multinomial_shares)
    return RaoScottCorrection(design_effect, directions, numerator_df, variance.df[:, 0])


def _small_group_factor(strata: list[Stratum], shares: list[Floats], multinomial: list[Floats]) -> Floats:
    """Return by how much the design effect grows if small groups, which estimate it poorly, count for less.

    A small group often lacks the few participants who differ most. Its mean is then off while its variance
    seems small, and the test would reject too often. The factor is never below 1. It is 1 for groups of equal
    size, and tends to 1 as they grow.
    """
    plain, weighted = np.zeros((2, 2, len(shares[0])))
    for stratum, share, independent in zip(strata, shares, multinomial, strict=True):
        if not stratum.of_items:
            variances = np.array([share[:, 0], independent])
            plain += variances
            weighted += variances * stratum.df / (stratum.df + _HALF_WEIGHT_DF)
    with np.errstate(all="ignore"):
        factor = (weighted[0] / weighted[1]) / (plain[0] / plain[1])
    return np.where((plain > _NEGLIGIBLE).all(axis=0), np.maximum(factor, 1), 1)


def _rotated_to_misfit(root: Floats, misfit: Floats) -> Floats:
    """Rotate the projector root·rootᵀ as little as possible, to contain the difference between the two fits.

    In large samples it contains that already. It does not where the model is strongly curved, or where a
    parameter that is not tested rests on a boundary in one fit, and then the misfit is the better guide.
    """
    length = np.linalg.norm(misfit, axis=1, keepdims=True)
    actual = misfit / np.maximum(length, _NO_MISFIT) * (length > _NO_MISFIT)
    nearest = actual[:, None] @ root
    length = np.linalg.norm(nearest, axis=2, keepdims=True)
    nearest = nearest / np.maximum(length, _NEGLIGIBLE) * (length > _NEGLIGIBLE)
    return np.concatenate([root - root @ nearest.mT * nearest, actual[:, :, None]], axis=2)


def _blocks(solutions: list[Solution], clusters: Clusters) -> list[Ints]:
    """Split the categories into sets that share neither a parameter nor a participant with one another."""
    links = [each.categories.tolist() for fit in solutions for each in fit.compiled.components]
    links += [stratum.categories.tolist() for stratum in clusters.strata]
    block = components(range(len(solutions[0].compiled.tree_of)), links)
    return positions_by_label(np.array(list(block.values())))


def _moved_inward(component: Component, x: Floats) -> Floats:
    """Move a component's points slightly into the interior, where every parameter has its usual effect."""
    return np.asarray(x + _INWARD * (generic_points(component)[0] - x))


def _interior_points(solution: Solution) -> Floats:
    """Return the estimates of the whole model, moved slightly into the interior."""
    x = solution.x.copy()
    for component in solution.compiled.components:
        x[:, component.coordinates] = _moved_inward(component, x[:, component.coordinates])
    return x


def _whitening(expected: Floats) -> Floats:
    """Return 1 / √expected, which gives each count unit variance, or 0 for a category that cannot occur."""
    return np.asarray(1 / np.sqrt(np.where(expected > 0, expected, np.inf)))


def _whitened_jacobian(component: Component, x: Floats, factors: Floats) -> Floats:
    """Return the Jacobian of the whitened expected counts. `factors` is the whitening times the totals."""
    return np.nan_to_num(component.probabilities.jacobian(x), posinf=0.0, neginf=0.0) * factors[:, :, None]


def _saturated_projector(solution: Solution, whitening: Floats, categories: Ints) -> Floats:
    """Return the projector on all changes of the whitened counts that keep each tree's total."""
    possible = whitening[:, categories] > 0
    inverse_roots = whitening[:, categories] * np.sqrt(solution.totals[:, categories])
    roots = possible / np.where(possible, inverse_roots, 1)  # of the probabilities
    tree_of = solution.compiled.tree_of[categories]
    same_tree = tree_of[:, None] == tree_of
    changes_of_totals = roots[:, :, None] * roots[:, None] * same_tree
    return np.asarray(np.eye(len(categories)) * possible[:, None] - changes_of_totals)


def _tangent(
    solution: Solution, x: Floats, whitening: Floats, categories: Ints, normals: Floats | None = None
) -> Floats:
    """Span a model's tangent space among the whitened counts of one block, by columns of length at most 1.

    With `normals`, the coordinates may move only at right angles to them.
    """
    compiled = solution.compiled
    within = [compiled.components[number] for number in np.unique(compiled.component_of[categories])]
    coordinates = np.concatenate([np.zeros(0, np.int64), *(component.coordinates for component in within)])
    jacobian = np.zeros((len(x), len(categories), len(coordinates)))
    first = 0
    for component in within:
        rows = np.searchsorted(categories, component.categories)
        columns = slice(first, first + len(component.coordinates))
        factors = whitening[:, component.categories] * solution.totals[:, component.categories]
        jacobian[:, rows, columns] = _whitened_jacobian(component, x[:, component.coordinates], factors)
        first = columns.stop
    lengths = np.maximum(np.linalg.norm(jacobian, axis=1, keepdims=True), 1e-300)
    if normals is None or not normals[:, coordinates].any():
        return np.asarray(jacobian / lengths)
    held = normals[:, coordinates] / np.maximum(lengths.mT, 1e-12)
    held /= np.maximum(np.linalg.norm(held, axis=1, keepdims=True), 1e-300)
    return np.asarray(jacobian / lengths @ (np.eye(len(coordinates)) - projector_on(held)))


def _normals(compiled: CompiledModel, point: Floats, gaps: list[Expression], *, hold_bounds: bool) -> Floats:
    """Return the gradients of the inequalities and bounds that bind, of shape (rows, coordinates, any)."""
    columns = [np.zeros((*point.shape, 0))]
    for component in compiled.components_of(gaps) if gaps else ():
        x = point[:, component.coordinates]
        gradients = np.nan_to_num(component.values.jacobian(x)) * (component.values(x) < _BINDING)[:, :, None]
        columns.append(np.zeros((*point.shape, len(component.quantities))))
        columns[-1][:, component.coordinates] = gradients.mT
    if hold_bounds:
        at_bound = at_bounds(point, *compiled.bounds)
        anywhere = np.flatnonzero(at_bound.any(axis=0))
        columns.append((np.arange(compiled.size)[:, None] == anywhere) * at_bound[:, :, None])
    return np.concatenate(columns, axis=2)


def projector_on(columns: Floats) -> Floats:
    """Return the orthogonal projector on the span of some columns, each of length at most 1."""
    basis = orthonormal(columns)
    return np.asarray(basis @ basis.mT)


def orthonormal(columns: Floats) -> Floats:
    """Return orthonormal columns with the span of some of length at most 1, and zeros for any lost rank."""
    return _orthonormalise(columns)[0]


def _orthonormalise(columns: Floats) -> tuple[Floats, Floats]:
    """Return the `orthonormal` columns, and the factor that turns the given columns into them.

    The pseudo-inverse of the columns is factor·basisᵀ. Where they are clearly independent, the Cholesky
    decomposition of their Gram matrix does what the far slower singular value decomposition would.
    """
    gram = columns.mT @ columns + 1e-12 * np.eye(columns.shape[2])  # The ridge lets every factor exist.
    factor = np.linalg.inv(np.linalg.cholesky(gram)).mT
    basis = columns @ factor
    if (doubtful := ~((factor**2).sum(axis=(1, 2)) < _WELL_CONDITIONED)).any():
        left, values, right = np.linalg.svd(columns[doubtful], full_matrices=False)
        kept = values[:, None] > _NEGLIGIBLE
        basis[doubtful] = factor[doubtful] = 0
        basis[doubtful, :, : values.shape[1]] = left * kept
        factor[doubtful, :, : values.shape[1]] = right.mT / np.where(kept, values[:, None], np.inf)
    return basis, factor


def _basis_of(projector: Floats) -> Floats:
    """Return as few columns as the projector's rank, which span it, by a pivoted Cholesky decomposition."""
    rows = np.arange(len(projector))
    left = np.einsum("rii->ri", projector).copy()
    ranks = np.round(left.sum(axis=1))
    basis = np.zeros((*left.shape, int(ranks.max())))
    for k in range(basis.shape[2]):
        pivot = left.argmax(axis=1)
        column = projector[rows, pivot] - (basis[:, :, :k] @ basis[rows, pivot, :k, None])[:, :, 0]
        basis[:, :, k] = column / np.sqrt(np.where(k < ranks, left[rows, pivot], np.inf))[:, None]
        left -= basis[:, :, k] ** 2
    return basis
