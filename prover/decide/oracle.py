"""Asks the solver each query once."""

from collections.abc import Iterator, Sequence
from functools import partial

from prover import solver
from prover.clock import Deadline
from prover.solver import Answer
from prover.workers import Workers
from prover_encodings.bitvectors import Query


class Oracle:
    def __init__(self, workers: Workers, deadline: Deadline) -> None:
        self._workers, self._deadline = workers, deadline
        self._answers: dict[Query, Answer] = {}

    @property
    def asked(self) -> int:
        return len(self._answers)

    def prove_all(self, queries: Sequence[Query]) -> Iterator[Answer]:
        """For queries that should hold."""
        fresh = [query for query in dict.fromkeys(queries) if query not in self._answers]
        answers = self._workers.map(partial(solver.prove_valid, deadline=self._deadline), fresh, self._deadline)
        for query in queries:
            if query not in self._answers:
                self._answers[query] = next(answers)
            yield self._answers[query]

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
