"""Values that are carried from one step of a stream, or one turn of a loop, to the next."""

from dataclasses import dataclass

from ..algebra import Interval, Ints
from ..shapes import Shapes
from .base import Fidelity, Primitive


@dataclass(eq=False)
class Carry(Primitive):
    """Its argument at first, and from then on what a later stage was the time before. Both keep to `limit`."""

    limit: Interval
    fidelity = Fidelity.ALLOWED  # one run of it shows only one of the values that it takes
    posable = False

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        return args[0]


class Final(Primitive):
    """What a carried value is when its loop ends. The interpreter turns the loop; it has no `value` of its own.

    The arguments are its initial and its next value, and then the loop: a scalar that is positive for as long as the
    loop goes on, every carried value, and the next value of each.
    """

    fidelity = Fidelity.ALLOWED
    posable = False
