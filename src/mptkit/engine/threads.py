"""Running a computation in slices on several threads, and reporting its progress.

Threads suffice because the compiled kernels release Python's global interpreter lock.
"""

import os
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from functools import cache
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

# Amounts of work, in instructions on one lane, of which a core does some ten billion a second.
_WORTH_A_THREAD = 4e6
_SLICE = 4e8  # short enough that Ctrl-C is prompt

# A callback that gets the name of the task, the amount that is done, and the amount that is planned.
Progress = Callable[[str, int, int], None]


def quietly(task: str, done: int, planned: int) -> None:
    """Ignore a progress report. This is the `Progress` callback that shows nothing."""


# This callback hears of all progress in its context, and is also called between any two slices of work.
# It can cancel the computation by raising an exception.
WATCHER: ContextVar[Progress] = ContextVar("watcher", default=quietly)


def cores() -> int:
    """Return the number of processor cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_slices(work: Callable[[int, int], None], size: int, cost: float, grain: int, jobs: int) -> None:
    """Call `work(first, stop)` on slices that cover range(size).

    Args:
        work: Does the items from `first` up to `stop`.
        size: The number of items.
        cost: An estimate of the instructions for one item, which decides whether threads are worthwhile.
        grain: The fewest items that are worth a slice.
        jobs: The largest number of threads to use.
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


def as_finished(
    tasks: Iterable[Callable[[], T]], jobs: int, while_waiting: Callable[[], None]
) -> Generator[T, None, None]:
    """Run long tasks on `jobs` threads, and yield their results as they finish.

    The calling thread takes the tasks in order, a few ahead of their turn. When it stops, as on an exception
    from `while_waiting`, the `WATCHER` of the other threads cancels what they are doing.
    """
    stopped = threading.Event()

    def unless_stopped(activity: str, done: int, planned: int) -> None:
        if stopped.is_set():
            raise CancelledError

    pool = ThreadPoolExecutor(jobs, initializer=WATCHER.set, initargs=(unless_stopped,))
    try:
        waiting = iter(tasks)
        running: set[Future[T]] = set()
        while running := running | set(map(pool.submit, islice(waiting, 2 * jobs - len(running)))):
            done, running = wait(running, 0.1, FIRST_COMPLETED)
            while_waiting()
            yield from (future.result() for future in done)
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return the process's thread pool. It is kept because starting a thread takes longer than many jobs.

    The process id is the cache's key, as a forked process has none of its parent's threads.
    """
    return ThreadPoolExecutor(1024, "mptkit")
