"""What joins two models that are compared."""

from collections.abc import Sequence

from ..errors import expect
from ..primitives.elementwise import Subtract
from ..shapes import fixed, size
from ..sites import Recorder, Role
from ..stage import Stage, elementwise, reshape, transpose
from .base import Operator

SITE = "difference"


class Difference(Operator, frozen=True):
    """The second operand less `offset` and less the first, as a site. It has no result.

    The second is first transposed by `axes`, if there are any, and takes the first's shape. The difference of two
    floats is how many float32 values they lie apart.
    """

    name = "difference"
    arity = (2, 2)
    takes_floats = True

    axes: tuple[int, ...] = ()
    offset: int = 0

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        a, b = inputs
        expect(a.is_float == b.is_float and size(a.shape) == size(b.shape), "its operands cannot be compared")
        b = reshape(transpose(b, self.axes) if self.axes else b, fixed(a.shape))
        at.mark(SITE, elementwise(Subtract(), b - self.offset, a), Role.CONDITION)
        return []
