"""TFLite's quotients, running products and indices. Two operands broadcast as in numpy."""

from msgspec.structs import replace

from ..errors import expect
from ..shapes import fixed
from ..sites import Recorder, Role, type_limit
from ..stage import Stage, bit_length, clamp, concatenate, constant, gather, maximum, reshape
from . import fixed_point
from .accumulation import gather_axes
from .arithmetic import divisor_size
from .base import Operator
from .logic import width
from .requantisers import Double, Reduced, divide_away

MOST_FACTORS = 256
"""Not modelled past it: in TFLite, factors of a product along an axis."""


class FloorDivide(Operator, frozen=True):
    """The quotient rounded down; or, with `remainder`, what it leaves, which has the divisor's sign."""

    name = "floor_divide"
    opcode = 0xE2
    arity = (2, 2)

    remainder: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (a, b), dtype = inputs, at.inputs[1].dtype
        size, sign = divisor_size(at, b), clamp(b, -1, 1)
        quotient = (a * sign) // size
        if not self.remainder:
            return quotient
        at.register("divide.q", quotient, max(width(dtype), 32), rule="the quotient must fit, or the processor traps")
        return clamp(a * sign - quotient * size, 0, maximum(size - 1, 0)) * sign


class RescaledDivide(Operator, frozen=True):
    """The dividend, shifted as far left as it goes, times the divisor's reciprocal. `zeros` are their zero points."""

    name = "rescaled_divide"
    opcode = 0xE3
    arity = (2, 2)

    zeros: tuple[int, int]
    requantiser: Double

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        scaling = self.requantiser
        expect(len(scaling.multiplier) == len(scaling.exponent) == 1, "it needs one multiplier and one exponent")
        a, b = (x - zero for x, zero in zip(inputs, self.zeros, strict=True))
        size, a = maximum(divisor_size(at, b, (1 << 31) - 1), 1), a * clamp(b, -1, 1)
        headroom = 31 - bit_length(maximum(a, -1 - a))
        normal = clamp(a << headroom, *type_limit("int32"))  # which changes no value, but tells the intervals
        high = fixed_point.times(fixed_point.times(normal, fixed_point.reciprocal(size)), scaling.multiplier[0])
        shift = bit_length(size) - 1 + headroom - scaling.exponent[0]
        at.require("divide.shift", shift, (0, 31), "the last shift must lie between 0 and 31")
        y = at.register("rq.y", divide_away(high, shift) + scaling.zero_point, 32)
        return clamp(y, *scaling.clamp) if scaling.clamp else y


class Product(Operator, frozen=True):
    """Over some axes in row-major order, in the output tensor's shape. With a `requantiser`, its factor is
    applied after each multiplication and once more at the end."""

    name = "product"
    opcode = 0xE4

    axes: tuple[int, ...]
    input_zero: int = 0
    requantiser: Reduced | None = None

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        rows, _ = gather_axes(inputs[0] - self.input_zero, self.axes)
        last, count = len(rows.shape) - 1, fixed(rows.shape)[-1]
        expect(count <= MOST_FACTORS, f"it may have {MOST_FACTORS} factors")
        product, steps = gather(rows, {last: [0]}), [Recorder() for _ in range(count - 1)]
        for place, step in enumerate(steps, 1):
            product = product * gather(rows, {last: [place]})
            if self.requantiser:
                product = self.requantiser.scale(step, product, -1, "product")
            else:
                product = step.register("product.q", product, width(at.outputs[0].dtype), Role.PARTIAL)
        for sites in zip(*(step.sites for step in steps), strict=True):  # one site holds all the steps
            at.record(replace(sites[0], stage=concatenate([site.stage for site in sites], last)))
        y = self.requantiser.lower(at, product, -1) if self.requantiser else product
        return reshape(y, at.outputs[0].shape)


class FlatIndex(Operator, frozen=True):
    """One row of row-major places, from an index for each of the `lengths` along the operand's last axis."""

    name = "flat_index"
    opcode = 0xE6

    lengths: tuple[int, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(inputs[0].shape[-1:] == (len(self.lengths),), "it needs an index for each length")
        rows, place = reshape(inputs[0], (-1, len(self.lengths))), constant(0)
        for axis, length in enumerate(self.lengths):
            rule = f"each index must lie inside axis {axis}"
            index = at.require(f"gather.index{axis}", gather(rows, {1: [axis]}), (0, length - 1), rule)
            place = place * length + index
        return reshape(place, (1, -1))
