"""Numerical tools of the kernels: small dense matrices, and random numbers for proposals.

A matrix is stored in the top left `size` × `size` corner of an array, and only its lower triangle is read.
"""

import math

from mptkit.arrays import Floats
from mptkit.bayes.kernels.state import Rng
from mptkit.engine.jit import helper
from mptkit.engine.simd import Lanes, scrambled, where
from mptkit.hierarchy.kernels import normal_quantile

# Random-walk steps are uniform between these lengths, in posterior SDs. Avoiding short steps is far more
# efficient than a normal proposal (Yang & Rodríguez, 2013).
_SHORTEST, _LONGEST = 1.15, 3.3
MEAN_SQUARE = (_SHORTEST**2 + _SHORTEST * _LONGEST + _LONGEST**2) / 3  # of a step
_TARGET_ACCEPTANCE = 0.3


@helper
def cholesky(matrix: Floats, size: int, lower: Floats) -> None:
    """Compute the Cholesky factor, with matrix = lower · lowerᵀ. The two may be the same array."""
    for i in range(size):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            lower[i, j] = math.sqrt(rest) if i == j else rest / lower[j, j]


@helper
def solve(lower: Floats, size: int, x: Floats) -> None:
    """Replace x by lower⁻¹ · x."""
    for i in range(size):
        for k in range(i):
            x[i] -= lower[i, k] * x[k]
        x[i] /= lower[i, i]


@helper
def solve_transposed(lower: Floats, size: int, x: Floats) -> None:
    """Replace x by lower⁻ᵀ · x."""
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            x[i] -= lower[k, i] * x[k]
        x[i] /= lower[i, i]


@helper
def invert_lower(lower: Floats, size: int, inverse: Floats) -> None:
    for i in range(size):
        inverse[i, i] = 1.0 / lower[i, i]
        for j in range(i):
            rest = 0.0
            for k in range(j, i):
                rest -= lower[i, k] * inverse[k, j]
            inverse[i, j] = rest * inverse[i, i]


@helper
def gram(lower: Floats, size: int, result: Floats) -> None:
    """Compute both triangles of lowerᵀ · lower."""
    for i in range(size):
        for j in range(i + 1):
            product = 0.0
            for k in range(i, size):
                product += lower[k, i] * lower[k, j]
            result[i, j] = result[j, i] = product


@helper
def invert(matrix: Floats, size: int, inverse: Floats, spare: Floats) -> None:
    """Invert a positive definite matrix, using `spare` as working memory."""
    cholesky(matrix, size, inverse)
    invert_lower(inverse, size, spare)
    gram(spare, size, inverse)


@helper
def diagonal(matrix: Floats, size: int, result: Floats) -> None:
    for i in range(size):
        result[i] = matrix[i, i]


@helper
def copy(source: Floats, target: Floats) -> None:
    for i in range(source.size):
        target.flat[i] = source.flat[i]


@helper
def uniforms(rng: Rng) -> Lanes:
    return scrambled(rng.random())


@helper
def normals(rng: Rng) -> Lanes:
    return normal_quantile(uniforms(rng))


@helper
def exponential(rng: Rng) -> float:
    return -math.log(1.0 - rng.random())


@helper
def normal(rng: Rng) -> float:
    """Draw by the method of Box and Muller. NumPy's own distributions would take Numba long to compile."""
    return math.sqrt(2.0 * exponential(rng)) * math.cos(2.0 * math.pi * rng.random())


@helper
def gamma(rng: Rng, shape: float) -> float:
    """Draw from a gamma distribution with a rate of 1, by the method of Marsaglia and Tsang (2000)."""
    factor = 1.0
    if shape < 1.0:
        factor, shape = math.exp(-exponential(rng) / shape), shape + 1.0
    d = shape - 1.0 / 3.0
    while True:
        x = normal(rng)
        root = 1.0 + x / math.sqrt(9.0 * d)
        v = root * root * root
        if v > 0.0 and x * x / 2.0 + d * (1.0 - v + math.log(v)) + exponential(rng) > 0.0:
            return factor * d * v


@helper
def random_steps(rng: Rng) -> Lanes:
    """Draw a symmetric random-walk step for each lane, in units of the posterior SD."""
    u = 2.0 * uniforms(rng) - 1.0
    return u * (_LONGEST - _SHORTEST) + where(u > 0.0, _SHORTEST, -_SHORTEST)


@helper
def random_step(rng: Rng) -> float:
    """Draw one symmetric random-walk step, in units of the posterior SD."""
    u = 2.0 * rng.random() - 1.0
    return u * (_LONGEST - _SHORTEST) + math.copysign(_SHORTEST, u)


@helper
def random_index(rng: Rng, first: int, stop: int, but: int) -> int:
    """Draw an index from `first` up to `stop`, other than `but` unless that is the only one."""
    index = first + int(rng.random() * (stop - first - 1))
    return min(index + (index >= but), stop - 1)


@helper
def adapted_step_size(size: float, accepted: bool, rate: float) -> float:
    """Adapt a step size towards the target acceptance rate, by stochastic approximation."""
    return size * (1.0 + 2.0 * rate * (accepted - _TARGET_ACCEPTANCE))
