"""Gives each of many models its outcome, in order, whatever becomes of the others or of the run."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from prover import interrupts
from prover.cli.failures import Failure
from prover.cli.output import progress_bar
from prover.clock import Deadline, OutOfTime, Progress
from prover.formats.signatures import UnreadFormat
from prover.jobs import Job, Order, Outcome, cut_short, perform
from prover.sources.source import Reading
from prover.verdicts.results import Report
from prover.workers import Pending, Workers

_GRACE_SECONDS = 10  # for workers to hand in what they had decided at an interrupt

Ending = Outcome | Failure


def _attempt(job: Job, workers: Workers | None = None, progress: Progress | None = None) -> Ending:
    try:
        return perform(job, workers, progress)
    except Exception as error:
        return Failure.of(error, job.source.name)


class Batch:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._grace: Deadline | None = None
        """Set at an interrupt."""

    def _interrupt(self) -> Deadline:
        self._workers.interrupt()
        self._grace = self._grace or Deadline.after(_GRACE_SECONDS * self._workers.can_interrupt)
        return self._grace

    def read(self, model: Path, reading: Reading, order: Order) -> Job | Ending:
        try:
            if self._grace:
                raise KeyboardInterrupt
            return order.job(model, reading)
        except UnreadFormat as error:
            return Outcome(Report.unread(str(model), str(error)))
        except OutOfTime as stop:
            return cut_short(str(model), stop)
        except KeyboardInterrupt as stop:
            self._interrupt()
            return cut_short(str(model), stop)
        except Exception as error:
            return Failure.of(error, str(model))

    def in_turn(self, jobs: Iterable[Job | Ending]) -> Iterator[Ending]:
        """The workers take one model's queries and searches."""
        for job in jobs:
            if not isinstance(job, Job):
                yield job
                continue
            with progress_bar() as progress:
                ending = _attempt(job, self._workers, progress)
            if isinstance(ending, Outcome) and ending.report.stopped == "interrupt":
                self._interrupt()
            yield ending

    def side_by_side(self, jobs: Iterable[Job | Ending]) -> Iterator[Ending]:
        """The workers take whole models."""
        waiting: deque[tuple[Job, Pending[Ending]] | Ending] = deque()
        for job in jobs:
            waiting.append((job, self._workers.submit(partial(_attempt, job))) if isinstance(job, Job) else job)
            if len(waiting) >= 2 * self._workers.count:
                yield self._collect(waiting.popleft())
        while waiting:
            yield self._collect(waiting.popleft())

    def _collect(self, entry: tuple[Job, Pending[Ending]] | Ending) -> Ending:
        if not isinstance(entry, tuple):
            return entry
        job, pending = entry
        try:
            try:
                with interrupts.allowed():
                    return self._workers.result_within(pending, job.settings.timeout)
            except KeyboardInterrupt:
                return self._workers.result(pending, self._interrupt())
        except (OutOfTime, KeyboardInterrupt) as stop:
            if self._grace and isinstance(stop, KeyboardInterrupt):
                self._grace = Deadline.after(0)  # a second interrupt does not wait
            return cut_short(job.source.name, KeyboardInterrupt() if self._grace else stop)
        except Exception as error:
            return Failure.of(error, job.source.name)
