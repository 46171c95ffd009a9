"""The operators of networks for FPGAs, whose integers have any width and whose steps are thresholds."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..errors import expect
from ..floats import Rounding, from_bits
from ..primitives.elementwise import Multiply
from ..primitives.steps import Operation
from ..shapes import broadcast, fixed, is_fixed, size
from ..sites import Recorder, Role, Sizing
from ..stage import Stage, clamp, concatenate, constant, dot, elementwise, gather, ieee, maximum, minimum, thresholds
from ..window import Taps
from .accumulation import Accumulator, window_sum
from .base import Operator, Parameters
from .linear import Conv
from .pooling import AveragePool

Mode = Literal["even", "away", "truncate", "floor", "ceil", "outward", "half_inward"]
"""`away` sends ties away from 0 and `half_inward` towards it; `outward` sends every fraction away."""

_DIRECT: dict[str, Rounding] = {"even": "even", "away": "away", "truncate": "truncate"}
_FRACTION_BITS = 54  # all that a float64 of a half or more has


class _Glue(Operator, frozen=True):
    """Stands for float arithmetic of the file's, or for comparisons, so nothing is claimed of it."""

    takes_floats = True

    @property
    def computes(self) -> bool:
        return False


def _constants(stages: Sequence[Stage]) -> None:
    expect(all(x.data is not None and not x.is_float for x in stages), "its parameters must be integer constants")


def _directed(x: Stage, signs: Stage) -> Stage:
    expect((np.abs(signs.known) == 1).all(), "a direction must be 1 or -1")
    if (signs.known == 1).all():
        return x
    rank, (length, *rest) = len(x.shape), signs.known.shape or (1,)
    axis = rank - 1 - len(rest)
    if x.is_float or not is_fixed(x.shape) or axis < 0 or math.prod(rest) > 1 or length not in (1, x.shape[axis]):
        return elementwise(Multiply(), x, signs, is_float=x.is_float)
    # Linear bounds pass through a choice between x and -x, and then meet only steps that rise.
    count = fixed(x.shape)[axis]
    return gather(concatenate([x, -x], axis), {axis: np.arange(count) + count * (signs.known.ravel() < 0)})


class Staircase(_Glue, frozen=True):
    """`first`, plus `stride` for each threshold that `sign * x` has reached.

    Operands: `x`; a table with a row of thresholds for each channel, as ordinals if `x` is a float;
    and each element's row and sign, which broadcast.
    """

    name = "staircase"
    opcode = 0xF0
    arity = (4, 4)

    first: int = 0
    stride: int = 1

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, table, rows, signs = inputs
        _constants(inputs[1:])
        return thresholds(_directed(x, signs), table.known, rows.known) * self.stride + self.first


class Affine(_Glue, frozen=True):
    """Arithmetic with constants on `sign * x`: in float32 if `x` is a float, and otherwise in float64.

    Operands: `x`, its signs, and a float64 bit pattern for each of `operations`. The result is a float32.
    With a `mode` it is rounded instead, and clamped between two further operands.
    """

    name = "affine"
    opcode = 0xF1
    arity = (2, 255)

    operations: tuple[Literal["add", "multiply", "divide"], ...] = ()
    mode: Mode | None = None

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, signs, *rest = inputs
        _constants(inputs[1:])
        expect(len(rest) == len(self.operations) + 2 * bool(self.mode), "its operands do not suit its operations")
        expect(all(c.known.dtype != object for c in rest), "a constant must fit int64")
        steps: list[tuple[Operation, object]] = [
            (operation, from_bits(bits.known)) for operation, bits in zip(self.operations, rest, strict=False)
        ]
        x = _directed(x, signs)
        if self.mode is None:
            return ieee(x, *steps, "narrow", precision="float64")  # type: ignore[arg-type]

        def whole(rounding: Rounding, reach: int, *factors: float) -> Stage:
            scaled = [*steps, *(("multiply", factor) for factor in factors)]
            return ieee(x, *scaled, precision="float64", rounding=rounding, limit=(-reach, reach))  # type: ignore[arg-type]

        lo, hi = rest[-2:]
        reach = 1 << max(-int(lo.known.min()), int(hi.known.max()), 1).bit_length()
        if self.mode in _DIRECT:
            return clamp(whole(_DIRECT[self.mode], reach), lo, hi)
        fixed_point = whole("truncate", reach << _FRACTION_BITS, 2.0**_FRACTION_BITS)
        sign = whole("truncate", 1, *[2.0**120] * 9)  # of a value too small for the fraction
        above, below = maximum(maximum(fixed_point, sign), 0), minimum(minimum(fixed_point, sign), 0)
        return clamp(_rounded(self.mode, above, below), lo, hi)


def _rounded(mode: Mode, above: Stage, below: Stage) -> Stage:
    """From the positive and the negative part of a fixed-point number."""
    one = 1 << _FRACTION_BITS
    carries = {"floor": (0, 0), "ceil": (one - 1, one - 1), "outward": (one - 1, 0)}
    up, down = carries.get(mode, (one // 2 - 1, one // 2))
    return (above + up >> _FRACTION_BITS) + (below + down >> _FRACTION_BITS)


class Combine(_Glue, frozen=True):
    """`a * m + b * n + ... + offset`, with operands in that order. It aligns scales and takes off zero points."""

    name = "combine"
    opcode = 0xF2
    arity = (3, 255)
    takes_floats = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(len(inputs) % 2, "each term needs a factor")
        first, *rest = (x * factor for x, factor in zip(inputs[:-1:2], inputs[1::2], strict=True))
        return sum(rest, first) + inputs[-1]


class Popcount(Conv, frozen=True):
    """In how many taps the input and the weights, which are both 1 or -1, agree."""

    name = prefix = "popcount"
    opcode = 0xF3
    arity = (2, 2)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, weights, at.axis = inputs[0], self._ordered(inputs[1]), self.axis
        taps, sizing = Taps(self.window, self.axis, self.groups), self.accumulator.sizing
        expect(not taps.pads() and weights.shape, "it takes no padding, and a tensor of weights")
        count = dot(x, weights, taps) + size(weights.shape[1:]) >> 1
        return at.sized("popcount.acc", count, sizing or Sizing((0, size(weights.shape[1:]))))


class SumPool(AveragePool, frozen=True):
    """Each channel's sum under a window. Padding adds nothing."""

    name = "sum_pool"
    opcode = 0xF4

    sizing: Sizing | None = None

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        accumulator = Accumulator(wraps=True, sizing=self.sizing)
        return window_sum(at, "pool", inputs[0], self.window, self.axis, accumulator)


class SizedSum(Operator, frozen=True):
    """Names its operand, which two branches have been added into, as a sum."""

    name = "sized_sum"
    opcode = 0xF7

    sizing: Sizing

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return at.sized("add.acc", inputs[0], self.sizing)


class Declaration(Parameters, frozen=True):
    """A file's word that a tensor lies within `limit`. `rule` says where it gives that."""

    site: str
    limit: tuple[int, int]
    rule: str


class Typed(_Glue, frozen=True):
    """Claims one declaration of each operand. It has no result."""

    name = "typed"
    opcode = 0xF5
    arity = (1, 255)
    takes_floats = False

    declarations: tuple[Declaration, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        expect(len({d.site for d in self.declarations}) == len(self.declarations) == len(inputs), "its sites differ")
        for declaration, x in zip(self.declarations, inputs, strict=True):
            expect(declaration.limit[0] <= declaration.limit[1], f"the limit {declaration.limit} is empty")
            role = Role.VALUE if x.data is None else Role.CONDITION
            at.mark(declaration.site, x, role, declaration.limit, declaration.rule)
        return []


class CountReached(_Glue, frozen=True):
    """How many of its channel's thresholds each element has reached, where those are variable.

    Operands: `x`, with a last axis of length 1 after its channels; and a row of thresholds for each channel.
    """

    name = "count_reached"
    opcode = 0xF6
    arity = (2, 2)
    takes_floats = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        shape = broadcast([x.shape for x in inputs])
        reached = clamp(inputs[0] - inputs[1] + 1, 0, 1)
        return dot(reached, constant(np.ones((1, size(shape[-1:])), np.int8)), Taps())
