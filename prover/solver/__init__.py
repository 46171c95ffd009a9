"""Runs SMT queries in a child process, so that a deadline holds even when the solver ignores it."""

import atexit
import itertools
import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from prover.clock import Deadline, OutOfTime
from prover_checker.solver import ENGINES, Query, turns

Engine = str
"""One of the checker's engines of Z3, "cvc5" or "cvc5-integers"."""


@dataclass(frozen=True)
class Answer:
    """`holds`: the assumptions can be met and no violation can. `violated` comes with `values`."""

    status: Literal["holds", "violated", "vacuous", "unknown"]
    reason: str = ""
    values: dict[str, int] = field(default_factory=dict)


CHILDREN = 2
"""How many solvers one process keeps busy."""
_PATIENCE = 0.2  # seconds to wait for a busy solver: to start another costs more than a hundred usual queries
_SECONDS_A_TURN = 60
_DIED = Answer("unknown", "the solver's process died")


class _Child:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("child.py")), str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        self._requests: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._converse, daemon=True).start()
        _alive.add(self)

    def _converse(self) -> None:
        """Pipes can block either way, so only this thread touches them."""
        assert self._process.stdin and self._process.stdout
        with suppress(OSError), self._process.stdin as requests, self._process.stdout as replies:
            while request := self._requests.get():
                requests.write(request)
                requests.flush()
                self._replies.put(replies.readline())
        self._replies.put("")

    def ask(self, requests: Sequence[dict[str, Any]], seconds: float) -> Any:
        """None if the child has died. Raises `queue.Empty` if it does not answer in time."""
        self._requests.put(json.dumps({"requests": requests, "seconds": max(seconds, 0)}) + "\n")
        reply = self._replies.get(timeout=min(max(seconds, 0), threading.TIMEOUT_MAX))
        return json.loads(reply) if reply.endswith("\n") else None

    def kill(self) -> None:
        self._process.kill()

    def stop(self) -> None:
        _alive.discard(self)
        self.kill()
        self._requests.put("")
        self._process.wait()


_alive: set[_Child] = set()
_idle: queue.SimpleQueue[_Child] = queue.SimpleQueue()


def stop_all() -> None:
    """Ends every solver, busy or not. Whoever waits for one gets an unknown answer."""
    with suppress(queue.Empty):
        while True:
            _idle.get_nowait()
    children = list(_alive)
    for child in children:  # all first, so that they die side by side
        child.kill()
    for child in children:
        child.stop()


atexit.register(stop_all)


def warm_up() -> None:
    """Starts the first solver, which loads while the caller works."""
    if not _alive:
        _idle.put(_Child())


def _ask(requests: Sequence[dict[str, Any]], seconds: float) -> Any:
    try:
        child = _idle.get(timeout=_PATIENCE if _alive else 0)
    except queue.Empty:
        child = _Child()
    reply = None
    try:
        reply = child.ask(requests, seconds)
    finally:
        if reply is None:
            child.stop()
        else:
            _idle.put(child)
    return reply


def solve(
    query: Query,
    engine: Engine,
    deadline: Deadline,
    effort: int = 0,
    seconds: float = float("inf"),
    wanted: tuple[str, ...] = (),
) -> Answer:
    """`effort` is Z3's resource limit, which unlike time gives the same answer on every run.

    Running out of `seconds` is an unknown answer; running past the deadline raises `OutOfTime`.
    """
    (answer,) = _answers([_request(query, engine, effort, wanted)], deadline, seconds)
    return answer


def _request(query: Query, engine: Engine, effort: int, wanted: tuple[str, ...] = ()) -> dict[str, Any]:
    asked = {"assumptions": query.assumptions, "violation": query.violation, "wanted": wanted}
    return asked | {"engine": engine, "setting": ENGINES.get(engine), "effort": effort}


def _answers(requests: Sequence[dict[str, Any]], deadline: Deadline, seconds: float) -> list[Answer]:
    deadline.check()
    try:
        replies = _ask(requests, min(seconds, deadline.left))
    except queue.Empty:
        if deadline.left <= 0.01:
            raise OutOfTime from None
        return [Answer("unknown", f"no answer in {seconds:g} s")] * len(requests)
    return [Answer(**reply) for reply in replies] if replies else [_DIED] * len(requests)


def prove_valid(queries: Sequence[Query], deadline: Deadline) -> list[Answer]:
    """For queries that should hold. Most do at the first try, in less time than a message takes, so those go as one."""
    firsts = _answers([_request(query, *next(turns(query))) for query in queries], deadline, _SECONDS_A_TURN)
    if len(queries) > 1 and firsts[0] == _DIED:  # only one of them is to blame
        return [answer for query in queries for answer in prove_valid([query], deadline)]
    return [_tried_on(query, first, deadline) for query, first in zip(queries, firsts, strict=True)]


def _tried_on(query: Query, answer: Answer, deadline: Deadline) -> Answer:
    """Takes turns with the engines, with ever more effort."""
    for engine, effort in itertools.islice(turns(query), 1, None):
        if answer.status != "unknown" or answer == _DIED:
            break
        answer = solve(query, engine, deadline, effort, seconds=_SECONDS_A_TURN + effort / 1e6)
    return answer


def ask_cvc5(query: Query, seconds: float) -> Answer:
    """As bit-vectors and as integers, the likelier first, for so long each."""
    first, second = ("cvc5-integers", "cvc5") if query.as_integers else ("cvc5", "cvc5-integers")
    answer = solve(query, first, Deadline(), seconds=seconds)
    return answer if answer.status != "unknown" else solve(query, second, Deadline(), seconds=seconds)


def version(engine: Engine = "bits") -> str:
    replies = _ask([{"engine": engine, "version": True}], 60)
    return str(replies and replies[0])
