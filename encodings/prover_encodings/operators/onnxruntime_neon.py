"""The kernels of onnxruntime that round differently on AArch64. Their conversions to integers all saturate."""

import math

import numpy as np

from ..algebra import Interval, Ints
from ..errors import expect
from ..sites import Recorder, Role
from ..stage import Stage, ieee, lookup
from .base import Operator
from .onnxruntime import Affine, byte_limit, fused_multiply_add


class _Binary(Operator, frozen=True):
    arity = (2, 2)

    a: Affine
    b: Affine
    output: Affine

    def _room(self, at: Recorder) -> Interval:
        """For the result less its zero point."""
        lo, hi = byte_limit(at)
        return lo - self.output.zero_point, hi - self.output.zero_point


class NeonAdd(_Binary, frozen=True):
    """Integer multipliers and one shift, with ties away from zero; or floats, if a ratio of scales is out of reach."""

    name = "neon_add"

    @property
    def constants(self) -> tuple[np.float32, ...]:
        """What it works out that must be finite."""
        with np.errstate(all="ignore"):
            return tuple(np.float32(x.scale) * np.float32(512) for x in (self.a, self.b))

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(np.isfinite(self.constants).all(), "a scale is too large")
        with np.errstate(all="ignore"):
            ratios = [float(np.float32(x.scale) / np.float32(self.output.scale)) for x in (self.a, self.b)]
        (a, b), limit = inputs, byte_limit(at)
        is_in_reach = min(ratios) >= 2.0**-14 and 2.0**-10 <= max(ratios) < 256
        shift = 22 - math.frexp(max(ratios))[1]
        if not is_in_reach or round(max(ratios) * 2**shift) == 1 << 22:
            return lookup(self._in_floats(limit).ravel(), (a - limit[0]) * 256 + (b - limit[0]))
        first, second = (round(ratio * 2**shift) for ratio in ratios)
        total = (a - self.a.zero_point) * first + (b - self.b.zero_point) * second
        y = ieee(total, ("multiply", 2.0**-shift), precision="float64", rounding="away", limit=self._room(at))
        return y + self.output.zero_point

    def _in_floats(self, limit: Interval) -> Ints:
        """The result for every two operands."""
        stored, zero = np.arange(limit[0], limit[1] + 1, dtype=np.float32), np.float32(self.output.zero_point)
        with np.errstate(all="ignore"):
            b = (stored - np.float32(self.b.zero_point)) * np.float32(self.b.scale)
            total = fused_multiply_add(stored[:, None] - np.float32(self.a.zero_point), self.a.scale, b)
            steps = np.clip(total / np.float32(self.output.scale), limit[0] - zero, limit[1] - zero)
        return np.rint(steps + zero).astype(np.int16)


class NeonMultiply(_Binary, frozen=True):
    """`round(float(product) * ratio) + zero_point`, saturated."""

    name = "neon_multiply"

    @property
    def constants(self) -> tuple[np.float32, ...]:
        """The ratio."""
        with np.errstate(all="ignore"):
            return (np.float32(self.a.scale) * np.float32(self.b.scale) / np.float32(self.output.scale),)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (a, b), (ratio,) = inputs, self.constants
        expect(np.isfinite(ratio), "the scales are too far apart")
        product = at.register("mul.p", (a - self.a.zero_point) * (b - self.b.zero_point), 32, Role.TERM)
        return ieee(product, ("multiply", ratio), rounding="even", limit=self._room(at)) + self.output.zero_point
