"""Where tasks run: here, on threads, or in other processes."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

from prover import interrupts
from prover.clock import Deadline, OutOfTime

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future
    from multiprocessing.connection import Connection
    from multiprocessing.process import BaseProcess

T = TypeVar("T")
R = TypeVar("R")

_TRIES = 4


class WorkerDied(MemoryError):
    """A task's worker is gone. When that happens again and again, the system has killed it for its memory."""


@dataclass
class Pending(Generic[R]):
    """A task that has been handed out. With no future, it runs here when its result is asked for."""

    work: Callable[[], R]
    future: "Future[R] | None" = None


class Workers:
    """This one runs every task here."""

    count = 1
    is_local = True
    can_interrupt = False
    """Whether tasks come to an end of their own after `interrupt`."""

    def submit(self, work: Callable[[], R]) -> Pending[R]:
        return Pending(work)

    def result(self, pending: Pending[R], deadline: Deadline = Deadline()) -> R:
        """A task whose worker dies is run again, but never here, where it could take every report with it."""
        for _ in range(_TRIES - 1):
            with suppress(WorkerDied):
                return self._wait(pending, deadline)
            if interrupts.received():
                raise KeyboardInterrupt
            pending.future = self.submit(pending.work).future
        return self._wait(pending, deadline)

    def _wait(self, pending: Pending[R], deadline: Deadline) -> R:
        from concurrent.futures import BrokenExecutor

        if pending.future is None:
            return pending.work()
        try:
            return pending.future.result(None if deadline.left > 1e9 else max(deadline.left, 0))
        except TimeoutError:
            raise OutOfTime from None
        except BrokenExecutor:
            raise WorkerDied from None

    def result_within(self, pending: Pending[R], seconds: float) -> R:
        """For a task that keeps to that budget by itself, once it has started."""
        return self.result(pending)

    def map(
        self, function: Callable[[T], R], tasks: Iterable[T], deadline: Deadline = Deadline(), ahead: int = 2
    ) -> Iterator[R]:
        """Results in order. Each worker has at most `ahead` tasks waiting."""
        running: deque[Pending[R]] = deque()
        try:
            for task in tasks:
                running.append(self.submit(partial(function, task)))
                if len(running) >= ahead * self.count:
                    yield self.result(running.popleft(), deadline)
            while running:
                yield self.result(running.popleft(), deadline)
        finally:
            for pending in running:
                if pending.future:
                    pending.future.cancel()

    def interrupt(self) -> None:
        """Passes a Ctrl-C on to the tasks."""

    def close(self) -> None:
        """Ends the workers, busy or not."""


class Threads(Workers):
    is_local = False

    def __init__(self, count: int) -> None:
        self.count = count
        self._executor: Executor | None = None

    def submit(self, work: Callable[[], R]) -> Pending[R]:
        from concurrent.futures import ThreadPoolExecutor

        self._executor = self._executor or ThreadPoolExecutor(self.count)
        return Pending(work, self._executor.submit(work))


class Processes(Workers):
    is_local, can_interrupt = False, True

    def __init__(self, count: int) -> None:
        import multiprocessing

        self.count, self._context = count, multiprocessing.get_context("spawn")
        self._listening, self._interrupting = self._context.Pipe(duplex=False)
        self._processes: set[BaseProcess] = set()
        """A pool starts them as tasks come, but has no way to end busy ones before Python 3.14."""
        self._executor = self._start()

    def _start(self) -> "Executor":
        from concurrent.futures import ProcessPoolExecutor

        return ProcessPoolExecutor(self.count, self._context, _become_worker, (self._listening,))

    def submit(self, work: Callable[[], R]) -> Pending[R]:
        from concurrent.futures import BrokenExecutor

        try:
            return self._submit(work)
        except BrokenExecutor:
            self._executor = self._start()
            return self._submit(work)

    def _submit(self, work: Callable[[], R]) -> Pending[R]:
        from multiprocessing import active_children

        others = set(active_children())
        # A worker that starts now inherits the mask, so a terminal's Ctrl-C cannot kill it while it loads.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return Pending(work, self._executor.submit(work))
        finally:
            self._processes |= set(active_children()) - others
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def interrupt(self) -> None:
        self._interrupting.close()

    def close(self) -> None:
        self._executor.shutdown(wait=False)
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.join()
        self._interrupting.close()
        self._listening.close()


def _become_worker(listening: "Connection") -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    interrupts.listen(signal.SIGUSR1)
    interrupts.defer_from_now()
    threading.Thread(target=_follow_parent, args=[listening], daemon=True).start()


def _follow_parent(listening: "Connection") -> None:
    """The parent closes the pipe to interrupt its workers. They end with it, however it ends."""
    from multiprocessing import parent_process

    listening.poll(None)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
    if parent := parent_process():
        parent.join()
    os._exit(0)
