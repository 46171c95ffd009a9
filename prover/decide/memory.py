"""Lets a run go on without the searches and proofs that it has no memory for."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager


class Spares:
    """`lost` names the kinds of task that were given up."""

    def __init__(self) -> None:
        self.lost: dict[str, None] = {}
        self._closed: set[Hashable] = set()

    @contextmanager
    def attempt(self, task: str, subject: Hashable = None) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            self.lost[task] = None
            self._closed.add(subject)

    def is_open(self, subject: Hashable) -> bool:
        """Whether no task on it has run out yet."""
        return subject not in self._closed
