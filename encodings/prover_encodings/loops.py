"""Writes a loop as stages. Its body is written once, however often it runs.

The body reads only the loop's own carried values, and constants. Anything else that it needs is carried unchanged.
"""

from collections.abc import Sequence

from .algebra import Interval
from .errors import expect
from .primitives.loops import Carry, Final
from .shapes import describe, is_fixed, size
from .stage import Stage, reshape


def carried(initial: Stage, limit: Interval) -> Stage:
    """Its value at the start of a turn. `limit` must hold the initial value and every next one, whatever happens."""
    expect(is_fixed(initial.shape), f"a value that is carried cannot have the free shape {describe(initial.shape)}")
    return Stage(Carry(limit), (initial,), initial.shape, initial.is_float)


def finals(proceed: Stage, carries: Sequence[Stage], nexts: Sequence[Stage]) -> list[Stage]:
    """The carried values after the last turn. The loop turns for as long as `proceed`, tested first, is positive."""
    expect(is_fixed(proceed.shape) and size(proceed.shape) == 1, "a loop's condition must be one value")
    loop, results = (reshape(proceed, ()), *carries, *nexts), []
    for carry, after in zip(carries, nexts, strict=True):
        expect(carry.shape == after.shape, f"a loop turns shape {describe(carry.shape)} into {describe(after.shape)}")
        initial = carry.args[0] if isinstance(carry.primitive, Carry) else carry  # a node by itself has no loop
        results.append(Stage(Final(), (initial, after, *loop), carry.shape, carry.is_float))
    return results
