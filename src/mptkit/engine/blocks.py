"""The search for joint problems, whose blocks of variables interact only through a few shared ones.

With the shared variables pinned the blocks are separate problems, so one descent tries a start in every
block at once, and each block can keep its own best.
"""

import numpy as np

from mptkit.arrays import Floats
from mptkit.engine.interpreter import evaluate
from mptkit.engine.problem import ROUGH, Found, Problem

STARTS = 32
_SHARED_VALUES = 4
_IDLE_ROUNDS = 2  # stop after this many in a row have brought nothing
_SAME = 1e-4


def refine(problem: Problem, data: Floats, x: Floats, seed: int, threads: int) -> Found:
    """Improve on x: try several values of the shared variables, then vary blocks until none gains."""
    assert problem.blocks is not None
    shared = problem.blocks.of_variable < 0
    values = problem.starts(_SHARED_VALUES, seed, 1)
    tries = [variations(problem, data, np.where(shared, v, x), seed, 2, threads)[:, :1] for v in values]
    best = problem.descend(data, np.concatenate([x[:, None], *tries], axis=1), ROUGH, threads).best()
    idle, batch = np.zeros(len(x), int), 3
    while len(rows := np.flatnonzero(idle < _IDLE_ROUNDS)):
        starts = variations(problem, data[rows], best.x[rows], seed, batch, threads)
        found = problem.descend(data[rows], starts, ROUGH, threads).best()
        idle[rows] = np.where(found.value < best.value[rows] - _SAME, 0, idle[rows] + 1)
        best.improve(rows, found)
        batch += 1
    return best


def recombine(problem: Problem, data: Floats, x: Floats, starts: Floats, threads: int) -> Floats:
    """x with each block at the best optimum that it has, or reaches from `starts`."""
    return _best_of(problem, *_block_optima(problem, data, x, starts, threads))


def variations(problem: Problem, data: Floats, x: Floats, seed: int, batch: int, threads: int) -> Floats:
    """The best recombination, and then copies of it with one block moved to another of its optima.

    Each block gives three: its furthest tie, and its second and third best. One of these may win once
    the shared variables can follow it.
    """
    assert problem.blocks is not None
    points, values = _block_optima(problem, data, x, problem.starts(STARTS, seed, batch), threads)
    best = _best_of(problem, points, values)
    member = problem.blocks.of_variable == np.arange(values.shape[2])[:, None]  # (blocks, variables)
    level = values.min(axis=1, keepdims=True)
    distance = np.abs(points - best[:, None]) @ member.T
    choices = [np.where(values <= level + _SAME, distance, -1).argmax(axis=1)]
    for _ in range(2):
        worse = np.where(values > level + _SAME, values, np.inf)
        level = worse.min(axis=1, keepdims=True)
        choices.append(np.where(np.isinf(level[:, 0]), choices[0], worse.argmin(axis=1)))
    rows = np.arange(len(x))[:, None]
    swaps = [np.where(member, points[rows, choice], best[:, None]) for choice in choices]
    return np.concatenate([best[:, None], *swaps], axis=1)


def _block_optima(
    problem: Problem, data: Floats, x: Floats, starts: Floats, threads: int
) -> tuple[Floats, Floats]:
    """Optima with the shared variables pinned at x's, and each block's value at them."""
    assert problem.blocks is not None
    of_variable, of_term = problem.blocks
    starts = np.where(of_variable < 0, x[:, None], starts)
    starts[:, 0] = x
    found = problem.descend(data, starts, ROUGH, threads, pinned=of_variable < 0)
    inputs = np.concatenate([found.x, np.repeat(data[:, None], starts.shape[1], axis=1)], axis=2)
    terms = np.nan_to_num(evaluate(problem.terms, inputs, threads), posinf=0.0, neginf=0.0)
    values = terms @ (of_term[:, None] == np.arange(of_variable.max() + 1))
    return found.x, np.where(np.isinf(found.value)[:, :, None], np.inf, values)


def _best_of(problem: Problem, points: Floats, values: Floats) -> Floats:
    assert problem.blocks is not None
    start_of_variable = values.argmin(axis=1)[:, problem.blocks.of_variable]
    return np.take_along_axis(points, start_of_variable[:, None], axis=1)[:, 0]
