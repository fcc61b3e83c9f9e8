"""The compiled part of the participants' integrals, which `integral.py` explains.

While a mixture of normal distributions is set up, each lane is one of its components for one participant.
After that, each lane is one node of one participant.

A normal distribution in K dimensions is a column of an array. Its precision is RR′ with R lower triangular,
and its mean is R′⁻¹y. The first K² rows hold R, the next K hold y, and the last holds the log of its weight
in the mixture times |R|.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from mptkit.arrays import Bools, Floats, Ints
from mptkit.engine.jit import helper, kernel
from mptkit.engine.simd import (
    WIDTH,
    Lanes,
    bits,
    exp,
    larger,
    load,
    log,
    muladd,
    pnorm,
    polynomial,
    spread,
    sqrt,
    store,
    total,
    where,
)
from mptkit.engine.tape import Code, run
from mptkit.hierarchy.links import IDENTITY, LOG, LOGIT, NEGATED_LOG, PROBIT

Words: TypeAlias = NDArray[np.uint32]
Keys: TypeAlias = NDArray[np.uint64]

SITES = 3  # for each participant
COMPONENTS = SITES + 1  # of the mixture, whose first component is the population itself
CHUNK = WIDTH // COMPONENTS  # participants whose mixtures are set up together
BITS = 32  # of a coordinate of a Sobol point

_FROM_POPULATION = 0.1  # the share of the nodes that is drawn from the population
_BY_WEIGHT = 0.75  # the share of the other nodes that is dealt to the sites by weight, and not evenly
_HEADROOM = 30.0  # a log weight may exceed the one that scales all sums by this much
_ROOT_2_PI = math.sqrt(2 * math.pi)
_QUANTILE_CENTRE = 2.8  # the c of `_quantile_series`


class PackedSample(NamedTuple):
    """The cells of one independent sample, in order of participant, with the tapes of their likelihoods."""

    code: Code
    tapes: Ints  # rows of: start, end of the value, end, first register, first output, axes, counts
    outputs: Ints  # for each tape, the register of the value and those of the gradient
    inputs: Ints  # the axis of each entry of the gradient, in the same places
    links: Ints  # of each axis
    first_cell: Ints  # of each participant, and then the number of cells
    tape_of: Ints  # each cell
    counts: Floats  # (cells, inputs of a tape)
    changed: Bools  # (cells, axes): whether η differs from that in the participant's last cell with the axis
    fixed: Floats  # the design matrix, of shape (cells, coefficients)
    fixed_axis: Ints  # of each coefficient
    random: Floats  # the design matrix, of shape (cells, random effects)
    random_axis: Ints  # of each random effect
    projection: Floats  # (participants, random effects, coefficients): their means m from the coefficients


class PopulationValues(NamedTuple):
    """Values of the parameters of one sample's population. Each array has a row for each value."""

    coefficients: Floats
    roots: Floats  # (values, K, K): any L for which LL′ is the covariance of the random effects
    shapes: Floats  # (values, K, 2) for a beta population, whose last K coefficients are the probits' means
    keys: Keys  # from which the shifts of the Sobol points follow


class Sites(NamedTuple):
    """The participants' sites c·exp(h′x − x′Λx/2), where x is measured from m at the anchor."""

    table: Floats  # (chunks, K² + K + 1, lanes): Λ, h and log c, which are 0 for the first component
    anchor: Floats  # its coefficients


class Results(NamedTuple):
    """Where the results go. All but the first may have no rows, and serve only a single value."""

    logs: Floats  # (values, participants)
    dealt: Ints  # (participants, components): the numbers of nodes, which are chosen anew where they are 0
    moments: Floats  # (participants, features, 2K + 1): the features' mean products with the last of them
    nodes: Floats  # (participants, K + 1, nodes): z and the log weight, from the first chunk that is run


class Scratch(NamedTuple):
    """The working memory of one thread. The features are ∂ln f/∂β, ∂ln f/∂x, z and 1."""

    registers: Floats
    normals: Floats  # K² + K + 1 rows of lanes
    spare: Floats  # K² + 2K + COMPONENTS rows of lanes
    features: Floats  # coefficients + 2K + 1 rows of lanes
    sums: Floats  # features × (2K + 1) rows of lanes
    eta: Floats  # a row of lanes for each axis
    theta: Floats  # likewise
    offsets: Floats  # (a participant's cells, axes): Xβ
    edges: Ints  # each component's first node, and then the number of nodes


@helper
def inverse_link(link: int, eta: Lanes) -> Lanes:
    """Return θ, the value of an axis before its link's offset and scale."""
    if link == PROBIT:
        return pnorm(eta)
    if link == IDENTITY:
        return eta
    power = exp(eta if link == LOG else -eta)
    return 1.0 / (1.0 + power) if link == LOGIT else power


@helper
def inverse_link_derivative(link: int, eta: Lanes, theta: Lanes) -> Lanes:
    if link == PROBIT:
        return exp(-0.5 * eta * eta) * (1 / _ROOT_2_PI)
    if link == LOGIT:
        return theta * (1.0 - theta)
    return theta if link == LOG else -theta if link == NEGATED_LOG else spread(1.0)


@kernel
def integrate(
    sample: PackedSample,
    sites: Sites,
    values: PopulationValues,
    sobol: Words,
    first: int,
    stop: int,
    scratch: Scratch,
    results: Results,
) -> None:
    """Integrate some chunks of participants. The chunks of each value are numbered after the last value's."""
    n_chunks, n_participants = len(sites.table), len(sample.first_cell) - 1
    for item in range(first, stop):
        value, chunk = item // n_chunks, item % n_chunks
        _set_up_mixtures(sample, sites, chunk, values.coefficients[value], values.roots[value], scratch)
        for person in range(chunk * CHUNK, min((chunk + 1) * CHUNK, n_participants)):
            _deal_nodes(person, sobol.shape[1], scratch, results.dealt)
            _set_offsets(sample, person, values.coefficients[value], scratch.offsets)
            kept = person - first * CHUNK
            results.logs[value, person] = _average(
                sample, values, value, person, sobol, scratch, results, kept
            )


@helper
def _set_up_mixtures(
    sample: PackedSample, sites: Sites, chunk: int, coefficients: Floats, root: Floats, scratch: Scratch
) -> None:
    """Multiply each site of a chunk by the population, to a normal in z. The last row gets log ∫ of that."""
    size, table, normals, spare = len(root), sites.table[chunk], scratch.normals, scratch.spare
    vector, means, slopes = (
        size * size,
        size * size,
        size * size + size,
    )  # the first row of each
    for lane in range(0, WIDTH, COMPONENTS):
        person = min(chunk * CHUNK + lane // COMPONENTS, len(sample.projection) - 1)
        for k in range(size):
            mean = 0.0
            for j in range(len(coefficients)):
                mean += sample.projection[person, k, j] * (coefficients[j] - sites.anchor[j])
            for component in range(COMPONENTS):
                spare[means + k, lane + component] = mean
    log_weight = load(table, vector + size)
    for k in range(size):
        slope = load(table, vector + k)  # h − Λm
        for j in range(size):
            slope = slope - load(table, k * size + j) * load(spare, means + j)
            product = spread(0.0)  # ΛL
            for i in range(size):
                product = muladd(load(table, k * size + i), root[i, j], product)
            store(spare, k * size + j, product)
        store(spare, slopes + k, slope)
        log_weight = muladd(0.5 * load(spare, means + k), slope + load(table, vector + k), log_weight)
    determinant = spread(1.0)
    for k in range(size):
        y = spread(0.0)
        for i in range(size):
            y = muladd(load(spare, slopes + i), root[i, k], y)
        for j in range(k + 1):  # the Cholesky factor of I + L′ΛL
            rest = spread(1.0 if j == k else 0.0)
            for i in range(size):
                rest = muladd(load(spare, i * size + j), root[i, k], rest)
            for i in range(j):
                rest = rest - load(normals, k * size + i) * load(normals, j * size + i)
            entry = sqrt(larger(rest, 1.0)) if j == k else rest / load(normals, j * size + j)
            store(normals, k * size + j, entry)
            y = y / entry if j == k else y - entry * load(normals, vector + j)
        store(normals, vector + k, y)
        determinant = determinant * load(normals, k * size + k)
        log_weight = muladd(0.5 * y, y, log_weight)
    store(normals, vector + size, log_weight - log(determinant))


@helper
def _deal_nodes(person: int, n_nodes: int, scratch: Scratch, dealt: Ints) -> None:
    """Divide the nodes among the components, and weight each by its actual share of them."""
    normals, edges, lane = scratch.normals, scratch.edges, person % CHUNK * COMPONENTS
    weights = normals[-1, lane : lane + COMPONENTS]
    highest, whole = -math.inf, 0.0
    for c in range(1, COMPONENTS):
        highest = max(highest, weights[c])
    for c in range(1, COMPONENTS):
        weights[c] = math.exp(weights[c] - highest)
        whole += weights[c]
    edges[1], edges[COMPONENTS], share = round(_FROM_POPULATION * n_nodes), n_nodes, 0.0
    for c in range(1, SITES):
        share += (1 - _BY_WEIGHT) / SITES + _BY_WEIGHT * (weights[c] / whole if whole >= 1 else 1 / SITES)
        edges[c + 1] = edges[1] + round(share * (n_nodes - edges[1]))
    size = int(math.sqrt(len(normals) - 1))
    for c in range(COMPONENTS):
        if len(dealt):
            dealt[person, c] = dealt[person, c] or edges[c + 1] - edges[c]
            edges[c + 1] = edges[c] + dealt[person, c]
        scale = (edges[c + 1] - edges[c]) / n_nodes
        for k in range(size):
            scale *= normals[k * size + k, lane + c]
        weights[c] = math.log(scale)


@helper
def _set_offsets(sample: PackedSample, person: int, coefficients: Floats, offsets: Floats) -> None:
    first = sample.first_cell[person]
    for cell in range(first, sample.first_cell[person + 1]):
        for axis in range(offsets.shape[1]):
            offsets[cell - first, axis] = 0.0
        for j in range(len(coefficients)):
            offsets[cell - first, sample.fixed_axis[j]] += sample.fixed[cell, j] * coefficients[j]


@helper
def _average(
    sample: PackedSample,
    values: PopulationValues,
    value: int,
    person: int,
    sobol: Words,
    scratch: Scratch,
    results: Results,
    kept: int,
) -> float:
    """Return the log of one participant's mean importance weight, and fill the results that are wanted."""
    root, features, spare, sums = values.roots[value], scratch.features, scratch.spare, scratch.sums
    size, lane = len(root), person % CHUNK * COMPONENTS
    z = features[len(features) - size - 1 : -1]
    n_sums = len(sums) if len(results.moments) else 0
    for row in range(n_sums):
        store(sums, row, 0.0)
    scale, weights = -math.inf, spread(0.0)
    for first in range(0, sobol.shape[1], WIDTH):
        _place_nodes(values.keys[value], person, first, sobol, scratch, z)
        highest, mixture = _mixture_density(scratch.normals, lane, COMPONENTS, z, spare)
        log_weight = -highest
        for k in range(size):
            effect = spread(0.0)
            for j in range(size):
                effect = muladd(load(z, j), root[k, j], effect)
            store(spare, k, effect)
            if values.shapes.shape[1]:
                probit = effect + values.coefficients[value, k - size]
                log_weight = log_weight + _log_beta_density(probit, values.shapes[value, k])
            else:
                log_weight = muladd(-0.5 * load(z, k), load(z, k), log_weight)
        log_weight = larger(log_weight + _log_likelihood(sample, person, scratch, n_sums > 0), -math.inf)
        if bits(log_weight > scale + _HEADROOM):
            store(spare, 0, log_weight)
            old = scale
            for i in range(WIDTH):
                scale = max(scale, spare[0, i])
            shrinkage = math.exp(old - scale)
            weights = weights * shrinkage
            for row in range(n_sums):
                store(sums, row, load(sums, row) * shrinkage)
        weight = larger(exp(log_weight - scale) / mixture, 0.0)
        weights = weights + weight
        if n_sums:
            _add_products(features, weight, 2 * size + 1, sums)
        if len(results.nodes):
            for k in range(size):
                store(results.nodes[kept, k], first // WIDTH, load(z, k))
            store(results.nodes[kept, size], first // WIDTH, log_weight - log(mixture))
    for row in range(n_sums):
        results.moments[person].flat[row] = total(load(sums, row)) / total(weights)
    return scale + math.log(total(weights) / sobol.shape[1])


@helper
def _place_nodes(key: np.uint64, person: int, first: int, sobol: Words, scratch: Scratch, z: Floats) -> None:
    """Set z to the nodes from `first` on. Each component takes the first Sobol points, shifted at random."""
    size, normals, spare, edges = len(z), scratch.normals, scratch.spare, scratch.edges
    lane = person % CHUNK * COMPONENTS
    for c in range(COMPONENTS):
        begin, end = max(edges[c] - first, 0), min(edges[c + 1] - first, WIDTH)
        for k in range(size if begin < end else 0):
            shift = _random_bits(key, (person * COMPONENTS + c) * size + k)
            points, uniforms = sobol[k, first + begin - edges[c] :], z[k, begin:end]
            for i in range(len(uniforms)):
                uniforms[i] = np.uint32(points[i] ^ shift)
    for k in range(size):
        store(z, k, normal_quantile((load(z, k) + 0.5) * 2.0**-BITS))
    for i in range(WIDTH):
        spare[size, i] = first + i
    for c in range(1, COMPONENTS):
        if edges[c] < first + WIDTH and edges[c + 1] > first:
            inside = (load(spare, size) >= edges[c]) & (load(spare, size) < edges[c + 1])
            for k in range(size - 1, -1, -1):
                rest = load(z, k) + normals[size * size + k, lane + c]
                for j in range(k + 1, size):
                    rest = muladd(load(z, j), -normals[j * size + k, lane + c], rest)
                store(z, k, where(inside, rest * (1.0 / normals[k * size + k, lane + c]), load(z, k)))


@helper
def _random_bits(key: np.uint64, counter: int) -> np.uint32:
    """Return the output of SplitMix64 (Steele et al., 2014) at any place in its stream."""
    word = key + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.uint32(word >> np.uint64(64 - BITS))


def _quantile_series(degree: int) -> tuple[float, ...]:
    """Return the coefficients of −Φ⁻¹(p) as a polynomial in (t − c)/(t + c), where t = √(−2 ln p).

    It interpolates at Chebyshev points, and is within 1e-11 for every p that a Sobol point can have.
    """
    ends = np.sqrt(2 * math.log(2) * np.array([1, BITS + 1]))
    low, high = (ends - _QUANTILE_CENTRE) / (ends + _QUANTILE_CENTRE)
    s = (low + high + (high - low) * np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))) / 2
    t = _QUANTILE_CENTRE * (1 + s) / (1 - s)
    return tuple(np.linalg.solve(np.vander(s), -ndtri(np.exp(-t * t / 2))).tolist())


_QUANTILE_SERIES = _quantile_series(18)


@helper
def normal_quantile(p: Lanes) -> Lanes:
    t = sqrt(-2.0 * log(0.5 - abs(p - 0.5)))
    series = polynomial(_QUANTILE_SERIES, (t - _QUANTILE_CENTRE) / (t + _QUANTILE_CENTRE))
    return where(p > 0.5, series, -series)


@helper
def _mixture_density(
    normals: Floats, first: int, count: int, z: Floats, parts: Floats
) -> tuple[Lanes, Lanes]:
    """Return a and b such that b·exp(a) is the density of `count` normals at z, without its powers of 2π.

    The rows of `parts` get each normal's part of b.
    """
    size, highest, mixture = len(z), spread(-math.inf), spread(0.0)
    for c in range(count):
        squares = spread(0.0)
        for k in range(size):
            residual = spread(-normals[size * size + k, first + c])
            for j in range(k, size):
                residual = muladd(load(z, j), normals[j * size + k, first + c], residual)
            squares = muladd(residual, residual, squares)
        store(parts, c, muladd(squares, -0.5, normals[size * size + size, first + c]))
        highest = larger(load(parts, c), highest)
    for c in range(count):
        store(parts, c, exp(load(parts, c) - highest))
        mixture = mixture + load(parts, c)
    return highest, mixture


@helper
def _log_beta_density(probit: Lanes, shapes: Floats) -> Lanes:
    """Return the log density of the probit of a beta variate, without the beta function and √(2π)."""
    distance, square = abs(probit), probit * probit
    tail = pnorm(-distance)
    far = distance > 35.0  # where Φ would soon underflow, and its asymptotic series serves
    near_end = log(where(far, (1.0 - 1.0 / square) / (distance * _ROOT_2_PI), tail))
    near_end, far_end = near_end - where(far, 0.5 * square, 0.0), log(1.0 - tail)
    lower, upper = where(probit < 0.0, near_end, far_end), where(probit < 0.0, far_end, near_end)
    return (shapes[0] - 1.0) * lower + (shapes[1] - 1.0) * upper - 0.5 * square


@helper
def _log_likelihood(sample: PackedSample, person: int, scratch: Scratch, with_gradient: bool) -> Lanes:
    """Return ln f, or NaN for impossible data, at the effects in the first rows of `scratch.spare`."""
    n_coefficients, size, features = len(sample.fixed_axis), len(sample.random_axis), scratch.features
    for row in range(n_coefficients + size if with_gradient else 0):
        store(features, row, 0.0)
    first, result = sample.first_cell[person], spread(0.0)
    for cell in range(first, sample.first_cell[person + 1]):
        tape = sample.tapes[sample.tape_of[cell]]
        registers, output, n_axes = scratch.registers[tape[3] :], tape[4], tape[5]
        for i in range(n_axes):
            axis = sample.inputs[output + 1 + i]
            if sample.changed[cell, axis]:
                eta = spread(scratch.offsets[cell - first, axis])
                for k in range(size):
                    if sample.random_axis[k] == axis:
                        eta = muladd(load(scratch.spare, k), sample.random[cell, k], eta)
                store(scratch.eta, axis, eta)
                store(scratch.theta, axis, inverse_link(sample.links[axis], eta))
            store(registers, i, load(scratch.theta, axis))
        for i in range(tape[6]):
            store(registers, n_axes + i, sample.counts[cell, i])
        run(sample.code[tape[0] : tape[2 if with_gradient else 1]], registers)
        result = result + load(registers, sample.outputs[output])
        for i in range(n_axes if with_gradient else 0):
            axis = sample.inputs[output + 1 + i]
            slope = inverse_link_derivative(
                sample.links[axis], load(scratch.eta, axis), load(scratch.theta, axis)
            )
            slope = slope * load(registers, sample.outputs[output + 1 + i])
            slope = where(abs(slope) < 1e100, slope, 0.0)  # such a node has no weight, but 0 · NaN is NaN
            for j in range(n_coefficients):
                if sample.fixed_axis[j] == axis:
                    store(features, j, muladd(slope, sample.fixed[cell, j], load(features, j)))
            for k in range(size):
                if sample.random_axis[k] == axis:
                    row = n_coefficients + k
                    store(features, row, muladd(slope, sample.random[cell, k], load(features, row)))
    return result


@helper
def _add_products(features: Floats, weight: Lanes, columns: int, sums: Floats) -> None:
    """Add the weighted product of each feature with each of the last `columns` features."""
    for i in range(len(features)):
        weighted = weight * load(features, i)
        for j in range(columns):
            row = i * columns + j
            store(sums, row, muladd(weighted, load(features, len(features) - columns + j), load(sums, row)))


@kernel
def weighted_moments(nodes: Floats, normals: Floats, spare: Floats, moments: Floats) -> None:
    """Take the E step of the EM algorithm for each participant's mixture of normal distributions.

    Args:
        nodes: z and its weight, of shape (participants, K + 1, nodes).
        normals: The components of each participant's mixture, side by side.
        spare: K + 1 + components × (1 + (K + 1)²) rows of lanes.
        moments: Gets the sums of products of z and 1, as (participants, components, K + 1, K + 1).
    """
    count, width = moments.shape[1], moments.shape[2]
    features, parts, sums = spare[:width], spare[width:], spare[width + count :]
    store(features, width - 1, 1.0)
    for person in range(len(nodes)):
        for row in range(len(sums)):
            store(sums, row, 0.0)
        for vector in range(nodes.shape[2] // WIDTH):
            for k in range(width - 1):
                store(features, k, load(nodes[person, k], vector))
            mixture = _mixture_density(normals, person * count, count, features[:-1], parts)[1]
            weight = load(nodes[person, width - 1], vector) / mixture
            for c in range(count):
                _add_products(features, weight * load(parts, c), width, sums[c * width * width :])
        for row in range(len(sums)):
            moments[person].flat[row] = total(load(sums, row))
