"""Ctrl-C and SIGTERM, which end the work but not the writing of its results."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

_ECHO_SECONDS = 1  # `timeout` sends each signal twice: to the process and to its group


@dataclass
class _State:
    number: int = 0
    when: float = 0
    is_deferred: bool = False


_state = _State()


def _handle(number: int, _: object) -> None:
    is_first, now = not _state.number, time.monotonic()
    if is_first:
        _state.number, _state.when = number, now
    if (is_first and not _state.is_deferred) or now > _state.when + _ECHO_SECONDS:
        raise KeyboardInterrupt


def listen(*numbers: int) -> None:
    """Makes each of these signals an interrupt, unless the process was started with it ignored."""
    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _handle)


def received() -> int:
    """The first such signal to have come, or 0."""
    return _state.number


@contextmanager
def _deferring(is_deferred: bool) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = _state.is_deferred
    try:
        _state.is_deferred = is_deferred
        if before and not is_deferred and _state.number:
            raise KeyboardInterrupt
        yield
    finally:
        _state.is_deferred = before


def deferred() -> AbstractContextManager[None]:
    """Within it, the first interrupt waits for a part that is `allowed`. A later one does not."""
    return _deferring(True)


def allowed() -> AbstractContextManager[None]:
    """For work that may be cut short. It does not start if an interrupt is waiting."""
    return _deferring(False)


def defer_from_now() -> None:
    _state.is_deferred = True
