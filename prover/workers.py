"""Where tasks run: here, in other processes, or on a Dask cluster."""

import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from prover.clock import Deadline, OutOfTime
from prover.errors import InputError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

T = TypeVar("T")
R = TypeVar("R")

_TRIES = 4


class Workers:
    """`start` makes an executor, and makes another if that one breaks. With none, tasks run here."""

    def __init__(self, start: Callable[[], "Executor"] | None = None, count: int = 1) -> None:
        self._start, self.count = start, count
        self._executor: Executor | None = None

    @property
    def is_local(self) -> bool:
        return self._start is None

    def map(
        self, function: Callable[[T], R], tasks: Iterable[T], deadline: Deadline = Deadline(), ahead: int = 2
    ) -> Iterator[R]:
        """Results in order. A task whose worker dies is run again. Each worker has at most `ahead` tasks waiting."""
        if self._start is None:
            yield from map(function, tasks)
            return
        running: deque[tuple[T, Future[R]]] = deque()
        try:
            for task in tasks:
                running.append((task, self._submit(function, task)))
                if len(running) >= ahead * self.count:
                    yield self._result(function, *running.popleft(), deadline)
            while running:
                yield self._result(function, *running.popleft(), deadline)
        finally:
            for _, future in running:
                future.cancel()

    def _submit(self, function: Callable[[T], R], task: T) -> "Future[R]":
        from concurrent.futures import BrokenExecutor

        assert self._start
        self._executor = self._executor or self._start()
        try:
            return self._executor.submit(function, task)
        except BrokenExecutor:
            self._executor = self._start()
            return self._executor.submit(function, task)

    def _result(self, function: Callable[[T], R], task: T, future: "Future[R]", deadline: Deadline) -> R:
        from concurrent.futures import BrokenExecutor

        for _ in range(_TRIES):
            try:
                return future.result(None if deadline.left > 1e9 else max(deadline.left, 0))
            except TimeoutError:
                raise OutOfTime from None
            except Exception as error:
                if not (isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker"):
                    raise
                future = self._submit(function, task)
        return function(task)

    def close(self) -> None:
        if self._executor:
            processes = list((getattr(self._executor, "_processes", None) or {}).values())
            self._executor.shutdown(wait=False)
            for process in processes:  # a pool has no public way to end running tasks before Python 3.14
                process.terminate()


def threads(count: int) -> Workers:
    def start() -> "Executor":
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(count)

    return Workers(start, count)


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _process_pool(jobs: int) -> "Executor":
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    return ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _ignore_interrupts)


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: install this package with its `dask` extra") from None
    try:
        return Client(address, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the scheduler {address}: {error}") from None


@contextmanager
def open_workers(jobs: int = 1, scheduler: str | None = None) -> Iterator[Workers]:
    client = _dask_client(scheduler) if scheduler else None
    if client:
        workers = Workers(lambda: client.get_executor(pure=False), max(sum(client.nthreads().values()), jobs))
    else:
        workers = Workers(lambda: _process_pool(jobs), jobs) if jobs > 1 else Workers()
    try:
        yield workers
    finally:
        workers.close()
        if client:
            client.close()
