"""Bad input, which ends in one message and exit code 2."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, an option or an argument is wrong. The message names the cause and the place."""


class Refusal(InputError):
    """A refusal that WAI has a name for, such as `geometry_mismatch`."""

    def __init__(self, message: str, code: str = "model_mismatch") -> None:
        super().__init__(message)
        self.code = code


@contextmanager
def within(place: object) -> Iterator[None]:
    """Puts the place in front of the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        error.args = (f"{place}: {error}",)
        raise


def bad_input_unless(condition: object, complaint: str) -> None:
    if not condition:
        raise InputError(complaint)
