"""ONNX's plain operators on integers and between floats and integers, as onnxruntime computes them."""

import math
from functools import reduce
from typing import Literal

from ..algebra import signed
from ..errors import expect
from ..floats import ORDINALS, to_ordinals
from ..primitives import elementwise as each
from ..shapes import fixed
from ..sites import Recorder, Role, hold, type_limit
from ..stage import Stage, clamp, constant, elementwise, float32, gather, ieee, maximum, minimum, reshape
from .accumulation import Accumulator, axes_sum, gather_axes
from .arithmetic import divisor_size
from .base import Operator
from .conversion import cast
from .logic import width
from .movement import Pad, Slice

_FLOAT64 = Accumulator(bits=54, term_bits=0)
"""The integers that a float64 holds without a gap."""

MOST_FACTORS = 16
"""Not modelled past it: in ONNX, factors of a ReduceProd."""

MOST_RUNNING_FACTORS = 64
"""Not modelled past it: in ONNX, factors of a CumProd."""

Reduction = Literal["sum", "mean", "l1", "sum_square", "product"]


class IntegerReduce(Operator, frozen=True):
    """The runtime reduces in a float64, and saturates the result. The axes stay, with length 1."""

    name = "integer_reduce"
    opcode = 0xE9

    kind: Reduction
    axes: tuple[int, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), limit = inputs, type_limit(at.outputs[0].dtype)
        if self.kind == "product":
            y = at.register("product.p", self._product(x), _FLOAT64.bits, Role.PRODUCT, "a float64 must hold it")
        else:
            terms = abs(x) if self.kind == "l1" else abs(x) * abs(x) if self.kind == "sum_square" else x
            y = axes_sum(at, "sum", terms, self.axes, _FLOAT64)
        if self.kind == "mean":
            count = math.prod(fixed(x.shape)) // math.prod(fixed(y.shape))
            return ieee(y, ("divide", count), precision="float64", rounding="truncate", limit=(-(1 << 53), 1 << 53))
        at.mark("reduce.y", y, limit=limit, rule="the result must fit its type, or the runtime saturates it")
        return at.keep(clamp(y, *limit), limit)

    def _product(self, x: Stage) -> Stage:
        rows, shape = gather_axes(x, self.axes)
        count = fixed(rows.shape)[-1]
        expect(count <= MOST_FACTORS, f"it has over {MOST_FACTORS} factors")
        return reshape(reduce(Stage.__mul__, (gather(rows, {-1: [place]}) for place in range(count))), shape)


class Remainder(Operator, frozen=True):
    """It has the sign of the divisor or, if `truncated`, of the dividend."""

    name = "remainder"
    opcode = 0xEA
    arity = (2, 2)

    truncated: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        a, b = inputs
        size = divisor_size(at, b)
        sign = clamp(a if self.truncated else b, -1, 1)
        dividend = abs(a) if self.truncated else a * sign
        # The clamp changes nothing, but tells the intervals.
        return clamp(dividend - dividend // size * size, 0, maximum(size - 1, 0)) * sign


class Running(Operator, frozen=True):
    """The running sums or products along an axis. Each leaves out its own element if they are `exclusive`."""

    name = "running"
    opcode = 0xD1

    kind: Literal["sum", "product"]
    axis: int
    exclusive: bool = False
    reverse: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), limit = inputs, type_limit(at.outputs[0].dtype)
        expect(-len(x.shape) <= self.axis < 0, f"there is no axis {self.axis}")
        (length,) = fixed((x.shape[self.axis],))
        expect(self.kind == "sum" or length <= MOST_RUNNING_FACTORS, f"it has over {MOST_RUNNING_FACTORS} factors")
        totals = self._delayed(at, x, 1) if self.exclusive else x
        # Each round doubles the elements that a total holds. None counts twice, so intervals are exact.
        for power in range((length - 1).bit_length()):
            earlier = self._delayed(at, totals, 1 << power)
            totals = totals + earlier if self.kind == "sum" else totals * earlier
        at.mark(f"{self.kind}.acc", totals, Role.ACC, limit, f"every running {self.kind} must fit its type")
        return hold(totals, limit)

    def _delayed(self, at: Recorder, x: Stage, steps: int) -> Stage:
        """Each element moves on in the running order, and neutral ones come in."""
        widths = [(0, 0)] * len(x.shape)
        ranges: list[tuple[int | None, int | None, int]] = [(None, None, 1)] * len(x.shape)
        widths[self.axis] = (0, steps) if self.reverse else (steps, 0)
        ranges[self.axis] = (steps, None, 1) if self.reverse else (None, -steps, 1)
        return Slice(tuple(ranges)).lower(at, Pad(tuple(widths)).lower(at, x, constant(int(self.kind == "product"))))


class Power(Operator, frozen=True):
    """The runtime raises to a power in a float64, and casts that."""

    name = "power"
    opcode = 0xC1

    exponent: int

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(0 <= self.exponent <= 64, "the exponent must lie between 0 and 64")
        (x,), dtype = inputs, at.outputs[0].dtype
        power = x if self.exponent % 2 else x * 0 + 1
        for _ in range(self.exponent - self.exponent % 2):
            power = power * abs(x)
        if width(dtype) <= _FLOAT64.bits:
            return cast(at, "power.p", power, type_limit(dtype))
        at.require("power.p", power, signed(_FLOAT64.bits), "a float64 must hold it", Role.PRODUCT)
        return power


class UnsignedShift(Operator, frozen=True):
    """Of the first operand by the second, which may be more than its width. To the left, it is a multiplication."""

    name = "unsigned_shift"
    opcode = 0xC0
    arity = (2, 2)

    left: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, amount = inputs[0], minimum(inputs[1], width(at.inputs[0].dtype))
        return x << amount if self.left else x >> amount


class Whole(Operator, frozen=True):
    """A float32 rounded to a whole number, still as a float32. "round" sends ties to even."""

    name = "whole"
    opcode = 0xEB
    takes_floats = True

    kind: Literal["floor", "ceil", "round"]

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), reach = inputs, 1 << 23
        expect(x.is_float, "the operand must be a float")
        if self.kind == "round":
            near = ieee(x, rounding="even", limit=(-reach, reach))
        else:
            near = _floor(x, reach) if self.kind == "floor" else -_floor(_ordinals(each.Multiply(), x, -1), reach)
        # Past the reach every float is whole, and its ordinal goes on from there.
        end = int(to_ordinals(reach))
        return _ordinals(each.Add(), ieee(near, ("multiply", 1)), maximum(x - end, 0) + minimum(x + end, 0))


def _ordinals(primitive: each.Elementwise, a: Stage, b: Stage | int) -> Stage:
    return elementwise(primitive, a, b, is_float=True)


def _floor(x: Stage, reach: int) -> Stage:
    """Below 0, it is one less than the next float up, truncated. No part falls, so intervals are exact."""
    above, below = (
        ieee(part, rounding="truncate", limit=limit)
        for part, limit in ((x, (0, reach)), (_ordinals(each.Add(), minimum(x, 0), 1), (1 - reach, 0)))
    )
    return above + below + clamp(elementwise(each.Add(), x, 0), -1, 0)


class Quotient(Operator, frozen=True):
    """A float32 division on its way to an integer. A NaN fits none, so an infinity stands for it.

    It is exact in a run, and any float in a proof.
    """

    name = "quotient"
    opcode = 0xEC
    arity = (2, 2)
    takes_floats = True

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(all(x.is_float for x in inputs), "the operands must be floats")
        return float32("divide", inputs[0], inputs[1], nan=ORDINALS[1])
