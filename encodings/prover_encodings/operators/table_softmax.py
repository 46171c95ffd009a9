"""The softmaxes of LiteRT's optimised kernels, for 8-bit inputs and over the last axis.

Entry `d` of a table is the exponential of a value that is `d` steps below the largest. `scale` is the output's.
"""

import numpy as np

from ..algebra import Bounds, Interval, Ints
from ..errors import expect
from ..exact import integers
from ..floats import round_to_integers, to_ordinals
from ..primitives.elementwise import Lookup
from ..shapes import fixed
from ..sites import Recorder, Role, opaque, type_limit
from ..stage import (
    Stage,
    any_between,
    clamp,
    constant,
    dot,
    elementwise,
    float32,
    ieee,
    largest,
    lookup,
    maximum,
    reshape,
)
from ..window import Taps
from .accumulation import Accumulator, axes_sum
from .base import Operator
from .replayed import sum_in_order
from .requantisers import divide_away
from .softmax import Softmax8, below_largest

LONGEST_ROW = 1 << 20
SCALES = 2.0**-17, 1.0


class _Table(Operator, frozen=True, kw_only=True):
    scale: float
    zero_point: int

    def outline(self) -> Operator:
        return Softmax8(1 << 30, 1)

    def _places(self, at: Recorder, x: Stage) -> Stage:
        expect(at.inputs[0].dtype in ("int8", "uint8") and x.shape, "the input must have 8 bits, and an axis")
        expect(fixed(x.shape[-1:])[0] <= LONGEST_ROW, "its rows are too long")
        expect(SCALES[0] <= self.scale <= SCALES[1], "its output's scale is out of range")
        return -below_largest(at, x)


class FloatSoftmax(_Table, frozen=True, kw_only=True):
    """In float32, summed in order. The result is rounded with ties upwards; by adding a half, if it is a uint8.

    A run is exact. A proof allows every result within `(n + 16) * 2^-23` of the true quotient, for rows of `n`:
    that is twice what the roundings of the sum, the table and the last steps can lose.
    """

    name = "float_softmax"

    exponentials: tuple[float, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        table = self.exponentials
        expect(len(table) == 256 and table[0] == 1 and all(0 <= e <= 1 for e in table), "it needs 256 exponentials")
        places, (lo, hi) = self._places(at, inputs[0]), type_limit(at.outputs[0].dtype)
        y = any_between(*self.ends(places), self._usual(places, adds_half=lo == 0))
        return clamp(at.register("softmax.y", y + self.zero_point, 32), lo, hi)

    def _usual(self, places: Stage, adds_half: bool) -> Stage:
        terms = elementwise(Lookup(to_ordinals(self.exponentials)), places, is_float=True)
        count = fixed(places.shape)[-1]
        ones = constant(to_ordinals(np.ones((1, count))), is_float=True)
        total = reshape(sum_in_order(reshape(terms, (-1, count)), ones), (*places.shape[:-1], 1))
        inverse = float32("divide", constant(to_ordinals(1), is_float=True), ieee(total, ("multiply", self.scale)))
        share, limit = float32("multiply", terms, inverse), (0, 1 << 18)
        if adds_half:
            return ieee(share, ("add", 0.5), rounding="truncate", limit=limit)
        return ieee(share, rounding="away", limit=limit)

    def ends(self, places: Stage) -> tuple[Stage, Stage]:
        """The terms are in Q0.30, and the shares in 4096ths of a step."""
        count, gain = fixed(places.shape)[-1], round(4096 / self.scale)
        terms = lookup([round(e * (1 << 30)) for e in self.exponentials], places)
        total = maximum(dot(terms, constant(np.ones((1, count), np.int8)), Taps()), 1 << 30)
        share = clamp(terms * gain // total, 0, gain)
        slack = (share * (count + 16) >> 23) + 4
        return maximum(share - slack + 2048, 0) >> 12, (share + slack + 2048) >> 12


class ShortSoftmax(_Table, frozen=True, kw_only=True):
    """The table holds uint16s. The float32 reciprocal of their sum becomes the factor of TFLite's two roundings."""

    name = "short_softmax"

    exponentials: tuple[int, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        table = self.exponentials
        expect(len(table) == 256 and table[0] == max(table) == 0xFFFF and min(table) >= 0, "it needs 256 uint16s")
        expect(self.scale >= 2**-15, "its output's scale is out of range")
        terms = lookup(table, self._places(at, inputs[0]))
        total = clamp(axes_sum(at, "softmax", terms, (-1,), Accumulator(32, 32)), table[0], (1 << 31) - 1)
        multiplier, shift = _reciprocal(ieee(total, ("multiply", self.scale)))
        p = at.register("softmax.p", terms * multiplier, 64, Role.PRODUCT)
        y = divide_away(at.register("softmax.high", (p + (1 << 30)) >> 31, 32), shift)
        return clamp(at.register("softmax.y", y + self.zero_point, 32), *type_limit(at.outputs[0].dtype))


def _reciprocal(x: Stage) -> tuple[Stage, Stage]:
    """Of a float32 above 1, rounded to a float32: a multiplier in Q0.31, and a right shift."""
    digits = (constant(1 << 48) // ((x & (1 << 23) - 1) + (1 << 23)) + 1) >> 1
    carry = digits >> 24
    return (digits >> carry) << 7, maximum((x >> 23) - 127 - carry, 0)


class FloatLogSoftmax(Operator, frozen=True):
    """In float32, with the C library's logarithm. The output spreads -16 to 0 over its whole type.

    A proof takes any result, and a counterexample must hold for all within a step of a run's.
    """

    name = "float_log_softmax"

    input_scale: float

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,) = inputs
        expect(at.outputs[0].dtype in ("int8", "uint8") and x.shape, "the output must have 8 bits, and an axis")
        expect(0 < self.input_scale < 16, "its input's scale is out of range")
        return opaque(at.outputs[0].dtype, x.shape, x, largest(x, Taps()), estimator=self)

    def estimate(self, limit: Interval, *args: Ints) -> Ints:
        (x, top), scale = (arg.astype(np.float32) for arg in args), np.float32(self.input_scale)
        terms = np.exp((scale * (x - top)).astype(float)).astype(np.float32)
        logarithm = np.log(np.cumsum(terms, -1)[..., -1:].astype(float)).astype(np.float32)
        steps = scale * 16 * x - (scale * top + logarithm) * 16
        return round_to_integers(steps, "even", (limit[0] - limit[1], 0)) + limit[1]

    def enclose(self, limit: Interval, *args: Bounds[Ints]) -> Bounds[Ints]:
        x, top = args
        y = self.estimate(limit, x.lo, top.lo)
        if np.array_equal(x.lo, x.hi):
            return Bounds(np.maximum(y - 1, limit[0]), np.minimum(y + 1, limit[1]))
        return Bounds(*(np.broadcast_to(integers(end), y.shape) for end in limit))
