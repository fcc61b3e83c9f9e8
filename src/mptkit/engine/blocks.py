"""The search for joint problems, whose blocks of variables interact only through a few shared ones.

With the shared variables pinned the blocks are separate problems, so one descent tries a start in every
block at once, and each block can keep its own best.
"""

from dataclasses import dataclass

import numpy as np

from mptkit.arrays import Floats
from mptkit.engine.interpreter import evaluate
from mptkit.engine.problem import ROUGH, SAME, Blocks, Found, Problem

_STARTS = 32
_SHARED_VALUES = 4
_IDLE_ROUNDS = 2  # stop after this many in a row have brought nothing


@dataclass(frozen=True)
class BlockSearch:
    problem: Problem
    blocks: Blocks
    seed: int
    threads: int

    def refine(self, data: Floats, x: Floats) -> Found:
        """Improve on x: try several values of the shared variables, then vary blocks until none gains."""
        problem, shared = self.problem, self.blocks.of_variable < 0
        values = problem.starts(_SHARED_VALUES, self.seed, 1)
        tries = [self.recombine(data, np.where(shared, value, x), _STARTS, 2) for value in values]
        best = problem.descend(data, np.stack([x, *tries], axis=1), ROUGH, self.threads).best()
        idle, batch = np.zeros(len(x), int), 3
        while len(rows := np.flatnonzero(idle < _IDLE_ROUNDS)):
            starts = self.variations(data[rows], best.x[rows], batch)
            found = problem.descend(data[rows], starts, ROUGH, self.threads).best()
            idle[rows] = np.where(found.value < best.value[rows] - SAME, 0, idle[rows] + 1)
            best.improve(rows, found)
            batch += 1
        return best

    def recombine(self, data: Floats, x: Floats, count: int, batch: int) -> Floats:
        """x with each block at the best optimum that it has, or reaches from `count` starts."""
        return self._best_of(*self._optima(data, x, count, batch))

    def variations(self, data: Floats, x: Floats, batch: int) -> Floats:
        """The best recombination, and then copies of it with one block moved to another of its optima.

        Each block gives three: its furthest tie, and its second and third best. One of these may win once
        the shared variables can follow it.
        """
        points, values = self._optima(data, x, _STARTS, batch)
        best = self._best_of(points, values)
        member = self.blocks.of_variable == np.arange(values.shape[2])[:, None]  # (blocks, variables)
        level = values.min(axis=1, keepdims=True)
        distance = np.abs(points - best[:, None]) @ member.T
        choices = [np.where(values <= level + SAME, distance, -1).argmax(axis=1)]
        for _ in range(2):
            worse = np.where(values > level + SAME, values, np.inf)
            level = worse.min(axis=1, keepdims=True)
            choices.append(np.where(np.isinf(level[:, 0]), choices[0], worse.argmin(axis=1)))
        rows = np.arange(len(x))[:, None]
        swaps = [np.where(member, points[rows, choice], best[:, None]) for choice in choices]
        return np.concatenate([best[:, None], *swaps], axis=1)

    def _optima(self, data: Floats, x: Floats, count: int, batch: int) -> tuple[Floats, Floats]:
        """Optima with the shared variables pinned at x's, and each block's value at them."""
        problem, (of_variable, of_term) = self.problem, self.blocks
        starts = np.where(of_variable < 0, x[:, None], problem.starts(count, self.seed, batch))
        starts[:, 0] = x
        found = problem.descend(data, starts, ROUGH, self.threads, pinned=of_variable < 0)
        inputs = np.concatenate([found.x, np.repeat(data[:, None], count, axis=1)], axis=2)
        terms = np.nan_to_num(evaluate(problem.terms, inputs, self.threads), posinf=0.0, neginf=0.0)
        values = terms @ (of_term[:, None] == np.arange(of_variable.max() + 1))
        return found.x, np.where(np.isinf(found.value)[:, :, None], np.inf, values)

    def _best_of(self, points: Floats, values: Floats) -> Floats:
        start_of_variable = values.argmin(axis=1)[:, self.blocks.of_variable]
        return np.take_along_axis(points, start_of_variable[:, None], axis=1)[:, 0]
