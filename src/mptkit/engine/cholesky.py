"""LDLᵀ factors of a symmetric matrix in every lane, stored by its envelope.

Row i is kept from its first nonzero column, `first[i]`, up to the diagonal, and entry (i, j) is at
`offset[i] + j`. Factoring fills nothing outside the envelope (Jennings, 1966), so a joint model whose
shared parameters come last costs no more than its groups do apart.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mptkit.arrays import Floats, Ints
from mptkit.engine.jit import helper
from mptkit.engine.lanes import larger, load, muladd, store


class Envelope(NamedTuple):
    first: Ints
    offset: Ints
    entries: list[tuple[int, int]]  # in the order of storage


def envelope(size: int, nonzero: Iterable[tuple[int, int]]) -> Envelope:
    first = list(range(size))
    for i, j in nonzero:
        if j < first[i]:
            first[i] = j
    entries: list[tuple[int, int]] = []
    offset = []
    for i in range(size):
        offset.append(len(entries) - first[i])
        entries += [(i, j) for j in range(first[i], i + 1)]
    return Envelope(np.array(first, np.int64), np.array(offset, np.int64), entries)


@helper
def factor(matrix: Floats, diagonal: Floats, first: Ints, offset: Ints, factors: Floats) -> None:
    """Factor `matrix` with `diagonal` added, into L below the diagonal and 1/D on it.

    A pivot is replaced by its size, so that the factors are those of a positive definite matrix even
    where the function curves downward. An infinite entry of `diagonal` takes its variable out.
    """
    for i in range(len(first)):
        row = offset[i]
        for j in range(first[i], i):  # first the row of L·D
            entry = load(matrix, row + j)
            for k in range(max(first[i], first[j]), j):
                entry = muladd(-load(factors, row + k), load(factors, offset[j] + k), entry)
            store(factors, row + j, entry)
        pivot = load(matrix, row + i) + load(diagonal, i)
        least = muladd(abs(load(matrix, row + i)), 1e-12, 1e-30)
        for j in range(first[i], i):
            entry = load(factors, row + j)
            multiplier = entry * load(factors, offset[j] + j)
            pivot = muladd(-entry, multiplier, pivot)
            store(factors, row + j, multiplier)
        store(factors, row + i, 1.0 / larger(abs(pivot), least))


@helper
def solve(factors: Floats, first: Ints, offset: Ints, right: Floats, solution: Floats) -> None:
    for i in range(len(first)):
        entry = load(right, i)
        for j in range(first[i], i):
            entry = muladd(-load(factors, offset[i] + j), load(solution, j), entry)
        store(solution, i, entry)
    for i in range(len(first)):
        store(solution, i, load(solution, i) * load(factors, offset[i] + i))
    for i in range(len(first) - 1, 0, -1):
        entry = -load(solution, i)
        for j in range(first[i], i):
            store(solution, j, muladd(load(factors, offset[i] + j), entry, load(solution, j)))
