"""A progress bar on standard error, in a terminal or a notebook. A quick job never shows one."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from mptkit.engine.threads import WATCHER, Progress

_PATIENCE = 0.5  # seconds


@contextmanager
def progress_bar(unit: str, *, wanted: bool = True) -> Iterator[Progress]:
    began, bar = time.monotonic(), list[Any]()
    with ExitStack() as stack:

        def report(task: str, done: int, total: int) -> None:
            WATCHER.get()(task, done, total)
            if wanted and not bar and time.monotonic() - began > _PATIENCE:
                bar.append(_start(stack, task, unit))
            if bar and bar[0]:
                bar[0].update(bar[0].task_ids[0], description=task, completed=done, total=total, refresh=True)

        yield report


@contextmanager
def watch(watcher: Progress) -> Iterator[None]:
    """Within the block, `watcher(task, done, planned)` is called often. It cancels the work by raising.

    Where there is nothing new to tell, the task is empty.
    """
    token = WATCHER.set(watcher)
    try:
        yield
    finally:
        WATCHER.reset(token)


def _start(stack: ExitStack, task: str, unit: str) -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeElapsedColumn
    from rich.progress import Progress as Bar

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        return None
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn(unit),
        TimeElapsedColumn(),
    )
    bar = Bar(*columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False)
    bar.add_task(task, total=None)
    return stack.enter_context(bar)
