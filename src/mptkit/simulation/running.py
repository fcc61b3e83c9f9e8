"""Running a study's tasks on threads or on a Dask cluster. Either gives the same records."""

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

from mptkit.engine.threads import WATCHER
from mptkit.errors import InputError, missing_extra
from mptkit.simulation.study import Record, Study, Task, perform


def on_threads(
    study: Study, tasks: Sequence[Task], jobs: int, tick: Callable[[], None]
) -> Generator[Record, None, None]:
    """In the order in which they finish. `tick` is called while waiting."""
    stopped = threading.Event()

    def unless_stopped(task: str, done: int, planned: int) -> None:
        if stopped.is_set():
            raise CancelledError

    pool = ThreadPoolExecutor(jobs, initializer=WATCHER.set, initargs=(unless_stopped,))
    try:
        waiting, running = list(reversed(tasks)), set[Any]()
        while waiting or running:
            while waiting and len(running) < 2 * jobs:
                running.add(pool.submit(perform, study, waiting.pop(), unless_stopped))
            done, running = wait(running, 0.1, FIRST_COMPLETED)
            tick()
            yield from (future.result() for future in done)
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)


def on_cluster(study: Study, tasks: Sequence[Task], cluster: Any) -> Generator[Record, None, None]:
    """`cluster` is a client or a scheduler's address. It gives a lost worker's tasks to another."""
    try:
        import distributed
    except ImportError:
        raise missing_extra("a cluster", "dask") from None
    with ExitStack() as stack:
        client = (
            cluster if isinstance(cluster, distributed.Client) else stack.enter_context(_connect(cluster))
        )
        futures = [client.submit(perform, study, task, pure=False) for task in tasks]
        stack.callback(client.cancel, futures)
        for future in distributed.as_completed(futures, loop=client.loop):
            yield future.result()


def _connect(address: Any) -> Any:
    import distributed

    if not isinstance(address, str | distributed.deploy.Cluster):
        raise InputError(f"`cluster` is a Dask client or a scheduler's address, not {type(address).__name__}")
    try:
        return distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
