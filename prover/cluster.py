"""Runs tasks on a Dask cluster, whose workers must have this very code."""

import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from prover.clock import Deadline, OutOfTime
from prover.errors import InputError
from prover.version import fingerprint
from prover.workers import Pending, WorkerDied, Workers

R = TypeVar("R")

_CONNECTING_SECONDS = 10
_GLANCE_SECONDS = 0.2
_SLACK_SECONDS = 10
_FETCHING_SECONDS = 600


def _if_same_code(ours: str) -> Callable[[bytes], tuple[Any] | None]:
    """A closure travels by value and a task as bytes, so that a worker with any version, or none, can refuse it."""

    def run(work: bytes) -> tuple[Any] | None:
        try:
            from prover.version import fingerprint as theirs
        except ImportError:
            return None
        return (pickle.loads(work)(),) if theirs() == ours else None

    return run


class Cluster(Workers):
    """`warn` is told of a cluster with no worker and of a lost scheduler."""

    def __init__(self, address: str, at_least: int, warn: Callable[[str], None]) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError("--scheduler needs Dask: install this package with its `dask` extra") from None
        self._address, self._warn, self.is_local = address, warn, False
        self._run = _if_same_code(fingerprint())
        for name in "distributed", "distributed.client":  # they log each try to reconnect
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        connect: Any = Client
        try:
            self._client = connect(address, timeout=_CONNECTING_SECONDS, set_as_default=False)
            threads = sum(self._client.nthreads().values())
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach the scheduler {address}: {error}") from None
        self.count = max(threads, at_least)
        if not threads:
            warn(f"the cluster at {address} has no worker yet; waiting for one counts against --timeout")

    def _is_lost(self) -> bool:
        if not self.is_local and self._client.status != "running":
            self.is_local = True
            self._warn(f"lost the scheduler {self._address}; the rest runs here")
        return self.is_local

    def _has_workers(self) -> bool:
        with suppress(OSError):
            return bool(self._client.sync(self._client.scheduler.ncores, callback_timeout=1))
        return False

    def submit(self, work: Callable[[], R]) -> Pending[R]:
        try:
            return Pending(
                work, None if self._is_lost() else self._client.submit(self._run, pickle.dumps(work), pure=False)
            )
        except Exception:
            if not self._is_lost():
                raise
            return Pending(work)

    def result_within(self, pending: Pending[R], seconds: float) -> R:
        try:
            return self.result(pending, Deadline.after(seconds))
        except OutOfTime:
            if not (self._has_workers() or self._is_lost()):
                raise
        # It may have had to wait for another task of that length.
        return self.result(pending, Deadline.after(seconds + _SLACK_SECONDS))

    def _wait(self, pending: Pending[R], deadline: Deadline) -> R:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        future: Any = pending.future
        while future is not None and not self._is_lost():
            try:
                future.exception(_GLANCE_SECONDS)  # waits for it to end
                answer = future.result(max(min(deadline.left, _FETCHING_SECONDS), _SLACK_SECONDS))
            except TimeoutError:
                deadline.check()
            except (KilledWorker, CancelledError, OSError):
                if not self._is_lost():
                    raise WorkerDied from None
            else:
                if answer is None:
                    raise InputError(f"a worker of {self._address} has another version of this package, or none")
                return answer[0]
        return pending.work()

    def close(self) -> None:
        with suppress(OSError):
            self._client.close(timeout=2)
