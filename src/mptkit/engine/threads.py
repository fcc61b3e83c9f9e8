"""Spreads slices of a job over threads. Kernels release the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache

# In instructions on one lane, of which a core does some ten billion a second.
_WORTH_A_THREAD = 4e6
_SLICE = 4e8  # short enough that Ctrl-C is prompt

Progress = Callable[
    [str, int, int], None
]  # told what is being done, how much is done, and how much is planned


def quietly(task: str, done: int, planned: int) -> None:
    """The `Progress` that shows nothing."""


# Is told of all progress in this context, and between any two slices of work. It cancels by raising.
WATCHER: ContextVar[Progress] = ContextVar("watcher", default=quietly)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_slices(work: Callable[[int, int], None], size: int, cost: float, grain: int, jobs: int) -> None:
    """Call `work(first, stop)` on slices that cover range(size), with up to `jobs` threads.

    `cost` is a guess of the instructions for one item, and no slice need be shorter than `grain` items.
    """
    threads = max(1, min(jobs, int(size * cost / _WORTH_A_THREAD), size // grain))
    rounds = max(1, int(size / threads / max(_SLICE / cost, 8 * grain)))
    step = max(1, -(-size // (threads * rounds)))
    firsts = iter(range(0, size, step))  # shared: next() on it is atomic

    def drain() -> None:
        try:
            for first in firsts:
                WATCHER.get()("", 0, 0)
                work(first, min(first + step, size))
        finally:
            for _ in firsts:  # after an interrupt, leave the other threads nothing to start
                pass

    if threads == 1:
        drain()
        return
    others = [_pool(os.getpid()).submit(drain) for _ in range(threads - 1)]
    try:
        drain()
    finally:
        for other in others:
            if not other.cancel():
                other.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Starting a thread takes longer than many jobs. A forked process has none of its parent's."""
    return ThreadPoolExecutor(1024, "mptkit")
