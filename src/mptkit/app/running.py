"""Work on a thread of its own, which tells its progress and can be cancelled."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Generic, TypeVar

import mptkit as mk

T = TypeVar("T")


class Run(Generic[T]):
    def __init__(self, work: Callable[[], T]) -> None:
        self.outcome: Future[T] = Future()
        self.progress = ("", 0, 0)
        self.cancelled = False
        threading.Thread(target=self._run, args=[work], daemon=True).start()

    def cancel(self) -> None:
        self.cancelled = not self.outcome.done() or self.cancelled

    def _run(self, work: Callable[[], T]) -> None:
        try:
            with mk.watch(self._watch):
                self.outcome.set_result(work())
        except Exception as error:  # it is raised again where the result is asked for
            self.outcome.set_exception(error)

    def _watch(self, task: str, done: int, planned: int) -> None:
        if self.cancelled:
            raise CancelledError
        if task:
            self.progress = (task, done, planned)
