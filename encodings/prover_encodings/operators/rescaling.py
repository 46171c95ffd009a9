"""TOSA's fixed-point scaling: RESCALE, and the average pool that is built on it."""

from typing import Literal

import numpy as np

from ..algebra import signed, unsigned
from ..errors import expect
from ..shapes import describe, size
from ..sites import Recorder, Role, type_limit
from ..stage import (
    Stage,
    any_between,
    bit_length,
    clamp,
    less,
    power_of_two,
    reshape,
    wrap,
)
from ..window import Slide
from .accumulation import Accumulator, window_counts, window_sum
from .arithmetic import require_parameter
from .base import Operator
from .logic import width

_SHIFTS = (2, 62)


class Rescale(Operator, frozen=True):
    """`((x - input_zero) * multiplier + half) >> shift`, plus `output_zero`, saturated.

    Those are the operands, in the order x, multiplier, shift, input_zero, output_zero. There is one
    multiplier and shift, or one of each for every index of the last axis. An unsigned end reads or
    writes the bits of its tensor and zero point as unsigned, whatever their type says.
    """

    name = "rescale"
    opcode = 0xCE
    arity = (5, 5)

    scale32: bool = True
    rounding: Literal["single", "double", "inexact"] = "single"
    input_unsigned: bool = False
    output_unsigned: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, input_zero, output_zero = inputs[0], reshape(inputs[3], ()), reshape(inputs[4], ())
        multiplier, shift = (_per_channel(parameter, x) for parameter in inputs[1:3])
        stored = limit = type_limit(at.outputs[0].dtype)
        if self.input_unsigned:
            x, input_zero = (wrap(v, unsigned(width(at.inputs[0].dtype))) for v in (x, input_zero))
        if self.output_unsigned:
            limit = unsigned(width(at.outputs[0].dtype))
            output_zero = wrap(output_zero, limit)
        allowed = 0, signed(32 if self.scale32 else 16)[1]
        require_parameter(at, "rq.multiplier", multiplier, allowed, "the multiplier must not be negative")
        require_parameter(at, "rq.shift", shift, _SHIFTS, "the shift must lie between 2 and 62")
        y = clamp(self._scaled(at, x - input_zero, multiplier, shift, output_zero), *limit)
        return y if limit == stored else wrap(y, stored)

    def _scaled(self, at: Recorder, value: Stage, multiplier: Stage, shift: Stage, zero: Stage) -> Stage:
        at.axis = -1 if value.shape else None
        if self.scale32:
            _require_fit(at, value, shift)
        product, half = at.mark("rq.p", value * multiplier, Role.PRODUCT), power_of_two(shift - 1)
        total = product + half
        if self.rounding == "double":
            total += (clamp(value, -1, 0) * 2 + 1) * (less(31, shift) << 30)
        scaled = at.mark("rq.t", total, Role.PRODUCT) >> shift
        if self.scale32:  # a value that fits its shift scales to at most 2^30, so nothing more can fail
            y = at.mark("rq.q", scaled) + zero
        else:
            scaled = at.register("rq.q", scaled, 32, rule="the result of apply_scale_16 must fit int32")
            y = at.register("rq.y", scaled + zero, 32, rule="the scaled value plus output_zp must fit int32")
        if self.rounding != "inexact":
            return y
        # In units of 2^-shift: the real result, and how far past half a unit float32 may stray from it.
        real = product + (zero << shift)
        error = half + ((abs(product) * 3 + abs(real)) >> 24)
        return any_between((real - error + half * 2 - 1) >> shift, (real + error) >> shift, y)


def _per_channel(parameter: Stage, x: Stage) -> Stage:
    if size(parameter.shape) == 1:
        return reshape(parameter, ())
    expect(parameter.shape == x.shape[-1:], f"{describe(parameter.shape)} scales do not suit shape {describe(x.shape)}")
    return parameter


def _require_fit(at: Recorder, value: Stage, shift: Stage) -> None:
    """A site has one limit, so each constant shift gets a site, in which the other channels are 0."""
    rule = "apply_scale_32 needs -2^(shift-1) <= input - input_zp < 2^(shift-1)"
    if shift.data is None:
        at.require("rq.x", value >> (shift - 1), (-1, 0), f"{rule}; this is that value >> (shift-1)")
        return
    shifts = np.clip(shift.data, *_SHIFTS)
    distinct: list[int] = np.unique(shifts).tolist()
    for bits in distinct:
        name, chosen = f"rq.x{bits}" if len(distinct) > 1 else "rq.x", np.asarray(shifts == bits, np.int8)
        at.require(name, value * chosen, signed(bits), f"{rule}, with shift {bits}")


class ScaledAveragePool(Operator, frozen=True):
    """Sums the taps inside a channels-last input in int32, and scales by a fixed-point reciprocal of
    their number. The operands are x and the input's and the output's zero point."""

    name = "scaled_average_pool"
    opcode = 0xCF
    arity = (3, 3)

    window: tuple[Slide, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, input_zero, output_zero = inputs[0], reshape(inputs[1], ()), reshape(inputs[2], ())
        # apply_scale_32 needs the sum to fit 30 + log2(count) bits, which then always holds.
        expect(width(at.inputs[0].dtype) <= 16, "the input has at most 16 bits")
        acc = window_sum(at, "pool", x - input_zero, self.window, -1, Accumulator(32, 0))
        count = window_counts(x.shape, self.window, -1)
        exponent = bit_length(count - 1)
        product = at.mark("pool.p", acc * (power_of_two(exponent) * ((1 << 30) + 1) // count), Role.PRODUCT)
        mean = (product + power_of_two(exponent + 29)) >> (exponent + 30)
        return clamp(mean + output_zero, *type_limit(at.outputs[0].dtype))
