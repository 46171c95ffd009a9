"""Asks the solver each query once. Every answer that a verdict rests on comes through here."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial

from prover import solver
from prover.clock import Deadline
from prover.solver import Answer
from prover.workers import Pending, Threads, Workers
from prover_checker.solver import Query

_SOLVER_THREADS = Threads(solver.CHILDREN)
"""A solver is a process of its own already, so a thread that waits for one costs nothing."""

_BATCH_LENGTH = 30_000  # characters


def _batches(queries: Iterable[Query]) -> Iterator[list[Query]]:
    """A few at a time. One that is long or likely to be hard ends its batch, so that solvers can share such work."""
    batch, length = [], 0
    for query in queries:
        batch.append(query)
        length += len(query.assumptions) + len(query.violation)
        if length >= _BATCH_LENGTH or query.as_integers:
            yield batch
            batch, length = [], 0
    if batch:
        yield batch


class Oracle:
    def __init__(self, workers: Workers, deadline: Deadline) -> None:
        self.workers, self._deadline = workers, deadline
        self._solvers = _SOLVER_THREADS if workers.is_local else workers
        self._prove = partial(solver.prove_valid, deadline=deadline)
        self._answers: dict[Query, Answer] = {}
        self._ahead: dict[Query, tuple[list[Query], Pending[list[Answer]]]] = {}

    @property
    def asked(self) -> int:
        return len(self._answers)

    def ask_ahead(self, queries: Iterable[Query]) -> None:
        """Starts on queries that `statuses` is likely to get."""
        for batch in _batches(self._fresh(queries)):
            self._ahead |= dict.fromkeys(batch, (batch, self._solvers.submit(partial(self._prove, batch))))

    def statuses(self, queries: Iterable[Query]) -> Iterator[str]:
        """For queries that should hold."""
        ahead, behind = itertools.tee(queries)
        batches = self._solvers.map(self._prove, _batches(self._fresh(ahead)), self._deadline, ahead=16)
        answers = itertools.chain.from_iterable(batches)
        for query in behind:
            if query not in self._answers and query in self._ahead:
                batch, pending = self._ahead[query]
                self._answers.update(zip(batch, self._solvers.result(pending, self._deadline), strict=True))
            elif query not in self._answers:
                self._answers[query] = next(answers)
            yield self._answers[query].status

    def _fresh(self, queries: Iterable[Query]) -> Iterator[Query]:
        seen = set()
        for query in queries:
            if query not in self._answers and query not in self._ahead and query not in seen:
                seen.add(query)
                yield query

    def attempt(self, query: Query, effort: int, wanted: tuple[str, ...]) -> Answer:
        """For a query that may go either way, or be too hard."""
        for engine in "sat", "integers":
            if query in self._answers:
                break
            answer = solver.solve(
                query, engine, self._deadline, effort if engine == "sat" else effort // 8, 2 + effort / 2e5, wanted
            )
            if answer.status != "unknown":
                self._answers[query] = answer
        return self._answers.get(query, Answer("unknown"))
